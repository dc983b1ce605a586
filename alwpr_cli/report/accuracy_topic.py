"""The state of the fit, the solver's behaviour and the accuracy of the surrogate."""

from collections.abc import Iterator

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.validation import compute_validation_metrics
from alwpr_cli.report import accuracy_plots, input_space_plots
from alwpr_cli.report.blocks import Block, Paragraph, Table, Value, format_estimate, format_percentage
from alwpr_cli.report.report_data import ReportData
from alwpr_cli.report.topic import Topic
from alwpr_cli.study.summary import format_status

# A failure region of this probability changes a typical answer, so the answer carries a warning.
NOTABLE_FAILURE_PROBABILITY = 0.01
# Likewise a surrogate whose RMS error is this fraction of the output's std.
NOTABLE_ERROR = 0.3


class AccuracyTopic(Topic):
    def get_findings(self, data: ReportData) -> Iterator[Block]:
        status, probability = data.status, data.statistics["failed_probability"]
        if not status["accomplished"]:
            yield Paragraph(status["verdict"], is_warning=True)
        if probability >= NOTABLE_FAILURE_PROBABILITY:
            text = (
                f"The solver fails in a region that holds about {probability:.0%} of the input probability."
            )
            yield Paragraph(f"{text} No run tells what the outputs are there.", is_warning=True)
        errors = data.model.errors_by_output
        name = max(errors, key=errors.__getitem__)
        if errors[name] >= NOTABLE_ERROR and not data.questions:
            text = f"The surrogate's error in {name} is {errors[name]:.0%} of its standard deviation."
            yield Paragraph(f"{text} Rely on the intervals, not on the estimates.", is_warning=True)

    def describe_evidence(self, data: ReportData) -> Iterator[Block]:
        yield Paragraph(
            "The statistics come from a surrogate, a fast model of the solver that is fitted to its runs. "
            "Their 95% intervals include the surrogate's error and the integration error."
        )
        # The last line names the method, as the page's last section does.
        yield from (
            Paragraph(line) for line in format_status(data.status) if not line.startswith("Surrogate:")
        )
        yield from _tabulate_accuracy(data)


class DiagnosticsTopic(Topic):
    """The figures of the surrogate, which follow the evidence of every other topic."""

    def describe_evidence(self, data: ReportData) -> Iterator[Block]:
        yield from accuracy_plots.plot_convergence(data)
        yield from accuracy_plots.plot_parity(data)
        yield from accuracy_plots.plot_single_run(data)
        yield from input_space_plots.plot_design(data)


def _tabulate_accuracy(data: ReportData) -> Iterator[Block]:
    validation = compute_validation_metrics(data.fitted, data.study.select_runs(validation=True))
    errors, results = data.model.errors_by_output, data.statistics["outputs"]
    columns: dict[str, dict[str, str | Value]] = {
        "Estimated error": {name: f"{error:.2g}" for name, error in errors.items()},
        f"Error on {validation['runs']['done']} independent runs": {
            name: format_estimate(Estimate.from_results(metrics, "error"))
            for name, metrics in validation["outputs"].items()
        },
        "Their coverage by 95% intervals": {
            name: format_percentage(Estimate.from_results(metrics, "coverage"))
            for name, metrics in validation["outputs"].items()
        },
        "Noise's share of the variance": {
            name: format_percentage(Estimate.from_results(results[name], "noise_share"))
            for name in errors
            if "noise_share" in results.get(name, ())
        },
    }
    columns = {heading: cells for heading, cells in columns.items() if cells}
    if len(errors) > 1 or len(columns) > 1:
        rows = [[name, *(cells.get(name, "") for cells in columns.values())] for name in errors]
        caption = (
            "An error is the root mean square of the prediction errors, over the output's standard deviation."
        )
        yield Table("Accuracy of the surrogate", ["Output", *columns], rows, caption)
