import numpy as np
import pytest

MODEL = """
import numpy as np

def f(k, w):
    y = np.array([np.log(k) * w[0] + w[1] ** 2, 1e6 * w[0] * w[1]])
    by_w = [[np.log(k), 2 * w[1]], [1e6 * w[1], 1e6 * w[0]]]
    return {"y": y, "d(y)/d(k)": [w[0] / k, 0], "d(y)/d(w)": by_w}
"""

INPUTS = """
inputs:
  k: {distribution: loguniform, low: 1e-9, high: 1e-6}
  w: {distribution: uniform, low: 100, high: 300, count: 2}
"""


@pytest.fixture
def project(cli):
    cli.write_file("model.py", MODEL)
    cli.write_file("c.yaml", INPUTS + 'solver: {python: "model.py:f"}\nsampling: {max_runs: 8}\n')
    return cli


def test_check_accepts_correct_gradients_and_names_incorrect_one(project):
    assert project.run_command("check", "c.yaml").stdout.count("ok") == 3
    assert not list(project.directory.glob("*.work"))
    project.write_file("model.py", MODEL.replace("1e6 * w[0]]", "1.1e6 * w[0]]"))
    assert "disagree with d(y)/d(w2)." in project.run_command("check", "c.yaml", status=1).stderr


def test_gradients_from_solver_and_data_are_in_standard_coordinates(project):
    from alwpr_cli.workflows.training import open_fitted_study

    project.run_command("fit", "c.yaml")
    project.run_command("export", "-o", "runs.csv")
    project.write_file("d.yaml", INPUTS + "data: runs.csv\noutputs: [y]\n")
    project.run_command("fit", "d.yaml")
    model = {}
    exec(MODEL, model)
    for study in ("c.h5", "d.h5"):
        fitted = open_fitted_study(project.directory / study)
        inputs, training = fitted.model.inputs, fitted.model.data
        for axis, step in enumerate(1e-5 * np.eye(3)):
            ends = [inputs.to_user_units(training.points[:1] + side * step)[0] for side in (-1, 1)]
            low, high = (model["f"](**inputs.get_solver_arguments(row))["y"] for row in ends)
            assert training.gradients[0, axis] == pytest.approx((high - low) / 2e-5, rel=1e-4)


def test_unused_gradients_are_reported(project):
    assert (
        "cannot use gradients"
        in project.run_command("fit", "c.yaml", "--set", "surrogate.method=alwpr").stderr
    )
