import json
import shlex
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.config import parse_config
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.errors import Interrupted, UsageError
from alwpr_cli.execution.cluster.deadline import Deadline
from alwpr_cli.execution.cluster.deadline_solver import DeadlineAwareSolver
from alwpr_cli.execution.cluster.remote import SolverProxy
from alwpr_cli.execution.cluster.slurm import parse_duration
from alwpr_cli.execution.cluster.slurm_script import format_batch_script


def make_script(overrides=(), **sections):
    inputs = {"a": {"distribution": "uniform", "low": 0, "high": 1}}
    config = parse_config(
        {"inputs": inputs, "solver": {"python": "m.py:f", "cores": 4}, **sections}, overrides
    )
    return format_batch_script(config, Path("c.h5"), overrides)


def test_section_becomes_directives_with_user_directives_last():
    section = {"partition": "p", "account": 17, "time": "1-00:00", "nodes": 2, "tasks": 9}
    lines = make_script(
        slurm={**section, "directives": ["#SBATCH --mem=8G"], "setup": "module load x"}
    ).split("\n")
    options = [line.removeprefix("#SBATCH --") for line in lines[: lines.index("")]]
    expected = {"partition=p", "account=17", "time=1-00:00", "nodes=2", "ntasks=9", "cpus-per-task=4"}
    assert expected < set(options)
    assert options[-1] == "mem=8G"
    assert "module load x" in lines


def test_worker_count_is_total_cores_over_solver_cores(project):
    project.write_config("execution: {cores: 8}")
    project.run("uqrun", "fit", "c.yaml", "--set", "solver.cores=4", MODEL_SECONDS="0.1")
    assert len({process for _, process, _ in project.read_calls()}) == 2


def test_single_node_script_has_no_launcher():
    text = make_script(execution={"workers": 2})
    assert "--cpus-per-task=8\n" in text
    assert "\nsrun" not in text


@pytest.mark.parametrize(
    "section",
    [
        {"partition": "p\nrm x"},
        {"directives": ["--mem=1\nrm x"]},
        {"directives": ["mem=1"]},
        {"time": "2h"},
        {"nodes": 3, "tasks": 2},
        {"tasks": 4, "tasks_per_node": 2},
    ],
)
def test_invalid_section_error_names_key(section):
    with pytest.raises(UsageError, match=f"slurm.{list(section)[-1]}"):
        make_script(slurm=section)


def test_paths_and_overrides_are_shell_quoted(project):
    name, override = "it's $(touch x) {a}.yaml", "solver.python=a`touch x` $HOME.py:f"
    (project.directory / "c.yaml").rename(project.directory / name)
    process = project.cli.run_command("slurm", name, "--set", override)
    text = process.stdout
    assert shlex.split(process.stderr.partition("with: ")[2]) == ["sbatch", name.replace(".yaml", ".sbatch")]
    project.cli.write_file("spy.py", "import json, sys; json.dump(sys.argv[1:], open('argv.json', 'w'))")
    lines = ["uqrun=(python spy.py)" if line.startswith("uqrun=") else line for line in text.split("\n")]
    subprocess.run(["bash", "-c", "\n".join(lines)], check=True)
    expected = [
        "fit",
        str(project.directory / name),
        "--study",
        name.replace(".yaml", ".h5"),
        "--set",
        override,
    ]
    assert json.loads((project.directory / "argv.json").read_text()) == expected
    assert not (project.directory / "x").exists()


@pytest.mark.parametrize(
    "override",
    [
        "solver.environment.KEY=s3cret",
        "solver.environment={KEY: s3cret}",
        "solver={python: 'm.py:f', environment: {KEY: s3cret}}",
    ],
)
def test_environment_override_is_rejected_without_its_value(override):
    with pytest.raises(UsageError, match="Put them in the config") as error:
        make_script([override])
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    "overrides",
    [
        ["solver.umbridge=http://user:s3cret@localhost:4242"],
        ["solver.umbridge='HTTPS://user:s3cret@localhost'", "solver.umbridge=http://localhost:4243"],
        ["solver={umbridge: 'http://user:s3cret@localhost'}", "solver={python: 'm.py:f'}"],
    ],
)
def test_url_override_with_credentials_is_rejected_without_its_value(overrides):
    with pytest.raises(UsageError, match="Put them in the config") as error:
        make_script(overrides, solver={"umbridge": "http://localhost:4242"})
    assert "s3cret" not in str(error.value)


def test_url_override_without_credentials_is_in_script():
    solver = {"umbridge": "http://localhost:4242", "environment": {"UMBRIDGE_CREDENTIALS": "user:s3cret"}}
    script = make_script(["solver.umbridge=http://localhost:4243"], solver=solver)
    assert "--set solver.umbridge=http://localhost:4243" in script
    assert "s3cret" not in script


def test_environment_of_config_is_not_in_script():
    assert "s3cret" not in make_script(solver={"python": "m.py:f", "environment": {"KEY": "s3cret"}})


def test_directory_name_with_newline_is_rejected(tmp_path, monkeypatch):
    (tmp_path / "a\nb").mkdir()
    monkeypatch.chdir(tmp_path / "a\nb")
    with pytest.raises(UsageError, match="Rename it"):
        make_script()


def test_script_is_overwritten_unless_edited(project):
    project.cli.run_command("slurm", "c.yaml")
    text = project.cli.run_command("slurm", "c.yaml", "--set", "slurm.time=5").stdout
    file = project.directory / "c.sbatch"
    assert file.read_text() == text
    file.write_text(text + "echo mine\n")
    assert "not overwritten" in project.cli.run_command("slurm", "c.yaml", status=2).stderr
    assert file.read_text().endswith("echo mine\n")


@given(st.integers(0, 99), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_parse_duration_accepts_every_slurm_format(days, hours, minutes, seconds):
    total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    assert parse_duration(f"{days}-{hours:02}:{minutes:02}:{seconds:02}") == total
    assert parse_duration(f"{days}-{hours}") + parse_duration(f"{minutes}:{seconds}") == total
    assert parse_duration(f"{days}-{hours}:{minutes}") + seconds == total
    assert parse_duration(f"{24 * days + hours}:{minutes}:{seconds}") == total
    assert parse_duration(str(total // 60)) + seconds == total


class SlowSolver(SolverProxy):
    def run(self, task):
        return Result(seconds=100)


def test_run_starts_only_if_median_duration_fits_before_deadline():
    deadline = Deadline(end_time=time.monotonic() + 90)
    solver = DeadlineAwareSolver(SlowSolver(None), deadline)
    solver.run(Task(1, {}))
    with pytest.raises(Interrupted):
        solver.run(Task(2, {}))
    deadline.end_time += 100
    assert solver.run(Task(2, {})).seconds == 100
