import pytest

from alwpr_cli.errors import UsageError


@pytest.mark.parametrize(
    ("override", "mean", "variance"),
    [
        ("inputs.a.std=1.4", 1, 2.96),
        ("inputs.b.mean=0.25", 1.5, 2),
        ("inputs.a={distribution: uniform, low: 0, high: 3}", 1.5, 1.75),
        ("inputs.a={distribution: constant, value: 2}", 2, 1),
        ("correlations=[[a, b, 0.4825837395]]", 1, 3),
    ],
)
def test_what_if_moments_match_closed_form(linear_study, assert_interval_contains, override, mean, variance):
    results = linear_study.statistics(overrides=override, outputs="y")
    assert_interval_contains(results["outputs"]["y"], "mean", mean, 1e-3)
    assert_interval_contains(results["outputs"]["y"], "variance", variance, 1e-2)
    assert results["changes"] == [override]


def test_constant_input_is_excluded_from_indices(linear_study):
    outputs = linear_study.statistics(sobol=True, overrides="inputs.a={distribution: constant, value: 2}")[
        "outputs"
    ]
    assert outputs["y"]["sobol_total"] == pytest.approx({"b": 1, "c": 0}, abs=2e-3)


def test_what_if_accepts_empirical_distribution(linear_study, tmp_path):
    (tmp_path / "a.csv").write_text("a\n0\n1\n2\n3\n")
    override = f"inputs.a={{distribution: empirical, file: {tmp_path / 'a.csv'}}}"
    assert linear_study.statistics(overrides=override)["outputs"]["y"]["mean"] == pytest.approx(1.5, abs=1e-3)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("inputs.a.mean=12", "do not cover .*they have a from"),
        ("inputs.b.std=5", "do not cover .*they have b from"),
        ("inputs.c.high=1.2", "do not cover .*they have c from"),
        ("inputs.g.value=1.62", "'g' was constant"),
        ("inputs.a.count=2", r"changes the input columns \(a, a1, a2\)"),
        ("inputs.A.std=2", "Did you mean 'a'"),
        ("inputs.a.distribution=uniform", "set all keys"),
        ("inputs.a.std=-1", "greater than 0"),
        ("sampling.max_runs=5", "only inputs, correlations"),
    ],
)
def test_what_if_rejects_extrapolation_and_invalid_overrides(linear_study, override, message):
    with pytest.raises(UsageError, match=message):
        linear_study.statistics(overrides=override)


def test_what_if_rejects_dropping_strong_correlation(fit_from_data):
    inputs = {name: {"distribution": "uniform", "low": 0, "high": 1} for name in "ab"}
    study = fit_from_data(lambda a, b: a * b, 40, inputs, correlations=[["a", "b", 0.99]])
    with pytest.raises(UsageError, match="none has such a combination"):
        study.statistics(overrides="correlations=[]")
