"""Probability distributions as point masses and a piecewise linear density.

The density is linearly binned, and smoothed only as far as its sampling noise allows. Unlike a kernel
estimate it keeps its steps, and has no mass beyond a bound or in a gap between two modes.
"""

from functools import cache

import numpy as np

from alwpr_cli.analysis.estimate import Estimate, serialize_estimates
from alwpr_cli.analysis.integration import REPLICATE_COUNT, compute_qmc_half_width
from alwpr_cli.analysis.output_sample import split_replicates
from alwpr_cli.analysis.point_masses import PointMasses
from alwpr_cli.analysis.protocol import AnalysisContext, Results, Statistic
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import divide_safely
from alwpr_cli.surrogates.basis import CONSTANT_RELATIVE_RANGE

# This probability is trimmed from each tail, so that one outlier does not stretch the grid.
TRIMMED_PROBABILITY = 2e-5
# A gap is wider than this many samples on either side together, which chance causes once in 1e7 samples.
GAP_NEIGHBOR_COUNT = 16
# A gap narrower than this fraction of the range is invisible.
MIN_RELATIVE_GAP = 0.01
# The smoothing window extends this fraction of the nodes to each side.
WINDOW_FRACTION = 0.15
# Residuals of the smoothing count as noise up to this multiple of the estimated noise variance, since that
# estimate scatters.
NOISE_VARIANCE_FACTOR = 2.0


class Densities(Statistic):
    def compute(self, context: AnalysisContext) -> Results:
        sample, outputs = context.sample, context.outputs
        node_count, run_values = 2 * round(sample.size ** (1 / 3)) + 1, _get_run_values(outputs)
        masses: dict[int, PointMasses] = {}  # by column, for those that have any
        lowest, highest = sample.evaluate_statistic(
            lambda values, _: [values.min(axis=1), values.max(axis=1)]
        )
        # A column is constant if its range is within the rounding error of its output's largest entry.
        magnitudes = [
            np.maximum(-lowest, highest)[columns].max() for columns in outputs.layout.slices.values()
        ]
        is_varying = highest - lowest > CONSTANT_RELATIVE_RANGE * outputs.layout.broadcast_to_columns(
            magnitudes
        )

        def locate_support(values: FloatArray, chunk: slice) -> FloatArray:
            nodes = np.full((node_count, len(values)), np.nan)
            for index in np.flatnonzero(is_varying[chunk]).tolist():
                row, column = np.sort(values[index]), chunk.start + index
                if len((found := PointMasses.detect(row, run_values[:, column])).locations):
                    masses[column], row = found, row[~found.assign_values(row)[1]]
                if len(row) >= node_count:
                    nodes[:, index] = select_nodes(row, node_count)
            return nodes

        nodes = sample.evaluate_statistic(locate_support)
        mass_count = max((len(found.locations) for found in masses.values()), default=0)

        def bin_values(values: FloatArray, chunk: slice) -> FloatArray:
            """Map (m, n) `values` to the densities at the nodes, followed by the point masses."""
            probabilities, values = np.zeros((mass_count, len(values))), values.copy()
            for column in masses.keys() & range(chunk.start, chunk.stop):
                fractions, is_assigned = masses[column].assign_values(values[index := column - chunk.start])
                probabilities[: len(fractions), index], values[index, is_assigned] = fractions, np.nan
            return np.vstack([bin_density(values, nodes[:, chunk]), probabilities])

        by_replicate = sample.evaluate_statistic(
            lambda values, chunk: [bin_values(part, chunk) for part in split_replicates(values)]
        )
        gains = compute_smoothing_gains(by_replicate[:, :node_count])

        def smooth_bins(bins: FloatArray, chunk: slice) -> FloatArray:
            bins[:node_count] = smooth_density(bins[:node_count], gains[:, chunk], nodes[:, chunk])
            return bins

        changes = sample.estimate_changes(lambda values, chunk: smooth_bins(bin_values(values, chunk), chunk))
        errors = np.array(changes.add_independent_error(compute_qmc_half_width(by_replicate)))
        # The lengths of the intervals are noisy too. A maximum would keep that noise, and a mean erode peaks.
        errors[:, :node_count] = np.sign(errors[:, :node_count]) * np.sqrt(
            _build_local_regression(node_count, 0, WINDOW_FRACTION / 3) @ errors[:, :node_count] ** 2
        )
        estimates = np.maximum(errors + smooth_bins(by_replicate.mean(axis=0), slice(None)), 0).mT
        locations = np.full((outputs.layout.size, mass_count), np.nan)
        for column, found in masses.items():
            locations[column, : len(found.locations)] = found.locations
        densities, probabilities = np.split(estimates, [node_count], axis=-1)
        probabilities = np.where(np.isnan(locations), np.nan, np.minimum(probabilities, 1))
        results: Results = {}
        for name, index in outputs.column_indices.items():
            pdf = {"x": nodes.T[index], **serialize_estimates({"density": Estimate(*densities[:, index])})}
            if count := np.isfinite(locations[index]).sum(axis=-1).max():
                table = {"probability": Estimate(*probabilities[:, index, :count])}
                pdf["point_masses"] = {"x": locations[index, :count], **serialize_estimates(table)}
            results[name] = {"pdf": pdf}
        return {"outputs": results}


def _get_run_values(outputs: SelectedOutputs) -> FloatArray:
    """Return the (runs, M) outputs of the runs; none if they lie on a grid, which itself repeats values."""
    model = outputs.model
    points = model.inputs.from_scores(outputs.sample_scores(len(model.data), model.inputs.dimension))
    actual, expected = (np.count_nonzero(np.diff(np.sort(p.T)), axis=1) for p in (model.data.points, points))
    return outputs.run_values[: 0 if (actual < 0.75 * expected).any() else None]


