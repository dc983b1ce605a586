"""The probabilities of events, the yield, and the tolerances that determine them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.protocol import Results
from alwpr_cli.analysis.statistics import StatisticsRequest
from alwpr_cli.config import Config
from alwpr_cli.config.problem import list_thresholds, split_threshold_event
from alwpr_cli.report.accuracy_plots import MIN_UPDATE_COUNT
from alwpr_cli.report.blocks import (
    Block,
    Finding,
    Paragraph,
    Plot,
    Table,
    Value,
    format_number,
    format_percentage,
    format_probability,
    join_names,
)
from alwpr_cli.report.plot_style import BLUE, abridge_text, create_panels, set_log_scale
from alwpr_cli.report.report_data import Question, ReportData
from alwpr_cli.report.response_plots import plot_limit_states
from alwpr_cli.report.topic import Topic

# A table of inputs lists this many, the most influential first.
MAX_LISTED_INPUT_COUNT = 12


class EventTopic(Topic):
    def extend_request(self, config: Config, request: StatisticsRequest) -> StatisticsRequest:
        has_specs = bool(config.specs) or any(text.lstrip().startswith("specs") for text in request.overrides)
        request = replace(
            request, exceed=request.exceed or config.sampling.events, yield_=request.yield_ or has_specs
        )
        has_tolerances = bool(request.exceed or request.yield_) and not request.posterior
        return replace(request, tolerances=request.tolerances or has_tolerances)

    def get_questions(self, data: ReportData) -> Iterator[str]:
        for text in data.statistics.get("exceed", ()):
            yield f"What is the probability of {_append_unit(data, text)}?"
        if specs := [*data.statistics.get("specs", ())]:
            if len(specs) == 1:
                condition = _append_unit(data, data.problem.violations[specs[0]].text)
                yield f"What fraction meets the specification {condition}?"
            else:
                yield f"What fraction meets all the specifications on {join_names(specs)}?"

    def get_findings(self, data: ReportData) -> Iterator[Block]:
        for question in data.questions:
            if question.key == "yield":
                estimate = Estimate.from_results(data.statistics, "yield")
                note = _describe_frequency(question.probability, " is out of specification")
            else:
                estimate = Estimate.from_results(data.statistics, "exceed", question.key)
                notes = [_describe_frequency(question.probability, ""), _describe_units(data, question)]
                note = " ".join(filter(None, notes))
            yield Finding(question.label, _format_answer(question, estimate), note)
        if data.questions and data.request.failed_as == "event" and data.status["runs"]["failed"]:
            yield Paragraph("A failed run counts as the event, or as out of specification.")

    def describe_answer(self, data: ReportData) -> Iterator[Block]:
        if len(specs := data.statistics.get("specs", {})) > 1:
            rows: list[list[str | Value]] = [
                [
                    name,
                    _append_unit(data, data.problem.violations[name].text),
                    format_percentage(Estimate.from_results(results, "yield")),
                ]
                for name, results in sorted(specs.items(), key=lambda item: item[1]["yield"])
            ]
            caption = "The fraction that meets each one, the lowest first."
            yield Table("Yield by specification", ["Specification", "Condition", "Yield"], rows, caption)

    def describe_drivers(self, data: ReportData) -> Iterator[Block]:
        for question in data.questions:
            if results := data.statistics.get("tolerances", {}).get(question.key):
                yield from _describe_tolerances(data, question, results)
        yield from plot_limit_states(data)

    def describe_evidence(self, data: ReportData) -> Iterator[Block]:
        """Plot the probability that the runs were chosen for against their count."""
        updates, events = data.study.updates, data.config.sampling.events
        history = [
            (run_count, update.diagnostics["probability"], update.diagnostics["probability_error"])
            for run_count, update in zip(accumulate(len(u.runs) for u in updates), updates, strict=True)
            if update.diagnostics.get("probability", 0) > 0
        ]
        if len(events) > 1:
            history = [entry for entry in history if np.isfinite(entry).all()]
        if len(history) < MIN_UPDATE_COUNT or not (events or data.config.specs):
            return
        (figure, (panel,)), (run_counts, values, errors) = create_panels(1), np.transpose(history)
        errors[np.isinf(errors)] = np.nan
        if len(events) > 1:
            # Each update records the event with the largest error, so the values are not comparable.
            title, caption = "Error of the probabilities against runs", "That of the least certain event."
            panel.plot(run_counts, errors, ".-", color=BLUE)
            panel.set_ylabel("relative error at 95%")
        else:
            title = "Probability against runs"
            caption = (
                "The estimate after each batch. Bars bound its error at 95%, once enough runs can test it."
            )
            panel.errorbar(
                run_counts, values, values * errors, fmt=".-", color=BLUE, elinewidth=0.8, capsize=2
            )
            low, high = panel.get_ylim()
            # The bounds of the first batches can be orders of magnitude away.
            panel.set_ylim(max(low, values.min() / 3), min(high, 3 * values.max(), 1))
            panel.set_ylabel(abridge_text(f"P({events[0] if events else 'out of specification'})"))
        panel.set_xlabel("runs")
        if 0 < 10 * panel.get_ylim()[0] < panel.get_ylim()[1]:
            set_log_scale(panel, "y")
        yield Plot("probability", title, caption, figure)


def _append_unit(data: ReportData, text: str) -> str:
    """Return the condition `text`, and if it is one threshold such as "y > 3.5", the threshold's unit."""
    parts = split_threshold_event(text)
    return f"{text} {data.get_unit(parts[0])}".rstrip() if parts else text


