import os

import numpy as np
import pytest

from alwpr_cli.config import parse_config
from alwpr_cli.core.runs import Task
from alwpr_cli.errors import UqrunError
from alwpr_cli.execution.local import LocalExecutor
from alwpr_cli.execution.solvers import make_solver

SOLVER = "solver: {python: 'model.py:f'}"


def test_function_receives_vectors_and_returns_derivatives(factory, capfd):
    factory.write_file(
        "model.py",
        """
        import numpy as np
        def f(a, w):
            print("chatter")
            return {"s": a * w.sum(), "v": a * w[:2], "d(s)/d(a)": w.sum(), "d(v)/d(w)": a * np.eye(2, 3)}
        """,
    )
    inputs = (
        "inputs: {a: {distribution: constant, value: 2}, w: {distribution: exponential, rate: 1, count: 3}}"
    )
    values = factory.run_task(f"{SOLVER}\n{inputs}", a=2.0, w=np.array([1.0, 2.0, 4.0])).values
    assert {name: value.tolist() for name, value in values.items()} == {
        "s": 14,
        "v": [2, 4],
        "d(s)/d(a)": 7,
        "d(v)/d(w)": [[2, 0, 0], [0, 2, 0]],
    }
    assert capfd.readouterr().out == ""


def test_function_errors_fail_only_their_run(factory):
    causes = {
        "1 / 0": "ZeroDivisionError",
        "sys.exit(0)": "SystemExit",
        "os._exit(0)": "exited with status 0",
        "ctypes.string_at(0)": "SIGSEGV",
        "None": "returned None",
        "'1.5'": "neither a real number",
        "1j": "neither a real number",
        "[[1], [1, 2]]": "neither a real number",
        "math.nan": "'y' is NaN",
        "[1, math.inf]": "'y' is infinite at entry 1",
        "np.ma.array([1, 2], mask=[0, 1])": "NaN at entry 1",
        "[]": "'y' is empty",
        "{}": "no output",
        "{'y': 1, 'd(y)/d(z)': 1}": "there is no input 'z'",
        "{'y': 1, 'd(y)/d(x)': [1, 2]}": "has shape (2,)",
    }
    source = (
        f"import ctypes, math, os, sys, numpy as np\ndef f(x):\n    return eval({[*causes, '5']}[int(x)])"
    )
    factory.write_file("model.py", source)
    solver = factory.make_solver(SOLVER)
    *failed, successful = (solver.run(Task(n + 1, {"x": float(n)})) for n in range(len(causes) + 1))
    for result, cause in zip(failed, causes.values(), strict=True):
        assert cause in result.failure and not result.values
    assert 'model.py", line 3' in failed[0].details
    assert successful.values == {"y": 5}


def test_timeout_reports_stack_and_kills_children(factory):
    factory.write_file(
        "model.py",
        """
        import re, subprocess
        def f(x):
            subprocess.run("env -i setsid sleep 100 & echo $! > pids", shell=True)
            re.match("(a*)*b", "a" * 99)  # holds the interpreter lock
        """,
    )
    result = factory.run_task("solver: {python: 'model.py:f', timeout: 1}")
    assert result.failure == "timed out after 1 s" and 'model.py", line 4' in result.details
    assert factory.read_lines("pids") and not factory.get_running_pids()


