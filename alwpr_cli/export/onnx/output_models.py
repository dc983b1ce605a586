"""The graph of each `OutputModel.predict`. Shapes: n points, d standard coordinates, r coefficients."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from alwpr_cli.core.arrays import CHUNK_ELEMENT_COUNT, FloatArray
from alwpr_cli.export.onnx.functions import (
    compute_normal_cdf,
    compute_squared_distances,
    divide_by_triangular,
)
from alwpr_cli.export.onnx.graph import Operand, Tensor
from alwpr_cli.export.onnx.local_gp import Moments, evaluate_profile
from alwpr_cli.export.onnx.tree import predict_tree
from alwpr_cli.numerics.kernels import MATERN_52
from alwpr_cli.surrogates.alwpr_gp.posterior import AlwprGpPosterior
from alwpr_cli.surrogates.alwpr_gp.tree import list_leaves
from alwpr_cli.surrogates.censored import CensoredModel
from alwpr_cli.surrogates.extrapolation import MIN_LENGTH, RANGE_PER_STD, VALIDATED_MARGIN, ValidatedRegion
from alwpr_cli.surrogates.latent_process import JITTER, LatentProcess
from alwpr_cli.surrogates.noisy import NoisyModel
from alwpr_cli.surrogates.output_model import OutputModel
from alwpr_cli.surrogates.protocol import Posterior
from alwpr_cli.surrogates.smooth import SmoothModel

type NamedMoments = Iterator[tuple[str, Moments]]


def predict_outputs(model: OutputModel, points: Tensor) -> NamedMoments:
    """Yield the (n, size) moments of each output of `model`, at (n, d) `points`."""
    match model:
        case SmoothModel():
            return _predict_smooth(model, points)
        case NoisyModel():
            return _predict_noisy(model, points)
    assert isinstance(model, CensoredModel)
    return _predict_censored(model, points)


def _predict_posterior(posterior: Posterior, points: Tensor) -> NamedMoments:
    """Expand each output from the coefficients of its group alone."""
    assert isinstance(posterior, AlwprGpPosterior) and posterior.basis.modes is not None
    basis, layout, rank = posterior.basis, posterior.layout, posterior.basis.rank

    def predict_chunk(chunk: Tensor) -> Tensor:
        means, variances = zip(*(predict_tree(tree, chunk) for tree in posterior.trees), strict=True)
        return Tensor.append_columns(*means, *variances)

    members = [gp for tree in posterior.trees for leaf in list_leaves(tree) for gp in leaf.ensemble.members]
    size = max(rank, *(max(gp.features.size, gp.spec.trend_terms.size) for gp in members))
    results = points.graph.map_chunks(predict_chunk, points, _get_chunk_size(size), 2 * rank)
    for names, (start, stop) in zip(posterior.groups, pairwise(posterior.group_offsets), strict=True):
        means, variances = (results.slice_columns(shift + start, shift + stop) for shift in (0, rank))
        for name in names:
            span = layout.slices[name]
            modes = points.graph.add_node(
                "Identity", posterior.basis.modes[start:stop, span] * basis.scale[span]
            )
            yield (
                name,
                Moments(
                    means @ modes + basis.offset[span], variances @ modes.square() + basis.residual[span]
                ),
            )


def _predict_smooth(model: SmoothModel, points: Tensor) -> NamedMoments:
    region = model.validated_region
    extrapolation = points.graph.map_chunks(
        lambda chunk: _compute_extrapolation_variance(region, chunk),
        points,
        _get_chunk_size(region.landmarks.size),
        1,
    )
    prior_variances = model.basis.expand_variance(model.error_estimate.coefficient_variances[None])
    for name, (mean, variance) in _predict_posterior(model.posterior, points):
        span = model.surrogate.layout.slices[name]
        yield (
            name,
            Moments(mean, variance * model.variance_scales[span] + extrapolation * prior_variances[:, span]),
        )


def _predict_noisy(model: NoisyModel, points: Tensor) -> NamedMoments:
    outputs = dict(zip(model.surrogate.layout.shapes, model.outputs, strict=True))
    for name, (mean, _) in _predict_posterior(model.posterior, points):
        output, (low, high) = outputs[name], outputs[name].noise.feature_range
        features = points.append_columns(mean @ output.direction[:, None] - output.center)
        logs = _predict_latent(output.noise.log_variance, features.clip_below(low).clip_above(high)).mean
        error = _predict_latent(output.error, points).variance * output.error_stds**2
        yield name, Moments(mean, logs.apply("Exp") * output.noise.column_stds**2 + error)


def _predict_censored(model: CensoredModel, points: Tensor) -> NamedMoments:
    (name,), (lower, upper, _), zeros = (
        model.surrogate.layout.shapes,
        model.bounds,
        0.0 * points.slice_columns(0, 1),
    )
    magnitude = (
        next(predict_outputs(model.gated_magnitude, points))[1]
        if model.gated_magnitude
        else Moments(zeros + upper, zeros)
    )
    mean, variance = clip_tensor(magnitude.mean, np.array([lower]), np.array([upper])), magnitude.variance
    for gate in model.gates:
        margin, margin_variance = _predict_latent(gate.classifier.process, points)
        if gate.uses_magnitude:
            width = (magnitude.variance + gate.discrepancy**2).apply("Sqrt")
            margin += float(gate.sign) * (magnitude.mean - gate.bound) / width
        probability = compute_normal_cdf(
            margin / (margin_variance + gate.classifier.noise_std**2).apply("Sqrt")
        )
        if np.isfinite(distance := gate.max_distance):
            is_at_bound = margin.apply("Less", 0.0)
            mean = mean.replace_where(
                is_at_bound, mean.clip_below(gate.bound - distance).clip_above(gate.bound + distance)
            )
            variance = variance.replace_where(is_at_bound, variance.clip_above(distance**2))
        variance = probability * (variance + (1.0 - probability) * (mean - gate.bound).square())
        mean = gate.bound + probability * (mean - gate.bound)
    yield name, Moments(mean, variance)


def clip_tensor(values: Tensor, lower: FloatArray, upper: FloatArray) -> Tensor:
    return values.clip_below(lower).clip_above(upper) if np.isfinite([lower, upper]).any() else values


def _predict_latent(process: LatentProcess, points: Tensor) -> Moments:
    """Restate `LatentProcess.predict`."""
    (constant, linear, radial), sites = process.amplitudes, (process.points * process.inverse_lengths).T

    def predict_chunk(chunk: Tensor) -> Tensor:
        scaled = chunk * process.inverse_lengths
        cross = evaluate_profile(compute_squared_distances(scaled, sites), MATERN_52) * radial
        cross += scaled @ (linear * sites) + constant
        explained = divide_by_triangular(cross, process.cholesky.T).square().sum_columns()
        variance = scaled.square().sum_columns() * linear + (constant + radial) - explained
        return (cross @ process.weights[:, None]).append_columns(variance.clip_below(JITTER))

    results = points.graph.map_chunks(predict_chunk, points, _get_chunk_size(sites.size), 2)
    return Moments(results.slice_columns(0, 1), results.slice_columns(1, 2))


def _get_chunk_size(elements_per_point: int) -> int:
    return max(1, CHUNK_ELEMENT_COUNT // elements_per_point)


def _compute_extrapolation_variance(region: ValidatedRegion, points: Tensor) -> Tensor:
    """Return the (n, 1) relative variance of `ValidatedRegion.locate_points`."""
    (low, high), ranges = region.bounds, np.maximum(np.ptp(region.bounds, axis=0), MIN_LENGTH)
    distances = compute_squared_distances(points, region.landmarks.T).apply("ReduceMin", [1]).apply("Sqrt")
    gap_excess = distances - (1 + VALIDATED_MARGIN) * region.max_gap
    gap_std = _compute_relative_std(gap_excess, region.max_gap, ranges.mean())
    margins = VALIDATED_MARGIN * ranges
    range_stds = _compute_relative_std((low - points).clip_below(points - high) - margins, margins, ranges)
    return gap_std.square().clip_below(range_stds.square().sum_columns() / float(len(ranges)))


def _compute_relative_std(excess: Tensor, onset_length: Operand, run_range: Operand) -> Tensor:
    excess = excess.clip_below(0.0)
    return (excess / onset_length).clip_above(1.0 + excess * RANGE_PER_STD / run_range)