def select_nodes(sorted_values: FloatArray, node_count: int) -> FloatArray:
    """Return nodes for (n,) `sorted_values`: half by probability, for modes, and half evenly, for tails.

    Each end of a gap has two adjacent nodes, between which the density drops to 0.
    """
    trim_count = int(TRIMMED_PROBABILITY * len(sorted_values))
    values = sorted_values[trim_count : len(sorted_values) - trim_count]
    if (span := values[-1] - values[0]) == 0:
        return np.full(node_count, np.nan)
    gaps = _find_gaps(values)[: node_count // 8]
    segments = np.split(values, np.sort(gaps) + 1)
    weights = np.cumsum([0, *(np.ptp(segment) / span + len(segment) / len(values) for segment in segments)])
    counts = 2 + np.diff(np.round(weights / weights[-1] * (node_count - 2 - 4 * len(gaps)))).astype(int)
    nodes = [values[gaps] + 1e-6 * span, values[gaps + 1] - 1e-6 * span]
    for segment, count in zip(segments, counts, strict=True):
        normalized, uniform_grid = (segment - segment[0]) / np.ptp(segment), np.linspace(0, 1, count)
        grid = np.interp(uniform_grid, (normalized + np.linspace(0, 1, len(segment))) / 2, normalized)
        grid += 0.01 * (uniform_grid - grid)  # Keeps the nodes distinct where many values are equal.
        nodes.append(segment[0] + grid * np.ptp(segment))
    return np.sort(np.concatenate(nodes))


def _find_gaps(sorted_values: FloatArray) -> np.ndarray:
    """Return the index of the last value before each gap, the widest gap first."""
    count, spacings = GAP_NEIGHBOR_COUNT, np.diff(sorted_values)
    indices = count + np.flatnonzero(spacings[count:-count] > MIN_RELATIVE_GAP * spacings.sum())
    before = sorted_values[indices] - sorted_values[indices - count]
    after = sorted_values[indices + 1 + count] - sorted_values[indices + 1]
    indices = indices[(spacings[indices] > before + after) & (before > 0) & (after > 0)]
    return indices[np.argsort(-spacings[indices])]


def bin_density(values: FloatArray, nodes: FloatArray) -> FloatArray:
    """Return the (k, m) densities of (m, n) `values` at (k, m) `nodes`; NaN where the nodes are NaN."""
    node_count, spans = len(nodes), nodes[-1] - nodes[0]
    # One interpolation serves all columns: column j occupies [2 j, 2 j + 1] on a common axis.
    starts = 2.0 * np.arange(len(values))[:, None]
    grids = np.where(np.isnan(spans), np.linspace(0, 1, node_count)[:, None], (nodes - nodes[0]) / spans)
    normalized = (values - nodes[0, :, None]) / spans[:, None]
    keys = np.sort((normalized + starts)[(normalized >= 0) & (normalized <= 1 + 1e-12)])
    positions = np.interp(keys, (grids.T + starts).ravel(), np.arange(nodes.size))
    bins = positions.astype(int)
    masses = np.bincount(bins, bins + 1 - positions, nodes.size + 1) + np.bincount(
        bins + 1, positions - bins, nodes.size + 1
    )
    gaps = np.pad(np.diff(nodes, axis=0), ((1, 1), (0, 0)))
    return masses[:-1].reshape(-1, node_count).T / values.shape[1] / ((gaps[1:] + gaps[:-1]) / 2)


def compute_smoothing_gains(by_replicate: FloatArray) -> FloatArray:
    """Return the (k, m) weight of the binned density against its smoothed version, as in Lee's filter (1980).

    It is the fraction of their local mean squared difference that the noise of the (REPLICATE_COUNT, k, m)
    densities `by_replicate` does not explain: 0 where the true density is smooth, and 1 at a step.
    """
    node_count = by_replicate.shape[1]
    residuals = by_replicate - _build_local_regression(node_count, 2, WINDOW_FRACTION) @ by_replicate
    variances = [residuals.var(axis=0, ddof=1) / REPLICATE_COUNT, residuals.mean(axis=0) ** 2]
    noise, total = _build_local_regression(node_count, 0, WINDOW_FRACTION) @ variances
    gains = np.maximum(0, 1 - NOISE_VARIANCE_FACTOR * divide_safely(noise, total, 0.0))
    return np.where(by_replicate.any(axis=0), gains, 1)


def smooth_density(densities: FloatArray, gains: FloatArray, nodes: FloatArray) -> FloatArray:
    """Smooth `densities` at `nodes` with `gains`, all (k, m), and keep their integrals."""
    fitted = _build_local_regression(len(nodes), 2, WINDOW_FRACTION) @ densities
    smoothed = np.maximum(gains * densities + (1 - gains) * fitted, 0)
    masses = np.trapezoid([densities, smoothed], nodes[None], axis=1)
    return smoothed * divide_safely(masses[0], masses[1])


@cache
def _build_local_regression(node_count: int, degree: int, window_fraction: float) -> FloatArray:
    """Return the (k, k) matrix of LOESS (Cleveland 1979) with polynomials in the nodes' index."""
    offsets = (np.arange(node_count) - np.arange(node_count)[:, None]) / (1 + window_fraction * node_count)
    weights = np.maximum(1 - np.abs(offsets) ** 3, 0) ** 3
    powers = offsets[:, None, :] ** np.arange(degree + 1)[:, None]  # (k, degree + 1, k)
    weighted = powers * weights[:, None, :]
    return np.linalg.solve(weighted @ powers.mT, weighted)[:, 0]
