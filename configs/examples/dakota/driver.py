"""A Dakota analysis driver: driver.py PARAMETERS RESULTS."""

import sys
from pathlib import Path

items = {tag: value for value, tag in map(str.split, Path(sys.argv[1]).read_text().splitlines())}
x1, x2, active_set = float(items["x1"]), float(items["x2"]), int(items["ASV_1:f"])

with Path(sys.argv[2]).open("w") as results:
    if active_set & 1:
        print(100 * (x2 - x1**2) ** 2 + (1 - x1) ** 2, "f", file=results)
    if active_set & 2:
        print("[", -400 * x1 * (x2 - x1**2) - 2 * (1 - x1), 200 * (x2 - x1**2), "]", file=results)
