import json
import os
import signal
from pathlib import Path

import pytest

from alwpr_cli.execution.cluster.slurm import query_remaining_seconds

pytestmark = pytest.mark.xdist_group("slurm")

FIT_COMMAND = ("uqrun", "fit", "c.yaml")


def submit_study(project, section):
    project.write_config(section)
    return project.cli.run_command("slurm", "c.yaml", "--submit").stdout.split()[-1]


def test_sigusr1_requeues_job_and_reproduces_serial_study(project, serial_project, slurm, monkeypatch):
    for name, value in {"PARTITION": "absent", "OUTPUT": "/dev/null", "EXPORT": "NONE", "WAIT": "1"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    project.block_solver()
    job = submit_study(project, "slurm: {tasks: 3, time: 20, partition: main}")
    project.wait_until_blocked(worker_count=2)
    slurm("scancel", "--batch", "--signal=USR1", job)
    project.wait_until((project.directory / ".c.h5.stop").exists)
    project.unblock_solver()
    project.wait_until(lambda: "Requeueing" in project.read_logs())
    project.wait_until(lambda: not slurm.list_job_ids())
    assert "This job finished 4 runs" in project.read_logs()
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    assert not project.get_repeated_inputs()
    project.assert_same_runs(serial_project)
    project.assert_same_statistics(serial_project)


def test_job_that_cannot_be_requeued_is_resubmitted_with_its_options(project, slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "absent")
    # The stub's fit makes progress and exits with 75 in the first job, and completes in the second.
    stub = """stub() { case $1 in
      finished-runs) cat count || echo 0;;
      fit) [ -e count ] || { echo 1 > count; return 75; }; echo "second job";;
      *) uqrun "$@";; esac; }; uqrun=(stub)"""
    section = {"partition": "main", "directives": ["--no-requeue"], "setup": [stub]}
    submit_study(project, f"slurm: {json.dumps(section)}")
    project.wait_until(lambda: not slurm.list_job_ids())
    assert "second job" in project.read_logs()


def test_job_without_progress_is_not_requeued(project, slurm):
    end = "export MODEL_SECONDS=600 SLURM_JOB_END_TIME=$(($(date +%s) + 4))"
    submit_study(project, f"slurm: {{setup: ['{end}']}}")
    project.wait_until(lambda: not slurm.list_job_ids())
    assert "stopped ahead of the time limit" in project.read_logs()
    assert "it is not requeued" in project.read_logs()
    assert not project.has_live_solvers()


def test_cancelled_job_fails_no_run_if_solver_exits_first(project, slurm):
    script = 'trap "exit 3" TERM; echo {{ a }} $$ $PPID >> "$LOG"; sleep 600 & wait'
    project.cli.write_file(
        "c.yaml",
        f"""
        inputs: {{a: {{distribution: uniform, low: 0, high: 1}}}}
        solver: {{command: '{script}', environment: {{LOG: {project.directory}/calls}}}}
        outputs: {{y: {{file: stdout}}}}
        sampling: {{max_runs: 4, initial: 4, batch: 2}}
        slurm: {{tasks: 3}}
        """,
    )
    job = project.cli.run_command("slurm", "c.yaml", "--submit").stdout.split()[-1]
    project.wait_until(lambda: len(project.read_calls()) == 2)
    slurm("scancel", job)
    project.wait_until(lambda: not slurm.list_job_ids())
    assert project.load_study().count_by_status() == {"done": 0, "failed": 0, "pending": 4}
    assert "Requeueing" not in project.read_logs()
    assert not project.has_live_solvers()


@pytest.mark.parametrize("host", ["'one'", "os.environ['PMI_RANK']"], ids=["one host", "three hosts"])
def test_killed_rank_aborts_job_without_kill_on_bad_exit(project, slurm, host):
    project.cli.write_file(
        "short_timeout.py",
        f"""
        import os, socket
        from alwpr_cli.cli import main
        from alwpr_cli.execution.cluster import heartbeat
        socket.gethostname, heartbeat.MAX_MISSED_HEARTBEATS = lambda: {host}, 5
        main()
        """,
    )
    project.block_solver()
    job = project.start_process("srun", "--mpi=pmi2", "-n", 3, "python", "short_timeout.py", "fit", "c.yaml")
    project.wait_until_blocked(worker_count=2)
    os.kill(project.read_calls()[-1][2], signal.SIGKILL)
    assert "has died" in project.wait_for_exit(job, status=None)
    assert len(project.get_finished_inputs()) == 2


def test_world_size_mismatch_is_reported_once(project, slurm):
    assert project.run("srun", "--mpi=none", "-n", 3, *FIT_COMMAND, status=2).count("srun --mpi=pmi2") == 1
    assert not project.read_calls()


def test_example_scripts_and_single_task_step_run(project, serial_project, slurm):
    scripts = Path(__file__).parents[2] / "scripts"
    project.run("sbatch", "-n", 3, "-c", 2, scripts / "example_node.sbatch", "c.yaml")
    project.wait_until(lambda: not slurm.list_job_ids())
    project.run("sbatch", "-N", 1, "-n", 2, scripts / "example_ranks.sbatch", "c.yaml")
    project.wait_until(lambda: not slurm.list_job_ids())
    assert project.read_logs().count("10 done") == 2
    assert "10 done" in project.run("srun", "-n", 1, "uqrun", "status")
    project.assert_same_runs(serial_project)


def test_remaining_time_is_queried_from_slurm(project, slurm, monkeypatch):
    job = project.run("sbatch", "--parsable", "--time=1-02:03", "--wrap=sleep 600").strip()
    monkeypatch.setenv("SLURM_JOB_ID", job)
    assert 93780 - 600 < query_remaining_seconds() <= 93780
    monkeypatch.setenv("SLURM_JOB_ID", "999999")
    assert query_remaining_seconds() is None


def test_sbatch_error_is_reported(project, slurm):
    project.write_config("slurm: {partition: absent}")
    assert "nvalid partition" in project.cli.run_command("slurm", "c.yaml", "--submit", status=1).stderr
