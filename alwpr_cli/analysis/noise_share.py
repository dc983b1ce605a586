"""The share of a stochastic solver's variance that its inputs do not explain."""

import numpy as np

from alwpr_cli.analysis.estimate import serialize_estimates
from alwpr_cli.analysis.intervals import estimate_interval, plan_paths
from alwpr_cli.analysis.protocol import AnalysisContext, Results, Statistic
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import divide_safely

# Pairs of runs, enough for an integration error far below that of any estimate of the noise.
MAX_POINT_COUNT = 2**12
# A smaller share is the rounding error of an exact output.
MIN_SHARE = 1e-12


class NoiseShare(Statistic):
    """E Var(y | inputs) / Var(y), from pairs of runs that differ in their noise alone (Jansen 1999)."""

    def compute(self, context: AnalysisContext) -> Results:
        outputs, layout, basis = context.outputs, context.outputs.layout, context.outputs.path_basis
        noise_dimension = outputs.model.noise_dimension
        path_count, point_count = plan_paths(8 * basis.rank, MAX_POINT_COUNT)
        first, other_noise = np.hsplit(
            outputs.sample_scores(point_count, outputs.dimension + noise_dimension), [outputs.dimension]
        )
        second = np.hstack([first[:, :-noise_dimension], other_noise])
        paths = outputs.draw_paths(outputs.transform_scores(np.vstack([first, second])), path_count)

        def compute_shares(coefficients: FloatArray) -> FloatArray:
            differences = coefficients[:point_count] - coefficients[point_count:]
            sums = [
                basis.sum_products(each, each)
                for each in (differences, coefficients - coefficients.mean(axis=0))
            ]
            noise, total = layout.sum_by_output(np.array(sums) * basis.scale**2)
            return divide_safely(noise, total, 0.0)

        shares = (
            estimate_interval(compute_shares, paths).shift_by(compute_shares(paths.mean)).clip_to_range(0, 1)
        )
        return {
            "outputs": {
                name: serialize_estimates({"noise_share": shares.select_entries(index)})
                for index, name in enumerate(layout.shapes)
                if shares.value[index] > MIN_SHARE
            }
        }
