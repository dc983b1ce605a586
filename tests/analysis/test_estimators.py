"""Properties of the functions that need no surrogate."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.quantiles import compute_hazen_quantiles
from alwpr_cli.cli.stats_text import format_plus_minus

SAMPLES = st.lists(st.integers(-1000, 1000), min_size=2).filter(lambda values: len(set(values)) > 1)


@given(SAMPLES, st.lists(st.floats(0, 1), min_size=1))
def test_hazen_quantiles_match_numpy(values, levels):
    quantiles = compute_hazen_quantiles(np.array(values, float), np.array(levels))
    assert quantiles == pytest.approx(np.quantile(values, levels, method="hazen"), abs=1e-9)


def test_independent_error_adds_to_each_side_in_quadrature():
    assert Estimate(20, 15, 29).add_independent_error(12) == (20, 7, 35)


@given(st.floats(-1, 1), st.floats(1e-9, 1), st.integers(-30, 30))
def test_formatting_keeps_two_digits_of_error(value, error, exponent):
    value, error = value * 10.0**exponent, error * 10.0**exponent
    text = format_plus_minus(Estimate(value, value - error, value + error))
    printed_value, printed_error = map(float, text.split("±"))
    assert abs(printed_value - value) <= 0.051 * error
    assert printed_error == pytest.approx(error, rel=0.051)
