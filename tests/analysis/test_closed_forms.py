from itertools import permutations

import numpy as np
import pytest
from scipy import stats

UNIFORM = {"distribution": "uniform", "low": 0, "high": 1}
NORMAL = {"distribution": "normal", "mean": 0, "std": 1}


def test_linear_model_has_normal_moments(linear_results, assert_interval_contains):
    y, u, weight = linear_results["outputs"].values()
    assert_interval_contains(y, "mean", 1, 1e-4)
    assert_interval_contains(y, "variance", 2, 1e-3)
    assert_interval_contains(y, "std", 2**0.5, 1e-3)
    assert_interval_contains(y, "skewness", 0, 1e-2)
    assert_interval_contains(y, "kurtosis", 3, 2e-2)
    assert_interval_contains(u, "variance", [0, 1, 1.25], 1e-3)
    assert weight["mean"] == 9.81
    assert weight["variance_interval"].tolist() == [0, 0]
    assert np.isnan([weight["skewness"], weight["kurtosis"], u["skewness"][0]]).all()


def test_lognormal_output_has_known_skewness_and_kurtosis(fit_from_data, assert_interval_contains):
    y = fit_from_data(lambda x: np.exp(x / 4), 30, {"x": NORMAL}, score_scale=2.5).statistics()["outputs"][
        "y"
    ]
    mean, variance, skewness, excess = stats.lognorm(0.25).stats("mvsk")
    assert_interval_contains(y, "mean", mean, 1e-3)
    assert_interval_contains(y, "variance", variance, 1e-3)
    assert_interval_contains(y, "skewness", skewness, 0.05)
    assert_interval_contains(y, "kurtosis", excess + 3, 0.3)


def test_sobol_indices_by_entry_and_aggregated(linear_results, assert_interval_contains):
    y, u, weight = linear_results["outputs"].values()
    assert list(y["sobol_first"]) == ["a", "b", "c"]
    for name, expected in {"a": 0.5, "b": 0.5, "c": 0}.items():
        assert_interval_contains(y, "sobol_first", expected, 2e-3, name)
        assert_interval_contains(y, "sobol_total", expected, 2e-3, name)
    assert u["sobol_total"]["a"] == pytest.approx([np.nan, 1, 0.8], abs=2e-3, nan_ok=True)
    assert_interval_contains(u, "sobol_first_aggregate", 2 / 2.25, 2e-3, "a")
    assert np.isnan([*weight["sobol_first"].values(), *weight["sobol_total_interval"]["a"]]).all()


def test_g_function_has_known_sobol_indices(fit_from_data, assert_interval_contains):
    weights = np.array([0, 1, 9])
    partial_variances = 1 / (3 * (1 + weights) ** 2)
    variance = np.prod(1 + partial_variances) - 1
    study = fit_from_data(
        lambda *x: np.prod((np.abs(4 * np.transpose(x) - 2) + weights) / (1 + weights), axis=1),
        150,
        {"x": UNIFORM | {"count": 3}},
    )
    y = study.statistics(moments=True, sobol=True)["outputs"]["y"]
    assert_interval_contains(y, "mean", 1, 0.02)
    assert_interval_contains(y, "variance", variance, 0.04)
    for name, partial_variance in zip(("x1", "x2", "x3"), partial_variances, strict=True):
        assert_interval_contains(y, "sobol_first", partial_variance / variance, 0.04, name)
        assert_interval_contains(
            y,
            "sobol_total",
            partial_variance * (1 + variance) / (1 + partial_variance) / variance,
            0.04,
            name,
        )


def test_correlated_inputs_give_shapley_effects(fit_from_data, assert_interval_contains):
    slopes, covariance = np.array([1.0, -2.0, 0.0]), np.eye(3)
    for i, j, rank in (0, 1, 0.3), (1, 2, 0.7):
        covariance[i, j] = covariance[j, i] = 2 * np.sin(np.pi * rank / 6)

    def compute_explained_variance(subset):
        cross_covariance = (covariance @ slopes)[subset]
        return (
            cross_covariance @ np.linalg.solve(covariance[np.ix_(subset, subset)], cross_covariance)
            if subset
            else 0
        )

    effects = np.zeros(3)
    for order in map(list, permutations(range(3))):
        effects[order] += np.diff([compute_explained_variance(order[:count]) for count in range(4)]) / 6
    correlations = [["a", "b", 0.3], ["b", "c", 0.7]]
    study = fit_from_data(
        lambda a, b, c: a - 2 * b,
        30,
        dict.fromkeys("abc", NORMAL),
        score_scale=2.5,
        correlations=correlations,
    )
    y = study.statistics(moments=True, sobol=True)["outputs"]["y"]
    assert_interval_contains(y, "variance", effects.sum(), 2e-3)
    for name, effect in zip("abc", effects / effects.sum(), strict=True):
        assert_interval_contains(y, "shapley", effect, 5e-3, name)
    assert sum(y["shapley"].values()) == pytest.approx(1)
    assert not [key for key in y if "sobol" in key]


