import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.basis import build_pod_basis


@given(st.integers(2, 12), st.integers(1, 12), st.integers(0, 99))
def test_full_basis_is_orthonormal_and_reproduces_runs(runs, size, seed):
    values = np.random.default_rng(seed).normal(size=(runs, size))
    basis = build_pod_basis(values, OutputLayout({"u": (size,)}), 0.0)
    assert basis.modes @ basis.modes.T == pytest.approx(np.eye(basis.rank), abs=1e-12)
    assert basis.expand(basis.project(values)) == pytest.approx(values, abs=1e-9)


@pytest.mark.parametrize("shape", [(30, 200), (200, 30)])
def test_rank_matches_singular_value_decomposition(shape):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(shape[0], 20)) * 0.3 ** np.arange(20)) @ rng.normal(size=(20, shape[1]))
    energies = np.linalg.svd(values - values.mean(axis=0), compute_uv=False) ** 2
    expected = np.sum(np.cumsum(energies[::-1]) > 1e-10 * energies.sum())
    assert build_pod_basis(values, OutputLayout({"u": shape[1:]}), 1e-10).rank == expected


@pytest.mark.parametrize("max_rank", [5, None])
def test_residual_matches_truncation_error_of_new_runs(max_rank):
    values = np.random.default_rng(1).normal(size=(2000, 300)) / np.arange(1, 301)
    basis = build_pod_basis(values[:25], OutputLayout({"u": (300,)}), 0.0, max_rank)
    truncation_error = np.mean((basis.expand(basis.project(values[25:])) - values[25:]) ** 2, axis=0)
    assert 0.5 < basis.residual.sum() / truncation_error.sum() < 2
