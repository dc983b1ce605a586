"""Runs of different solvers, or of different input distributions, are never mixed."""

import csv
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import alwpr_cli
from alwpr_cli.config import load_config
from alwpr_cli.errors import UqrunError, UsageError
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.execution.function_objects import compute_state_digest
from alwpr_cli.export.run_table import write_runs
from alwpr_cli.study.store import read_study
from alwpr_cli.workflows.observer import Observer
from alwpr_cli.workflows.solve import solve_points
from alwpr_cli.workflows.validate import run_validation

INPUTS = (
    "inputs:\n  a: {distribution: uniform, low: 0, high: 1}\n  b: {distribution: uniform, low: 2, high: 3}\n"
)
SAMPLING = "sampling: {max_runs: 4, initial: 4, batch: 4}\nsurrogate: {method: alwpr}\n"
PYTHON_SOLVER = "solver: {python: 'model.py:f'}"


def format_command(command, *settings):
    lines = [f"  {line}" for line in [*command.splitlines(), ": {{ a }} {{ b }}"]]
    return "\n  ".join(["solver:", *settings, "command: |", *lines]) + "\noutputs: {y: {file: stdout}}"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    directory = tmp_path / "project"
    directory.mkdir()
    monkeypatch.chdir(directory)


def write_project(solver, files=()):
    for name, text in {"c.yaml": f"{INPUTS}{SAMPLING}{solver}\n", **dict(files)}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def edit_file(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def fit_project(max_runs=4, **options):
    return alwpr_cli.fit("c.yaml", overrides=[f"sampling.max_runs={max_runs}"], quiet=True, **options)


def solve_rows(rows, write_results=None):
    Path("points.csv").write_text("a,b\n" + "".join(f"{a},2\n" for a in rows))
    write_results = write_results or partial(write_runs, Path("out.csv"))
    config = load_config(Path("c.yaml"))
    solve_points(config, Path("points.csv"), Path("out.solve"), JobContext(), Observer(), write_results)
    return [float(row["y"]) for row in csv.DictReader(Path("out.csv").read_text().splitlines())]


def validate_project(*overrides):
    config = load_config(Path("c.yaml"), overrides)
    return run_validation(config, Path("c.h5"), 3, JobContext(), Observer())[1]


DEPENDENCIES = {
    "script on a later line": (
        format_command("true\nsh {{ config_folder }}/sim.sh {{ a }}"),
        {"sim.sh": "echo 111$1"},
    ),
    "module of a script": (
        format_command("true\npython -S {{ config_folder }}/sim.py {{ a }}"),
        {"sim.py": "import sys, physics\nprint(physics.K * float(sys.argv[1]))", "physics.py": "K = 111"},
    ),
    "script outside the config directory": (
        format_command("true\nsh {{ config_folder }}/../sim.sh {{ a }}"),
        {"../sim.sh": "echo 111$1"},
    ),
    "file matched by a glob": (format_command("cat {{ config_folder }}/*/*.dat"), {"tables/k.dat": "111"}),
    "file read through a write handle": (
        format_command("cat <> {{ config_folder }}/k.txt"),
        {"k.txt": "111"},
    ),
    "import inside a function": (
        PYTHON_SOLVER,
        {"model.py": "def f(a, b):\n import physics\n return physics.K * a", "physics.py": "K = 111"},
    ),
    "data file": (
        PYTHON_SOLVER,
        {"model.py": "K = float(open('k' + '.txt').read())\ndef f(a, b): return K * a", "k.txt": "111"},
    ),
    "subprocess of a function": (
        PYTHON_SOLVER,
        {
            "model.py": "import os\ndef f(a, b): return a * float(os.popen('cat k.txt').read())",
            "k.txt": "111",
        },
    ),
}


@pytest.mark.parametrize(("solver", "files"), DEPENDENCIES.values(), ids=DEPENDENCIES)
def test_changed_dependency_is_listed_and_stops_fit(solver, files):
    write_project(solver, files)
    fit_project()
    *_, name = files
    edit_file(name, "111", "11100")
    with pytest.raises(UsageError, match=f"other settings:\n  {name}: "):
        fit_project()
    fit_project(keep_runs=True)
    assert fit_project().status()["runs"]["done"] == 4


@pytest.mark.parametrize(
    "solver",
    [
        format_command("cd {{ config_folder }}; sh count.sh; echo {{ a }}"),
        PYTHON_SOLVER,
    ],
)
def test_files_written_by_solver_and_unrelated_files_are_ignored(solver):
    script = "echo $(($(cat count) + 1)) > count; echo >> calls; [ -f mesh ] || echo 1 > mesh; cat mesh >&2"
    model = "import os\ndef f(a, b):\n os.system('sh count.sh')\n return a + len(open('calls').read())"
    write_project(solver, {"count.sh": script, "model.py": model, "count": "0", "calls": "", "notes": ""})
    fit_project()
    Path("notes").write_text("edited")
    Path("mesh").unlink()
    assert fit_project(8).status()["runs"]["done"] == 8
    shutil.copytree(".", "../moved")
    os.chdir("../moved")
    assert fit_project(8).status()["runs"]["done"] == 8


def test_concurrent_runs_that_share_output_files_do_not_stop_solve():
    script = (
        "cd {{ config_folder }}; echo >> calls; [ -f mesh ] || echo 1 > mesh; read n < mesh || true; echo 1"
    )
    write_project(format_command(script) + "\nexecution: {workers: 4}")
    assert solve_rows(range(200)) == [1] * 200


@pytest.mark.parametrize("edited_run", [1, 3])
def test_script_edited_during_fit_stops_it(edited_run):
    # inotify does not identify the process, so the command can play the part of the user's editor.
    editor = f"[ {{{{ run }}}} != {edited_run} ] || echo 'echo 100' > {{{{ config_folder }}}}/sim.sh"
    write_project(format_command(f"true\nsh {{{{ config_folder }}}}/sim.sh\n{editor}"), {"sim.sh": "echo 1"})
    with pytest.raises(UqrunError, match=r"sim\.sh changed while uqrun ran"):
        fit_project()
    assert {float(run.result.values["y"]) for run in read_study(Path("c.h5")).select_runs("done")} == {1}


def test_file_that_another_process_opens_during_a_run_is_no_dependency():
    write_project(format_command("[ {{ run }} != 2 ] || grep -q zz {{ config_folder }}/*.md || true\necho 1"))
    Path("notes.md").write_text("a")
    fit_project()
    assert read_study(Path("c.h5")).dependencies == {}


def test_finished_call_is_not_adopted_after_its_script_changed():
    write_project(format_command("true\nsh {{ config_folder }}/sim.sh"), {"sim.sh": "echo 1"})
    program = (
        "from pathlib import Path; from alwpr_cli.config import load_config;"
        "from alwpr_cli.execution.solvers import make_solver; from alwpr_cli.core.runs import Task;"
        "make_solver(load_config(Path('c.yaml')), Path('runs')).run(Task(1, {'a': 1.0, 'b': 2.0}))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    edit_file("sim.sh", "1", "100")
    subprocess.run([sys.executable, "-c", program], check=True)
    assert Path("runs/000001/stdout").read_text() == "100\n"


@pytest.mark.parametrize("change", ["echo 2 >> mesh/nodes", "rm mesh/nodes", "touch mesh/nodes2"])
def test_write_to_linked_file_stops_at_first_run(change):
    write_project(format_command(f"echo 1; {change}", "links: mesh"), {"mesh/nodes": "1"})
    with pytest.raises(UqrunError, match=r"mesh/nodes2? changed during run 1\. It is under solver.links"):
        fit_project()
    assert not read_study(Path("c.h5")).select_runs("done")


def test_changed_environment_is_listed_by_key():
    write_project(format_command("echo {{ a }}", "environment: {KEY: first-secret}"))
    fit_project()
    edit_file("c.yaml", "first-secret", "other-secret")
    with pytest.raises(UsageError, match=r"settings:\n  solver.environment.KEY: changed\n"):
        fit_project()


@dataclass
class Beam:
    factor: object


def test_changed_instance_of_api_function_stops_fit():
    def fit_beam(factor):
        @dataclass
        class LocalBeam:
            factor: float

            def run(self, a):
                return self.factor * a

        inputs = {"a": {"distribution": "uniform", "low": 0, "high": 1}}
        config = {"inputs": inputs, "solver": {"python": LocalBeam(factor).run}, "sampling": {"max_runs": 4}}
        alwpr_cli.fit(config | {"surrogate": {"method": "alwpr"}}, "s.h5", quiet=True)

    fit_beam(1)
    fit_beam(1)
    with pytest.raises(UsageError, match="the state of "):
        fit_beam(100)


@pytest.mark.parametrize("wrap", [Beam, np.float32, np.int64, np.array, complex, lambda k: {frozenset([k])}])
def test_state_digest_depends_on_global_values(wrap):
    def compute_digest(factor):
        namespace = {"K": wrap(factor), "__name__": "__main__"}
        exec("def f(a): return (lambda: K)()", namespace)
        return compute_state_digest(partial(namespace["f"]))

    assert compute_digest(1) == compute_digest(1) != compute_digest(100)


def test_state_digest_is_equal_across_processes():
    program = """
import dataclasses, enum, functools, logging, re, numpy as np, scipy.interpolate
from alwpr_cli.execution.function_objects import compute_state_digest
class Kind(enum.Enum): A = 1
@dataclasses.dataclass(slots=True)
class Material:
    names: set
    @property
    def size(self): return len(self.names)
@functools.cache
def g(): return Material({"a", "b", "c"})
STATE = [g(), Kind.A, np.random.default_rng(), logging.getLogger("x"), re.compile("a"), object(), np.sin,
         scipy.interpolate.CubicSpline([0, 1], [0, 1])]
print(compute_state_digest(lambda: (STATE, g)))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", n * "\n" + program]) for n in (0, 3))
    assert first == second


def test_reordered_inputs_keep_runs():
    write_project(PYTHON_SOLVER, {"model.py": "def f(a, b): return a + 10 * b"})
    fit_project()
    _, first, second = INPUTS.splitlines()
    edit_file("c.yaml", f"{first}\n{second}", f"{second}\n{first}")
    with pytest.raises(UsageError, match="order of the inputs: a, b -> b, a"):
        fit_project()
    runs = fit_project(8, keep_runs=True).runs()
    assert len(runs["y"]) == 8 and runs["a"].max() < 1
    np.testing.assert_allclose(runs["y"], runs["a"] + 10 * runs["b"])


@pytest.mark.parametrize("kind", ["python", "command"])
def test_output_added_under_keep_runs_fails_no_run(kind):
    if kind == "python":
        write_project(PYTHON_SOLVER, {"model.py": "def f(a, b): return {'y': a}"})
        fit_project()
        edit_file("model.py", "}", ", 'z': b}")
    else:
        write_project(format_command("echo {{ a }}"))
        fit_project()
        edit_file("c.yaml", "echo", "echo {{ b }} > z; echo")
        edit_file("c.yaml", "stdout}", "stdout}, z: {file: z}")
    fit_project(8, keep_runs=True)
    assert fit_project(12).status()["runs"] == {"done": 12, "failed": 0, "pending": 0}
    assert set(read_study(Path("c.h5")).runs[-1].result.values) == {"y", "z"}


def test_output_dropped_under_keep_runs_fails_no_run():
    write_project(PYTHON_SOLVER, {"model.py": "def f(a, b): return {'y': a, 'z': b}"})
    fit_project(8)
    edit_file("model.py", ", 'z': b", "")
    fit_project(10, keep_runs=True)
    assert fit_project(12).status()["runs"] == {"done": 12, "failed": 0, "pending": 0}
    assert list(read_study(Path("c.h5")).layout.shapes) == ["y"]


def test_file_appended_to_in_some_runs_is_no_dependency():
    command = "(if [ {{ run }} = 3 ]; then echo slow; fi) >> {{ config_folder }}/history.txt; echo {{ a }}"
    write_project(format_command(command), {"history.txt": "start\n"})
    assert fit_project().status()["runs"]["done"] == 4
    assert Path("history.txt").read_text() == "start\nslow\n"
    assert fit_project(8).status()["runs"]["done"] == 8


def test_validation_follows_the_current_distribution():
    write_project(format_command("echo {{ a }}"))
    fit_project()
    assert all(run.row[0] > 0.9 for run in validate_project("inputs.a.low=0.9"))
    assert not read_study(Path("c.h5")).select_runs(validation=True)
    with pytest.raises(UsageError, match=r"surrogate\.method"):
        validate_project("surrogate.method=bmars")
    validate_project()
    assert len(read_study(Path("c.h5")).select_runs(validation=True)) == 3
    edit_file("c.yaml", "high: 1", "high: 1.5")
    assert fit_project(keep_runs=True).status()["calls"] == 4
    assert not read_study(Path("c.h5")).select_runs(validation=True)


def test_interrupted_solve_keeps_finished_runs_when_points_change():
    def interrupt(*_):
        raise KeyboardInterrupt

    write_project(format_command("echo {{ a }} | tee -a {{ config_folder }}/calls"))
    with pytest.raises(KeyboardInterrupt):
        solve_rows([1, 2, 3], interrupt)
    assert solve_rows([3, 1, 4, 1]) == [3, 1, 4, 1]
    assert sorted(map(float, Path("calls").read_text().split())) == [1, 1, 2, 3, 4]


def test_check_deletes_read_only_directories():
    write_project(format_command("mkdir -p tables/steam; chmod 0 tables/steam tables; echo {{ a }}"))
    # Root ignores file modes unless it drops that capability.
    prefix = [] if os.geteuid() else ["setpriv", "--inh-caps=-dac_override", "--bounding-set=-dac_override"]
    assert "y = 0.5" in subprocess.check_output([*prefix, "uqrun", "check", "c.yaml"], text=True)
    assert not list(Path().glob("check-*"))
