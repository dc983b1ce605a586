import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from alwpr_cli.solvers import horn

requires_freefem = pytest.mark.skipif(not shutil.which("FreeFem++"), reason="FreeFEM++ is not installed")

XI = np.array([0.15, 0.9, 0.4, 0.65])
WEAK_FORM = """
mesh Th = readmesh("horn.msh");
fespace Vh(Th, P1);
Vh<complex> p, q;
real k = 0.7;
func n2 = 0.15 * (sin(2*pi*x) * sin(2*pi*y))^2 + 0.9 * (sin(4*pi*x) * sin(4*pi*y))^2
    + 0.4 * (sin(6*pi*x) * sin(4*pi*y))^2 + 0.65 * (sin(6*pi*x) * sin(6*pi*y))^2;
solve helmholtz(p, q) = int2d(Th)(dx(p) * dx(q) + dy(p) * dy(q) - k^2 * (1 + n2) * p * q)
    - int1d(Th, 1)(1i * k * p * q) + on(3, p = 1);
ofstream file("p.txt");
file.precision(17);
for (int i = 0; i < Th.nv; i++) file << real(p[][i]) << " " << imag(p[][i]) << endl;
"""


@requires_freefem
def test_pressure_matches_freefem_on_same_mesh(tmp_path):
    shutil.copy(horn.MESH_PATH, tmp_path)
    (tmp_path / "horn.edp").write_text(WEAK_FORM)
    subprocess.run(["FreeFem++", "-nw", "-v", "0", "horn.edp"], cwd=tmp_path, check=True)
    real, imaginary = np.loadtxt(tmp_path / "p.txt", unpack=True)
    parts = horn.plugin(parts=True).function(xi=XI)
    np.testing.assert_allclose([parts["p_real"], parts["p_imag"]], [real, imaginary], rtol=0, atol=1e-11)
    np.testing.assert_allclose(
        horn.plugin().function(xi=XI)["p"], np.hypot(real, imaginary), rtol=0, atol=1e-11
    )


def test_mesh_area_and_boundary_labels_match_geometry():
    nodes, triangles = horn.read_mesh()
    x, y, labels = nodes.T
    areas = np.linalg.det(nodes[triangles[:, 1:], :2] - nodes[triangles[:, :1], :2]) / 2
    polygon, walls, back = 184 / 2 * 9.6**2 * np.sin(2 * np.pi / 184), 2 * 8 * 0.4, 4 * 0.4
    assert areas.min() > 0
    assert areas.sum() == pytest.approx(polygon - walls - back)
    np.testing.assert_array_equal(labels == horn.CIRCLE, np.isclose(np.hypot(x, y), 9.6))
    np.testing.assert_array_equal(labels == horn.INLET, np.isclose(x, -8) & (np.abs(y) < 1.6 + 1e-9))


@requires_freefem
def test_mesh_script_reproduces_shipped_mesh_size(tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "make_horn_mesh.py"
    subprocess.run([sys.executable, script, "-o", tmp_path / "generated.msh"], check=True)
    generated, shipped = (
        np.loadtxt(path, max_rows=1) for path in (tmp_path / "generated.msh", horn.MESH_PATH)
    )
    assert (
        generated[2] == shipped[2]
    )  # boundary edges; the inner nodes may differ between versions of the mesher
    assert generated[0] == pytest.approx(shipped[0], rel=0.05)
