"""The moves of the structure search. Each yields proposals, and sees in `search.best` which were accepted."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import logit

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.numerics.kernels import GAUSSIAN, MATERN_32, MATERN_92
from alwpr_cli.surrogates.alwpr_gp.box_cox import is_transformable
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import KernelSpec
from alwpr_cli.surrogates.alwpr_gp.local_gp import LocalGaussianProcess
from alwpr_cli.surrogates.alwpr_gp.structure_search import StructureSearch
from alwpr_cli.surrogates.alwpr_gp.term_selection import cross_validate_selection, select_terms

# Each projection adds d hyperparameters, so few can be identified.
MAX_PROJECTION_COUNT = 3
# With fewer runs per asinh warp, warps isolate single runs instead of locating sharp features.
MIN_RUNS_PER_ASINH_WARP = 22
# Directions and trends are selected on this many leading coefficients, which hold most of the variance.
LEADING_COEFFICIENT_COUNT = 12
# A new trend with more terms per run can fit by chance, so it is cross-validated,
MAX_UNVALIDATED_TERMS_PER_RUN = 0.15
# unless it reduces the leave-one-out error to this fraction, which chance cannot explain.
DECISIVE_ERROR_RATIO = 1e-6
# It is rejected as divergent if its squared distance to the previous mean is this many previous variances.
MAX_TREND_DEVIATION = 300
# Two inputs may act through one weighted sum if their partial derivatives have this cosine similarity.
MIN_GRADIENT_SIMILARITY = 0.9


def propose_restart(search: StructureSearch) -> Iterator[KernelSpec]:
    """Propose a fit from the default values, to escape a local optimum that was reached on few runs."""
    if search.is_warm_started:
        restart = StructureSearch(search.data, search.domain, None)
        yield restart.run([propose_transforms, propose_smoothness, propose_kernel_family])


def propose_smoothness(search: StructureSearch) -> Iterator[KernelSpec]:
    """Propose rougher kernels while they are accepted, and smoother kernels if none is."""
    initial = search.best.spec.smoothness
    for step, stop in (-1, MATERN_32 - 1), (1, GAUSSIAN + 1):
        for smoothness in range(initial + step, stop, step):
            yield replace(search.start_spec.shorten_length_scales(0.3 * step), smoothness=smoothness)
            # Matérn 9/2 is so close to the Gaussian that its rejection says little about rougher kernels.
            if search.best.spec.smoothness != smoothness and (smoothness, step) != (MATERN_92, -1):
                break
        if search.best.spec.smoothness != initial:
            return


def propose_kernel_family(search: StructureSearch) -> Iterator[KernelSpec]:
    """Propose an ANOVA kernel instead of a radial kernel, or the reverse."""
    spec = search.start_spec
    if spec.is_anova:
        yield _convert_to_radial(spec, spec.relevances)
    elif len(spec.relevances) > 1:
        yield _convert_to_anova(spec)


def propose_transforms(search: StructureSearch) -> Iterator[KernelSpec]:
    """Toggle the Box-Cox transform of the outputs, and the logarithmic axes of positive inputs."""
    is_positive = search.data.points.min(axis=0) > search.domain.log_origins
    origins = np.where(is_positive, search.domain.log_origins, np.nan)
    if is_transformable(search.data):
        spec = search.start_spec.remove_trend()
        yield spec.replace_hyperparameter("box_cox_exponent", 0.3, spec.box_cox_exponent is None)
        if is_positive.any() and search.best.spec.box_cox_exponent is None:
            yield replace(spec.replace_hyperparameter("box_cox_exponent", 0.0, True), log_origins=origins)
    if is_positive.any():
        spec = search.start_spec.replace_hyperparameter("exp_warp_rate", 0.0)
        has_log_axes = np.isfinite(spec.log_origins).any()
        yield replace(spec, log_origins=search.default_spec.log_origins if has_log_axes else origins)


def propose_exp_warp(search: StructureSearch) -> Iterator[KernelSpec]:
    """Toggle the exponential warp, which lets the length scale vary monotonically along each input."""
    spec = search.start_spec
    yield spec.replace_hyperparameter("exp_warp_rate", 0.0, not spec.feature_map.has_exp_warp)


def propose_projections(search: StructureSearch) -> Iterator[KernelSpec]:
    """Propose to remove the last projection, and then to add active directions while they are accepted."""
    spec, dimension = search.start_spec, search.best.spec.dimension
    if spec.projection_count:
        axis_relevances, shifts = spec.relevances[:dimension], np.zeros(len(spec.relevances) - 1)
        combined = np.hypot(axis_relevances, spec.relevances[-1] * spec.projections[-1])
        shifts[:dimension] = np.log(combined / axis_relevances)
        yield spec.replace_projections(spec.projections[:-1]).shorten_length_scales(shifts)
    for count in range(search.best.spec.projection_count, min(MAX_PROJECTION_COUNT, dimension - 1)):
        if search.best.spec.projection_count < count or search.data.row_count < (count + 1.5) * dimension + 4:
            return
        spec = search.start_spec.remove_trend()
        axis_relevances, projection_relevances = np.split(spec.relevances, [dimension])
        norm = np.linalg.norm(axis_relevances)
        new_relevance = norm if count else np.clip(norm, 0.1, 1.5)
        relevances = np.hstack([0.3 * np.minimum(axis_relevances, 0.5), projection_relevances, new_relevance])
        for direction in _find_active_directions(search.gp):
            extended = spec.replace_projections(np.vstack([spec.projections, direction]))
            yield _convert_to_radial(extended, relevances).clip_noise(-6.0 * (count + 1))


def propose_input_merge(search: StructureSearch) -> Iterator[KernelSpec]:
    """Propose one projection instead of inputs whose partial derivatives are proportional, as in a sum."""
    spec, dimension = search.start_spec.remove_trend(), search.best.spec.dimension
    if dimension < 3 or spec.projection_count == MAX_PROJECTION_COUNT or len(search.data) < 4 * dimension:
        return
    gradients = _estimate_mean_gradients(search.gp)
    norms = np.linalg.norm(gradients, axis=0) + TINY
    cosines = (gradients / norms).T @ (gradients / norms)
    is_similar = (np.abs(cosines) > MIN_GRADIENT_SIMILARITY) & (norms > 0.02 * norms.max())
    is_similar &= is_similar.T & np.all(np.abs(spec.projections) < 0.2, axis=0)
    reference_axis = np.argmax((is_similar @ norms) * (is_similar.sum(axis=1) > 1))
    if not 1 < np.count_nonzero(is_merged := is_similar[reference_axis]) < dimension:
        return
    direction = is_merged * norms * np.sign(cosines[reference_axis])
    extended = spec.replace_projections(np.vstack([spec.projections, direction / np.linalg.norm(direction)]))
    relevances = np.append(spec.relevances, np.linalg.norm(spec.relevances[:dimension][is_merged]))
    relevances[:dimension][is_merged] *= 0.05
    extended = _convert_to_radial(extended, relevances).clip_noise(-12.0)
    extended = extended.replace_hyperparameter("exp_warp_rate", spec["exp_warp_rate"] * ~is_merged)
    if not spec.is_anova:
        yield extended
    yield _convert_to_anova(extended)


def _convert_to_radial(spec: KernelSpec, relevances: FloatArray) -> KernelSpec:
    spec = spec.replace_hyperparameter("log_inverse_length_scale", np.log(relevances))
    return spec.replace_hyperparameter("anova_logit", 0.0, False)


def _convert_to_anova(spec: KernelSpec) -> KernelSpec:
    inverse_lengths = np.maximum(1.5 * spec.relevances, 0.4)
    weights = np.maximum(0.5 * (spec.relevances / inverse_lengths) ** 2, 1e-6)
    spec = spec.replace_hyperparameter("log_inverse_length_scale", np.log(inverse_lengths))
    return spec.replace_hyperparameter("anova_logit", logit(weights), True)


def _find_active_directions(gp: LocalGaussianProcess) -> list[FloatArray]:
    """Return the leading (d,) active-subspace direction (Constantine 2015) orthogonal to the projections.

    For a first projection, also return the direction of a linear regression, if it differs.
    """
    gradients, existing = _estimate_mean_gradients(gp), np.linalg.qr(gp.spec.projections.T).Q
    gradients -= gradients @ existing @ existing.T
    active = np.linalg.eigh(gradients.T @ gradients).eigenvectors[:, -1]
    if gp.spec.projection_count:
        return [active]
    points, targets = gp.spec.standardize_points(gp.data.points).T, gp.targets[: len(gp.data)]
    slopes = np.linalg.lstsq(points - points.mean(axis=0), targets - targets.mean(axis=0))[0]
    linear = np.linalg.eigh(slopes @ slopes.T).eigenvectors[:, -1]
    return [active] if abs(active @ linear) > 0.995 else [active, linear]


def _estimate_mean_gradients(gp: LocalGaussianProcess) -> FloatArray:
    """Return (runs * coefficients, d) forward differences of the posterior mean, at the first runs."""
    points, steps = (
        gp.data.points[:64],
        np.vstack([np.zeros(gp.spec.dimension), 0.01 * np.diag(gp.spec.scale)]),
    )
    means = np.array(
        [gp.predict_mean(points + step)[:, :LEADING_COEFFICIENT_COUNT].ravel() for step in steps]
    )
    return (means[1:] - means[0]).T


def propose_asinh_warps(search: StructureSearch) -> Iterator[KernelSpec]:
    """Propose to remove the weakest asinh warp, and then to add warps where large residuals cluster."""
    spec, points = search.start_spec, search.data.points
    if (active := spec.get_active_mask("asinh_warp_center").copy()).any():
        centers, log_slopes = spec["asinh_warp_center"], spec["asinh_warp_log_slope"]
        active[np.argmin(np.where(active, spec.relevances * np.exp(log_slopes), np.inf))] = False
        yield spec.replace_asinh_warps(active, centers, log_slopes).match_feature_scales(spec, points)
    for _ in range(2):
        spec, active = search.start_spec, search.best.spec.get_active_mask("asinh_warp_center")
        if active.all() or len(points) < MIN_RUNS_PER_ASINH_WARP * (active.sum() + 1):
            return
        positions, weights = spec.project_points(points), search.gp.standardized_squared_residuals**2 + TINY
        centers = positions @ weights / weights.sum()
        variances = (positions - centers[:, None]) ** 2 @ weights / weights.sum()
        scores = spec.relevances / np.sqrt(variances / (positions.var(axis=1) + TINY) + 0.05)
        is_new = np.arange(len(active)) == np.argmax(np.where(active, 0.0, scores))
        centers = np.where(is_new, centers, spec["asinh_warp_center"])
        log_slopes = np.where(is_new, 1.0, spec["asinh_warp_log_slope"])
        yield spec.replace_asinh_warps(active | is_new, centers, log_slopes)
        if search.best.spec.get_active_mask("asinh_warp_center").sum() == active.sum():
            return


def propose_noise(search: StructureSearch) -> Iterator[KernelSpec]:
    """Propose a larger nugget for an interpolating process, since a negligible one has no gradient."""
    spec = search.best.spec
    value_log_noise, _ = log_noise = spec["log_noise_variance"]
    if value_log_noise < -9:
        yield spec.replace_hyperparameter("log_noise_variance", log_noise / 2).shorten_length_scales(-0.3)


def propose_trends(search: StructureSearch) -> Iterator[KernelSpec]:
    """Propose sparse polynomial trends, with the current transforms and without any."""
    initial, data, default = search.best.spec, search.data, search.default_spec
    starts = [(initial, search.gp.targets[: len(data)])]
    if initial.box_cox_exponent is not None or np.isfinite(initial.log_origins).any():
        starts.append((default, data.values))
    if initial.has_trend:
        yield search.start_spec.remove_trend()
    for spec, targets in starts:
        points, values = spec.standardize_points(data.points), targets[:, :LEADING_COEFFICIENT_COUNT]
        terms = select_terms(points, search.domain.is_bounded, values, spec.trend_terms)
        if len(terms) > 1:
            # The residual of a good trend is small and rough, so the kernel restarts from its defaults.
            proposal = replace(default, center=spec.center, scale=spec.scale, log_origins=spec.log_origins)
            exponent, is_transformed = spec["box_cox_exponent"], spec.box_cox_exponent is not None
            proposal = proposal.replace_hyperparameter("box_cox_exponent", exponent, is_transformed)
            proposal = proposal.replace_hyperparameter("log_noise_variance", -5.0).shorten_length_scales(0.7)
            previous, previous_gp = search.best, search.gp
            yield replace(proposal, trend_terms=terms)
            is_long = len(terms) > MAX_UNVALIDATED_TERMS_PER_RUN * len(data) >= len(initial.trend_terms)
            if (
                search.best is not previous
                and is_long
                and not _validate_trend(search, previous_gp, points, values)
            ):
                search.best = previous
        linear_terms = terms[terms.sum(axis=1) <= 1]
        if spec is initial and 1 < len(linear_terms) < len(terms):
            yield replace(search.start_spec, trend_terms=linear_terms)


def _validate_trend(
    search: StructureSearch, previous: LocalGaussianProcess, standardized: FloatArray, values: FloatArray
) -> bool:
    """Return whether the new trend stays near `previous` in the tails, and matches it on held-out runs."""
    mean, variance = previous.predict(sample := search.domain.tail_sample)
    if np.mean((search.gp.predict_mean(sample) - mean) ** 2) > MAX_TREND_DEVIATION * variance.mean():
        return False
    error, previous_error = (
        np.mean(gp.loo_residuals.residuals[:, :LEADING_COEFFICIENT_COUNT] ** 2)
        for gp in (search.gp, previous)
    )
    if error < DECISIVE_ERROR_RATIO * previous_error:
        return True
    return bool(cross_validate_selection(standardized, search.domain.is_bounded, values) < 2 * previous_error)


BASIC_MOVES = (propose_smoothness, propose_exp_warp)
EXTENDED_MOVES = (*BASIC_MOVES, propose_asinh_warps, propose_projections, propose_noise)
ALL_MOVES = (
    propose_restart,
    propose_transforms,
    propose_kernel_family,
    propose_smoothness,
    propose_projections,
    propose_input_merge,
    propose_exp_warp,
    propose_asinh_warps,
    propose_noise,
    propose_trends,
)
