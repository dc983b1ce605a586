"""A calibration: the posterior of the parameters, and how well it explains the measurements."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from alwpr_cli.analysis.calibration.posterior import CalibratedInputs
from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.protocol import Results
from alwpr_cli.analysis.statistics import StatisticsRequest
from alwpr_cli.config import Config
from alwpr_cli.report import calibration_plots
from alwpr_cli.report.blocks import (
    Block,
    Finding,
    Paragraph,
    Table,
    Value,
    format_estimate,
    format_number,
    join_names,
)
from alwpr_cli.report.report_data import ReportData
from alwpr_cli.report.topic import Topic

# Two rows of headline numbers. The table has every parameter.
MAX_FINDING_COUNT = 6


class CalibrationTopic(Topic):
    def extend_request(self, config: Config, request: StatisticsRequest) -> StatisticsRequest:
        return replace(request, posterior=True, sobol=False) if config.calibrate else request

    def get_questions(self, data: ReportData) -> Iterator[str]:
        if checks := data.statistics.get("calibration"):
            names = join_names(list(_select_parameters(data)))
            yield f"Which values of {names} explain the measurements in {checks['measurements']}?"

    def get_findings(self, data: ReportData) -> Iterator[Block]:
        for name, summary in list(_select_parameters(data).items())[:MAX_FINDING_COUNT]:
            yield Finding(name, _format_posterior(summary, data.get_unit(name)), "after calibration")
        for warning in data.statistics.get("calibration", {}).get("warnings", ()):
            yield Paragraph(warning, is_warning=True)

    def describe_answer(self, data: ReportData) -> Iterator[Block]:
        if not isinstance(inputs := data.context.outputs.inputs, CalibratedInputs):
            return
        rows: list[list[str | Value]] = [
            [
                data.format_label(name),
                _format_posterior(summary),
                format_number(summary["std"], 3) if summary["quantiles"] else "",
                f"{summary['std_ratio']:.1%}" if "std_ratio" in summary else "",
            ]
            for name, summary in data.statistics["posterior"].items()
        ]
        yield Table(
            "Posterior of the parameters",
            ["Parameter", "Mean", "Std", "Share of the prior's std"],
            rows,
            "The intervals are 95% credible intervals. The outputs' statistics below are after calibration.",
        )
        yield calibration_plots.plot_marginals(data, inputs)
        yield from calibration_plots.plot_pairs(data, inputs)
        yield calibration_plots.plot_predictions(data, inputs)

    def describe_evidence(self, data: ReportData) -> Iterator[Block]:
        if checks := data.statistics.get("calibration"):
            rows = [
                ["RMS residual over its expected size", f"{checks['rms_residual']:.2g}", "about 1"],
                ["p-value of the measurements", f"{checks['p_value']:.2g}", "above 0.001"],
                ["Surrogate's error over the measurements'", f"{checks['surrogate_error']:.2g}", "below 0.5"],
                ["Effective sample size", str(checks["effective_sample_size"]), "thousands"],
                ["Disagreement of the chains (R-hat)", f"{checks['r_hat']:.3f}", "below 1.05"],
            ]
            yield Table("Checks of the calibration", ["Check", "Value", "Should be"], rows)


def _select_parameters(data: ReportData) -> Results:
    """Return the summaries of the inputs, without those of the inferred noise and discrepancy."""
    return {
        name: entry for name, entry in data.statistics.get("posterior", {}).items() if "std_ratio" in entry
    }


def _format_posterior(summary: Results, unit: str = "") -> Value:
    """Format the mean with its credible interval, or the most probable string of a choice."""
    if quantiles := summary["quantiles"]:
        return format_estimate(
            Estimate(*np.array([summary["mean"], quantiles["0.025"], quantiles["0.975"]])), unit
        )
    label, probability = max(summary["probabilities"].items(), key=lambda item: item[1])
    return Value(f"{label} ({probability:.0%})")
