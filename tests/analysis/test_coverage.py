"""The coverage of the 95% intervals over independent designs, where the surrogate's error dominates."""

import numpy as np

from alwpr_cli.analysis.estimate import Estimate

INPUTS = {name: {"distribution": "uniform", "low": 0, "high": 1} for name in "ab"}
DESIGN_COUNT = 16


def evaluate_outputs(a, b):
    return {"smooth": np.sin(2 * np.pi * a) * (1 + b), "kinked": np.abs(2 * a - 1) + b**2}


EXPECTED = {
    ("smooth", "mean"): 0,
    ("smooth", "variance"): 7 / 6,
    ("kinked", "mean"): 5 / 6,
    ("kinked", "variance"): 1 / 12 + 4 / 45,
}


def test_moment_intervals_have_nominal_coverage_and_bounded_width(fit_from_data):
    estimates = []
    for seed in range(DESIGN_COUNT):
        outputs = fit_from_data(evaluate_outputs, 16, INPUTS, design_seed=seed, seed=seed).statistics()[
            "outputs"
        ]
        estimates.append([Estimate.from_results(outputs[name], key) for name, key in EXPECTED])
    value, low, high = np.moveaxis(estimates, -1, 0)
    expected = np.array([*EXPECTED.values()])
    rms_errors = np.sqrt(np.mean((value - expected) ** 2, axis=0))
    assert np.mean((low <= expected) & (expected <= high)) >= 0.9
    # Coverage alone is met by arbitrarily wide intervals. The ideal ratio is 2.
    assert np.median((high - low) / 2 / rms_errors) <= 8
