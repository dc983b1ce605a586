"""Densities and point masses, against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from alwpr_cli.analysis.densities import bin_density, compute_smoothing_gains, select_nodes, smooth_density
from alwpr_cli.analysis.point_masses import PointMasses
from alwpr_cli.cli.stats_text import format_statistics
from alwpr_cli.export.statistics_table import write_statistics

UNIFORM = {"distribution": "uniform", "low": 0, "high": 1}
SAMPLE_SIZE = 2**15
NO_RUNS = np.empty(0)


def estimate_density(values, node_count=65):
    """Return the nodes, the binned density and the smoothed density."""
    nodes = select_nodes(np.sort(values), node_count)[:, None]
    by_replicate = np.array([bin_density(part[None], nodes) for part in values.reshape(8, -1)])
    binned = by_replicate.mean(axis=0)
    return np.hstack([nodes, binned, smooth_density(binned, compute_smoothing_gains(by_replicate), nodes)]).T


@given(st.lists(st.integers(-1000, 1000), min_size=2).filter(lambda values: len(set(values)) > 1))
def test_binning_preserves_mass_mean_and_range(values):
    x = select_nodes(np.sort(np.array(values, float)), 21)
    density = bin_density(np.array([values, values], float), np.column_stack([x, x]))[:, 1]
    assert [x[0], x[-1]] == pytest.approx([min(values), max(values)])
    assert np.trapezoid(density, x) == pytest.approx(1)
    assert np.trapezoid(density * x, x) == pytest.approx(np.mean(values), abs=1e-8)


@pytest.mark.parametrize("distribution", [stats.norm(), stats.uniform(), stats.halfnorm()])
def test_smoothing_reduces_error_and_roughness(distribution):
    x, binned, smoothed = estimate_density(distribution.rvs(SAMPLE_SIZE, random_state=1))
    errors = np.array([binned, smoothed]) - distribution.pdf(x)
    assert np.linalg.norm(errors[1]) < 0.75 * np.linalg.norm(errors[0])
    assert np.linalg.norm(np.diff(errors[1], 2)) < 0.2 * np.linalg.norm(np.diff(errors[0], 2))
    assert np.trapezoid(smoothed, x) == pytest.approx(1)


@given(st.floats(0.1, 100), st.floats(0.2, 0.8))
def test_gap_has_no_mass(gap_width, split):
    values = np.random.default_rng(0).random(SAMPLE_SIZE)
    x, _, density = estimate_density(values + gap_width * (values > split))
    assert not np.interp(np.linspace(split + 1e-3, split + gap_width - 1e-3, 50), x, density).any()
    assert np.median(density[density > 0]) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("transform", "expected_locations", "expected_probabilities"),
    [
        (lambda z: np.maximum(z, 0), [0], [0.5]),
        (lambda z: np.maximum(z, 3), [3], [0.9987]),
        (lambda z: np.clip(z, -1, 2), [-1, 2], [0.1587, 0.0228]),
        (lambda z: (z > 1) + 1e-13 * z, [0, 1], [0.8413, 0.1587]),
        (lambda z: np.exp(6 * z), [], []),
        (lambda z: 1e9 + 1e-3 * z, [], []),
    ],
    ids=["floor", "dominant floor", "floor and cap", "rounding error", "heavy tail", "small spread"],
)
def test_point_masses_of_a_sample(transform, expected_locations, expected_probabilities):
    values = np.sort(transform(stats.norm.ppf((np.arange(SAMPLE_SIZE) + 0.5) / SAMPLE_SIZE)))
    masses = PointMasses.detect(values, NO_RUNS)
    assert masses.locations == pytest.approx(expected_locations, abs=1e-9)
    if expected_locations:
        assert masses.assign_values(values)[0] == pytest.approx(expected_probabilities, abs=1e-4)


def test_discrete_output_has_probabilities_and_no_density(fit_from_data, assert_interval_contains, tmp_path):
    study = fit_from_data(lambda x: {"count": np.floor(4 * x), "y": x}, 60, {"x": UNIFORM})
    results = study.statistics(pdf=True)
    pdf = results["outputs"]["count"]["pdf"]
    assert pdf["point_masses"]["x"].tolist() == [0, 1, 2, 3] and np.isnan(pdf["density"]).all()
    assert_interval_contains(pdf["point_masses"], "probability", 0.25, 0.1)
    assert "point_masses" not in results["outputs"]["y"]["pdf"]
    text = "\n".join(format_statistics(results))
    assert "count = 3" in text and "Density of y" in text and "Density of count" not in text
    write_statistics(tmp_path / "pdf.csv", results)
    table = np.genfromtxt(tmp_path / "pdf.csv", delimiter=",", names=True)
    assert table["x"][:4].tolist() == [0, 1, 2, 3] and np.nansum(table["probability"]) == pytest.approx(1)


def test_runs_on_a_grid_do_not_make_an_output_discrete(fit_from_data):
    def snap_to_grid(a, b):
        a[:], b[:] = np.divmod(np.arange(25), 5)
        a[:], b[:] = a / 4, b / 4
        return a

    pdf = fit_from_data(snap_to_grid, 25, {"a": UNIFORM, "b": UNIFORM}).statistics(pdf=True)["outputs"]["y"][
        "pdf"
    ]
    assert "point_masses" not in pdf and np.median(pdf["density"]) == pytest.approx(1, abs=0.02)
