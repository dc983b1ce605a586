"""The fitting of each receptive field to its member runs."""

import math

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.surrogates.alwpr import receptive_fields as rf
from alwpr_cli.surrogates.alwpr.metric_learning import MetricProblem, compute_penalty, optimize_metric
from alwpr_cli.surrogates.alwpr.pls import PlsFit, fit_pls
from alwpr_cli.surrogates.alwpr.receptive_fields import FieldSettings, ReceptiveFields, kernel

# A metric is learned again when the member count has grown by this ratio, which keeps the total cost linear.
RELEARN_GROWTH_RATIO = 1.25
# A descent has a fixed length, which all inputs share, so more inputs get more descents.
INPUTS_PER_DESCENT = 6
# Bounds the cost of metric learning in high dimensions.
MAX_DESCENT_COUNT = 8
# A field with too few members is widened for its fit, until its farthest run has a weight of 0.01.
MAX_WIDENED_DISTANCE = 2 * math.log(100)
# Bounds `compute_optimism` for a field with about as many inputs as members.
MAX_HIDDEN_LEVERAGE = 0.8


@kernel
def compute_optimism(dimension: int, scalars: FloatArray) -> float:
    """Return the factor by which a field's leave-one-out errors underestimate its true errors.

    They are biased because the PLS directions were selected from all members.
    """
    return 1 / (1 - min((dimension - scalars[rf.RANK]) / scalars[rf.RUN_COUNT], MAX_HIDDEN_LEVERAGE))


@kernel
def _compute_member_limit(distances: FloatArray, settings: FieldSettings) -> float:
    """Return the distance of w_gen, or a larger one that includes `min_member_count` of the (n,) runs."""
    member_count = 0
    for i in range(len(distances)):
        member_count += distances[i] <= settings.member_limit
    if member_count >= settings.min_member_count:
        return settings.member_limit
    nearest = np.zeros(min(settings.min_member_count, len(distances)))  # in ascending order
    nearest[:] = farthest = math.inf
    for i in range(len(distances)):
        if distances[i] < farthest:
            index = len(nearest) - 1
            while index > 0 and nearest[index - 1] > distances[i]:
                nearest[index] = nearest[index - 1]
                index -= 1
            nearest[index] = distances[i]
            farthest = nearest[-1]
    return max(farthest, settings.member_limit)


@kernel
def _select_members(
    vectors: FloatArray, scalars: FloatArray, points: FloatArray, values: FloatArray, settings: FieldSettings
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the (d, m) offsets from the centre, the (m,) values and the (m,) weights of a field's members.

    Set its MEMBER_LIMIT, RUN_COUNT and WIDENING.
    """
    distances = rf.compute_field_distances(vectors, scalars[rf.IS_FULL], points)
    limit, count = _compute_member_limit(distances, settings), 0
    for i in range(len(distances)):
        count += distances[i] <= limit
    widening = max(1.0, limit / max(MAX_WIDENED_DISTANCE, settings.member_limit))
    scalars[rf.MEMBER_LIMIT], scalars[rf.RUN_COUNT], scalars[rf.WIDENING] = limit, count, widening
    offsets, targets, weights = np.zeros((len(points), count)), np.zeros(count), np.zeros(count)
    index = 0
    for i in range(len(distances)):
        if distances[i] <= limit:
            for a in range(len(points)):
                offsets[a, index] = points[a, i] - vectors[rf.CENTRE, a]
            targets[index], weights[index] = values[i], math.exp(-distances[i] / (2 * widening))
            index += 1
    return offsets, targets, weights


@kernel
def _store_model(vectors: FloatArray, scalars: FloatArray, fit: PlsFit) -> None:
    dimension, scalars[rf.RANK] = len(fit.mean), len(fit.directions)
    scalars[rf.INTERCEPT], scalars[rf.WEIGHT_SUM] = fit.intercept, fit.weight_sum
    scalars[rf.LOO_ERROR] = fit.loo_error * compute_optimism(dimension, scalars) ** 2
    for a in range(dimension):
        vectors[rf.INPUT_MEAN, a], vectors[rf.SLOPE, a] = vectors[rf.CENTRE, a] + fit.mean[a], fit.slope[a]
        for r in range(len(fit.directions)):
            vectors[rf.FACTOR + dimension + r, a] = fit.directions[r, a]


@kernel
def _refit_field(
    vectors: FloatArray, scalars: FloatArray, points: FloatArray, values: FloatArray, settings: FieldSettings
) -> None:
    """Fit one field's local model, and learn its metric if its member count has grown enough."""
    offsets, targets, weights = _select_members(vectors, scalars, points, values, settings)
    fit = fit_pls(offsets, targets, weights)
    _store_model(vectors, scalars, fit)
    dimension, count = offsets.shape
    if count < max(RELEARN_GROWTH_RATIO * scalars[rf.LAST_LEARNED], settings.min_member_count):
        return
    scalars[rf.LAST_LEARNED] = count
    factor = vectors[rf.FACTOR : rf.FACTOR + dimension]
    for _ in range(min(1 + dimension // INPUTS_PER_DESCENT, MAX_DESCENT_COUNT)):
        # M stays diagonal until there is a member for each of its entries. A field with too few members keeps
        # its volume: shrinking it would leave a gap in the prediction, without making its model more local.
        is_full = scalars[rf.IS_FULL] > 0 or len(targets) >= dimension * (dimension + 1) // 2
        problem = MetricProblem(offsets, targets, scalars[rf.WIDENING], settings.penalty, is_full)
        new_factor = optimize_metric(factor, problem, scalars[rf.MEMBER_LIMIT] <= settings.member_limit)
        trial_vectors, trial_scalars = vectors.copy(), scalars.copy()
        rf.set_metric(trial_vectors, new_factor)
        trial_scalars[rf.IS_FULL] = is_full

        # The descent used the old members. The new metric must also lower the cost on its new members.
        cost = fit.loo_error + compute_penalty(factor, settings.penalty)
        offsets, targets, weights = _select_members(trial_vectors, trial_scalars, points, values, settings)
        fit = fit_pls(offsets, targets, weights)
        if not fit.loo_error + compute_penalty(new_factor, settings.penalty) < cost:
            return
        rf.set_metric(vectors, new_factor)
        for index in range(len(scalars)):
            scalars[index] = trial_scalars[index]
        _store_model(vectors, scalars, fit)


@kernel
def refit_fields(
    fields: ReceptiveFields,
    is_stale: BoolArray,
    points: FloatArray,
    values: FloatArray,
    settings: FieldSettings,
) -> None:
    """Fit the fields where `is_stale` to the (d, n) `points` and (n,) `values`."""
    for s in range(len(is_stale)):
        if is_stale[s]:
            _refit_field(fields.vectors[s], fields.scalars[s], points, values, settings)
