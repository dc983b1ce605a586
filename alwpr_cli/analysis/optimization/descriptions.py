"""The texts about an optimum that the terminal, the tables and the report share."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from alwpr_cli.analysis.protocol import Results


def flatten_design(design: Results) -> dict[str, Any]:
    """Return the number or string of each column of `design`, such as `w1` and `w2` for a vector `w`."""
    return {
        f"{name}{number}" if np.ndim(values) else name: value
        for name, values in design.items()
        for number, value in enumerate(np.ravel(values).tolist(), 1)
    }


def list_design_entries(design: Results) -> list[tuple[str, str]]:
    """Return the name and the rounded text of each column of `design`."""
    return [
        (name, f"{v:.6g}" if isinstance(v, float) else str(v)) for name, v in flatten_design(design).items()
    ]


def describe_constraint(optimum: Results, text: str) -> str:
    """Return the state of the constraint `text` in the results of `Optimum`."""
    if optimum["satisfied"][text]:
        return "met, active" if optimum["active"][text] else "met"
    return "VIOLATED" if optimum["violated"][text] else "NOT shown to be met"


def describe_infeasibility(optimum: Results) -> Iterator[str]:
    """Yield a warning if the design in the results of `Optimum` is not shown to be feasible."""
    if optimum["feasible"]:
        return
    if all(optimum["satisfied"].values()):
        yield "The solver is likely to fail at this design, so it is NOT recommended. Fit with more runs."
    elif not optimum["is_optimized"]:
        yield "This design is NOT shown to satisfy the constraints."
    elif any(optimum["violated"].values()):
        yield "NO design satisfies the constraints. This is the nearest one. Relax a limit or widen a range."
    else:
        yield (
            "NO design is shown to satisfy the constraints, given the surrogate's error. This is the nearest "
            "one. Raise sampling.max_runs, or relax a limit."
        )
