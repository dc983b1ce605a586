"""The graph of `LocalGaussianProcess.predict`. Each function names the one that it restates.

Shapes: n points, d standard coordinates, D features, r coefficients, p trend terms, s stencil points.
"""

from typing import NamedTuple

import numpy as np

from alwpr_cli.export.onnx.functions import (
    compute_arcsinh,
    compute_expm1,
    compute_log1p,
    compute_squared_differences,
    compute_squared_distances,
    divide_by_triangular,
)
from alwpr_cli.export.onnx.graph import Tensor
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.numerics.kernels import MAX_SCALED_DISTANCE, RADIAL_PROFILES, SHEPARD_OFFSET
from alwpr_cli.surrogates.alwpr_gp import box_cox
from alwpr_cli.surrogates.alwpr_gp.feature_map import MAX_WARP_EXPONENT, MIN_WARP_RATE
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import MIN_LOG_ARGUMENT, KernelSpec
from alwpr_cli.surrogates.alwpr_gp.local_gp import (
    BOX_COX_VARIANCE_INFLATION,
    LOO_WEIGHT_EXPONENT,
    ROUNDING_VARIANCE,
    LocalGaussianProcess,
)
from alwpr_cli.surrogates.alwpr_gp.observations import DIFFERENCE_STEP


class Moments(NamedTuple):
    mean: Tensor  # (n, r)
    variance: Tensor  # (n, r)


class _MeanTerms(NamedTuple):
    features: Tensor  # (n, D)
    trend: Tensor  # (n, p)
    cross: Tensor  # (n, s): the correlations with the stencil points
    mean: Tensor  # (n, r), in transformed units


def predict_mean(gp: LocalGaussianProcess, points: Tensor) -> Tensor:
    """Return the (n, r) mean at (n, d) `points`."""
    return _invert_box_cox(gp, _compute_mean_terms(gp, points).mean)


