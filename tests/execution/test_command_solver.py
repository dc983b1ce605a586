import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.config import load_config
from alwpr_cli.core.runs import Task
from alwpr_cli.errors import Interrupted
from alwpr_cli.execution.command.number_formats import format_float
from alwpr_cli.execution.local import LocalExecutor
from alwpr_cli.execution.solvers import make_solver

STDOUT = "\noutputs: {y: {file: stdout}}"


def format_config(text, *settings):
    return "\n  ".join(["solver:", "command: |", f"  {text}", *settings]) + STDOUT


@given(st.floats(allow_nan=False, min_value=-1e300, max_value=1e300))
def test_format_float_has_decimal_point_and_bounded_width(number):
    rounded = float(f"{number:.12g}")
    assert float(format_float(rounded)) == rounded
    assert "." in format_float(number) and len(format_float(number)) <= 20
    assert float(format_float(number)) == pytest.approx(number, rel=1e-12, abs=0)


def test_templates_files_and_environment_reach_run_directory(factory):
    (factory.directory / "deck").write_bytes(
        b"\xef\xbb\xbf\xb5m ${x} {{ a }}\r\n"
        b"{{ w }}|{{ w2 }}|{{ w | join(',') }}|{{ '%.2f' % w[0] }}|{{ run }}\r\n"
    )
    factory.write_file("data/mesh.txt", "{{ kept }}")
    factory.write_file("big/table", "7\n")
    factory.write_file(
        "my sim.sh", 'echo overwritten > data/mesh.txt; cat table; echo "$LOAD $OMP_NUM_THREADS"'
    )
    result = factory.run_task(
        """
        inputs: {a: {distribution: exponential, rate: 1}, w: {distribution: exponential, rate: 1, count: 2}}
        solver:
          command: sh 'my sim.sh'
          templates: {source: deck, target: in/deck.txt}
          files: [data]
          links: [big/t*]
          environment: {LOAD: "{{ 2 * a }}"}
          cores: 3
        outputs: {y: {file: stdout}}
        """,
        a=1e-7,
        w=np.array([3.0, 1e22]),
    )
    assert result.values["y"].tolist() == [7, 2e-7, 3]
    deck = (factory.runs_directory / "000001/in/deck.txt").read_bytes()
    assert deck == b"\xb5m ${x} 1.0e-07\n3.0 1.0e+22|1.0e+22|3.0,1.0e+22|3.00|1\n"
    assert factory.read_lines("data/mesh.txt") == ["{{ kept }}"]


def test_number_format_applies_to_every_placeholder(factory):
    assert factory.run_task(format_config("echo {{ x / 3 }}", "number_format: .2e")).values == {"y": 0.667}


def test_domain_error_in_formula_fails_only_that_run(factory):
    solver = factory.make_solver(format_config("echo {{ sqrt(x - 5) }}"))
    assert solver.run(Task(1, {"x": 9.0})).values == {"y": 2}
    assert "could not fill in solver.command" in solver.run(Task(2, {"x": 1.0})).failure


@pytest.mark.parametrize("script", [b"echo $1\n", b"#!/bin/sh\r\necho $1\r\n"])
@pytest.mark.parametrize("start", ["./sim", "sim"])
def test_script_runs_without_executable_bit_or_with_crlf(factory, script, start):
    (factory.directory / "sim").write_bytes(script)
    assert factory.run_task(format_config(start + " {{ x }}")).values == {"y": 2}


def test_config_directory_is_shell_quoted(tmp_path, factory):
    factory.write_file("a $(touch oops); b's/n", "4")
    config = factory.write_config(format_config("cat {{ config_folder }}/n # {{ x }}"))
    moved = shutil.move(config, tmp_path / "a $(touch oops); b's")
    factory.solvers.append(make_solver(load_config(tmp_path / moved), factory.runs_directory))
    assert factory.solvers[0].run(Task(1, {"x": 1.0})).values == {"y": 4}
    assert not list(tmp_path.rglob("oops"))


