"""Tells noise from roughness by replicated runs (Binois, Gramacy and Ludkovski 2018).

A replicate lies a tiny step from an earlier run, so that no point of a deterministic solver runs twice, and
so that a chaotic solver counts as noisy.
"""

from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.spatial import KDTree

from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray
from alwpr_cli.numerics.arithmetic import divide_safely
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.output_model import OutputModel, Residuals
from alwpr_cli.surrogates.protocol import Dataset

# The length of that step, in standard coordinates.
STEP_LENGTH = 1e-4
# A pair differs if its slope exceeds this many standard deviations of the output per unit length.
MAX_SLOPE = 10.0
# Once a pair differs, this many are run, and noise must show in two of them: one may straddle a jump.
PAIR_COUNT = 3
# Noise with a smaller share of the variance, such as rounding, is counted as error of the surrogate.
MIN_NOISE_SHARE = 1e-4
# An output is suspected of noise if scatter about the fit makes up this share of its held-out error,
SUSPECT_ERROR_SHARE = 0.2
# once there are this many runs plus this many per input. With fewer, a fit smooths any detail away.
SUSPECT_RUN_COUNT = 24
SUSPECT_RUNS_PER_INPUT = 3
# Without replicates, scatter counts as noise if it makes up this share of that error,
UNREPLICATED_ERROR_SHARE = 0.8
# with this many runs per input more.
UNREPLICATED_RUNS_PER_INPUT = 10


@dataclass(frozen=True)
class ReplicateTest:
    pair_count: int
    differing_counts: IntArray  # (outputs,)
    is_noisy: BoolArray  # (outputs,)

    @classmethod
    def run(cls, data: Dataset, layout: OutputLayout) -> ReplicateTest:
        """Compare each run of `data` with the nearest one, if that is a replicate."""
        neighbors = KDTree(data.points).query(data.points, k=2, distance_upper_bound=2 * STEP_LENGTH)[1]
        pairs = np.unique(np.sort(neighbors[neighbors[:, 1] < len(data)]), axis=0)
        halves = layout.sum_by_output((data.values[pairs[:, 0]] - data.values[pairs[:, 1]]) ** 2) / 2
        shares = divide_safely(halves, layout.sum_by_output(data.values.var(axis=0)), 0.0)
        counts = np.sum(shares > (MAX_SLOPE * STEP_LENGTH) ** 2 / 2, axis=0)
        is_noisy = (counts > max(1, len(pairs) / PAIR_COUNT)) & (
            shares.sum(axis=0) > MIN_NOISE_SHARE * len(pairs)
        )
        return cls(len(pairs), counts, is_noisy)

    @property
    def is_conclusive(self) -> bool:
        return self.pair_count >= (PAIR_COUNT if self.differing_counts.any() else 1)


def find_noisy_outputs(model: OutputModel) -> list[str]:
    """Return the outputs whose scatter about `model` is so plain that it is noise, without a replicate."""
    if not _has_enough_runs(model, UNREPLICATED_RUNS_PER_INPUT):
        return []
    shares = _measure_scatter(model, model.residuals, UNREPLICATED_ERROR_SHARE)
    return list(compress(model.surrogate.layout.shapes, shares.any(axis=0)))


def select_replicates(
    test: ReplicateTest,
    models: list[OutputModel],
    pending: FloatArray,
    failed: FloatArray,
    expects_noise: bool,
) -> FloatArray:
    """Return the (k, d) points that `test` still needs, beside the runs with the most scatter.

    There are none while a replicate is among the `pending` runs, or unless there is a suspicion of noise.
    """
    tree = KDTree(np.vstack([models[0].data.points, pending, failed]))

    def count_close_runs(points: FloatArray) -> IntArray:
        return tree.query_ball_point(points, 2 * STEP_LENGTH, return_length=True)

    if test.is_conclusive or (count_close_runs(pending) > 1).any():
        return pending[:0]
    for model in models:
        if expects_noise or _has_enough_runs(model, SUSPECT_RUNS_PER_INPUT):
            points, _, held_out = residuals = model.residuals
            shares = (
                np.abs(held_out) if expects_noise else _measure_scatter(model, residuals, SUSPECT_ERROR_SHARE)
            )
            if shares.any():
                points = points[np.argsort(-shares.sum(axis=1), kind="stable")]
                # The step points toward the centre, so that it stays within the support of the inputs.
                points -= np.where(points > 0, STEP_LENGTH, -STEP_LENGTH) / np.sqrt(points.shape[1])
                count = PAIR_COUNT - test.pair_count if test.pair_count else 1
                return points[count_close_runs(points) == 1][:count]
    return pending[:0]


def _has_enough_runs(model: OutputModel, runs_per_input: int) -> bool:
    return len(model.data) >= SUSPECT_RUN_COUNT + runs_per_input * model.data.points.shape[1]


def _measure_scatter(model: OutputModel, residuals: Residuals, min_error_share: float) -> FloatArray:
    """Return the (r, outputs) squared scatter of each run over the output's variance.

    It is 0 for an output whose scatter is negligible, or below `min_error_share` of its held-out error.
    """
    layout, run_count = model.surrogate.layout, len(residuals.points)
    squares = layout.sum_by_output(residuals.noise**2)
    # An average of several fits can be farther from a run than its leave-one-out prediction is.
    larger = np.maximum(np.abs(residuals.fitted), np.abs(residuals.held_out))
    error_shares = divide_safely(squares, layout.sum_by_output(larger**2), 0.0).sum(axis=0)
    shares = divide_safely(squares, layout.sum_by_output(model.data.values.var(axis=0)), 0.0)
    return (
        shares
        * (error_shares > min_error_share * run_count)
        * (shares.sum(axis=0) > MIN_NOISE_SHARE * run_count)
    )
