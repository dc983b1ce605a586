"""The outputs' distributions: moments, quantiles, densities and sensitivities."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.report import response_plots, statistics_plots
from alwpr_cli.report.blocks import (
    Block,
    Finding,
    Paragraph,
    Table,
    Value,
    format_estimate,
    format_percentage,
    format_probability,
    join_names,
)
from alwpr_cli.report.overview import RANGE_LEVELS
from alwpr_cli.report.report_data import ReportData
from alwpr_cli.report.topic import Topic

# This many findings fill a row of the page, and this many inputs a row of a table.
MAX_HEADLINE_COUNT = 3
# An input with a smaller share of the variance is not worth naming.
NEGLIGIBLE_SHARE = 0.01
MOMENT_HEADINGS = {
    "mean": "Mean",
    "std": "Standard deviation",
    "skewness": "Skewness",
    "kurtosis": "Kurtosis",
}


class DefaultQuestionTopic(Topic):
    """The question of a study about which no other topic asks one."""

    def get_questions(self, data: ReportData) -> Iterator[str]:
        names = [*map(data.format_name, data.statistics["outputs"])]
        subject = "are the distributions" if len(names) > 1 else "is the distribution"
        yield f"What {subject} of {join_names(names)}?"

    def get_findings(self, data: ReportData) -> Iterator[Block]:
        for name in data.varying_names[:MAX_HEADLINE_COUNT]:
            (entry_name, index), unit = data.select_entry(name), data.get_unit(name)
            label, results = data.format_name(entry_name), data.statistics["outputs"][name]
            mean, std = (Estimate.from_results(results, key).select_entries(index) for key in ("mean", "std"))
            note = f"Standard deviation {format_estimate(std, unit).text}."
            if distribution := data.distributions.get(entry_name):
                pdf = distribution["pdf"]
                if np.isnan(pdf["x"]).all() and [*pdf.get("point_masses", {}).get("x", ())] == [0, 1]:
                    yield Finding(f"P({label} = 1)", format_probability(mean))
                    continue
                low, high = (
                    Estimate.from_results(distribution, "quantiles", level) for level in RANGE_LEVELS
                )
                low_text, high_text = format_estimate(low).text, format_estimate(high, unit).text
                note += f" 90% of the values lie between {low_text} and {high_text}."
            yield Finding(f"Mean of {label}", format_estimate(mean, unit), note)


class DistributionTopic(Topic):
    def get_findings(self, data: ReportData) -> Iterator[Block]:
        if changes := data.request.overrides:
            yield Paragraph(f"These results are for {'; '.join(changes)}.")

    def describe_answer(self, data: ReportData) -> Iterator[Block]:
        yield _tabulate_moments(data)
        yield from statistics_plots.plot_densities(data)
        yield from statistics_plots.plot_vector_distributions(data)
        yield from statistics_plots.plot_correlations(data)

    def describe_drivers(self, data: ReportData) -> Iterator[Block]:
        rows: list[list[str | Value]] = []
        for name in data.varying_names:
            leading = islice(data.rank_inputs(name).items(), MAX_HEADLINE_COUNT)
            shares = {n: format_percentage(e) for n, e in leading if e.value >= NEGLIGIBLE_SHARE}
            if cells := [Value(f"{n}: {share.text}", share.interval) for n, share in shares.items()]:
                rows.append([data.format_name(name), *cells, *[""] * (MAX_HEADLINE_COUNT - len(cells))])
        caption = "Each input's share of the output's variance, including its interactions with other inputs."
        yield Table("The most influential inputs", ["Output", "First", "Second", "Third"], rows, caption)
        yield from statistics_plots.plot_sensitivities(data)
        yield from statistics_plots.plot_sensitivity_curves(data)
        yield from response_plots.plot_responses(data)


def _tabulate_moments(data: ReportData) -> Table:
    outputs = {name: results for name, results in data.statistics["outputs"].items() if "std" in results}
    levels = [*dict.fromkeys(level for results in outputs.values() for level in results.get("quantiles", ()))]
    rows = []
    keys = [*MOMENT_HEADINGS] if data.varying_names else ["mean"]
    headings = [
        *(MOMENT_HEADINGS[key] for key in keys),
        *(f"{100 * float(level):.10g}% quantile" for level in levels),
    ]
    has_undefined = any("undefined_probability" in results for results in outputs.values())
    for name, results in outputs.items():
        entry_name, index = data.select_entry(name)
        estimates = [Estimate.from_results(results, key) for key in keys]
        estimates += [Estimate.from_results(results, "quantiles", level) for level in levels]
        cells: list[str | Value] = [format_estimate(estimate.select_entries(index)) for estimate in estimates]
        if "undefined_probability" in results:
            cells.append(format_probability(Estimate.from_results(results, "undefined_probability")))
        elif has_undefined:
            cells.append("")
        rows.append([data.format_label(entry_name), *cells])
    caption = "Below each value is its 95% interval."
    if any(np.ndim(results["std"]) for results in outputs.values()):
        caption += " A vector is shown where its standard deviation is largest."
    return Table(
        "Statistics of the outputs",
        ["Output", *headings, *["P(does not exist)"] * has_undefined],
        rows,
        caption,
    )
