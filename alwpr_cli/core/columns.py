"""The column offsets of named scalars and vectors that are concatenated into one row."""

import math
from collections.abc import Mapping


def compute_column_slices(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, slice]:
    """Return the slice of the row that each name occupies, in the order of `shapes`.

    Args:
        shapes: The shape of each value by name: () for a scalar, (size,) for a vector.
    """
    stop = 0
    return {name: slice(stop, stop := stop + math.prod(shape)) for name, shape in shapes.items()}
