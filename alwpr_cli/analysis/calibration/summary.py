"""The statistic `--posterior`: the parameters' marginals, and the checks of a calibration."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtr

from alwpr_cli.analysis.calibration.posterior import CalibratedInputs
from alwpr_cli.analysis.protocol import AnalysisContext, Results, Statistic
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs.joint import convert_values

# The median, and the central credible intervals of 50, 90 and 95%.
QUANTILE_LEVELS = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)
# The checks average over this many samples, which gives a variance to 3%.
CHECK_SAMPLE_COUNT = 2048
# A parameter is undetermined if the measurements remove less than half of its variance.
MAX_DETERMINED_STD_RATIO = 0.5**0.5
# Past this correlation, knowing one parameter would make the other three times as certain.
MAX_SEPARATE_CORRELATION = 0.95
# That deserves a warning only if one of the two keeps this fraction of its prior's std.
MIN_CONFOUNDED_STD_RATIO = 0.25
# A correct model and prior get a warning with this probability, for each test.
SIGNIFICANCE_LEVEL = 1e-3
# Past this error, the surrogate may account for more than a tenth of a posterior std.
MAX_SURROGATE_ERROR = 0.5
# A discrete parameter lists the probability of each value, if the chains visit at most this many.
MAX_LISTED_LEVEL_COUNT = 100
# A warning names at most this many parameters or pairs.
MAX_LISTED_NAME_COUNT = 6


class PosteriorSummary(Statistic):
    """Gives `posterior` by parameter, the checks under `calibration`, and `samples` of (chains, draws)."""

    def __init__(self, inputs: CalibratedInputs, levels: Sequence[float] = ()) -> None:
        self._inputs, self._levels = inputs, sorted({*QUANTILE_LEVELS, *levels})

    def compute(self, context: AnalysisContext) -> Results:
        inputs, likelihood = self._inputs, self._inputs.likelihood
        samples = split_parameters(inputs, inputs.parameter_points)
        posterior = {name: self._summarize_values(values) for name, values in samples.items()}
        for name, summary in posterior.items():
            variances = [
                points[:, np.equal(inputs.names, name)].var(axis=0).sum()
                for points in (inputs.parameter_points, inputs.prior_points)
            ]
            summary["std_ratio"] = np.sqrt(variances[0] / variances[1])
        checks = _check_fit(inputs) | _check_parameters(inputs, samples, posterior)
        scales = dict(
            zip(likelihood.scale_names, likelihood.compute_scales(inputs.chains.samples).T, strict=True)
        )
        return {
            "posterior": posterior
            | {name: self._summarize_values(values) for name, values in scales.items()},
            "calibration": checks | {"warnings": list(_format_warnings(checks))},
            "samples": {
                name: values.reshape(inputs.chains.log_densities.shape)
                for name, values in (samples | scales).items()
            },
        }

    def _summarize_values(self, values: NDArray[Any]) -> Results:
        summary: Results = {"mean": np.nan, "std": np.nan, "quantiles": {}}
        if values.dtype.kind != "U":
            labels = map(np.format_float_positional, self._levels)
            quantiles = np.quantile(values, self._levels, method="inverted_cdf").astype(float)
            summary = {
                "mean": values.mean(),
                "std": values.std(),
                "quantiles": dict(zip(labels, quantiles, strict=True)),
            }
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) <= MAX_LISTED_LEVEL_COUNT or values.dtype.kind == "U":
            summary["probabilities"] = dict(zip(map(str, levels), counts / len(values), strict=True))
        return summary


def split_parameters(inputs: CalibratedInputs, points: FloatArray) -> dict[str, NDArray[Any]]:
    """Return the (n,) floats, ints or strings of each parameter's column at (n, d) `points`."""
    rows, columns = inputs.to_exact_user_units(points), inputs.likelihood.experiments.parameter_columns
    return {
        inputs.columns[column]: convert_values(rows[:, column], inputs.distributions[name])
        for name, span in inputs.slices.items()
        for column in range(span.start, span.stop)
        if column in columns
    }


