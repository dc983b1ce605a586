"""The estimated error of a surrogate, and the scale that calibrates its predicted variance.

docs/methods/error-estimate.md gives the reason for each rule.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from alwpr_cli.core.arrays import FloatArray, State, iterate_chunks
from alwpr_cli.numerics.arithmetic import TINY, divide_safely
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.discontinuities import estimate_discontinuity_variance
from alwpr_cli.surrogates.extrapolation import ValidatedRegion
from alwpr_cli.surrogates.prequential import ERROR_WINDOW, RATIO_WINDOW, PrequentialErrors
from alwpr_cli.surrogates.protocol import Dataset, Posterior, Prediction, Surrogate

# The prior variance scale: a model whose form was selected on the runs underestimates its variance.
PRIOR_SCALE = 1.5
# The scale without prequential errors, which would expose a form that fits by chance.
UNVALIDATED_SCALE = 2.5
# The prior scale has the weight of this many prequential errors.
PRIOR_WEIGHT = 30
# The prior scale moves the observed one as if they differed by at most this ratio.
MAX_PRIOR_RATIO = 40.0
# Points of the input distribution over which the predicted variance is averaged.
INTEGRATION_POINT_COUNT = 512
# Extrapolation counts toward the error where its region holds more than this probability.
IGNORED_TAIL_PROBABILITY = 0.02
# With few runs, a form with as many hyperparameters can fit them all by chance. So until there are enough
# prequential errors, the MSE is taken to be at least this fraction of their recent mean,
MIN_UNCONFIRMED_ERROR_RATIO = 0.15
# which is that of this many runs, about two batches of a small study.
LAST_BATCH_SIZE = 4
# Steps that may hide a smaller fraction of the MSE are not worth locating for each sample path.
MIN_STEP_FRACTION = 0.1
# Folds of the cross-validation with refits, for a study that gets no prequential errors.
FOLD_COUNT = 5
# That cross-validation ends once it has this many held-out runs.
MAX_HELD_OUT_COUNT = 150
# The bound looks back to the estimate at this fraction of the run count, about one batch earlier.
HISTORY_FRACTION = 0.88


@dataclass(frozen=True)
class ErrorEstimate:
    """Errors are RMS errors under the input distribution, divided by the output's standard deviation."""

    errors: FloatArray  # (outputs,)
    variance_scales: FloatArray  # (outputs,): factors on the posterior's variance
    mse_scales: (
        FloatArray  # (outputs,): the factors that match the mean squared error instead of the coverage
    )
    coefficient_means: FloatArray  # (r,): of the posterior mean under the input distribution
    coefficient_variances: FloatArray  # (r,): likewise, but at least that of the runs
    history: FloatArray  # (k, 2): recent run counts, and the conservative error of the worst output at each
    has_steps: bool  # whether the surrogate has discontinuities whose location no run has tested
    validated_count: int  # the number of prequential errors behind the estimate

    @property
    def bound(self) -> float:
        """An upper bound on the worst output's error; infinite while there are too few prequential errors."""
        if self.validated_count < RATIO_WINDOW.min_count:
            return np.inf
        earlier, latest = self.history[[0, -1], 1].tolist()
        # A drop counts by half on a logarithmic scale, until a later batch confirms it.
        return max(latest, float(np.sqrt(latest * earlier))) if latest else 0.0

    @property
    def evidence(self) -> str:
        """How the error was estimated, as a phrase for users."""
        if self.validated_count:
            return f"checked on the last {self.validated_count} runs, each predicted before it ran"
        return f"estimated by cross-validation on {self.history[-1, 0]:.0f} runs, and not checked on new ones"

    def get_state(self) -> State:
        arrays = {"errors": self.errors, "scales": self.variance_scales, "history": self.history}
        moments = {"means": self.coefficient_means, "variances": self.coefficient_variances}
        return {
            **arrays,
            **moments,
            "mse_scales": self.mse_scales,
            "steps": int(self.has_steps),
            "count": self.validated_count,
        }

    @classmethod
    def from_state(cls, state: State) -> ErrorEstimate:
        return cls(
            state["errors"],
            state["scales"],
            state["mse_scales"],
            state["means"],
            state["variances"],
            state["history"],
            bool(state["steps"]),
            int(state["count"]),
        )


