"""The probabilities of events, and the yield."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from alwpr_cli.analysis.derived_outputs import select_outputs
from alwpr_cli.analysis.estimate import Estimate, serialize_estimates
from alwpr_cli.analysis.event_analysis import EventAnalysis
from alwpr_cli.analysis.expression_model import get_problem
from alwpr_cli.analysis.integration import compute_qmc_half_width
from alwpr_cli.analysis.output_sample import OutputSample, split_replicates
from alwpr_cli.analysis.protocol import AnalysisContext, Results, Statistic
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.analysis.tolerances import analyze_tolerances
from alwpr_cli.config.events import split_entry
from alwpr_cli.config.problem import Problem, compile_event, split_threshold_event
from alwpr_cli.config.section import ConfigValueError
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.errors import UsageError
from alwpr_cli.io.numerals import parse_number
from alwpr_cli.outputs.derived import append_quantities
from alwpr_cli.outputs.expressions import apply_function

if TYPE_CHECKING:
    from alwpr_cli.analysis.statistics import StatisticsRequest


def create_probability_statistics(
    request: StatisticsRequest, outputs: SelectedOutputs
) -> Iterator[Statistic]:
    """Yield the statistics of the events and of the yield. Tolerances alone are for those of the config."""
    if request.failed_as not in ("unknown", "event"):
        raise UsageError(f"failed_as is {request.failed_as!r}. Give 'unknown' or 'event'.")
    event_texts, has_yield, config = request.exceed, request.yield_, outputs.inputs.config
    if request.tolerances and not (event_texts or has_yield):
        event_texts, has_yield = config.sampling.events, bool(config.specs)
        if not (event_texts or has_yield):
            raise UsageError("--tolerances needs an event. Add --exceed 'y>3.5', or 'specs' to the config.")
    options = request.failed_as == "event", request.tolerances
    yield from (EventProbability(text, outputs, *options) for text in event_texts)
    if has_yield:
        yield Yield(outputs, *options)


class EventProbability(Statistic):
    """The probability of one event; for a threshold on a vector, also that in each entry."""

    def __init__(
        self, event_text: str, outputs: SelectedOutputs, counts_failed_runs: bool, has_tolerances: bool
    ) -> None:
        """Check an event such as `u[12]>3.5`. It may name any output of the model, selected or not."""
        scope = get_problem(outputs).scope
        try:
            self._event = compile_event(event_text, scope)
        except ConfigValueError as error:
            raise UsageError(f"--exceed: {error}") from None
        self._shapes = append_quantities(outputs.model.layout, scope.definitions).shapes
        self._counts_failed_runs, self._has_tolerances = counts_failed_runs, has_tolerances

    def compute(self, context: AnalysisContext) -> Results:
        text = self._event.text
        analysis = EventAnalysis(context.outputs, self._event.root, self._counts_failed_runs)
        results = serialize_estimates({"exceed": {text: analysis.probability}})
        if self._has_tolerances:
            results["tolerances"] = {text: analyze_tolerances(analysis)}
        if (parts := split_threshold_event(text)) and self._shapes.keys() & parts[:2]:
            results["outputs"] = self._list_under_output(context.outputs, parts, analysis.probability)
        return results | _describe_failed_runs(analysis)

    def _list_under_output(
        self, outputs: SelectedOutputs, parts: Sequence[str], estimate: Estimate
    ) -> Results:
        entry_name, _, _, comparison, threshold = parts
        label = entry_name + comparison + threshold
        table = {"exceed": {label: estimate}}
        if self._shapes.get(entry_name):
            table = {"exceed_any": table["exceed"]}
            if not (self._counts_failed_runs and len(outputs.model.failures.failed)):
                output = select_outputs(outputs.model, outputs.inputs, outputs.seed, [entry_name])
                table = {"exceed": {label: _estimate_by_entry(output, comparison, threshold)}} | table
        # An entry is listed under its vector's name, unless it was selected by itself.
        name, _ = split_entry(entry_name, {**self._shapes, **outputs.layout.shapes})
        return {name: serialize_estimates(table)}


class Yield(Statistic):
    """The probability that all specifications are met, and that each one is."""

    def __init__(self, outputs: SelectedOutputs, counts_failed_runs: bool, has_tolerances: bool) -> None:
        self._problem = get_problem(outputs)
        if not self._problem.violations:
            raise UsageError(
                "--yield: the study has no specifications. Add 'specs: {NAME: y < 3.5}' to the config, run "
                "'uqrun fit' again, which repeats no run; or give --set 'specs.NAME=y < 3.5'."
            )
        self._counts_failed_runs, self._has_tolerances = counts_failed_runs, has_tolerances

    def compute(self, context: AnalysisContext) -> Results:
        rejection = analyze_rejection(context.outputs, self._problem, self._counts_failed_runs)
        results = serialize_estimates({"yield": rejection.probability.subtract_from(1)})
        results["specs"] = {}
        for name, analysis in zip(self._problem.violations, rejection.parts or [rejection], strict=True):
            # Each has its own integration error, which must not put one yield below that of all together.
            estimate = np.maximum(
                analysis.probability.subtract_from(1), [results["yield"], 0, results["yield"]]
            )
            results["specs"][name] = serialize_estimates({"yield": Estimate(*estimate)})
        if self._has_tolerances:
            results["tolerances"] = {"yield": analyze_tolerances(rejection, is_complemented=True)}
        return results | _describe_failed_runs(rejection)


def analyze_rejection(outputs: SelectedOutputs, problem: Problem, counts_failed_runs: bool) -> EventAnalysis:
    """Return the analysis of being out of specification. With several, its `parts` are their violations."""
    parts = [EventAnalysis(outputs, event.root, counts_failed_runs) for event in problem.violations.values()]
    return (
        EventAnalysis(outputs, problem.rejection.root, counts_failed_runs, parts) if parts[1:] else parts[0]
    )


def _describe_failed_runs(analysis: EventAnalysis) -> Results:
    return {"failed_as": "event"} if analysis.counts_failed_runs else {}


def _estimate_by_entry(output: SelectedOutputs, comparison: str, threshold_text: str) -> Estimate:
    sample, threshold = OutputSample(output), np.array(parse_number(threshold_text))
    # The rule of three, for the sample and for the runs.
    zero_count_bounds = np.maximum(3 / sample.size, output.zero_count_upper_bound)

    def count_fraction(values: FloatArray, _: slice) -> FloatArray:
        return np.mean(apply_function(comparison, values, threshold), axis=-1)

    by_replicate = sample.evaluate_statistic(lambda values, c: count_fraction(split_replicates(values), c))
    half_width = np.hypot(compute_qmc_half_width(by_replicate), zero_count_bounds)
    estimate = sample.estimate_changes(count_fraction).shift_by(by_replicate.mean(axis=0))
    return estimate.add_independent_error(half_width).clip_to_range(0, 1)
