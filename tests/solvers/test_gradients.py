import numpy as np
import pytest
from alwpr_cli.solvers import bivariate, shielding
from hypothesis import given
from hypothesis import strategies as st


def assert_derivatives_match_differences(solver, output, values):
    point, step = dict(zip(solver.inputs, values, strict=True)), 1e-6
    result = solver.function(**point)
    assert len(result) == 1 + len(point)
    for name, value in point.items():
        above, below = (
            solver.function(**{**point, name: value + offset})[output] for offset in (step, -step)
        )
        assert result[f"d({output})/d({name})"] == pytest.approx((above - below) / (2 * step), abs=1e-6)


@given(st.tuples(*[st.floats(0, 1)] * 5, st.floats(4, 6), st.floats(0, 1)))
def test_shielding_derivatives_match_finite_differences(values):
    assert_derivatives_match_differences(shielding.plugin(gradients=True), "current", values)


@pytest.mark.parametrize("function", bivariate.FUNCTIONS)
@given(values=st.tuples(st.floats(0, 1), st.floats(0, 1)))
def test_bivariate_derivatives_match_finite_differences(function, values):
    assert_derivatives_match_differences(bivariate.plugin(function, gradients=True), "y", values)


@given(st.floats(0, 1), st.floats(0, 1))
def test_bivariate_functions_match_published_formulas(x1, x2):
    u, v = x1 - 0.5, x2 - 0.5
    first = np.exp(2 * x1 - 1) * np.sin(3 * np.pi * (x1 - 0.6) ** 2)
    second = np.exp(3 * v) * np.sin(4 * np.pi * (x2 - 0.9) ** 2)
    published = {
        "simple": 10.391 * ((x1 - 0.4) * (x2 - 0.6) + 0.36),
        "radial": 24.234 * (u**2 + v**2) * (0.75 - u**2 - v**2),
        "harmonic": 42.659 * (0.1 + u * (0.05 + u**4 - 10 * u**2 * v**2 + 5 * v**4)),
        "additive": 1.3356 * (1.5 * (1 - x1) + first + second),
        "complicated": 1.9 * (1.35 + np.exp(x1 - x2) * np.sin(13 * (x1 - 0.6) ** 2) * np.sin(7 * x2)),
    }
    for name, value in published.items():
        assert bivariate.plugin(name).function(x1=x1, x2=x2) == {"y": pytest.approx(value, abs=1e-12)}
