"""An acoustic horn in a random medium (Chen and Zabaras, 2013, Section 3.2), on linear elements.

Δp + k² (1 + n²) p = 0, with p = 1 at the inlet, dp/dn = i k p on the outer circle and sound-hard walls.
"""

from pathlib import Path

import numpy as np
from alwpr_cli.solvers.options import validate_choice
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu
from skfem import Basis, BilinearForm, ElementTriP1, MeshTri
from skfem.models import laplace, mass

from alwpr_cli.plugins import Coordinates, Plugin

MESH_PATH = Path(__file__).with_name("horn.msh")  # in FreeFEM++ format, from scripts/make_horn_mesh.py
CIRCLE, INLET = 1, 3  # boundary labels in the mesh
WAVE_NUMBER = 0.7
# n² is the sum of xi sin²(m π x) sin²(n π y) over these (m, n).
MODES = ((2, 2), (4, 4), (6, 4), (6, 6))
# The mesh under-resolves n², so the quadrature rule is part of the problem. This is FreeFEM++'s default.
QUADRATURE_DEGREE = 5


def plugin(parts: bool = False) -> Plugin:
    """Create the solver with the input xi, (4,), and the output p: the modulus at each node.

    With `parts`, the outputs are p_real and p_imag instead.
    """
    validate_choice("parts", parts, (True, False))
    nodes, triangles = read_mesh()
    points, labels = nodes[:, :2], nodes[:, 2]
    mesh = MeshTri(points.T.copy(), triangles.T.copy())
    basis = Basis(mesh, ElementTriP1(), intorder=QUADRATURE_DEGREE)
    edges = mesh.boundary_facets()
    circle = basis.boundary(edges[(labels[mesh.facets[:, edges]] == CIRCLE).all(axis=0)])
    inlet = labels == INLET
    x, y = np.pi * np.asarray(basis.global_coordinates())

    k = WAVE_NUMBER
    weighted_mass = BilinearForm(lambda p, q, w: w.psi * p * q)
    # The system is affine in xi: terms[0] + Σ xi[i] terms[i + 1].
    terms = [laplace.assemble(basis) - k**2 * mass.assemble(basis) - 1j * k * mass.assemble(circle)]
    terms += [
        -(k**2) * weighted_mass.assemble(basis, psi=(np.sin(m * x) * np.sin(n * y)) ** 2) for m, n in MODES
    ]

    # Compute a fill-reducing ordering of the unknowns once.
    free = np.flatnonzero(~inlet)
    free = free[np.argsort(splu(csc_array(terms[0][free][:, free]), "MMD_AT_PLUS_A").perm_c)]
    matrices = [csc_array(term[free][:, free]) for term in terms]
    loads = np.array([-(term @ inlet)[free] for term in terms])

    def solve(xi: np.ndarray) -> dict[str, np.ndarray]:
        matrix = matrices[0] + sum(factor * term for factor, term in zip(xi, matrices[1:], strict=True))
        # Narrow panels suit the small supernodes of a plane mesh.
        factors = splu(matrix, "NATURAL", diag_pivot_thresh=0.01, relax=1, panel_size=1)
        p = np.ones(len(points), complex)
        p[free] = factors.solve(loads[0] + xi @ loads[1:])
        return {"p_real": p.real.copy(), "p_imag": p.imag.copy()} if parts else {"p": np.abs(p)}

    outputs = ("p_real", "p_imag") if parts else ("p",)
    return Plugin(solve, {"xi": len(MODES)}, dict.fromkeys(outputs, Coordinates(points, triangles=triangles)))


def read_mesh() -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 3) nodes as (x, y, label), and the (m, 3) node indices of the triangles."""
    counts, *lines = MESH_PATH.read_text().splitlines()
    nodes, triangles, _ = map(int, counts.split())
    return np.loadtxt(lines[:nodes]), np.loadtxt(lines[nodes : nodes + triangles], dtype=np.int64)[:, :3] - 1