def predict_moments(gp: LocalGaussianProcess, points: Tensor) -> Moments:
    """Return the mean and the variance, noise included, at (n, d) `points`."""
    terms, rank = _compute_mean_terms(gp, points), len(gp.process_variances)
    scales = gp.variance_inflation * _compute_unit_variance(gp, terms)
    variance = scales * _estimate_local_scale(gp, terms.features) * gp.process_variances + ROUNDING_VARIANCE
    mean = _invert_box_cox(gp, terms.mean)
    if gp.box_cox is None:
        return Moments(mean, variance)
    if rank == 1:
        variance *= BOX_COX_VARIANCE_INFLATION
    step = variance.apply("Sqrt") * (-1.0) ** (np.arange(rank) // 2)
    difference = 0.5 * (_invert_box_cox(gp, terms.mean + step) - _invert_box_cox(gp, terms.mean - step))
    variance *= difference.square().sum_columns() / (variance.sum_columns() + TINY)
    if rank == 1:
        variance += _compute_box_cox_extrapolation(gp.box_cox, mean)
    return Moments(mean, variance)


def _compute_mean_terms(gp: LocalGaussianProcess, points: Tensor) -> _MeanTerms:
    standardized = _standardize_points(gp.spec, points)
    features, trend = _compute_features(gp.spec, standardized), _compute_trend_matrix(gp, standardized)
    cross = _compute_correlation(gp, features)
    return _MeanTerms(features, trend, cross, cross @ gp.stencil_weights + trend @ gp.trend_coefficients)


def _standardize_points(spec: KernelSpec, points: Tensor) -> Tensor:
    """Restate `KernelSpec.standardize_points`."""
    standardized, is_logarithmic = (points - spec.center) / spec.scale, np.isfinite(spec.log_origins)
    if not is_logarithmic.any():
        return standardized
    distances = np.where(is_logarithmic, (spec.center - spec.log_origins) / spec.scale, 1.0)
    logarithms = (1.0 + standardized / distances).clip_below(MIN_LOG_ARGUMENT).apply("Log")
    return standardized.replace_where(is_logarithmic, logarithms * distances)


def _compute_features(spec: KernelSpec, standardized: Tensor) -> Tensor:
    """Restate `FeatureMap.__call__`."""
    warped, inverse_lengths = standardized, np.exp(spec["log_inverse_length_scale"])
    if spec.feature_map.has_exp_warp:
        rates = np.where(np.abs(spec["exp_warp_rate"]) < MIN_WARP_RATE, MIN_WARP_RATE, spec["exp_warp_rate"])
        warped = compute_expm1((standardized * rates).clip_above(MAX_WARP_EXPONENT)) / rates
    projected = warped.append_columns(warped @ spec.projections.T) if spec.projection_count else warped
    features = projected * inverse_lengths
    if not (has_asinh_warp := spec.get_active_mask("asinh_warp_center")).any():
        return features
    slopes = np.exp(spec["asinh_warp_log_slope"])
    arcsinh = compute_arcsinh((projected - spec["asinh_warp_center"]) * slopes)
    return features.replace_where(has_asinh_warp, arcsinh * (inverse_lengths / np.arcsinh(slopes)))


def _compute_trend_matrix(gp: LocalGaussianProcess, standardized: Tensor) -> Tensor:
    """Restate `trend.compute_trend_matrix`."""
    terms, dimension = gp.spec.trend_terms, gp.spec.dimension
    degrees = np.arange(terms.max() + 1.0)[:, None]
    recurrence = np.sqrt(np.where(gp.is_bounded, 3 * degrees**2 / np.abs(4 * degrees**2 - 1), degrees))
    table = [standardized * 0.0 + 1.0]
    for k in range(terms.max()):
        table.append((standardized * table[k] - table[k - 1] * recurrence[k]) / recurrence[k + 1])
    # Each term gathers only as many factors as the term with the most inputs has.
    axes = np.argsort(-terms, axis=1)[:, : max(1, np.count_nonzero(terms, axis=1).max())]
    indices = np.take_along_axis(terms, axes, axis=1) * dimension + axes
    return Tensor.append_columns(*table).select_columns(indices).apply("ReduceProd", [2], keepdims=0)


def _compute_correlation(gp: LocalGaussianProcess, features: Tensor) -> Tensor:
    """Restate `kernels.compute_correlation`."""
    if not gp.spec.is_anova:
        return evaluate_profile(compute_squared_distances(features, gp.features), gp.spec.smoothness)
    profiles = evaluate_profile(compute_squared_differences(features, gp.features), gp.spec.smoothness)
    weights = gp.block_weights[:, None, None]
    return (profiles * weights + (1 - weights)).apply("ReduceProd", [0], keepdims=0)


def evaluate_profile(squared_distances: Tensor, smoothness: int) -> Tensor:
    """Restate `kernels._evaluate_profile`."""
    profile = RADIAL_PROFILES[smoothness]
    coefficients, distance_scale = np.trim_zeros(profile[:5], "b"), profile[-1]
    t = (squared_distances * distance_scale).apply("Sqrt") if distance_scale else 0.5 * squared_distances
    t, polynomial = t.clip_above(MAX_SCALED_DISTANCE), coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        polynomial = t * polynomial + coefficient
    return t.apply("Neg").apply("Exp") * polynomial


def _compute_unit_variance(gp: LocalGaussianProcess, terms: _MeanTerms) -> Tensor:
    """Return the (n, 1) kriging variance for a process variance of 1, noise included."""
    rows, run_count, row_count = terms.cross, len(gp.data), gp.data.row_count
    if gp.data.has_derivatives:
        forward = rows.slice_columns(run_count, row_count)
        backward = rows.slice_columns(row_count, len(gp.stencil_weights))
        rows = rows.slice_columns(0, run_count).append_columns((forward - backward) / (2 * DIFFERENCE_STEP))
    explained = divide_by_triangular(rows, gp.cholesky)
    trend_error = divide_by_triangular(terms.trend, gp.trend_factor) - explained @ gp.trend_basis
    variance = 1.0 - explained.square().sum_columns() + trend_error.square().sum_columns()
    return variance.clip_below(0.0) + gp.noise_variance


def _estimate_local_scale(gp: LocalGaussianProcess, features: Tensor) -> Tensor:
    """Restate `LocalGaussianProcess._estimate_local_scale`, with `kernels.interpolate_shepard`."""
    scale, squares = np.sqrt(gp.block_weights), gp.standardized_squared_residuals
    distances = compute_squared_distances(features * scale, gp.features[:, : len(gp.data)] * scale[:, None])
    weights = gp.loo_residuals.variances**LOO_WEIGHT_EXPONENT / (distances + SHEPARD_OFFSET).square()
    mass = weights.sum_columns()
    means = weights @ squares[:, None] / mass
    sample_sizes = mass.square() / (weights.square().sum_columns() + TINY)
    return (means * sample_sizes + gp.prior_sample_size) / (sample_sizes + gp.prior_sample_size)


def _invert_box_cox(gp: LocalGaussianProcess, transformed: Tensor) -> Tensor:
    """Restate `BoxCoxTransform.inverse_transform`, or return `transformed` if `gp` has no transform."""
    if (transform := gp.box_cox) is None:
        return transformed
    exponent = gp.exponent or box_cox.LOG_EXPONENT
    scaled = transformed @ (transform.pivots.matrix * (exponent / transform.geometric_mean))
    if exponent > box_cox.MIN_SIGNED_EXPONENT:
        base = 1.0 + scaled
        ratios = base.apply("Sign") * base.apply("Abs").apply("Pow", 1 / exponent)
    else:  # An overflow to infinity is clipped below.
        ratios = (compute_log1p(scaled.clip_below(box_cox.MIN_LOG1P_ARGUMENT)) / exponent).apply("Exp")
    max_ratios = box_cox.MAX_OUTPUT_RATIO * np.exp(transform.log_ratios.max(axis=0))
    outputs = ratios.clip_below(-max_ratios).clip_above(max_ratios) * transform.geometric_mean
    return (outputs - transform.pivots.offset) @ transform.pivots.inverse


def _compute_box_cox_extrapolation(transform: box_cox.BoxCoxTransform, mean: Tensor) -> Tensor:
    """Restate `BoxCoxTransform.compute_extrapolation_variance`."""
    minimum, pivots = transform.geometric_mean * np.exp(transform.log_ratios.min(axis=0)), transform.pivots
    distances = box_cox.EXTRAPOLATION_THRESHOLD * minimum - (mean @ pivots.matrix + pivots.offset)
    return (box_cox.EXTRAPOLATION_STD_FRACTION * distances.clip_below(0.0) @ pivots.inverse).square()
