import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from alwpr_cli.core.runs import Task
from alwpr_cli.errors import UqrunError

TASK = Task(1, {"x": 2.0})
# The solver records its pid, and then executes what the test writes to the file `go`.
SCRIPT = "cd {directory}; echo $$ >> pids; until [ -s go ]; do sleep 0.02; done; echo $1; . ./go"
SOLVERS = {
    "command": "solver: {command: 'sh sim.sh {{ x }}', timeout: %s}\noutputs: {y: {file: stdout}}",
    "python": "solver: {python: 'model.py:f', timeout: %s}",
}
DRIVER = """
from pathlib import Path
from alwpr_cli.config import load_config
from alwpr_cli.execution.solvers import make_solver
from alwpr_cli.core.runs import Task
make_solver(load_config(Path("c.yaml")), Path("c.work/runs")).run(Task(1, {"x": 2.0}))
"""


@pytest.fixture(params=SOLVERS)
def config(request, factory):
    factory.write_file("sim.sh", SCRIPT.format(directory=factory.directory))
    factory.write_file(
        "model.py",
        "import subprocess\ndef f(x): return float(subprocess.check_output(['sh', 'sim.sh', str(x)]))",
    )
    return SOLVERS[request.param]


@pytest.fixture
def orphaned_worker(factory, config):
    """The worker of a driver that was killed during a call."""
    factory.write_config(config % 100)
    with subprocess.Popen([sys.executable, "-c", DRIVER], cwd=factory.directory) as driver:
        factory.wait_until(lambda: factory.read_lines("pids"))
        (worker,) = psutil.Process(driver.pid).children()
        driver.kill()
    factory.write_file("worker", str(worker.pid))
    yield worker
    factory.write_file("go", "exit")


def test_finished_call_is_adopted_until_released(factory, config, orphaned_worker):
    factory.write_file("go", "exit 0")
    factory.wait_until(lambda: not factory.get_running_pids("worker"))
    solver = factory.make_solver(config % 100)
    result = solver.run(TASK)
    assert result.values == {"y": 2} and len(factory.read_lines("pids")) == 1
    solver.release(TASK, result)
    assert solver.run(TASK).values == {"y": 2} and len(factory.read_lines("pids")) == 2


def test_running_call_is_adopted_with_its_exit_status(factory, config, orphaned_worker):
    with ThreadPoolExecutor() as threads:
        future = threads.submit(factory.make_solver(config % 100).run, TASK)
        with pytest.raises(TimeoutError):
            future.result(0.2)
        factory.write_file("go", "exit 3")
        assert "status 3" in future.result().failure and len(factory.read_lines("pids")) == 1


def test_timeout_applies_to_adopted_call(factory, config, orphaned_worker):
    assert factory.make_solver(config % 0.5).run(TASK).failure == "timed out after 0.5 s"
    assert len(factory.read_lines("pids")) == 1 and not factory.get_running_pids()


@pytest.mark.parametrize("reason", ["other arguments", "worker killed"])
def test_unadoptable_call_is_terminated_and_repeated(factory, config, orphaned_worker, reason):
    x = 3.0 if reason == "other arguments" else 2.0
    if reason == "worker killed":
        orphaned_worker.kill()
    with ThreadPoolExecutor() as threads:
        future = threads.submit(factory.make_solver(config % 100).run, Task(1, {"x": x}))
        factory.wait_until(lambda: len(factory.read_lines("pids")) == 2)
        running_pids = factory.get_running_pids()
        factory.write_file("go", "exit 0")
        assert future.result().values == {"y": x} and running_pids == [int(factory.read_lines("pids")[1])]


