import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.outputs.outliers import find_diverged, find_truncated

RUN_COUNTS = (10, 30, 200, 10_000)
REAL_OUTPUTS = {
    "lognormal": lambda rng, n: np.exp(3 * rng.normal(size=n)),
    "lognormal with a run at 5 sigma": lambda rng, n: 1e4 * np.exp(3 * np.append(rng.normal(size=n - 1), 5)),
    "exponential of a uniform": lambda rng, n: np.exp(10 * rng.uniform(0, 3, n)),
    "exponential of a normal": lambda rng, n: np.exp(10 * rng.normal(size=n)),
    "pole": lambda rng, n: rng.uniform(-1, 1, n) ** -2,
    "20 decades": lambda rng, n: 10 ** rng.uniform(0, 20, n),
    "floor": lambda rng, n: 1e9 * np.maximum(rng.normal(size=n) - 1.5, 0),
    "floor with rounding noise": lambda rng, n: np.maximum(rng.normal(size=n) - 1, 1e-17 * rng.random(n)),
    "rare floor below huge values": lambda rng, n: 1e30 * np.maximum(rng.normal(size=n) + 2, 0),
    "yes or no": lambda rng, n: 1e9 * (rng.random(n) < 0.2),
    "jump": lambda rng, n: rng.random(n) + 1e4 * (rng.random(n) < 0.2),
    "huge units": lambda rng, n: 1e80 * rng.uniform(1, 2, n),
}
BAD_VALUES = {
    "equal": lambda rng, n: 3e29,
    "differing": lambda rng, n: 10 ** rng.uniform(12, 140, n),
    "largest printable": lambda rng, n: 9.99e99,
    "single-precision fill value": lambda rng, n: float(np.float32(1e20)),
    "penalty": lambda rng, n: 1e8,
    "nines": lambda rng, n: 999.0,
}


@pytest.mark.parametrize("name", REAL_OUTPUTS)
def test_real_values_are_kept(name):
    rng = np.random.default_rng(0)
    for run_count in RUN_COUNTS * 10:
        assert not find_diverged(REAL_OUTPUTS[name](rng, run_count), np.ones(run_count, bool)).any()


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.3])
@pytest.mark.parametrize("name", BAD_VALUES)
def test_exactly_the_bad_values_are_found(name, fraction):
    rng = np.random.default_rng(0)
    for run_count in RUN_COUNTS:
        expected = np.arange(run_count) < fraction * run_count
        magnitudes = np.where(expected, BAD_VALUES[name](rng, run_count), abs(rng.normal(2, 1, run_count)))
        np.testing.assert_equal(find_diverged(magnitudes, np.ones(run_count, bool)), expected)


@pytest.mark.parametrize("name", ["lognormal", "floor", "floor with rounding noise", "yes or no"])
def test_divergence_is_found_beside_real_extremes(name):
    magnitudes = np.append(REAL_OUTPUTS[name](np.random.default_rng(0), 50), 3e39)
    assert np.flatnonzero(find_diverged(magnitudes, np.ones(51, bool))).tolist() == [50]


def test_divergence_of_most_runs_is_found():
    magnitudes = np.array([3e29, 3e29, 2, 3e29, 2.5, 3e29])
    np.testing.assert_equal(find_diverged(magnitudes, np.ones(6, bool)), magnitudes > 3)


@given(st.lists(st.floats(0, 1e150) | st.sampled_from([0, 1, 9999, 1e9]), min_size=2, max_size=20))
def test_verdict_ignores_order_and_validation_runs(values):
    magnitudes, is_reference = np.array(values, float), np.arange(len(values)) > 0
    expected = find_diverged(magnitudes[:0:-1], is_reference[1:])[::-1]
    np.testing.assert_equal(find_diverged(magnitudes, is_reference)[1:], expected)


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ([1, 1, 0.9, 1, 1, 1], [2]),
        ([1, 1, 0.999, 1, 1, 1], []),
        ([0.2, 0.6, 1, 1.4, 1.8, 9], []),
        ([0.9, 0.95, 1, 1.05, 1.1, 0.1], [5]),
    ],
)
def test_only_an_outlying_end_is_truncation(ends, expected):
    ranges = np.column_stack([np.zeros(len(ends)), ends])
    assert np.flatnonzero(find_truncated(ranges, np.ones(len(ends), bool))).tolist() == expected


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 9)), min_size=1, max_size=12))
def test_kept_runs_share_a_range(starts_and_lengths):
    ranges = np.cumsum(starts_and_lengths, axis=1, dtype=float)
    starts, ends = ranges[~find_truncated(ranges, np.ones(len(ranges), bool))].T
    assert starts.max() < ends.min()
