import itertools

import numpy as np
import pytest

from alwpr_cli import fit

STANDARD_NORMAL = {"distribution": "normal", "mean": 0, "std": 1}


@pytest.fixture(autouse=True)
def use_fewer_particles(monkeypatch):
    """These posteriors have no mode that is hard to find."""
    monkeypatch.setattr("alwpr_cli.analysis.calibration.posterior.PARTICLE_COUNT", 256)
    monkeypatch.setattr("alwpr_cli.goals.calibration.PARTICLE_COUNT", 128)


@pytest.fixture
def calibrate(tmp_path):
    """Return a function that fits a study in this process, through `ask` and `tell`."""
    numbers = itertools.count()

    def fit_study(inputs, solver, table, runs, *, batch=None, calibrate=(), **sections):
        """`inputs` are names of standard normals, or a section. `solver` maps arrays to a dict of arrays."""
        path = tmp_path / f"lab{next(numbers)}.csv"
        path.write_text(table)
        config = {
            "inputs": inputs if isinstance(inputs, dict) else dict.fromkeys(inputs, STANDARD_NORMAL),
            "outputs": ["y"],
            "calibrate": {"measurements": str(path), **dict(calibrate)},
            "sampling": {"max_runs": runs or 1} | ({} if batch else {"initial": runs or 1}),
            **sections,
        }
        study = fit(config, path.with_suffix(".h5"), quiet=True)
        while (remaining := runs - study.status()["calls"]) > 0:
            points = study.ask(min(remaining, batch or runs))
            study.tell(points, solver(**points))
        return study

    return fit_study


@pytest.fixture
def solve_linear_model():
    def compute_posterior(matrix, values, covariance):
        """Return the posterior mean and covariance of x ~ N(0, I), given values = matrix x + error."""
        matrix = np.array(matrix, float)
        gain = matrix.T @ np.linalg.inv(matrix @ matrix.T + covariance)
        return gain @ values, np.eye(matrix.shape[1]) - gain @ matrix

    return compute_posterior
