"""Array types, and the chunking that keeps memory bounded."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]

# Plain data that a study can store: each value is a numeric array, a number or another State.
# A number comes back as a NumPy scalar, and the keys in their original order.
type State = dict[str, Any]

# 16 MB of doubles: large enough for BLAS to run at speed, small enough to hold several at once.
CHUNK_ELEMENT_COUNT = 2_000_000


def iterate_chunks(row_count: int, row_length: int) -> Iterator[slice]:
    """Yield slices that cover `row_count` rows, with about CHUNK_ELEMENT_COUNT elements in each."""
    step = max(1, CHUNK_ELEMENT_COUNT // max(1, row_length))
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


def stack_padded(vectors: Sequence[NDArray[Any]], min_length: int = 0) -> NDArray[Any]:
    """Return `vectors` as the rows of a matrix, each padded with NaN to the longest."""
    dtype = np.result_type(float, *{vector.dtype for vector in vectors})
    matrix = np.full((len(vectors), max([min_length, *map(len, vectors)])), np.nan, dtype)
    for row, vector in zip(matrix, vectors, strict=True):
        row[: len(vector)] = vector
    return matrix
