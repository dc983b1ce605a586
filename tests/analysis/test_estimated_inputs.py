"""The uncertainty of a finite sample of measurements, in the intervals of a study."""

import numpy as np
import pytest
from scipy import stats

from alwpr_cli import api

LOAD = stats.gumbel_r(80, 10)
RESISTANCE = stats.norm(178.2, 10)
MEASUREMENTS = LOAD.rvs(30, random_state=np.random.default_rng(3))


def fit_margin(directory, distribution):
    np.savetxt(path := directory / "loads.csv", MEASUREMENTS, header="P", comments="")
    source = {"file": str(path)} if distribution == "empirical" else {"fit": {"file": str(path)}}
    inputs = {
        "P": {"distribution": distribution, **source},
        "R": {"distribution": "normal", "mean": RESISTANCE.mean(), "std": RESISTANCE.std()},
    }
    study = api.fit({"inputs": inputs, "outputs": ["y"]}, directory / "study.h5", quiet=True)
    for _ in range(2):
        points = study.ask(12)
        study.tell(points, {"y": points["P"] - points["R"]})
    path.unlink()
    return study


@pytest.mark.parametrize("distribution", ["gumbel", "empirical"])
def test_thirty_loads_give_an_interval_that_holds_a_small_probability(tmp_path, distribution):
    expected = LOAD.expect(RESISTANCE.cdf)
    assert expected == pytest.approx(9e-5, rel=0.01)
    results = fit_margin(tmp_path, distribution).statistics(exceed="y>0")["outputs"]["y"]
    low, high = results["exceed_interval"]["y>0"]
    assert low < expected < high < 0.1


def test_moments_of_a_normal_fit_have_the_classical_intervals(tmp_path):
    results = fit_margin(tmp_path, "normal").statistics(overrides="inputs.R=170")["outputs"]["y"]
    low, high = stats.t.interval(0.95, 29, MEASUREMENTS.mean() - 170, stats.sem(MEASUREMENTS))
    assert results["mean"] == pytest.approx(MEASUREMENTS.mean() - 170, abs=0.01)
    assert results["mean_interval"] == pytest.approx([low, high], abs=0.1 * (high - low))
    stds = np.sqrt(30 * MEASUREMENTS.var() / stats.chi2.isf([0.025, 0.975], 29))
    # The short side of a skewed interval errs wide.
    assert 0.8 * stds[0] < results["std_interval"][0] < 1.05 * stds[0]
    assert results["std_interval"][1] == pytest.approx(stds[1], rel=0.1)


def test_an_event_of_the_input_itself_has_the_uncertainty_too(tmp_path):
    results = fit_margin(tmp_path, "empirical").statistics(exceed=f"P > {np.median(MEASUREMENTS)} + 0 * R")
    ((low, high),) = results["exceed_interval"].values()
    assert (low, high) == pytest.approx(stats.beta.interval(0.95, 15.5, 15.5), abs=0.05)
