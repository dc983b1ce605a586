"""Generate the horn's mesh with FreeFEM++. The boundary labels are 1 (circle), 2 (walls) and 3 (inlet)."""

import argparse
import math
import shutil
import subprocess
import tempfile
from pathlib import Path

RADIUS = 9.6
# With these two, the mesh has the 3,942 nodes of Chen and Zabaras (2013).
CIRCLE_POINT_COUNT = 184
SPACING = 0.28
CIRCLE, WALL, INLET = 1, 2, 3
# The upper half of the solid, from the inlet along the inside to the mouth, and back along the outside.
UPPER_CORNERS = [(-8, 1.6), (-4, 1.6), (0, 4), (0, 4.4), (-4, 2), (-8.4, 2)]


def build_freefem_script() -> str:
    """Return a FreeFEM++ script that saves the mesh as horn.msh."""
    corners = UPPER_CORNERS + [(x, -y) for x, y in reversed(UPPER_CORNERS)]
    lines = [f"border circle(t=0, 2*pi) {{x={RADIUS}*cos(t); y={RADIUS}*sin(t); label={CIRCLE};}}"]
    borders = [f"circle({CIRCLE_POINT_COUNT})"]
    # A corner takes the label of the later of its sides, so the inlet comes last.
    for index, (start, end) in enumerate(zip(corners, corners[1:] + corners[:1], strict=True)):
        label = INLET if end == corners[0] else WALL
        x, y = (f"({a})*(1-t)+({b})*t" for a, b in zip(start, end, strict=True))
        lines.append(f"border side{index}(t=0, 1) {{x={x}; y={y}; label={label};}}")
        # The corners run anticlockwise; a negative count reverses them, which makes the solid a hole.
        borders.append(f"side{index}({-max(2, round(math.dist(start, end) / SPACING))})")
    lines += [f"mesh domain = buildmesh({' + '.join(borders)});", 'savemesh(domain, "horn.msh");']
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shipped_path = Path(__file__).resolve().parents[1] / "solvers" / "horn.msh"
    parser.add_argument("-o", "--output", type=Path, default=shipped_path, help="default: the shipped mesh")
    output = parser.parse_args().output
    if not shutil.which("FreeFem++"):
        parser.error("FreeFem++ is not on the PATH. On Debian, install the package freefem++.")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "mesh.edp").write_text(build_freefem_script())
        subprocess.run(["FreeFem++", "-nw", "-v", "0", "mesh.edp"], cwd=directory, check=True)
        shutil.copyfile(Path(directory, "horn.msh"), output)
    node_count, triangle_count, _ = output.read_text().split(maxsplit=2)
    print(f"{output}: {node_count} nodes, {triangle_count} triangles")


if __name__ == "__main__":
    main()