def test_quantiles_from_median_to_tail(linear_study, assert_interval_contains):
    levels = {"0.000001": 1e-6, "0.05": 0.05, "0.5": 0.5, "0.9999": 0.9999}
    y, u, weight = linear_study.statistics(quantiles=list(levels.values()))["outputs"].values()
    for label, level in levels.items():
        assert_interval_contains(y, "quantiles", stats.norm.ppf(level, 1, 2**0.5), 0.02, label)
        assert weight["quantiles"][label] == 9.81
    assert_interval_contains(u, "quantiles", [0, *stats.norm.ppf(0.05, 1, [1, 1.25**0.5])], 0.01, "0.05")
    assert np.isnan(u["quantiles"]["0.000001"]).all()


@pytest.mark.parametrize("event", ["y>1.5", "y>7.7", "y<=-4", "y>-3"])
def test_probabilities_down_to_one_in_a_million(linear_study, assert_interval_contains, event):
    cdf = stats.norm.cdf(float(event.lstrip("y<=>")), 1, 2**0.5)
    results = linear_study.statistics(exceed=event)["outputs"]["y"]
    assert_interval_contains(
        results, "exceed", cdf if "<" in event else 1 - cdf, 0.02 * min(cdf, 1 - cdf), event, atol=0
    )


def test_vector_exceedance_by_entry_and_in_any_entry(linear_results, assert_interval_contains):
    u = linear_results["outputs"]["u"]
    assert_interval_contains(
        u, "exceed", [0, *stats.norm.sf(3, 1, [1, 1.25**0.5])], np.array([0.04, 1e-3, 1e-3]), "u>3"
    )
    joint_cdf = stats.multivariate_normal([1, 1], [[1, 1], [1, 1.25]]).cdf([3, 3])
    assert_interval_contains(u, "exceed_any", 1 - joint_cdf, 1e-3, "u>3", atol=2e-5)
    assert_interval_contains(u, "exceed", stats.norm.sf(6, 1, 1.25**0.5), 1e-7, "u[2]>6", atol=0)


def test_impossible_event_has_zero_probability_and_upper_bound(linear_study):
    results = linear_study.statistics(exceed=["weight>9.81", "weight>=9.81", "y>100"])["outputs"]
    assert results["weight"]["exceed"] == {"weight>9.81": 0, "weight>=9.81": 1}
    # The rule of three, for 40 runs with equal values.
    assert results["weight"]["exceed_interval"]["weight>9.81"] == pytest.approx([0, 3 / 40], rel=0.05)
    assert results["y"]["exceed"]["y>100"] == 0
    assert 0 < results["y"]["exceed_interval"]["y>100"][1] < 1e-11


def test_covariance_spans_all_outputs(linear_results, assert_interval_contains):
    covariance = linear_results["covariance"]
    columns, matrix, correlation = (covariance[key] for key in ("columns", "matrix", "correlation"))
    slopes = np.array([[1, 1], [0, 0], [1, 0], [1, -0.5], [0, 0]])  # by standardised inputs
    assert columns == ["y", "u[0]", "u[1]", "u[2]", "weight"]
    assert_interval_contains(covariance, "matrix", slopes @ slopes.T, 1e-3)
    assert matrix.diagonal()[1:4] == pytest.approx(linear_results["outputs"]["u"]["variance"], rel=1e-10)
    assert correlation[0, 1:3] == pytest.approx([np.nan, 0.5**0.5], abs=1e-3, nan_ok=True)


