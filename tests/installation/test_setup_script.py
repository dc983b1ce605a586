"""scripts/setup, with stand-in interpreters that install nothing."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Not the project's version, so that one hard-coded in the script would fail.
REQUIRED_VERSION = "3.77"
TOOLS = ("bash", "cat", "chmod", "cksum", "cp", "dirname", "find", "flock", "mkdir", "realpath", "rm")
INTERPRETER = """#!/bin/sh
case "$*" in
  *version_info*) echo {version} ;;
  *sys.executable*) realpath "$0" ;;
  "-m venv "*) mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && echo "venv {version}" >> '{log}' ;;
  "-m pip install "*)
    script=$(dirname "$0")/uqrun
    echo 'echo uqrun "$@"' > "$script" && chmod +x "$script" && echo "install {version}" >> '{log}'
    exit "${{PIP_STATUS:-0}}" ;;
esac
"""
FRESH_INSTALLATION = [f"venv {REQUIRED_VERSION}", f"install {REQUIRED_VERSION}"]


class Checkout:
    """A copy of the set-up files, and a PATH that holds only TOOLS and the stand-in interpreters."""

    def __init__(self, directory):
        self.root, self.bin, self.log = directory / "my checkout", directory / "bin", directory / "log"
        (self.root / "scripts").mkdir(parents=True)
        self.bin.mkdir()
        for name in ("scripts/setup", "scripts/uqrun", "pyproject.toml"):
            shutil.copy(ROOT / name, self.root / name)
        (self.root / ".python-version").write_text(f"{REQUIRED_VERSION}\n")
        for path in filter(None, map(shutil.which, TOOLS)):
            (self.bin / Path(path).name).symlink_to(path)
        self.add_interpreter("python3", "3.78")

    def add_interpreter(self, name=f"python{REQUIRED_VERSION}", version=REQUIRED_VERSION):
        path = self.bin / name
        path.write_text(INTERPRETER.format(version=version, log=self.log))
        path.chmod(0o755)
        return path

    def run_script(self, name="setup", *arguments, status=0, **environment):
        """Run a script, and set `steps` to the venv and pip calls that it made."""
        self.log.write_text("")
        process = subprocess.run(
            [self.root / "scripts" / name, *arguments],
            env={"PATH": self.bin, **environment},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert process.returncode == status, process.stderr
        self.steps = self.log.read_text().splitlines()
        return process


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_required_version_is_installed_once_whatever_python3_is(checkout):
    checkout.add_interpreter()
    assert checkout.run_script("uqrun", "fit").stdout == "uqrun fit\n"
    assert checkout.steps == FRESH_INSTALLATION
    assert checkout.run_script().stderr == ""
    assert checkout.steps == []


def test_python_variable_selects_the_interpreter(checkout):
    checkout.run_script(PYTHON=checkout.add_interpreter("custom"))
    assert checkout.steps == FRESH_INSTALLATION


def test_missing_interpreter_is_reported_with_installation_commands(checkout):
    checkout.add_interpreter(version="3.78")  # a shim that resolves to another version
    stderr = checkout.run_script(status=1).stderr
    assert f"needs Python {REQUIRED_VERSION}" in stderr
    assert f"uv python install {REQUIRED_VERSION}" in stderr
    assert checkout.steps == []


def test_interrupted_installation_is_rebuilt(checkout):
    checkout.add_interpreter()
    checkout.run_script(status=1, PIP_STATUS="1")
    (checkout.root / ".venv/partial").touch()
    checkout.run_script()
    assert checkout.steps == FRESH_INSTALLATION
    assert not (checkout.root / ".venv/partial").exists()


def test_environment_of_another_version_is_rebuilt(checkout):
    checkout.add_interpreter()
    checkout.run_script()
    (checkout.root / ".python-version").write_text("3.78\n")
    checkout.run_script()
    assert checkout.steps == ["venv 3.78", "install 3.78"]


def test_moved_checkout_is_rebuilt(checkout):
    checkout.add_interpreter()
    checkout.run_script()
    checkout.root = checkout.root.rename(checkout.root.with_name("my"))
    checkout.run_script()
    assert checkout.steps == FRESH_INSTALLATION


def test_new_extra_reuses_the_environment(checkout):
    checkout.add_interpreter()
    checkout.run_script()
    checkout.run_script("setup", "test")
    assert checkout.steps == [f"install {REQUIRED_VERSION}"]
