"""Diffusion on the unit square with a random coefficient (Chen and Zabaras, 2013, Section 3.3).

-div(a grad u) = 100 cos(x) sin(y) with u = 0 on the boundary, on bilinear elements. As `a` depends on x
alone, the stiffness matrix is My ⊗ Kx(a) + Ky ⊗ Mx(a), with the stiffness K and mass M of linear elements
on a line. Sines in y diagonalise My and Ky, which leaves one tridiagonal system in x per sine.
"""

import numpy as np
from alwpr_cli.solvers.options import validate_count, validate_positive
from scipy.linalg import solveh_banded

from alwpr_cli.plugins import Coordinates, Plugin

# The two Gauss points of an element, as fractions of its width. They are also the values there of
# the right node's shape function.
GAUSS_POINTS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)


def plugin(terms: int = 40, correlation_length: float = 0.6, elements: int = 20) -> Plugin:
    """Create the solver with the input omega, (`terms`,), and the output u.

    Entry (`elements` + 1) j + i of u is the value at the node (i, j) / `elements`.
    """
    validate_count("terms", terms, 1, 1000)
    validate_positive("correlation_length", correlation_length)
    validate_count("elements", elements, 3, 1000)
    width = 1 / elements
    points = width * (np.arange(elements)[:, None] + GAUSS_POINTS)  # (elements, 2)
    expansion = _compute_expansion(points, terms, correlation_length)

    interior = np.arange(1, elements)
    angles = np.pi * width * interior[:, None]
    sines = np.sqrt(2 * width) * np.sin(angles * interior)  # symmetric and orthogonal
    mass_y = width * (2 + np.cos(angles)) / 3  # the eigenvalues of My
    stiffness_y = 2 * (1 - np.cos(angles)) / width  # and of Ky
    load = 100 * np.outer(sines @ _assemble_load(np.sin(points)), _assemble_load(np.cos(points))).ravel()

    def solve(omega: np.ndarray) -> dict[str, np.ndarray]:
        weighted = width / 2 * (0.5 + np.exp(1 + expansion @ omega))
        stiffness = mass_y * weighted.sum(axis=1) / width**2  # (sines, elements)
        left = stiffness + stiffness_y * (weighted @ (1 - GAUSS_POINTS) ** 2)
        right = stiffness + stiffness_y * (weighted @ GAUSS_POINTS**2)
        coupling = -stiffness + stiffness_y * (weighted @ (GAUSS_POINTS * (1 - GAUSS_POINTS)))
        coupling[:, -1] = 0  # decouples the systems of consecutive sines
        bands = np.array([(right[:, :-1] + left[:, 1:]).ravel(), coupling[:, 1:].ravel()])
        u = np.zeros((elements + 1, elements + 1))
        u[1:-1, 1:-1] = sines @ solveh_banded(bands, load, lower=True).reshape(sines.shape)
        return {"u": u.ravel()}

    axis = np.linspace(0, 1, elements + 1)
    nodes = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    return Plugin(solve, {"omega": terms}, {"u": Coordinates(nodes)})


def _compute_expansion(x: np.ndarray, terms: int, correlation_length: float) -> np.ndarray:
    """Return the (*x.shape, terms) coefficients of omega in log(a - 0.5): Eqs. 3.7 and 3.8."""
    period = max(1.0, 2 * correlation_length)
    length = correlation_length / period
    k = np.arange(1, terms + 1)
    amplitudes = np.sqrt(np.sqrt(np.pi) * length) * np.exp(-((k // 2 * np.pi * length) ** 2) / 8)
    amplitudes[0] /= np.sqrt(2)
    phases = k // 2 * np.pi * x[..., None] / period
    return amplitudes * np.where(k % 2 == 0, np.sin(phases), np.cos(phases))


def _assemble_load(values: np.ndarray) -> np.ndarray:
    """Integrate a function times each interior node's shape function, from its (elements, 2) Gauss values."""
    return (values[:-1] @ GAUSS_POINTS + values[1:] @ (1 - GAUSS_POINTS)) / (2 * len(values))