@pytest.mark.parametrize(
    ("source", "solver", "message"),
    [
        ("", "python: 'absent.py:f'", "absent.py does not exist"),
        ("", "python: model.py", "write 'file.py:function'"),
        ("def ff(x): ...", "python: 'model:f'", "Did you mean 'ff'?"),
        ("def f(X): ...", "python: 'model.py:f'", "the input 'x' is no keyword argument"),
        ("def f(x, z): ...", "python: 'model.py:f'", "needs the argument 'z'"),
        ("def f(x:", "python: 'model.py:f'", "SyntaxError"),
        ("import os; os.abort()", "python: 'model.py:f'", "SIGABRT"),
        ("", "plugin: bivariat", "Did you mean 'bivariate'?"),
        ("", "plugin: bivariate, options: {functio: 1}", "solver.options: the option 'functio'"),
        ("", "plugin: bivariate", "takes x1, x2"),
    ],
)
def test_config_errors_are_raised_before_first_run(factory, source, solver, message):
    factory.write_file("model.py", source)
    error_message = factory.get_config_error(f"solver: {{{solver}}}")
    assert message in error_message and "c.yaml:" in error_message
    assert not factory.runs_directory.exists()


def test_third_party_plugin_loads_from_entry_point(factory, monkeypatch):
    factory.write_file("site/extra-1.dist-info/METADATA", "Name: extra\nVersion: 1\n")
    factory.write_file("site/extra-1.dist-info/entry_points.txt", "[uqrun.solvers]\nscaled = extra:plugin\n")
    factory.write_file(
        "site/extra.py",
        """
        from alwpr_cli.plugins import Coordinates, Plugin
        def plugin(by=1):
            return Plugin(lambda x: {"u": [by * x, x]}, {"x": None}, {"u": Coordinates([[0], [1]], "time")})
        """,
    )
    monkeypatch.syspath_prepend(factory.directory / "site")
    assert factory.run_task("solver: {plugin: scaled, options: {by: 3}}").values["u"].tolist() == [6, 2]
    assert factory.solvers[0].get_coordinates()["u"].label == "time"


def test_output_list_names_tuple_entries(factory):
    factory.write_file("model.py", "def f(x): return x, -x")
    assert factory.run_task(f"{SOLVER}\noutputs: [up, down]").values == {"up": 2, "down": -2}


def test_fingerprint_depends_on_code_and_imports_but_not_comments_or_limits(factory):
    def get_fingerprint(module_source, comment="", solver=SOLVER):
        factory.write_file("model.py", f"from physics import K  # {comment}\ndef f(x): return K * x")
        factory.write_file("physics.py", module_source)
        return factory.make_solver(solver).get_fingerprint()

    first = get_fingerprint("K = 1")
    assert get_fingerprint("K = 1", "new", "solver: {python: 'model.py:f', timeout: 5, cores: 2}") == first
    assert get_fingerprint("K = 10") != first


def test_new_worker_rejects_edited_code(factory):
    factory.write_file("model.py", "import os\ndef f(x): os._exit(1)")
    solver = factory.make_solver(SOLVER)
    assert solver.run(Task(1, {"x": 1.0})).failure
    factory.write_file("model.py", "def f(x): return 1")
    with pytest.raises(UqrunError, match="changed while uqrun ran"):
        solver.run(Task(2, {"x": 1.0}))


def test_closure_runs_in_one_process_per_worker(tmp_path):
    def make_scaled_solver(scale):
        def f(x):
            import os
            import time

            (tmp_path / f"{os.getpid()}.pid").touch()
            while len(list(tmp_path.glob("*.pid"))) < 2:
                time.sleep(0.01)
            return [scale * x, os.getpid()]

        inputs = {"x": {"distribution": "exponential", "rate": 1}}
        config = parse_config({"inputs": inputs, "solver": {"python": f, "timeout": 60}})
        assert config.to_json_data()["solver"]["python"].endswith(":f")
        return make_solver(config, tmp_path / "work")

    triple, double = make_scaled_solver(3), make_scaled_solver(2)
    double.close()
    assert triple.get_fingerprint() != double.get_fingerprint()
    executor = LocalExecutor(triple, 2)
    futures = executor.submit([Task(n, {"x": float(n)}) for n in range(1, 21)])
    values, pids = np.transpose([future.result().values["y"] for future in futures])
    executor.close()
    assert values.tolist() == list(range(3, 63, 3))
    assert len(set(pids)) == 2 and os.getpid() not in pids
