"""The best design, its active constraints, and the price of reliability."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.optimization.descriptions import (
    describe_constraint,
    describe_infeasibility,
    list_design_entries,
)
from alwpr_cli.analysis.optimization.tradeoff import trace_tradeoff
from alwpr_cli.analysis.statistics import StatisticsRequest
from alwpr_cli.config import Config
from alwpr_cli.report.blocks import Block, Finding, Paragraph, Plot, Table, Value, format_estimate, join_names
from alwpr_cli.report.plot_style import BLUE, GREY, RED, create_panels, set_log_scale
from alwpr_cli.report.report_data import ReportData
from alwpr_cli.report.topic import Topic

# A design with more values than this is a table instead of headlines.
MAX_HEADLINE_COUNT = 5


class OptimumTopic(Topic):
    def extend_request(self, config: Config, request: StatisticsRequest) -> StatisticsRequest:
        return replace(request, optimum=request.optimum or config.optimize is not None)

    def get_questions(self, data: ReportData) -> Iterator[str]:
        if optimum := data.statistics.get("optimum"):
            verb, objective = optimum["goal"].split(" ", 1)
            constraints = join_names([*optimum["constraints"]])
            subject = "Which design has the" if optimum["is_optimized"] else "Does this design have a"
            extreme = ("low" if verb == "minimize" else "high") + "est" * optimum["is_optimized"]
            yield f"{subject} {extreme} {objective}{f', subject to {constraints}' * bool(constraints)}?"

    def get_findings(self, data: ReportData) -> Iterator[Block]:
        if not (design := data.statistics.get("design")):
            return
        entries = [(data.format_label(name), Value(text)) for name, text in list_design_entries(design)]
        if optimum := data.statistics.get("optimum"):
            yield from (Paragraph(text, is_warning=True) for text in describe_infeasibility(optimum))
            objective = Estimate.from_results(optimum, "objective")
            yield Finding(optimum["goal"].split(" ", 1)[1], format_estimate(objective, _get_unit(data, 0)))
        if len(entries) <= MAX_HEADLINE_COUNT:
            yield from (Finding(*entry) for entry in entries)
        else:
            yield Table("Design", ["Input", "Value"], entries)
        yield Paragraph("All statistics on this page are those of this design.")

    def describe_answer(self, data: ReportData) -> Iterator[Block]:
        if not (optimum := data.statistics.get("optimum")):
            return
        rows = [
            [
                text,
                format_estimate(Estimate.from_results(optimum, "constraints", text), _get_unit(data, index)),
                describe_constraint(optimum, text),
            ]
            for index, text in enumerate(optimum["constraints"], 1)
        ]
        caption = (
            "A constraint is met if its whole interval is. An active one is violated by a design nearby."
        )
        yield Table("Constraints", ["Constraint", "Value", "State"], rows, caption)
        if data.context.optimum and (plot := _plot_tradeoff(data)):
            yield plot


def _get_unit(data: ReportData, index: int) -> str:
    """Return the unit of the criterion `index`, if it is a statistic of one named quantity."""
    assert data.context.optimum
    return data.get_unit(data.context.optimum.model.optimization.get_quantity_name(index))


def _plot_tradeoff(data: ReportData) -> Plot | None:
    optimum = data.context.optimum
    assert optimum
    tradeoff = trace_tradeoff(optimum.search)
    if tradeoff is None or np.isnan(tradeoff.objectives.value).all():
        return None
    figure, (panel,) = create_panels(1)
    value, low, high = tradeoff.objectives
    panel.plot(tradeoff.probabilities, value, "o-", color=BLUE, markersize=3)
    panel.fill_between(tradeoff.probabilities, low, high, color=BLUE, alpha=0.2, linewidth=0)
    panel.axvline(tradeoff.probabilities[tradeoff.index], color=GREY, linestyle=":")
    panel.plot(tradeoff.probabilities[tradeoff.index], value[tradeoff.index], "o", color=RED)
    unit = _get_unit(data, 0)
    panel.set(
        xlabel="allowed failure probability",
        ylabel=optimum.model.criteria[0].text + f" ({unit})" * bool(unit),
    )
    set_log_scale(panel, "x")
    caption = (
        f"The best design for other limits of {tradeoff.text}"
        f"{', with the other probabilities changed in proportion' * (tradeoff.constraint_count > 1)}. "
        "The red point is the reported design. The runs were chosen for its limit, so the other designs may "
        "be more cautious than necessary. A limit without a point has no design that is shown to meet it."
    )
    return Plot("tradeoff", "The objective against the allowed failure probability", caption, figure)
