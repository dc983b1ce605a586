import json
import os
import re
import signal
from collections import Counter

import h5py
import numpy as np
import psutil
import pytest

from alwpr_cli.core.runs import Task
from alwpr_cli.errors import Interrupted, UqrunError

pytestmark = pytest.mark.xdist_group("slurm")

TIMEOUT_SECONDS = 120
FIT_COMMAND = ("uqrun", "fit", "c.yaml")
JOB_ARRAY_SECTION = "execution: {job_arrays: true}\n"


def test_resumed_driver_adopts_jobs_and_resubmits_missing_one(project, serial_project, slurm):
    project.write_config(JOB_ARRAY_SECTION)
    project.block_solver()
    driver = project.start_process(*FIT_COMMAND)
    project.wait_until_blocked(worker_count=4)
    project.wait_until(lambda: len(slurm.list_job_ids()) == 4)
    driver.kill()
    project.wait_for_exit(driver, status=None)
    slurm("scancel", slurm.list_job_ids()[0])
    project.wait_until(lambda: len(slurm.list_job_ids()) == 3)
    project.unblock_solver()
    output = project.run(*FIT_COMMAND)
    assert "Picking up 4 jobs" in output
    assert output.count("Submitting it again") == 1
    assert len(project.get_repeated_inputs()) == 1
    assert not list(project.directory.rglob(".jobs"))
    project.assert_same_runs(serial_project)
    project.assert_same_statistics(serial_project)


def make_tasks(*values):
    return [Task(number, {"a": a, "w": np.zeros(2)}) for number, a in enumerate(values, 1)]


def test_repeated_setup_failure_stops_driver_with_log(slurm, start_executor):
    [future] = start_executor("slurm.setup=no-such-program").submit(make_tasks(0.5))
    with pytest.raises(UqrunError, match=r"(?s)3 times before the solver started.*command not found"):
        future.result(TIMEOUT_SECONDS)


def test_pending_reason_of_held_job_is_logged(project, slurm):
    project.write_config(JOB_ARRAY_SECTION + "slurm: {directives: [--hold]}")
    driver = project.start_process("timeout", 120, *FIT_COMMAND)
    assert any("Slurm's reason: JobHeldUser" in line for line in driver.stdout)


def test_repeated_job_crash_fails_only_its_run(project, slurm, start_executor):
    project.cli.write_file(
        "model.py",
        """
        import os, psutil
        def model(a, w):
            if not a:
                psutil.Process().parent().parent().kill()  # the job, above the worker's supervisor
                os._exit(1)
            return a
        """,
    )
    crashed, finished = start_executor().submit(make_tasks(0.0, 0.25))
    assert crashed.result(TIMEOUT_SECONDS).failure == "its job ended 3 times before it finished"
    assert finished.result(TIMEOUT_SECONDS).values == {"y": 0.25}


def test_solver_srun_gets_allocation_and_secret_despite_sbatch_variables(project, slurm):
    secret = os.urandom(8).hex() + ", '$x"
    command = "srun sh -c 'echo {{ a }}; printenv KEY >> $PROJECT/keys' | wc -l; "
    command += "while [ -e $PROJECT/block ]; do sleep 0.1; done"
    config = {
        "inputs": {"a": {"distribution": "uniform", "low": 0, "high": 1}},
        "solver": {"command": command, "environment": {"KEY": secret, "PROJECT": str(project.directory)}},
        "outputs": {"tasks": {"file": "stdout"}},
        "execution": {"job_arrays": True},
        "slurm": {"tasks": 3, "partition": "main", "directives": ["--time=9"]},
    }
    project.cli.write_file("c.yaml", json.dumps(config))
    project.cli.write_file("points.csv", "a\n0.5\n")
    keys_path = project.cli.write_file("keys", "")
    project.block_solver()
    variables = {
        "JOB_NAME": "x",
        "ARRAY_INX": "0-2",
        "PARTITION": "absent",
        "TIMELIMIT": "1",
        "EXPORT": "NONE",
    }
    driver = project.start_process(
        *("uqrun", "solve", "c.yaml", "points.csv", "-o", "out.h5"),
        **{f"SBATCH_{name}": value for name, value in variables.items()},
    )
    project.wait_until(lambda: driver.poll() is not None or keys_path.read_text() == f"{secret}\n" * 3)
    assert re.fullmatch(r"uqrun-\w+ 9:00", slurm("squeue", "--noheader", "--array", "--format=%j %l"))
    job_paths = list(project.directory.rglob(".jobs/*"))
    assert {".order", ".sbatch", ".log"} <= {path.suffix for path in job_paths}
    assert not any(secret[:16] in path.read_text() for path in job_paths)
    assert not any(secret[:16] in str(process.info) for process in psutil.process_iter(["cmdline"]))
    project.unblock_solver()
    project.wait_for_exit(driver)
    with h5py.File(project.directory / "out.h5") as file:
        assert file["tasks/value"][()].item() == 3


def test_batch_above_max_array_size_is_split_and_scancel_interrupts_it(project, slurm, start_executor):
    futures = start_executor("slurm.directives=--hold").submit(make_tasks(*range(12)))
    project.wait_until(lambda: len(slurm.list_job_ids()) == 12)
    assert list(Counter(job_id.split("_")[0] for job_id in slurm.list_job_ids()).values()) == [6, 6]
    slurm("scancel", "--partition=main")
    for future in futures:
        with pytest.raises(Interrupted, match="was cancelled"):
            future.result(TIMEOUT_SECONDS)
    assert not slurm.list_job_ids()


def test_requeued_and_held_job_is_replaced(project, slurm, start_executor, caplog):
    start_executor(f"slurm.setup=touch {project.directory}/started; sleep 600").submit(make_tasks(0.5))
    project.wait_until((project.directory / "started").exists)
    [job_id] = slurm.list_job_ids()
    slurm("scontrol", "requeuehold", job_id)
    project.wait_until(lambda: (job_ids := slurm.list_job_ids()) and job_id not in job_ids)
    assert "job requeued in held state" in caplog.text


def test_sigterm_keeps_jobs_and_sigint_cancels_them(project, slurm):
    project.write_config("execution: {job_arrays: true, workers: 2}")
    driver = project.start_process(*FIT_COMMAND, MODEL_SECONDS="600")
    project.wait_until(lambda: len(project.read_calls()) == 2)
    driver.terminate()
    assert "The jobs of 6 runs go on" in project.wait_for_exit(driver, status=75)
    assert sorted(slurm("squeue", "--noheader", "--array", "--format=%t").split()) == ["PD"] * 4 + ["R"] * 2
    driver = project.start_process(*FIT_COMMAND)
    assert any("Picking up 6 jobs" in line for line in driver.stdout)
    driver.send_signal(signal.SIGINT)
    project.wait_for_exit(driver, status=75)
    project.wait_until(lambda: not slurm.list_job_ids())
    assert not project.has_live_solvers()