def estimate_error(
    surrogate: Surrogate,
    posterior: Posterior,
    data: Dataset,
    region: ValidatedRegion,
    prequential: PrequentialErrors,
    rng: np.random.Generator,
    *,
    previous: ErrorEstimate | None = None,
    is_final: bool = False,
) -> ErrorEstimate:
    """Estimate the error of `posterior`, which `surrogate` fitted to `data`.

    Without `prequential` errors it uses cross-validation, with refits from scratch if it `is_final`.
    `previous` is the estimate of the previous update.
    """
    basis, layout, run_count = posterior.basis, surrogate.layout, len(data)
    points, window = surrogate.inputs.sample(INTEGRATION_POINT_COUNT, rng), RATIO_WINDOW.get_slice(run_count)
    means, variances = posterior.predict(points, include_noise=True)
    predicted_mse = layout.sum_by_output(basis.expand_variance(variances.mean(axis=0)[None])[0])
    if len(prequential):
        scales = _compute_variance_scales(prequential.ratios[window])
        mse, conservative_mse = _estimate_mse(prequential, predicted_mse, run_count)
        if len(prequential) < RATIO_WINDOW.min_count:
            floor = MIN_UNCONFIRMED_ERROR_RATIO * prequential.squared_errors[-LAST_BATCH_SIZE:].mean(axis=0)
            scales, mse = np.maximum(scales, divide_safely(floor, predicted_mse, 0.0)), np.maximum(mse, floor)
    elif is_final and _needs_refits(surrogate, data):
        held_out = _cross_validate_with_refits(surrogate, data, rng)
        mse = conservative_mse = held_out.squared_errors.mean(axis=0)
        # The final fit may have another form than the folds', and be more confident than they were.
        scales = np.maximum(_compute_variance_scales(held_out.ratios), divide_safely(mse, predicted_mse))
    else:
        cross_validated_mse = _compute_cross_validated_mse(posterior, data, layout)
        # The model's form was selected with the left-out runs too, so both estimates are optimistic.
        scales = UNVALIDATED_SCALE * np.sqrt(divide_safely(cross_validated_mse, predicted_mse))
        mse = conservative_mse = np.maximum(cross_validated_mse, scales * predicted_mse)
    mse_scales, has_steps = divide_safely(mse, predicted_mse), False
    if is_final:
        step_variances = estimate_discontinuity_variance(posterior, points, data.points).mean(axis=0)
        step_mse = layout.sum_by_output(basis.expand_variance(step_variances[None])[0] - basis.residual)
        mse, has_steps = np.maximum(mse, step_mse), bool((step_mse > MIN_STEP_FRACTION * mse).any())
    coefficient_variances = np.maximum(means.var(axis=0), basis.project(data.values).var(axis=0))
    # A far tail holds too few of the points to be measured here, so only a larger region counts.
    extrapolation = np.sort(region.locate_points(points)[1])[
        : int((1 - IGNORED_TAIL_PROBABILITY) * len(points))
    ]
    extrapolation_mse = extrapolation.mean() * layout.sum_by_output(
        basis.expand_variance(coefficient_variances[None])[0]
    )
    mse, conservative_mse = mse + extrapolation_mse, conservative_mse + extrapolation_mse
    # An adaptive design oversamples tails and steep regions, so the runs can overstate the output's variance.
    surrogate_variance = layout.sum_by_output(
        basis.expand_variance(means.var(axis=0)[None])[0] - basis.residual
    )
    run_variance = layout.sum_by_output(data.values.var(axis=0) * (basis.scale > 0))
    variance = np.minimum(run_variance, surrogate_variance + mse)
    worst_error = np.sqrt(divide_safely(conservative_mse, variance, 0.0).max()) if variance.any() else np.inf
    history = previous.history if previous else np.empty((0, 2))
    history = history[history[:, 0] >= min(HISTORY_FRACTION * run_count, history[-1:, 0].sum())]
    errors, history = (
        np.sqrt(divide_safely(mse, variance, 0.0)),
        np.vstack([history, [run_count, worst_error]]),
    )
    return ErrorEstimate(
        errors,
        scales,
        mse_scales,
        means.mean(axis=0),
        coefficient_variances,
        history,
        has_steps,
        len(prequential.ratios[window]),
    )


def predict_outputs(posterior: Posterior, points: FloatArray) -> Prediction:
    """Return the (n, M) means and unscaled variances of new runs at (n, d) `points`."""
    mean, variance = posterior.predict(points, include_noise=True)
    return Prediction(posterior.basis.expand(mean), posterior.basis.expand_variance(variance))


