"""Tail quantiles of one output, by importance sampling of the surrogate."""

from typing import Any

import numpy as np

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.event_analysis import INITIAL_SAMPLE_COUNT, MAX_PATH_POINT_COUNT
from alwpr_cli.analysis.expression_model import COLUMN_COST
from alwpr_cli.analysis.integration import QmcSampler, compute_max_sample_count, compute_qmc_half_width
from alwpr_cli.analysis.intervals import estimate_interval, plan_paths
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.core.arrays import FloatArray, iterate_chunks
from alwpr_cli.numerics import rare_events
from alwpr_cli.numerics.arithmetic import Z_95
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.numerics.rare_events import ImportanceProposal

# Points per replicate at most. A quantile stores and sorts its sample, so they are fewer than for an event.
MAX_SAMPLE_COUNT = 2**14
# A path's quantile is averaged over these multiples of the tail probability, since a single order statistic
# would move with the error at one point.
SMOOTHING_FACTORS = np.linspace(0.8, 1.2, 41)


def estimate_tail_quantile(output: SelectedOutputs, level: float) -> Estimate:
    """Return the quantile of a scalar `output` at a `level` near 0 or 1."""
    dimension, rng = output.dimension, create_rng(output.seed, RandomStream.QUANTILE)
    sign, tail_probability = (1, 1 - level) if level > 0.5 else (-1, level)

    def find_tail_region(z_score: float) -> rare_events.Region:
        def evaluate_bound(scores: FloatArray) -> FloatArray:
            chunks = iterate_chunks(len(scores), 32 * output.values_per_point)
            mean, variance = np.hstack(
                [output.predict_latent(output.transform_scores(scores[c])) for c in chunks]
            )
            return (sign * mean + z_score * np.sqrt(variance))[:, 0]

        return rare_events.run_subset_simulation(evaluate_bound, dimension, rng, tail_probability, np.inf)

    # It covers the tail of the prediction and that of its upper bound.
    proposal = ImportanceProposal([find_tail_region(0), find_tail_region(Z_95)], rng)

    def evaluate_block(normals: FloatArray) -> FloatArray:
        scores, weights = proposal.transform_normals(normals)
        values = output.basis.expand(output.predict_mean(output.transform_scores(scores)))
        return np.column_stack([weights, sign * values])

    def compute_quantile(weights: FloatArray, values: FloatArray, factors: Any = 1.0) -> Any:
        order = np.argsort(-values.ravel())
        tail_weight = factors * tail_probability
        return np.mean(np.interp(tail_weight, np.cumsum(weights.flat[order]), values.flat[order]))

    path_count, point_count = plan_paths(1, MAX_PATH_POINT_COUNT)
    scores, path_weights = proposal.transform_normals(output.sample_scores(point_count, dimension + 1))
    paths = output.draw_paths(output.transform_scores(scores), path_count)
    path_weights /= point_count
    changes = estimate_interval(
        lambda path: compute_quantile(path_weights, sign * output.path_basis.expand(path), SMOOTHING_FACTORS),
        paths,
    )
    sampler = QmcSampler(dimension + 1, output.values_per_point, output.seed, RandomStream.QUANTILE)
    count = compute_max_sample_count(
        output.prediction_cost + COLUMN_COST, INITIAL_SAMPLE_COUNT, MAX_SAMPLE_COUNT
    )
    weights, values = np.moveaxis(sampler.evaluate_function(evaluate_block, count), -1, 0)
    by_replicate = np.array([*map(compute_quantile, weights / count, values, strict=True)])
    estimate = changes.shift_by(compute_quantile(weights / weights.size, values))
    estimate = estimate.add_independent_error(compute_qmc_half_width(by_replicate))
    return estimate if sign > 0 else estimate.subtract_from(0)
