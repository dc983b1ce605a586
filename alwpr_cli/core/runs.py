"""The request and the result of one solver call."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from alwpr_cli.core.arrays import FloatArray

# The placeholder and the keyword argument of a run's random seed, unless an input has this name. It is also
# the key in the fingerprint of a solver that takes the seed.
SEED_NAME = "seed"

# The value of an input as a solver gets it.
type Argument = float | int | str | NDArray[Any]


@dataclass(frozen=True)
class Task:
    number: int  # the run number in the study, from 1
    arguments: dict[str, Argument]  # one per input; shape (count,) if the input has a `count`
    attempt: int = 0  # the number of earlier calls for this run


@dataclass(frozen=True)
class Result:
    """`values` holds each output, finite, of shape () or (size,); and any derivatives, NaN where unknown.

    `d(y)/d(R)` has the shape of y. For a whole vector input w, `d(y)/d(w)` has one more axis, last.
    """

    values: dict[str, FloatArray] = field(default_factory=dict)
    failure: str = ""  # the cause in one line; empty for a successful run
    details: str = ""  # of a failure: the run directory, the command and its output, or a traceback
    seconds: float = 0.0
    # The files that the solver accessed, by path: see execution/dependencies.py.
    dependencies: dict[str, str] = field(default_factory=dict)
