import numpy as np
import pytest
import skfem
from alwpr_cli.solvers.elliptic import plugin
from skfem.helpers import dot, grad


def test_solution_converges_at_second_order():
    omega = np.random.default_rng(0).beta(2, 5, 40)
    coarse_values = [
        plugin(elements=count)
        .function(omega=omega)["u"]
        .reshape(count + 1, -1)[:: count // 10, :: count // 10]
        for count in (10, 20, 40, 80)
    ]
    changes = np.linalg.norm(np.diff(coarse_values, axis=0), axis=(1, 2))
    np.testing.assert_allclose(np.log2(changes[:-1] / changes[1:]), 2, atol=0.03)


@pytest.mark.parametrize(("correlation_length", "period"), [(0.2, 1.0), (0.9, 1.8)])
def test_nondefault_options_match_scikit_fem_assembly(correlation_length, period):
    omega = np.array([0.3, 0.9, 0.6, 0.8, 0.5])
    solver = plugin(terms=5, correlation_length=correlation_length, elements=7)
    length = correlation_length / period

    def compute_coefficient(x):
        exponent = 1 + omega[0] * (np.sqrt(np.pi) * length / 2) ** 0.5
        for k, wave in (2, np.sin), (3, np.cos), (4, np.sin), (5, np.cos):
            amplitude = (np.sqrt(np.pi) * length) ** 0.5 * np.exp(-((k // 2 * np.pi * length) ** 2) / 8)
            exponent = exponent + amplitude * wave(k // 2 * np.pi * x / period) * omega[k - 1]
        return 0.5 + np.exp(exponent)

    axis = np.linspace(0, 1, 8)
    basis = skfem.Basis(skfem.MeshQuad.init_tensor(axis, axis), skfem.ElementQuad1(), intorder=3)
    matrix = skfem.BilinearForm(lambda u, v, w: compute_coefficient(w.x[0]) * dot(grad(u), grad(v))).assemble(
        basis
    )
    load = skfem.LinearForm(lambda v, w: 100 * np.cos(w.x[0]) * np.sin(w.x[1]) * v).assemble(basis)
    u = skfem.solve(*skfem.condense(matrix, load, D=basis.get_dofs()))
    expected = basis.probes(solver.coordinates["u"].points.T) @ u
    np.testing.assert_allclose(solver.function(omega=omega)["u"], expected, atol=1e-12)
