from functools import partial

import numpy as np
import pytest

from alwpr_cli.config import parse_config
from alwpr_cli.core.runs import Task
from alwpr_cli.execution.solvers import make_solver
from alwpr_cli.workflows.check import check_config

COMMAND = (
    "solver: {command: 'echo {{ seed }} # {{ x }}', number_format: '%.9e'}\noutputs: {y: {file: stdout}}"
)
FUNCTION = "solver: {python: 'model.py:f'}"
INPUTS = {"x": {"distribution": "uniform", "low": 0, "high": 1}}


def list_outputs(solver, run_numbers):
    return [solver.run(Task(number, {"x": 1.0})).values["y"].item() for number in run_numbers]


def test_seed_depends_on_study_seed_and_run_number_alone(factory):
    factory.write_file("model.py", "def f(x, seed):\n    assert type(seed) is int\n    return seed")
    seeds = list_outputs(solver := factory.make_solver(COMMAND), [1, 2, 3])
    assert len(set(seeds)) == 3 and all(0 < seed < 2**31 and seed % 1 == 0 for seed in seeds)
    assert "seed" in solver.get_fingerprint()
    assert list_outputs(factory.make_solver(FUNCTION), [3, 1]) == [seeds[2], seeds[0]]
    assert list_outputs(factory.make_solver(f"{COMMAND}\nseed: 1"), [1]) != seeds[:1]


@pytest.mark.parametrize("solver_text", [COMMAND, FUNCTION])
def test_input_named_seed_takes_precedence(factory, solver_text):
    factory.write_file("model.py", "def f(x, seed): return seed")
    solver = factory.make_solver(f"{solver_text}\ninputs: {INPUTS | {'seed': INPUTS['x']}}")
    assert solver.run(Task(1, {"x": 1.0, "seed": 0.25})).values == {"y": 0.25}
    assert "seed" not in solver.get_fingerprint()


@pytest.mark.parametrize("function", [lambda **inputs: len(inputs), partial(lambda x, seed: seed, seed=1)])
def test_function_that_does_not_ask_for_a_seed_gets_none(factory, function):
    config = parse_config({"inputs": INPUTS, "solver": {"python": function}})
    factory.solvers.append(make_solver(config, factory.runs_directory))
    assert list_outputs(factory.solvers[0], [1]) == [1]


def test_check_accepts_gradients_of_a_stochastic_solver(tmp_path, monkeypatch):
    def solve_with_noise(x, seed):
        return {"y": x + np.random.default_rng(seed).normal(), "d(y)/d(x)": 1}

    monkeypatch.chdir(tmp_path)
    config = parse_config({"inputs": INPUTS, "solver": {"python": solve_with_noise}})
    assert "A repeated run gives other outputs" in list(check_config(config, True))[-1]
