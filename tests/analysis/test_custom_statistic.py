"""A statistic that is defined outside the package."""

import numpy as np

from alwpr_cli.analysis.integration import compute_qmc_half_width
from alwpr_cli.analysis.output_sample import split_replicates
from alwpr_cli.analysis.statistics import StatisticsRequest, compute_statistics
from alwpr_cli.export.statistics_table import write_statistics
from alwpr_cli.workflows.training import open_fitted_study


class MeanAbsoluteDeviation:
    """E|y - E y|"""

    def compute(self, context):
        def compute_deviation(values, _):
            return np.abs(values - values.mean(axis=-1, keepdims=True)).mean(axis=-1)

        sample = context.sample
        by_replicate = sample.evaluate_statistic(
            lambda values, _: compute_deviation(split_replicates(values), _)
        )
        estimate = sample.estimate_changes(compute_deviation).shift_by(by_replicate.mean(axis=0))
        return context.split_by_output(
            {"mad": estimate.add_independent_error(compute_qmc_half_width(by_replicate))}
        )


def test_custom_statistic_is_merged_and_exported(linear_study, assert_interval_contains, tmp_path):
    request = StatisticsRequest(moments=True, outputs=["y", "u"])
    results = compute_statistics(open_fitted_study(linear_study.path), request, [MeanAbsoluteDeviation()])
    y, u = results["outputs"].values()
    # That of a normal distribution is sqrt(2 variance / pi).
    assert_interval_contains(y, "mad", np.sqrt(4 / np.pi), 1e-3)
    assert_interval_contains(u, "mad", np.sqrt(2 * np.array([0, 1, 1.25]) / np.pi), 1e-3)
    assert_interval_contains(y, "variance", 2, 1e-3)
    write_statistics(tmp_path / "statistics.csv", results)
    assert (tmp_path / "statistics.csv").read_text().splitlines()[0].endswith(",mad,mad_low,mad_high")
