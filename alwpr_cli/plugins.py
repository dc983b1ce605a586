"""The public interface for solver plugins.

An entry point in the group `uqrun.solvers` names a function that takes the config's `solver.options`
as keyword arguments and returns a `Plugin`. It raises ValueError for an option that it cannot use.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.core.derivatives import derivative_name

__all__ = ["Coordinates", "Plugin", "derivative_name"]


@dataclass(frozen=True)
class Coordinates:
    """The positions of the entries of a vector output, for plots."""

    points: FloatArray  # (size, 1) along an axis such as time, or (size, 2) in a plane
    label: str = ""
    triangles: IntArray | None = None  # (count, 3) rows of `points`, for a mesh with holes


@dataclass(frozen=True)
class Plugin:
    """A solver that is called like a user's Python function."""

    function: Callable[..., Any]  # one keyword argument per input; returns a dict of outputs
    inputs: Mapping[str, int | None]  # each input's `count`, or None for a scalar
    coordinates: Mapping[str, Coordinates] = field(default_factory=dict)
