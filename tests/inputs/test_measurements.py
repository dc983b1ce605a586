"""Distributions that are estimated from measurements, and their alternatives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from alwpr_cli.config import parse_config
from alwpr_cli.errors import UsageError
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.inputs.descriptions import describe_inputs, describe_poor_fits
from alwpr_cli.inputs.marginals import EmpiricalMarginal

FAMILIES = {
    "normal": stats.norm(-5e8, 3e7),
    "lognormal": stats.lognorm(0.6, scale=2e-9),
    "gumbel": stats.gumbel_r(3, 2),
    "weibull": stats.weibull_min(12, scale=400),
    "gamma": stats.gamma(2.5, scale=3),
    "exponential": stats.expon(scale=7),
    "uniform": stats.uniform(2, 3),
    "loguniform": stats.loguniform(1, 100),
    "beta": stats.beta(2, 5),
    "triangular": stats.triang(0.3, 1, 4),
    "scipy.logistic": stats.logistic(4, 2),
}


def create_inputs(sample, distribution, **keys):
    section = {"distribution": distribution, "fit": {"file": "unused.csv"}, **keys}
    return InputDistribution(
        parse_config({"inputs": {"x": section}, "outputs": ["y"]}), {"x": np.array(sample)}
    )


def list_quantiles(distribution, count):
    return distribution.ppf((np.arange(count) + 0.5) / count)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_fit_and_its_envelopes_recover_the_distribution(name):
    truth, scores = FAMILIES[name], np.array([-2.0, 0, 2])
    (marginal,) = create_inputs(list_quantiles(truth, 100), name).marginals
    assert stats.norm.ppf(truth.cdf(marginal.from_scores(scores))) == pytest.approx(scores, abs=0.1)
    low, high = (truth.cdf(envelope.from_scores(np.zeros(1))[0]) for envelope in marginal.envelopes)
    assert 0.35 < low < 0.5 < high < 0.65


@pytest.mark.parametrize("name", ["normal", "gumbel", "weibull", "exponential", "uniform"])
def test_auto_selects_the_family(name):
    inputs = create_inputs(list_quantiles(FAMILIES[name], 400), "auto")
    assert describe_inputs(inputs)["x"].startswith(f"{name}, with mean")
    assert not describe_poor_fits(inputs)


def test_a_truncated_fit_recovers_the_distribution_before_truncation():
    (marginal,) = create_inputs(
        list_quantiles(stats.truncnorm(-0.5, np.inf), 500), "normal", low=-0.5
    ).marginals
    assert (marginal.distribution.mean(), marginal.distribution.std()) == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize("count", [8, 2000])
def test_the_posterior_of_a_normal_fit_matches_the_closed_form(count):
    sample = np.random.default_rng(1).normal(10, 2, count)
    means, log_stds = create_inputs(sample, "normal").marginals[0].fits[0].posterior_draws.T
    mean_law = stats.t(count - 1, sample.mean(), stats.sem(sample))
    assert stats.kstest(means, mean_law.cdf).pvalue > 0.01
    assert stats.kstest(count * sample.var() / np.exp(2 * log_stds), stats.chi2(count - 1).cdf).pvalue > 0.01


def test_a_poor_fit_is_reported():
    (sentence,) = describe_poor_fits(create_inputs(list_quantiles(FAMILIES["exponential"], 200), "normal"))
    assert "The measurements of x contradict the fitted normal" in sentence


@given(st.lists(st.integers(-5, 50), min_size=2, max_size=40).filter(lambda values: len({*values}) > 1))
def test_an_empirical_value_determines_its_score_and_alternatives_are_ascending(values):
    marginal, scores = EmpiricalMarginal(np.array(values, float)), np.linspace(-7, 7, 57)
    quantiles = marginal.from_scores(scores)
    assert min(values) <= quantiles[0] and quantiles[-1] <= max(values)
    assert marginal.to_scores(quantiles) == pytest.approx(scores, abs=1e-3)
    alternative = marginal.draw_alternative(np.random.default_rng(0)).from_scores(scores)
    assert (np.diff(alternative) >= -1e-12).all() and (min(values) <= 0 or alternative[0] > 0)


@pytest.mark.parametrize(
    ("sample", "distribution", "keys", "message"),
    [
        ([1.0, 2, 3], "normal", {}, "at least 5 measurements"),
        (
            [-1.0, 2, 3, 4, 5],
            "lognormal",
            {},
            "range from -1 to 5, which a lognormal distribution cannot hold",
        ),
        ([1.0, 2, 3, 4, 5], "auto", {"high": 4}, "beyond low or high"),
        ([], "normal", {"mean": 1}, "'fit' determines 'mean'"),
        ([], "gumble", {}, "Did you mean 'gumbel'"),
    ],
)
def test_an_impossible_fit_is_explained(sample, distribution, keys, message):
    with pytest.raises(UsageError, match=message):
        create_inputs(sample, distribution, **keys).validate_distributions()