def test_density_is_accurate_at_bounds_and_between_modes(fit_from_data):
    study = fit_from_data(
        lambda x: {"uniform_pdf": 2 * x, "bimodal_pdf": np.tanh(8 * x - 4)}, 60, {"x": UNIFORM}
    )
    uniform_pdf, bimodal_pdf = (results["pdf"] for results in study.statistics(pdf=True)["outputs"].values())
    assert uniform_pdf["x"][[0, -1]] == pytest.approx([0, 2], abs=1e-3)
    assert uniform_pdf["density"] == pytest.approx(0.5, rel=0.01)
    is_interior = np.abs(bimodal_pdf["x"]) < 0.9
    assert bimodal_pdf["density"][is_interior] == pytest.approx(
        1 / 8 / (1 - bimodal_pdf["x"][is_interior] ** 2), rel=0.03
    )
    assert np.trapezoid(bimodal_pdf["density"], bimodal_pdf["x"]) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("method", ["alwpr-gp", "alwpr", "bmars"])
def test_every_method_supports_every_statistic(fit_from_data, assert_interval_contains, method):
    surrogate = {"method": method} | ({"steps": 2000} if method == "bmars" else {})
    study = fit_from_data(
        lambda a, b: np.column_stack([a + b, a * b]), 60, {"a": UNIFORM, "b": UNIFORM}, surrogate=surrogate
    )
    results = study.statistics(
        moments=True, sobol=True, quantiles=0.5, pdf=True, exceed="y[0]>1.8", covariance=True
    )
    y = results["outputs"]["y"]
    assert_interval_contains(y, "mean", [1, 1 / 4], 0.02)
    assert_interval_contains(y, "variance", [1 / 6, 7 / 144], 0.01)
    assert_interval_contains(y, "sobol_first", [1 / 2, 3 / 7], 0.2, "a")
    assert_interval_contains(y, "quantiles", [1, 0.18668], 0.1, "0.5")
    assert_interval_contains(y, "exceed", 0.02, 0.02, "y[0]>1.8")
    assert np.trapezoid(y["pdf"]["density"], y["pdf"]["x"]) == pytest.approx([1, 1], abs=1e-3)
    assert_interval_contains(results["covariance"], "matrix", [[1 / 6, 1 / 12], [1 / 12, 7 / 144]], 0.01)
    x, (low, high) = y["pdf"]["x"][0], y["pdf"]["density_interval"][:, 0]
    is_covered = (low <= 1 - np.abs(x - 1)) & (1 - np.abs(x - 1) <= high)
    assert is_covered.mean() > 0.85 and np.median(high - low) < 0.5


def test_intervals_include_discontinuity_error(fit_from_data, assert_interval_contains):
    study = fit_from_data(lambda a, b, c: 1.0 * (a + b - c > 0.5) + a / 4, 100, dict.fromkeys("abc", UNIFORM))
    y = study.statistics(moments=True, exceed="y>0.6")["outputs"]["y"]
    assert_interval_contains(y, "mean", 0.625, 0.1)
    assert_interval_contains(y, "exceed", 0.5, 0.12, "y>0.6")


def test_sign_change_absent_from_runs_has_positive_upper_bound(fit_from_data):
    study = fit_from_data(lambda a, b: np.exp(a / 2 + b / 4) - 0.12, 40, {"a": NORMAL, "b": NORMAL})
    low, high = study.statistics(exceed="y<0")["outputs"]["y"]["exceed_interval"]["y<0"]
    assert study.runs()["y"].min() > 0
    assert low <= stats.norm.cdf(np.log(0.12) / np.hypot(1 / 2, 1 / 4)) <= high < 0.05


def test_moments_are_equivariant_under_scale_and_offset(fit_from_data):
    def evaluate_sine(x):
        return np.sin(5 * x)

    study = fit_from_data(
        lambda x: {
            "baseline": evaluate_sine(x),
            "scaled": 1e-30 * evaluate_sine(x),
            "shifted": 1e6 + evaluate_sine(x),
        },
        25,
        {"x": UNIFORM},
    )
    baseline, scaled, shifted = study.statistics()["outputs"].values()
    assert [1e30 * scaled["std"], shifted["std"]] == pytest.approx([baseline["std"]] * 2, rel=1e-3)
    assert [scaled["kurtosis"], shifted["kurtosis"]] == pytest.approx([baseline["kurtosis"]] * 2, rel=1e-3)
