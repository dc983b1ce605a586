"""The creation and shrinking of receptive fields: Algorithms 2.1 and 2.2."""

import math

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.surrogates.alwpr import receptive_fields as rf
from alwpr_cli.surrogates.alwpr.receptive_fields import FieldSettings, ReceptiveFields, kernel

# A run within this Euclidean distance of a centre is a duplicate: no field could separate the two.
DUPLICATE_DISTANCE = 1e-7


@kernel
def _set_isotropic_metric(vectors: FloatArray, scalars: FloatArray, radius: float) -> None:
    """Set one field's metric to D = I / radius²."""
    dimension = vectors.shape[1]
    for a in range(dimension):
        vectors[rf.HALF_WIDTH, a] = rf.BOUNDING_BOX_MARGIN * math.sqrt(rf.CUTOFF) * radius
        for b in range(dimension):
            vectors[rf.FACTOR + a, b] = 1 / radius if a == b else 0.0
    scalars[rf.IS_FULL] = scalars[rf.LAST_LEARNED] = 0.0


@kernel
def _create_field(fields: ReceptiveFields, index: int, points: FloatArray, run: int, radius: float) -> None:
    for a in range(len(points)):
        fields.vectors[index, rf.CENTRE, a] = points[a, run]
    _set_isotropic_metric(fields.vectors[index], fields.scalars[index], radius)


@kernel
def create_initial_fields(
    fields: ReceptiveFields, points: FloatArray, radius: float, settings: FieldSettings
) -> int:
    """Create a field of `radius` at each of the (d, n) runs that no field weights above w_gen.

    This is Algorithm 2.1. `fields` starts as zeros. Return the field count, including the background.
    """
    field_count, cover_counts = 1, np.zeros(points.shape[1])
    for run in range(len(cover_counts)):
        if not cover_counts[run] and field_count < len(fields.scalars):
            _create_field(fields, field_count, points, run, radius)
            distances = rf.compute_field_distances(fields.vectors[field_count], 0.0, points)
            for other in range(len(cover_counts)):
                cover_counts[other] += distances[other] <= settings.member_limit
            field_count += 1
    return field_count


@kernel
def refine_fields(
    fields: ReceptiveFields,
    is_stale: BoolArray,
    field_count: int,
    points: FloatArray,
    exceeds_epsilon: BoolArray,
    settings: FieldSettings,
) -> int:
    """Shrink and create fields for the (d, n) new runs, by Algorithm 2.2.

    `exceeds_epsilon`, (n,), marks the runs with a large prediction error. `fields` holds
    `field_count` fields, followed by zeros. Mark the fields to refit in `is_stale`, and return the new count.
    """
    (vectors, scalars), dimension = fields, len(points)
    for run in range(len(exceeds_epsilon)):
        has_capacity, is_covered, min_euclidean = field_count < len(scalars), False, math.inf
        should_shrink = exceeds_epsilon[run] and has_capacity
        for s in range(1, field_count):
            distance = euclidean = 0.0
            for a in range(dimension):
                projection = 0.0
                for b in range(a, dimension if scalars[s, rf.IS_FULL] else a + 1):
                    projection += vectors[s, rf.FACTOR + a, b] * (points[b, run] - vectors[s, rf.CENTRE, b])
                distance += projection * projection
                euclidean += (points[a, run] - vectors[s, rf.CENTRE, a]) ** 2
            min_euclidean = min(min_euclidean, euclidean)
            is_covered |= distance <= settings.member_limit
            is_stale[s] |= distance <= scalars[s, rf.MEMBER_LIMIT]
            if should_shrink and distance < settings.shrink_limit and euclidean > DUPLICATE_DISTANCE**2:
                _set_isotropic_metric(vectors[s], scalars[s], math.sqrt(euclidean) / 2)  # Eq. 2.21
                is_stale[s] = True
        if has_capacity and (should_shrink or not is_covered) and min_euclidean > DUPLICATE_DISTANCE**2:
            _create_field(fields, field_count, points, run, math.sqrt(min_euclidean) / 2)  # Eq. 2.22
            is_stale[field_count] = True
            field_count += 1
    return field_count