def _check_fit(inputs: CalibratedInputs) -> Results:
    """Return the diagnostics of the sampler and the surrogate, and a test of the fit to the measurements.

    In a linear model, the minimum of chi-square plus the squared scores is chi-square distributed, with one
    degree of freedom per measured value. Its posterior mean exceeds that minimum by the number of scores.
    """
    likelihood, chains, draws = inputs.likelihood, inputs.chains, inputs.select_draws(CHECK_SAMPLE_COUNT)
    misfit, scores = likelihood.compute_misfit(draws), draws[:, : likelihood.experiments.dimension]
    chi_square = np.sum(misfit.squares / (1 + misfit.surrogate_variances), axis=1).mean()
    p_value = chdtrc(likelihood.value_count, max(chi_square + np.sum(scores**2 - 1, axis=1).mean(), 0))
    assert inputs.config.calibrate
    return {
        "measurements": inputs.config.calibrate.measurements,
        "measured_values": likelihood.value_count,
        "rms_residual": np.sqrt(chi_square / likelihood.value_count),
        "p_value": p_value,
        "explains_measurements": bool(p_value >= SIGNIFICANCE_LEVEL),
        "surrogate_error": misfit.compute_surrogate_error(),
        "effective_sample_size": round(chains.effective_sample_size),
        "r_hat": chains.r_hat,
        "converged": chains.has_converged,
    }


def _check_parameters(
    inputs: CalibratedInputs, samples: dict[str, NDArray[Any]], posterior: Results
) -> Results:
    names = [name for name, values in samples.items() if values.dtype.kind != "U" and np.ptp(values) > 0]
    correlation = np.atleast_2d(np.corrcoef([samples[name] for name in names])) if names else np.empty((0, 0))
    is_wide = np.array([posterior[name]["std_ratio"] > MIN_CONFOUNDED_STD_RATIO for name in names], bool)
    is_correlated = np.triu(np.abs(correlation), 1) > MAX_SEPARATE_CORRELATION
    pairs = np.argwhere(is_correlated & (is_wide | is_wide[:, None]))
    median_scores = inputs.to_copula(np.median(inputs.parameter_points, axis=0)[None])[0]
    is_extreme = 2 * ndtr(-np.abs(median_scores)) < SIGNIFICANCE_LEVEL
    return {
        "undetermined": [name for name in samples if posterior[name]["std_ratio"] > MAX_DETERMINED_STD_RATIO],
        "confounded": [f"{names[first]} and {names[second]}" for first, second in pairs],
        "at_prior_edge": [name for name in names if is_extreme[np.equal(inputs.names, name)].any()],
        "correlation": {"parameters": names, "matrix": correlation},
    }


def _format_warnings(checks: Results) -> Iterator[str]:
    if not checks["explains_measurements"]:
        yield (
            f"No input within the prior explains the measurements (p = {checks['p_value']:.1g}), so do not "
            "trust this posterior. Check the units, calibrate.noise and the inputs' distributions, or add "
            "calibrate.discrepancy."
        )
    if not checks["converged"]:
        yield (
            f"The sampler did not converge (R-hat {checks['r_hat']:.2f}), so the posterior is only "
            "approximate. Infer fewer parameters, or narrow their distributions."
        )
    if checks["surrogate_error"] > MAX_SURROGATE_ERROR:
        yield (
            f"The surrogate's error is {checks['surrogate_error']:.2g} times the measurements', which widens "
            "the posterior. More runs would sharpen it."
        )
    for key, template in (
        ("at_prior_edge", "The posterior of {} lies at the edge of the prior. Check that distribution."),
        ("undetermined", "The measurements do not determine {}: over half of the prior's variance remains."),
        ("confounded", "The measurements determine only a combination of {}."),
    ):
        if names := checks[key]:
            ellipsis = ["..."] * (len(names) > MAX_LISTED_NAME_COUNT)
            yield template.format(", ".join([*names[:MAX_LISTED_NAME_COUNT], *ellipsis]))