def _compute_variance_scales(ratios: FloatArray) -> FloatArray:
    """Return the (outputs,) scales at which mean ± 1.96 std covers 95% of (k, outputs, entries) `ratios`."""
    # Few errors determine only a lower quantile well.
    level, scales = max(0.7, 0.95 - 2 / len(ratios)), np.ones(ratios.shape[1])
    for index, output_ratios in enumerate(ratios.swapaxes(0, 1)):
        if len(finite := output_ratios[np.isfinite(output_ratios)]):
            observed = np.quantile(finite, level) / ndtri(0.5 + level / 2) ** 2 + 1e-12
            prior_ratio = np.clip(PRIOR_SCALE / observed, 1 / MAX_PRIOR_RATIO, MAX_PRIOR_RATIO)
            scales[index] = observed * prior_ratio ** (PRIOR_WEIGHT / (PRIOR_WEIGHT + len(ratios)))
    return scales


def _estimate_mse(
    prequential: PrequentialErrors, predicted_mse: FloatArray, run_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return a central and a conservative estimate of the mean squared error, (outputs,) each.

    Both are weighted geometric means of the recent prequential MSE, which adaptive sampling biases high, and
    of `predicted_mse` times the observed ratio of error to variance, which misspecification biases low. The
    weight of the former grows with that ratio.
    """
    window = RATIO_WINDOW.get_slice(run_count)
    squared_errors, variances = prequential.squared_errors[window], prequential.predicted_variances[window]
    recent_mse = prequential.squared_errors[ERROR_WINDOW.get_slice(run_count)].mean(axis=0)
    pooled_ratio = divide_safely(squared_errors.sum(axis=0), variances.sum(axis=0))
    mean_ratio = divide_safely(squared_errors, variances).mean(axis=0)
    empirical_weight = np.clip(0.3 + 0.35 * np.log10(mean_ratio + TINY), 0.4, 1.0)

    def blend_estimates(ratio: FloatArray, weight: FloatArray) -> FloatArray:
        scaled = np.minimum(predicted_mse * np.maximum(ratio, 1.0), np.maximum(predicted_mse, recent_mse))
        return np.maximum(scaled, scaled ** (1 - weight) * recent_mse**weight)

    mse = blend_estimates(pooled_ratio, 0.8 * (empirical_weight - 0.35))
    return mse, np.maximum(mse, blend_estimates(np.maximum(mean_ratio, PRIOR_SCALE), empirical_weight))


def _needs_refits(surrogate: Surrogate, data: Dataset) -> bool:
    """Return whether leave-one-out errors mislead: after model selection, or because runs are repeated."""
    distinct_count = len(np.unique(data.points, axis=0))
    return 2 < distinct_count < len(data) or (
        surrogate.selects_model_form and distinct_count >= 2 * FOLD_COUNT
    )


def _cross_validate_with_refits(
    surrogate: Surrogate, data: Dataset, rng: np.random.Generator
) -> PrequentialErrors:
    """Return the errors on held-out folds, of posteriors whose form was selected without them."""
    errors = PrequentialErrors.create_empty(surrogate.layout)
    # The repeats of a point are held out together.
    distinct, groups = np.unique(data.points, axis=0, return_inverse=True)
    for fold in np.array_split(rng.permutation(len(distinct)), min(FOLD_COUNT, len(distinct))):
        if len(errors) >= MAX_HELD_OUT_COUNT:
            break
        held_out = np.flatnonzero(np.isin(groups, fold[: RATIO_WINDOW.max_count]))
        posterior = surrogate.fit(data.select_runs(np.setdiff1d(np.arange(len(data)), held_out)), rng)
        prediction = predict_outputs(posterior, data.points[held_out])
        errors = errors.append_runs(surrogate.layout, data.values[held_out], prediction)
    return errors


def _compute_cross_validated_mse(posterior: Posterior, data: Dataset, layout: OutputLayout) -> FloatArray:
    coefficients, basis = posterior.cross_validate(), posterior.basis
    squared_errors = sum(
        np.sum((basis.expand(coefficients[chunk]) - data.values[chunk]) ** 2, axis=0)
        for chunk in iterate_chunks(*data.values.shape)
    )
    return layout.sum_by_output(squared_errors / len(data) + basis.residual)
