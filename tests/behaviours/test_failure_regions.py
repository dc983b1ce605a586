"""Runs that fail in a region of the inputs, or at random."""

import numpy as np
import pytest
from scipy.stats import norm

from alwpr_cli.surrogates.failures import FailureModel


def test_every_interval_allows_for_a_failure_region(fit_inline):
    study = fit_inline(lambda a, b: None if b > 0.915 else a, 2, 50)
    results = study.compute_statistics(moments=True, quantiles=[0.5, 0.95], exceed=["y>3"])
    assert results["failed_probability"] == pytest.approx(0.18, abs=0.04)
    low, high = results["exceed_interval"]["y>3"]
    assert low < norm.sf(3) and 0.16 < high < 0.3
    output = results["outputs"]["y"]
    assert np.ptp(output["mean_interval"]) > 0.5
    # If all unknown outputs were large, the median would be the quantile 0.5 / 0.82 of the known ones.
    assert output["quantiles_interval"]["0.5"][1] == pytest.approx(norm.ppf(0.5 / 0.82), abs=0.1)
    assert output["quantiles_interval"]["0.95"][1] == np.inf
    assert "Runs fail in a region" in study.status["behaviours"][0]
    assert study.status["runs"]["failed"] < 15


def test_scattered_failures_widen_nothing(fit_inline):
    rng = np.random.default_rng(0)
    study = fit_inline(lambda a, b: None if rng.random() < 0.18 else a + b, 2, 60)
    results = study.compute_statistics(moments=True, exceed=["y>3"])
    assert results["runs"]["failed"] > 5 and results["failed_probability"] == 0
    assert np.ptp(results["outputs"]["y"]["mean_interval"]) < 0.01
    assert results["exceed_interval"]["y>3"] == pytest.approx([norm.sf(3 / np.sqrt(2))] * 2, rel=0.1)


@pytest.mark.parametrize("run_count", [150, 1500])
def test_region_and_background_rate_are_separated(run_count):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(run_count, 3))
    has_failed = (points[:, 0] + points[:, 1] > 1.29) | (rng.random(run_count) < 0.08)
    model = FailureModel.fit(points[~has_failed], points[has_failed])
    assert model.predict_probability(rng.normal(size=(4000, 3))).mean() == pytest.approx(0.18, abs=0.04)
    assert model.background_rate == pytest.approx(0.08, abs=0.04)
