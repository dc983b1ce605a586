import io
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# Long enough for a Slurm job on a loaded machine.
WAIT_TIMEOUT_SECONDS = 300
POLL_INTERVAL_SECONDS = 0.02
# A new process spends longer on its imports than these commands do on a small study.
IN_PROCESS_COMMANDS = ("init", "status", "stats", "predict", "export", "report")
# These fit studies in fixtures of module scope.
SHARED_STUDY_MODULES = ("test_adaptive_sampling.py", "test_onnx.py", "test_report.py", "test_yield.py")

# The environment's own `uqrun`, `python` and `mpiexec` come first.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


class CliRunner:
    """Writes files and runs real `uqrun` commands in a temporary directory."""

    def __init__(self, directory):
        self.directory = directory

    def write_file(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def start_command(self, *arguments, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            **options,
        }
        return subprocess.Popen(["uqrun", *map(str, arguments)], cwd=self.directory, text=True, **options)

    def run_command(self, *arguments, status=0, is_isolated=False):
        """Run a command: in this process if it starts no solver, unless it `is_isolated`."""
        if arguments[0] in IN_PROCESS_COMMANDS and not is_isolated:
            return self._run_in_process(arguments, status)
        with self.start_command(*arguments) as process:
            try:
                stdout, stderr = process.communicate(timeout=600)
            finally:
                process.kill()
        assert process.returncode == status, stderr
        # A solver's traceback may be quoted in a message, but uqrun's own passes through its entry point.
        assert not re.search(r'File ".*(bin/uqrun|alwpr_cli/cli/)', stderr), stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def _run_in_process(self, arguments, status):
        from alwpr_cli.cli.app import create_app
        from alwpr_cli.workflows.observer import attach_log_handler

        streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
        with (
            chdir(self.directory),
            redirect_stdout(streams[0]),
            redirect_stderr(streams[1]),
            attach_log_handler(),
            pytest.raises(SystemExit) as exit_info,
        ):
            create_app()([*map(str, arguments)], prog_name="uqrun")
        stdout, stderr = (stream.buffer.getvalue().decode() for stream in streams)
        assert exit_info.value.code == status, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def run_json_command(self, *arguments):
        return json.loads(self.run_command(*arguments, "--json").stdout)

    @staticmethod
    def wait_until(condition, describe_state=str, timeout=WAIT_TIMEOUT_SECONDS):
        """Poll `condition` until it is true. After `timeout` seconds, fail with `describe_state()`."""
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, f"timed out after {timeout} s. {describe_state()}"
            time.sleep(POLL_INTERVAL_SECONDS)


@pytest.fixture
def cli(tmp_path):
    return CliRunner(tmp_path)


@pytest.fixture
def require_program():
    def skip_if_missing(program):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")

    return skip_if_missing


@pytest.fixture(scope="session")
def configs():
    return Path(__file__).parents[1] / "configs"


def pytest_itemcollected(item):
    """Send the tests that share a costly study to one worker, which then fits it once."""
    if "linear_study" in item.fixturenames:
        item.add_marker(pytest.mark.xdist_group("linear_study"))
    elif item.path.name in SHARED_STUDY_MODULES:
        item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every outside program, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
