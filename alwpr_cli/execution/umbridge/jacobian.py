"""The requests that assemble a Jacobian from UM-Bridge's products with vectors."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np

from alwpr_cli.core.arrays import FloatArray


class JacobianPlan:
    """Each request returns the part of one row, or of one column, that belongs to one vector.

    Args:
        operation: "Gradient" for rows, or "ApplyJacobian" for columns.
        input_sizes: The sizes of the model's input vectors, D values in all.
        output_sizes: The sizes of its output vectors, M values in all.
        required_slices: The columns, of the D, that are required.
    """

    def __init__(
        self,
        operation: str,
        input_sizes: list[int],
        output_sizes: list[int],
        required_slices: Iterable[slice],
    ) -> None:
        self.operation, self._is_by_row = operation, operation == "Gradient"
        is_required = np.zeros(sum(input_sizes), bool)
        for columns in required_slices:
            is_required[columns] = True
        # For each pair of vectors: their indices, their block of the Jacobian, and the unit vectors to send.
        self._blocks = [
            (
                {"outWrt": output_index, "inWrt": input_index},
                (rows, columns),
                range(rows.stop - rows.start) if self._is_by_row else np.flatnonzero(is_required[columns]),
            )
            for output_index, rows in enumerate(_compute_slices(output_sizes))
            for input_index, columns in enumerate(_compute_slices(input_sizes))
            if is_required[columns].any()
        ]
        self.request_count = sum(len(indices) for *_, indices in self._blocks)

    def iterate_requests(self, jacobian: FloatArray) -> Iterator[tuple[dict[str, Any], FloatArray]]:
        """Yield the fields of each request, and the view of the (M, D) `jacobian` that its response fills."""
        for fields, block, indices in self._blocks:
            key, matrix = ("sens", jacobian[block]) if self._is_by_row else ("vec", jacobian[block].T)
            for index in indices:
                yield fields | {key: np.eye(1, len(matrix), index)[0].tolist()}, matrix[index]


def _compute_slices(sizes: list[int]) -> Iterator[slice]:
    return starmap(slice, pairwise(accumulate(sizes, initial=0)))