def _format_answer(question: Question, estimate: Estimate) -> Value:
    return format_percentage(estimate) if question.key == "yield" else format_probability(estimate)


def _describe_frequency(probability: float, predicate: str) -> str:
    """Return a small `probability` as in "About 1 in 2,400", followed by `predicate`."""
    return (
        f"About 1 in {float(f'{1 / probability:.2g}'):,.0f}{predicate}." if 1e-12 < probability < 0.1 else ""
    )


def _describe_units(data: ReportData, question: Question) -> str:
    names = dict.fromkeys(name for name, _ in list_thresholds(question.event, data.problem.scope))
    return " ".join(f"{name} is in {data.get_unit(name)}." for name in names if data.get_unit(name))


def _describe_tolerances(data: ReportData, question: Question, results: Results) -> Iterator[Block]:
    """Tabulate the effect of halving each input's spread, beside the most probable failure point."""
    if not np.isfinite(results["reliability_index"]):
        return
    sign, changes = 1 if question.key == "yield" else -1, results.get("change", {})
    ranking = sorted(changes, key=lambda name: -sign * changes[name])
    answers = {n: _format_answer(question, Estimate.from_results(results, "probability", n)) for n in ranking}
    subject = "the yield" if question.key == "yield" else question.label
    if ranking and (sign * results["change_interval"][best := ranking[0]] > 0).all():
        verb = "raises" if sign > 0 else "lowers"
        yield Paragraph(f"Halving the spread of {best} {verb} {subject} most, to {answers[best].text}.")
    point = results["failure_point"]
    others = [
        name for name in point if name not in changes and name in data.context.outputs.inputs.axes_by_name
    ]
    rows = [
        [data.format_label(name), answers.get(name, ""), _format_coordinate(point.get(name))]
        for name in [*ranking, *others][:MAX_LISTED_INPUT_COUNT]
    ]
    yield Table(
        f"Which tolerance to tighten, for {subject}",
        [
            "Input",
            f"{question.label if sign > 0 else 'Probability'} with half its spread",
            "Most probable failure point",
        ],
        rows,
        "The most probable failure point is the likeliest combination of inputs that fails. Its reliability "
        f"index, its distance from the medians in standard deviations, is "
        f" {results['reliability_index']:.2f}.",
    )


def _format_coordinate(value: Any) -> str:
    if value is None:
        return ""
    if np.ndim(value):
        return join_names([*map(_format_coordinate, np.asarray(value).tolist())])
    return format_number(value) if isinstance(value, float) else str(value)