def test_launcher_variables_are_not_inherited(factory, monkeypatch):
    for name in ("PMI_RANK", "OMPI_MCA_ess", "SLURM_STEP_ID", "SLURM_NTASKS", "OMPI_ALLOW_RUN_AS_ROOT"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "64")
    factory.run_task(format_config("env X={{ x }}"))
    environment = dict(line.partition("=")[::2] for line in factory.read_lines("c.work/runs/000001/stdout"))
    assert not environment.keys() & {"PMI_RANK", "OMPI_MCA_ess", "SLURM_STEP_ID", "SLURM_NTASKS"}
    assert environment["OMPI_ALLOW_RUN_AS_ROOT"] == environment["OPENBLAS_NUM_THREADS"] == "1"


@pytest.mark.parametrize("solver", ["sh -c 'echo {{ x }}; exit 3'", "(echo {{ x }}; exit 3)"])
@pytest.mark.parametrize("suffix", ["", "; true", " | tee log"])
def test_nonzero_exit_status_fails_run(factory, solver, suffix):
    result = factory.run_task(format_config(solver + suffix))
    assert result.failure == "the command exited with status 3" and not result.values
    assert str(factory.runs_directory / "000001") in result.details
    assert "echo 2.0;" in result.details and "End of stdout:\n  2.0" in result.details


def test_sigpipe_fails_run(factory):
    result = factory.run_task(format_config("yes {{ x }} | head -n 1"))
    assert result.failure and "A pipe closed" in result.details


def test_single_worker_runs_tasks_sequentially_in_order(factory):
    log = "echo {{ x }} >> {{ config_folder }}/log"
    executor = LocalExecutor(factory.make_solver(format_config(f"{log}; echo {{{{ x }}}}; {log}")), 1)
    futures = executor.submit([Task(number, {"x": float(number)}) for number in range(1, 201)])
    assert [future.result().values["y"] for future in futures] == list(range(1, 201))
    executor.close()
    assert list(map(float, factory.read_lines("log"))) == np.repeat(range(1, 201), 2).tolist()


def test_close_terminates_running_task_and_interrupts_queued_tasks(factory):
    script = "echo {{ x }}; if [ {{ run }} -gt 3 ]; then echo $$ >> {{ config_folder }}/pids; sleep 100; fi"
    executor = LocalExecutor(factory.make_solver(format_config(script)), 1)
    futures = executor.submit([Task(number, {"x": 1.0}) for number in range(1, 9)])
    factory.wait_until(lambda: factory.read_lines("pids"))
    executor.close()
    assert [isinstance(future.exception(0), Interrupted) for future in futures] == [False] * 3 + [True] * 5
    assert len(factory.read_lines("pids")) == 1 and not factory.get_running_pids()


def test_listed_exit_code_is_success(factory):
    assert factory.run_task(format_config("echo {{ x }}; exit 3", "exit_codes: [0, 3]")).values == {"y": 2}