def test_sigint_terminates_solvers_without_recording_failures(factory, cli, config):
    factory.write_config(config % 100 + "\nexecution: {workers: 2}")
    with cli.start_command("fit", "c.yaml") as fit:
        factory.wait_until(lambda: len(factory.read_lines("pids")) == 2)
        fit.send_signal(signal.SIGINT)
        assert fit.wait(60) == 75
    assert not factory.get_running_pids()
    factory.write_file("go", "exit 0")
    assert factory.make_solver(config % 100).run(TASK).values == {"y": 2}
    assert cli.run_json_command("status")["runs"]["failed"] == 0


def test_random_kills_neither_lose_nor_repeat_runs():
    script = Path(__file__).parents[2] / "scripts/benchmarks/kills.py"
    for solver in SOLVERS:
        output = subprocess.check_output(
            [sys.executable, script, "--kills", "2", "--solvers", solver], text=True
        )
        assert output.startswith("kills: 2,") and "lost: 0, repeated: 0, wrong: 0" in output


def test_corrected_reader_rereads_run_directories(factory, cli):
    config = "solver: {command: 'echo y={{ x }}; echo >> {{ config_folder }}/calls'}\noutputs: {y: {%s}}"
    factory.write_config(config % r"file: stdout, regex: 'z=(\S+)'")
    output = cli.run_command("fit", "c.yaml", status=1).stderr
    assert "nothing matches" in output and "c.work/runs/00000" in output and "echo y=" in output
    factory.write_config(config % r"file: stdout, regex: 'y=(\S+)'")
    cli.run_command("fit", "c.yaml")
    runs = cli.run_json_command("status")["runs"]
    assert (runs["done"], runs["failed"], len(factory.read_lines("calls"))) == (8, 0, 8)


def test_output_truncated_by_full_disk_leaves_run_pending(factory):
    factory.runs_directory.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", factory.runs_directory]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root")
    try:
        solver = factory.make_solver(
            "solver: {command: 'yes {{ x }} 2>/dev/null | head -n 40000 > y 2>/dev/null || true'}\n"
            "outputs: {y: {file: y}}"
        )
        (factory.runs_directory / "filler").write_bytes(bytes(200_000))
        with pytest.raises(UqrunError, match="the disk is full"):
            solver.run(TASK)
        (factory.runs_directory / "filler").unlink()
        assert solver.run(TASK).values["y"].shape == (40000,)
    finally:
        subprocess.run(["umount", "--lazy", factory.runs_directory], check=True)


def test_reported_full_disk_leaves_run_pending_once(factory):
    solver = factory.make_solver(
        "solver: {command: 'env echo {{ x }} > /dev/full'}\noutputs: {y: {file: stdout}}"
    )
    with pytest.raises(UqrunError, match="the disk is full"):
        solver.run(TASK)
    assert "No space left" in solver.run(TASK).details


@pytest.mark.parametrize("message", ["File too large", "SIGXFSZ"])
def test_file_size_message_without_file_size_limit_fails_run(factory, message):
    config = "solver: {command: 'echo {{ x }} %s; exit 1'}\noutputs: {y: {file: stdout}}"
    assert factory.run_task(config % message).failure == "the command exited with status 1"


def test_call_record_of_release_0_1_0_is_adopted(factory):
    config = """
        inputs: {z: {distribution: exponential, rate: 1}, a: {distribution: exponential, rate: 1}}
        solver: {command: 'echo {{ z }} {{ a }}', environment: {KEY: abcdefgh}}
        outputs: {y: {file: stdout}}
        """
    header = {
        "arguments": "434f6d0762fb3543",
        "solver": "04805213b7c4b6d4",
        "mark": "6772a8290936f667d7c52cc0",
        "started": 1799324912.5734215,
    }
    factory.write_file(
        "c.work/runs/.calls/000001", f'{json.dumps(header)}\n{{"status": 0, "seconds": 3.5}}\n'
    )
    factory.write_file("c.work/runs/000001/stdout", "7")
    result = factory.run_task(config, z=1.0, a=2.0)
    assert (result.values, result.seconds) == ({"y": 7}, 3.5)
