"""Distances to the nearest run. This module alone defines the metric on standard coordinates."""

import numpy as np
from scipy.spatial.distance import cdist

from alwpr_cli.core.arrays import FloatArray, IntArray, iterate_chunks


def compute_squared_distances(points: FloatArray, references: FloatArray) -> FloatArray:
    """Return the (n, m) squared distances between (n, d) `points` and (m, d) `references`."""
    return cdist(points, references, "sqeuclidean")


def find_nearest(points: FloatArray, references: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the (n,) indices of the nearest of (m, d) `references`, and the (n,) squared distances."""
    indices, squared_distances = np.empty(len(points), np.int64), np.empty(len(points))
    for chunk in iterate_chunks(len(points), len(references)):
        table = compute_squared_distances(points[chunk], references)
        indices[chunk], squared_distances[chunk] = table.argmin(axis=1), table.min(axis=1)
    return indices, squared_distances
