import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import ndtr

from alwpr_cli.config import parse_config
from alwpr_cli.execution.command.number_formats import format_float
from alwpr_cli.inputs import InputDistribution


def make_inputs(correlations=(), samples=None, **sections):
    config = {"inputs": sections, "correlations": list(correlations), "solver": {"python": "m:f"}}
    return InputDistribution(parse_config(config), samples)


def make_section(distribution, **parameters):
    return {"distribution": distribution, **parameters}


CLOSED_FORMS = [
    (make_section("uniform", low=2, high=5), 3.5, 0.75),
    (
        make_section("loguniform", low=1, high=100),
        99 / math.log(100),
        9999 / 2 / math.log(100) - (99 / math.log(100)) ** 2,
    ),
    (make_section("normal", mean=3, std=2), 3, 4),
    (make_section("normal", mean=0, std=1, low=0), math.sqrt(2 / math.pi), 1 - 2 / math.pi),
    (make_section("normal", mean=0, std=1, low=9), *stats.truncnorm.stats(9, np.inf)),
    (make_section("lognormal", mean=10, std=2), 10, 4),
    (make_section("lognormal", mu=0, sigma=0.5), math.exp(0.125), math.exp(0.5) - math.exp(0.25)),
    (make_section("beta", alpha=2, beta=5, low=1, high=3), 1 + 4 / 7, 40 / 392),
    (make_section("gamma", shape=5, scale=0.1), 0.5, 0.05),
    (make_section("triangular", low=0, mode=1, high=3), 4 / 3, 7 / 18),
    (make_section("weibull", shape=2, scale=3), 1.5 * math.sqrt(math.pi), 9 * (1 - math.pi / 4)),
    (make_section("gumbel", location=1, scale=2), 1 + 2 * np.euler_gamma, 4 * math.pi**2 / 6),
    (make_section("exponential", rate=4), 0.25, 1 / 16),
    (make_section("scipy.chi2", df=4), 4, 8),
]


@pytest.mark.parametrize(("section", "mean", "variance"), CLOSED_FORMS)
def test_samples_match_closed_form_moments_and_density(section, mean, variance):
    inputs = make_inputs(x=section)
    points = inputs.sample(2**15, np.random.default_rng(0))
    assert inputs.to_user_units(points).mean() == pytest.approx(mean, rel=1e-3)
    assert inputs.to_user_units(points).var() == pytest.approx(variance, rel=5e-3)
    assert (points.mean(), points.std()) == pytest.approx((0, 1), abs=0.01)
    grid = np.linspace(*np.quantile(points, [0.1, 0.9]), 2001)
    assert np.trapezoid(np.exp(inputs.compute_log_density(grid[:, None])), grid) == pytest.approx(
        0.8, abs=1e-3
    )


@given(st.floats(0.3, 20), st.floats(0.3, 20))
def test_tabulated_quantiles_match_scipy(alpha, beta):
    scores = np.linspace(-5, 5, 37)
    marginal = make_inputs(x=make_section("beta", alpha=alpha, beta=beta)).marginals[0]
    assert marginal.from_scores(scores) == pytest.approx(stats.beta.ppf(ndtr(scores), alpha, beta), abs=1e-8)


def test_the_copula_gives_the_rank_correlation_and_a_bivariate_normal_density():
    inputs = make_inputs(
        [("a", "b", 0.6)], a=make_section("normal", mean=0, std=1), b=make_section("normal", mean=0, std=1)
    )
    points = inputs.sample(2**14, np.random.default_rng(0))
    assert stats.spearmanr(points).statistic == pytest.approx(0.6, abs=3e-3)
    rho = 2 * math.sin(math.pi * 0.1)
    expected = stats.multivariate_normal(cov=[[1, rho], [rho, 1]]).logpdf(inputs.to_user_units(points[:50]))
    assert inputs.compute_log_density(points[:50]) == pytest.approx(
        expected + np.log(inputs.scaler.scale).sum()
    )


def test_empirical_distribution_preserves_sample_mean_and_range():
    sample = np.random.default_rng(0).exponential(size=60)
    inputs = make_inputs(samples={"x": sample}, x=make_section("empirical", file="x.csv"))
    rows = inputs.to_user_units(inputs.sample(2**14, np.random.default_rng(0)))
    assert (rows.mean(), rows.min(), rows.max()) == pytest.approx(
        (sample.mean(), sample.min(), sample.max()), 1e-3
    )


@given(st.integers(-12, 12), st.integers(0, 100))
def test_standard_coordinates_ignore_units_and_runs_have_12_digits(power, seed):
    def make_scaled_inputs(unit):
        return make_inputs(
            a=make_section("uniform", low=unit, high=3 * unit),
            k=make_section("constant", value=7),
            b=make_section("lognormal", mean=unit, std=2 * unit, count=2),
        )

    reference, scaled = make_scaled_inputs(1.0), make_scaled_inputs(10.0**power)
    points = scaled.sample(8, np.random.default_rng(seed))
    assert points == pytest.approx(reference.sample(8, np.random.default_rng(seed)), abs=1e-9)
    rows = scaled.to_rounded_user_units(points)
    assert scaled.to_standard_coordinates(rows) == pytest.approx(points, abs=1e-9)
    assert all(value == float(f"{value:.12g}") for value in rows.flat)
    assert (rows[:, 1] == 7).all()
    step = (scaled.to_user_units(points + 1e-6) - scaled.to_user_units(points - 1e-6))[
        :, scaled.uncertain_columns
    ] / 2e-6
    assert scaled.compute_jacobian_diagonal(points) / step == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize(
    ("section", "offset", "std"),
    [
        (make_section("normal", mean=9192631770, std=1e-3), 9192631770, 1e-3),
        (make_section("lognormal", mean=9192631770, std=1e-2), 9192631770, 1e-2),
        (make_section("uniform", low=-1e12, high=-1e12 + 12), -1e12, math.sqrt(12)),
        (make_section("scipy.gamma", a=4, loc=1e9, scale=1e-3), 1e9, 2e-3),
        (make_section("normal", mean=-9.1093837e-31, std=1e-40), -9.1093837e-31, 1e-40),
    ],
)
def test_narrow_input_keeps_its_std_in_the_text_that_a_solver_reads(section, offset, std):
    inputs = make_inputs(x=section, y=make_section("normal", mean=1e6, std=1))
    inputs.validate_distributions()
    narrow, ordinary = inputs.to_rounded_user_units(inputs.sample(2**12, np.random.default_rng(0))).T
    assert np.std(narrow - offset) == pytest.approx(std, rel=2e-3, abs=0)
    assert [float(format_float(value)) for value in narrow] == narrow.tolist()
    assert [float(f"{value:.12g}") for value in ordinary] == ordinary.tolist()
