import numpy as np
import pytest

from alwpr_cli import fit


@pytest.fixture
def create_study(tmp_path):
    """Return a function that creates or resumes a study without a solver, whose one input is a in [1, 2]."""

    def open_config(outputs, name="study.h5", **keys):
        inputs = {"a": {"distribution": "uniform", "low": 1, "high": 2}}
        return fit({"inputs": inputs, "outputs": outputs, **keys}, tmp_path / name, quiet=True)

    return open_config


@pytest.fixture
def tell_function():
    """Return a function that tells a study the outputs of `function` at each of `points`."""

    def tell_points(study, function, points):
        results = [function(a) for a in points]
        study.tell({"a": np.array(points)}, {name: [run[name] for run in results] for name in results[0]})

    return tell_points