def test_timeout_kills_detached_descendants_that_ignore_sigterm(factory):
    factory.write_file(
        "sim.sh",
        f"""
        trap '' TERM
        (setsid sleep 100 & echo $! >> {factory.directory}/pids)
        (env -i sleep 100 & echo $! >> {factory.directory}/pids)
        (env -i setsid sleep 100 & echo $! >> {factory.directory}/pids)
        echo $1; sleep 100
        """,
    )
    result = factory.run_task(format_config("sh sim.sh {{ x }}", "timeout: 1"))
    assert result.failure == "timed out after 1 s" and not result.values
    assert len(factory.read_lines("pids")) == 3 and not factory.get_running_pids()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (format_config("echo {{ x }} {{ X }}"), "c.yaml:2: solver.command: the placeholder 'X' is no input"),
        (
            format_config("echo", "templates: deck"),
            "deck:2: the placeholder 'xx' is no input. Did you mean 'x'?",
        ),
        (format_config("echo", "files: deck"), "inputs.x: the solver is never given 'x'"),
        (format_config("echo {{ x[1] }}"), "could not fill in solver.command"),
        (format_config("echo {{ x }} ${#a}"), "{% raw %}"),
        (format_config("echo {{ x }}", "files: [absent]"), "absent does not exist"),
        (format_config("echo {{ x }}", "files: [deck, deck]"), "already has a 'deck'"),
        (format_config("echo {{ x }}", "files: ."), "contains the run directories"),
        (
            format_config("echo {{ x }}", "files: {source: deck, target: ../d}"),
            "not inside the run directory",
        ),
        (format_config("no-such-solver {{ x }}"), "the program 'no-such-solver' was not found"),
        (format_config("echo {{ x }}", "gradients: true"), "protocol: dakota"),
        ("solver: {command: 'echo {{ x }}'}", "specify where the command writes each output"),
        (
            "solver: {command: 'echo {{ x }}', files: deck}\noutputs: {y: {file: deck}}",
            "also given to each run",
        ),
        ("solver: {command: 'echo {{ x }}'}\noutputs: {y: {file: ../y}}", "outside the run directory"),
        ("solver: {command: 'echo {{ x }}'}\noutputs: {y: {file: y, regex: (}}", "not a regular expression"),
        (
            "solver: {command: 'echo {{ x }}'}\noutputs: {y: {file: y}, d(y)/d(X): {file: g}}",
            "there is no input 'X'",
        ),
    ],
)
def test_config_errors_are_raised_before_first_run(factory, config, message):
    factory.write_file("deck", "{{ x }}\n{{ xx }}")
    assert message in factory.get_config_error(config)
    assert not factory.runs_directory.exists()


@pytest.mark.parametrize(
    ("keep", "expected_files"),
    [("all", ["big", "stderr", "stdout"]), ("outputs", ["stdout"]), ("failed", [])],
)
def test_keep_policy_applies_only_to_successful_runs(factory, keep, expected_files):
    solver = factory.make_solver(
        format_config("touch big; echo {{ x }}; test {{ x }} = 1.0", f"keep: {keep}")
    )
    for number in (1, 2):
        task = Task(number, {"x": float(number)})
        solver.release(task, solver.run(task))
    assert sorted(path.name for path in factory.runs_directory.glob("000001/[!.]*")) == expected_files
    assert (factory.runs_directory / "000002/big").exists()
    assert (solver.reread_outputs(Task(1, {"x": 1.0})) is None) == (keep == "failed")
    other = factory.make_solver(format_config("echo {{ x }}").replace("stdout", "big"))
    assert (other.reread_outputs(Task(1, {"x": 1.0})) is None) == (keep != "all")


def test_fingerprint_depends_on_files_but_not_location_limits_or_readers(factory, tmp_path_factory):
    factory.write_file("deck", "{{ x }}")
    factory.write_file("sim.sh", "cat deck")
    first = factory.make_solver(format_config("sh sim.sh", "templates: deck"))
    limits = ("templates: deck", "timeout: 9", "retries: 2", "cores: 2", "keep: failed", "exit_codes: 1")
    factory.write_config(format_config("sh sim.sh", *limits).replace("stdout", "stderr"))
    moved_directory = shutil.copytree(factory.directory, tmp_path_factory.mktemp("moved") / "project")
    moved = make_solver(load_config(moved_directory / "c.yaml"), moved_directory / "work")
    assert moved.get_fingerprint() == first.get_fingerprint()
    assert moved.get_reader_fingerprint() != first.get_reader_fingerprint()
    factory.write_file("sim.sh", "cat deck deck")
    edited = factory.make_solver(format_config("sh sim.sh", "templates: deck")).get_fingerprint()
    assert [name for name in edited if edited[name] != first.get_fingerprint()[name]] == ["sim.sh"]
