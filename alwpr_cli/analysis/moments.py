"""Mean, variance, standard deviation, skewness and kurtosis."""

import numpy as np

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.heavy_tails import find_divergent_moments
from alwpr_cli.analysis.integration import compute_qmc_half_width
from alwpr_cli.analysis.intervals import estimate_interval, plan_paths
from alwpr_cli.analysis.moment_integrals import MAX_PATH_POINT_COUNT, sum_powers
from alwpr_cli.analysis.protocol import AnalysisContext, Results, Statistic
from alwpr_cli.core.arrays import FloatArray


class Moments(Statistic):
    def compute(self, context: AnalysisContext) -> Results:
        outputs, moments = context.outputs, context.moments
        paths, weights = moments.sample_paths(*plan_paths(outputs.layout.size, MAX_PATH_POINT_COUNT))

        def standardize_path(coefficients: FloatArray) -> FloatArray:
            deviations = coefficients - weights.T @ coefficients
            return _standardize_moments(sum_powers(outputs.path_basis, deviations, weights))

        with np.errstate(divide="ignore", invalid="ignore"):
            values = np.where(
                moments.is_varying, _standardize_moments(moments.raw_moments.mean(axis=0)), np.nan
            )
            by_replicate = _standardize_moments(moments.raw_moments.swapaxes(0, 1)).swapaxes(0, 1)
            shape = estimate_interval(standardize_path, paths).shift_by(values)
            shape = shape.add_independent_error(compute_qmc_half_width(by_replicate))
        estimates = [moments.mean, moments.variance, shape.select_entries(0), shape.select_entries(1)]
        if moments.stretch.direction is not None:
            is_divergent = find_divergent_moments(
                outputs, moments.mean.value, moments.paths.mean, moments.path_weights
            )
            estimates = list(map(Estimate.open_where, estimates, is_divergent, strict=True))
        mean, variance, skewness, kurtosis = estimates
        mean, variance = (
            mean.clip_to_range(outputs.bounds.lower, outputs.bounds.upper),
            variance.clip_to_range(0),
        )
        # No distribution has a kurtosis below 1.
        table = {
            "mean": mean,
            "variance": variance,
            "std": Estimate(*np.sqrt(variance)),
            "skewness": skewness,
        }
        return context.split_by_output(table | {"kurtosis": kurtosis.clip_to_range(1)})


def _standardize_moments(raw_moments: FloatArray) -> FloatArray:
    """Map the first four raw moments (4, ...) to skewness and kurtosis (2, ...)."""
    first, second, third, fourth = raw_moments
    variance = second - first**2
    skewness = (third - 3 * first * second + 2 * first**3) / variance**1.5
    kurtosis = (fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4) / variance**2
    return np.array([skewness, kurtosis])
