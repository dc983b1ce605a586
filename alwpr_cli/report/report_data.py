"""The statistics that a report shows, computed once for all its topics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from alwpr_cli.analysis.derived_outputs import select_outputs
from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.expression_model import get_problem
from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.analysis.protocol import Results
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.analysis.statistics import StatisticsRequest, compute_statistics
from alwpr_cli.config.events import split_entry
from alwpr_cli.config.expressions import Call, Name, Node, Number
from alwpr_cli.config.problem import Event, compile_event, list_thresholds
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.errors import UsageError
from alwpr_cli.outputs.derived import append_quantities
from alwpr_cli.report.overview import Overview, compute_distributions
from alwpr_cli.study.lock import is_study_locked
from alwpr_cli.study.summary import get_status

# With figures for more outputs the page is too long to read. The tables list all outputs.
MAX_PLOTTED_OUTPUT_COUNT = 6
# The keys of the sensitivities, of which the last that exists ranks the inputs.
SENSITIVITY_KEYS = ("sobol_first", "sobol_total", "shapley")


@dataclass(frozen=True)
class Question:
    """An event whose probability the page gives, or the violation of the specifications."""

    key: str  # in `statistics["tolerances"]`: the event's text, or "yield"
    label: str  # of the number that answers it
    event: Event
    parts: dict[str, Event]  # the events whose limit states are drawn, by label
    probability: float  # of `event`


class ReportData:
    def __init__(
        self, fitted: FittedStudy, path: Path, request: StatisticsRequest, entry_names: Sequence[str] = ()
    ) -> None:
        """Compute `request` for the study at `path`. `entry_names`, such as `u[12]`, get figures."""
        self.fitted, self.study, self.model = fitted, fitted.study, fitted.model
        self.config, self.path, self.request = fitted.study.config, path, request
        overview = Overview(request.sobol)
        # The tree of `uqrun stats --json`.
        self.statistics = compute_statistics(fitted, replace(request, sobol=False, pdf=False), [overview])
        self.context = overview.context
        self.problem = get_problem(self.context.outputs)
        # The outputs, followed by the derived quantities.
        self.layout = append_quantities(self.model.layout, self.problem.scope.definitions)
        for name in entry_names:
            output_name, index = split_entry(name, self.layout.shapes)
            if index is None and self.layout.shapes[output_name]:
                raise UsageError(f"--entry {name}: it is a vector. Name one entry, as in '{name}[0]'.")
        self._entry_names = entry_names
        self.validation_runs = fitted.study.select_runs("done", validation=True)

    @cached_property
    def status(self) -> dict[str, Any]:
        """What `uqrun status --json` prints."""
        return get_status(self.study, is_study_locked(self.path))

    @cached_property
    def questions(self) -> list[Question]:
        questions, problem = [], self.problem
        for text, probability in self.statistics.get("exceed", {}).items():
            event = compile_event(text, problem.scope)
            questions.append(Question(text, f"P({text})", event, {text: event}, probability))
        if "yield" in self.statistics:
            probability = 1 - self.statistics["yield"]
            questions.append(Question("yield", "Yield", problem.rejection, problem.violations, probability))
        return questions

    @cached_property
    def thresholds(self) -> dict[str, list[float]]:
        """The numbers that the questions compare each output or entry with."""
        thresholds: dict[str, list[float]] = {}
        for question in self.questions:
            for name, value in list_thresholds(question.event, self.problem.scope):
                thresholds[name] = sorted({*thresholds.get(name, ()), value})
        return thresholds

    @cached_property
    def varying_names(self) -> list[str]:
        """The selected outputs and entries that are not constant; first those that the questions name."""
        results, named = self.statistics["outputs"], {name.partition("[")[0] for name in self.thresholds}
        # Unlike its std, the skewness of a constant is undefined even with rounding error.
        names = [name for name in results if np.isfinite(results[name].get("skewness", np.nan)).any()]
        return sorted(names, key=lambda name: name not in self.thresholds and name not in named)

    @property
    def plotted_names(self) -> list[str]:
        return self.varying_names[:MAX_PLOTTED_OUTPUT_COUNT]

    @property
    def vector_names(self) -> list[str]:
        return [name for name in self.plotted_names if self.layout.sizes.get(name, 1) > 1]

    @cached_property
    def distributions(self) -> dict[str, Results]:
        """The "pdf" and the "quantiles" of each scalar or entry that has figures, by name."""
        names = list(self._entry_names)
        for name in () if names else self.plotted_names:
            entries = [entry for entry in self.thresholds if entry.startswith(f"{name}[")]
            names += entries[:MAX_PLOTTED_OUTPUT_COUNT] or [self.select_entry(name)[0]]
        results = compute_distributions(self.select_outputs(*names)) if names else {}
        return {name: results[name] for name in names if name in results}

    def select_outputs(self, *names: str) -> SelectedOutputs:
        """Return any outputs, derived quantities or entries, under the distribution of `statistics`."""
        outputs = self.context.outputs
        return select_outputs(outputs.model, outputs.inputs, outputs.seed, names)

    def select_entry(self, name: str) -> tuple[str, int]:
        """Return the name and the index of the entry of output `name` with the largest std."""
        std = self.statistics["outputs"][name]["std"]
        index = int(np.argmax(np.nan_to_num(std)))
        return f"{name}[{index}]" if np.ndim(std) else name, index

    def get_sensitivities(self, name: str) -> dict[str, dict[str, Estimate]]:
        """Return each kind of sensitivity of an output or an entry by input, the most influential first."""
        outputs = self.statistics["outputs"]
        output_name, index = (name, None) if name in outputs else split_entry(name, self.layout.shapes)
        results = outputs.get(output_name, {})
        suffix = "_aggregate" if index is None and self.layout.shapes.get(output_name) else ""
        table = {
            key: {
                input_name: Estimate.from_results(results, key + suffix, input_name).select_entries(
                    index or 0
                )
                for input_name in results[key]
            }
            for key in SENSITIVITY_KEYS
            if key in results
        }
        ranking = next(reversed(table.values()), {})
        names = sorted(ranking, key=lambda input_name: -float(np.nan_to_num(ranking[input_name].value)))
        return {key: {n: estimates[n] for n in names} for key, estimates in table.items()}

    def rank_inputs(self, name: str) -> dict[str, Estimate]:
        """Return the total Sobol indices or the Shapley effects of an output or an entry, largest first."""
        return next(reversed(self.get_sensitivities(name).values()), {})

    def get_unit(self, name: str) -> str:
        """Return the unit of an input, an output or an entry such as `u[12]`; "" if it has none."""
        return self._units.get(name) or self._units.get(name.rpartition("[")[0], "")

    @cached_property
    def _units(self) -> dict[str, str]:
        """The config's units, and those of the derived quantities that follow from them."""
        units, axis_names = self.config.units, self.layout.axis_names

        def infer_unit(node: Node) -> str:
            match node:
                case Name(name):
                    return units.get(name, "")
                case Call("max" | "min" | "mean" | "abs" | "at" | "[]" | "+" | "-", operands):
                    operands = operands[:1] if node.function == "at" else operands
                    found = {infer_unit(operand) for operand in operands if not isinstance(operand, Number)}
                    return found.pop() if len(found) == 1 else ""
                case Call("first_crossing" | "last_crossing", (Name(name), *_)):
                    return units.get(axis_names.get(name, ""), "")
            return ""

        return {name: infer_unit(e.root) for name, e in self.problem.scope.definitions.items()} | units

    def format_name(self, name: str) -> str:
        """Return `name`, but an entry of a waveform by its time, as in "v at t = 0.002 s"."""
        output_name, _, index = name.removesuffix("]").rpartition("[")
        if name in self.layout.shapes or output_name not in self.layout.axes:
            return name
        axis_name, time = self.layout.axis_names[output_name], self.layout.axes[output_name][int(index)]
        return f"{output_name} at {axis_name} = {time:.4g} {self.get_unit(axis_name)}".rstrip()

    def format_label(self, name: str) -> str:
        """Return `name` with its unit, as in "R (ohm)", for an axis or a row."""
        return self.format_name(name) + (f" ({unit})" if (unit := self.get_unit(name)) else "")

    def get_curve_axis(self, name: str) -> tuple[FloatArray, str]:
        """Return the (size,) positions of the entries of the vector `name`, and their label."""
        if name in self.layout.axes:
            return self.layout.axes[name], self.format_label(self.layout.axis_names[name])
        if coordinates := self.study.coordinates.get(name):
            return coordinates.points[:, 0], coordinates.label
        return np.arange(self.layout.sizes[name], dtype=float), "entry"
