import numpy as np
import pytest
from alwpr_cli.solvers.kraichnan_orszag import plugin
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

UNIT_FLOATS = st.floats(-1, 1)


@given(UNIT_FLOATS, UNIT_FLOATS, UNIT_FLOATS)
def test_product_and_energy_are_conserved(x1, x2, x3):
    y1, y2, y3 = plugin(dimensions=3).function(x1=x1, x2=x2, x3=x3).values()
    np.testing.assert_allclose(y1 * y2, x1 * x2, atol=1e-7)
    np.testing.assert_allclose(y1**2 + y2**2 + y3**2, x1**2 + x2**2 + x3**2, atol=1e-7)


@pytest.mark.parametrize(
    ("x", "initial_state"),
    [([0.7], [1, 0.07, 0]), ([0.7, -0.4], [1, 0.07, -0.4]), ([0.7, -0.4, 0.2], [0.7, -0.4, 0.2])],
)
def test_solution_matches_adaptive_integrator_at_declared_times(x, initial_state):
    solver = plugin(dimensions=len(x))
    times = solver.coordinates["y1"].points[:, 0]

    def compute_rates(_, y):
        return y[0] * y[2], -y[1] * y[2], y[1] ** 2 - y[0] ** 2

    expected = solve_ivp(compute_rates, (0, 10), initial_state, "DOP853", times, rtol=1e-12, atol=1e-12).y
    actual = solver.function(**dict(zip(solver.inputs, x, strict=True)))
    np.testing.assert_allclose(list(actual.values()), expected, atol=1e-7)
