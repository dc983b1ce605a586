"""Floors, caps and yes/no outputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.bounds import Bounds, detect_bounds
from alwpr_cli.surrogates.protocol import Dataset


def detect_scalar_bounds(values, points=None):
    points = np.arange(len(values))[:, None] * 1.0 if points is None else points
    return detect_bounds(Dataset(points, np.array(values, float)[:, None]), OutputLayout({"y": ()})).get("y")


@given(seed=st.integers(0, 2**32), bound=st.floats(-1e6, 1e6), count=st.integers(3, 27))
def test_shared_extreme_value_is_a_bound(seed, bound, count):
    excess = np.random.default_rng(seed).uniform(1, 2, 30) * (np.arange(30) >= count)
    assert detect_scalar_bounds(bound + excess) == Bounds(lower=bound)
    assert detect_scalar_bounds(bound - excess) == Bounds(upper=bound)
    assert detect_scalar_bounds(bound + (excess > 0)) == Bounds(bound, bound + 1, True)


def test_ties_from_rounding_or_repeats_are_no_bound():
    assert detect_scalar_bounds(np.arange(60) % 6 + 1) is None
    assert (
        detect_scalar_bounds([5, 5, 5, 6, 7, 8, 9], np.array([[0.0], [0], [0], [1], [2], [3], [4]])) is None
    )


def test_single_run_off_a_floor_is_no_yes_no_output():
    assert detect_scalar_bounds([0] * 9 + [0.37]) == Bounds(lower=0)
    assert detect_scalar_bounds([0] * 9 + [1]) == Bounds(0, 1, True)


def test_floor_has_closed_form_statistics(fit_inline):
    study = fit_inline(lambda a, b, c: max(0.6 * a + 0.8 * b - 1.5, 0) + 2.5, 3, 50)
    events = ["y>2.5", "y>=2.5", "y<2.5", "y<=2.5", "y>3"]
    results = study.compute_statistics(moments=True, quantiles=[0.5, 0.99], exceed=events)
    expected = [norm.sf(1.5), 1, 0, norm.cdf(1.5), norm.sf(2)]
    for event, probability in zip(events, expected, strict=True):
        assert results["exceed"][event] == pytest.approx(probability, rel=0.02)
        assert np.ptp(results["exceed_interval"][event]) < 0.02
    output = results["outputs"]["y"]
    assert output["mean"] - 2.5 == pytest.approx(norm.pdf(1.5) - 1.5 * norm.sf(1.5), rel=0.02)
    assert output["quantiles"] == {"0.5": 2.5, "0.99": pytest.approx(1 + norm.ppf(0.99), rel=0.005)}
    assert study.status["behaviours"] == ["y has a floor at 2.5."]


def test_sampling_for_a_threshold_at_the_floor(fit_inline):
    study = fit_inline(lambda a, b: max(np.expm1(0.6 * a + 0.8 * b - 2.5), 0), 2, 44, exceed="y>0", batch=8)
    results = study.compute_statistics(exceed=["y>0"])
    low, high = results["exceed_interval"]["y>0"]
    assert low <= norm.sf(2.5) <= high and high < 1.5 * low


@pytest.mark.parametrize("method", ["alwpr-gp", "alwpr", "bmars"])
def test_jump_off_a_floor_with_every_method(fit_inline, method):
    study = fit_inline(lambda a, b: (a > 0.5) * (4 + 0.1 * b), 2, 48, method, batch=12)
    results = study.compute_statistics(exceed=["y>0", "y<0"])["exceed"]
    assert results == {"y>0": pytest.approx(norm.sf(0.5), rel=0.1), "y<0": 0}


def test_yes_no_output_beats_plain_sampling(fit_inline):
    study = fit_inline(lambda a, b: {"broken": a**2 + b**2 > 2, "load": a + b}, 2, 60)
    outputs, expected = study.compute_statistics(moments=True)["outputs"], np.exp(-1)
    (low, high), std = outputs["broken"]["mean_interval"], np.sqrt(expected * (1 - expected))
    assert low <= expected <= high and high - low < 1.96 * std / np.sqrt(60)
    assert outputs["broken"]["std"] == pytest.approx(std, rel=0.03)
    assert outputs["load"]["std"] == pytest.approx(np.sqrt(2), rel=1e-2)
    assert study.model.predict(np.array([[0.0, 0], [2, 0]])).mean[:, 0] == pytest.approx([0, 1], abs=0.01)


def test_vector_has_no_mass_past_its_floor(fit_inline):
    study = fit_inline(lambda a, b: {"u": np.maximum(a + b * np.linspace(0, 1, 5), 0)}, 2, 24, initial=24)
    results = study.compute_statistics(quantiles=[0.01], exceed=["u<0"])
    assert results["exceed"]["u<0"] == 0
    assert np.array_equal(results["outputs"]["u"]["quantiles"]["0.01"], np.zeros(5))
