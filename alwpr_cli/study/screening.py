"""The verdict on each run whose solver reported success. Its values stay stored, so a verdict can change.

A verdict is a function of the config and the stored results, whatever their order of arrival.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.config.solver import OutputSection
from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray
from alwpr_cli.core.derivatives import parse_derivative
from alwpr_cli.core.runs import Result
from alwpr_cli.outputs.outliers import (
    END_TOLERANCE,
    MAX_MAGNITUDE,
    MIN_SUSPECT_MAGNITUDE,
    find_diverged,
    find_truncated,
)
from alwpr_cli.outputs.waveforms import find_axis_error
from alwpr_cli.study.output_schema import OutputSchemaInference


class Rejection(NamedTuple):
    cause: str  # the same for every run that fails in this way, so that `status` can count them
    evidence: str = ""  # this run's value


class RunScreening:
    """Judges runs by the config's limits, by the most frequent layout, and by the other runs. Thread-safe.

    The arguments are those of `OutputSchemaInference`.
    """

    def __init__(self, config: Config, kept_outputs: list[str], last_kept_run: int) -> None:
        self.schema = OutputSchemaInference(config, kept_outputs, last_kept_run)
        self.revision = 0  # the number of registered results
        self._kept_outputs, self._sections = set(kept_outputs), config.output_sections
        self._axis_names = set(config.axis_names.values())
        self._lock = threading.Lock()
        self._invalid_runs: dict[int, Rejection] = {}
        self._outliers: dict[str, dict[int, Rejection]] | None = None  # by output; None when outdated
        self._validation_runs: set[int] = set()
        # By output and run: the largest magnitude, or the range of an axis.
        self._magnitudes: dict[str, dict[int, float]] = defaultdict(dict)
        self._ranges: dict[str, dict[int, tuple[float, float]]] = defaultdict(dict)
        self._suspect_outputs: set[str] = set()  # those with a magnitude that is worth the test

    def register_result(
        self, run_number: int, result: Result | None, is_imported: bool, is_validation: bool
    ) -> None:
        """Judge the new `result` of a run, which replaces any earlier one."""
        values = {
            name: value
            for name, value in (result.values.items() if result and not result.failure else ())
            if not parse_derivative(name) and (name in self._kept_outputs or not self._kept_outputs)
        }
        extremes = {
            name: (float(value.min()), float(value.max())) if value.ndim else (float(value), float(value))
            for name, value in values.items()
        }
        # A table may have further columns, which are no output of a solver that declares none.
        names = (name for name in values if name in self._sections or not is_imported)
        rejection = next(filter(None, (self._check_output(n, values, *extremes[n]) for n in names)), None)
        with self._lock:
            self._invalid_runs.pop(run_number, None)
            for magnitudes in self._magnitudes.values():
                magnitudes.pop(run_number, None)
            for ranges in self._ranges.values():
                ranges.pop(run_number, None)
            if is_validation:
                self._validation_runs.add(run_number)
            if rejection:
                self._invalid_runs[run_number] = rejection
            for name, (lowest, highest) in () if rejection else extremes.items():
                section = self._sections.get(name)
                if name in self._axis_names:
                    if not (section and section.span):
                        self._ranges[name][run_number] = lowest, highest
                elif not (section and section.valid_range):
                    magnitude = self._magnitudes[name][run_number] = max(-lowest, highest)
                    if magnitude >= MIN_SUSPECT_MAGNITUDE:
                        self._suspect_outputs.add(name)
            self.schema.register_result(run_number, None if rejection else result, is_imported)
            self._outliers = None
            self.revision += 1

    def find_invalidity(self, run_number: int, result: Result) -> Rejection | None:
        """Like `get_rejection`, but without the tests for outliers."""
        if rejection := self._invalid_runs.get(run_number):
            return rejection
        return Rejection(mismatch) if (mismatch := self.schema.get_mismatch(run_number, result)) else None

    def get_rejection(self, run_number: int, result: Result) -> Rejection | None:
        """Return why the registered `result` of a run, which has no `failure`, counts as failed."""
        if rejection := self.find_invalidity(run_number, result):
            return rejection
        if (outliers := self._outliers) is None:
            with self._lock:
                outliers = self._outliers = self._find_outliers()
        for rejections in outliers.values():
            if run_number in rejections:
                return rejections[run_number]
        return None

    def _check_output(
        self, name: str, values: Mapping[str, FloatArray], lowest: float, highest: float
    ) -> Rejection | None:
        """Judge the output `name`, whose extremes are `lowest` and `highest`, by its own run."""
        value = values[name]
        if (section := self._sections.get(name)) and (
            rejection := _check_limits(name, section, value, lowest, highest)
            or self._check_length(name, section, values)
        ):
            return rejection
        if (magnitude := max(-lowest, highest)) > MAX_MAGNITUDE:
            cause = f"output '{name}' diverged: its magnitude is above {MAX_MAGNITUDE:g}"
            return Rejection(cause, f"magnitude {magnitude:g}")
        if name in self._axis_names and (cause := find_axis_error(name, value)):
            return Rejection(cause)
        return None

    @staticmethod
    def _check_length(
        name: str, section: OutputSection, values: Mapping[str, FloatArray]
    ) -> Rejection | None:
        size = values[name].size
        if section.size and section.index is None and size != section.size:
            return Rejection(f"output '{name}' has the wrong length: {size} values instead of {section.size}")
        if section.over and section.over not in values:
            return Rejection(f"output '{section.over}' is missing")
        if section.over and size != (step_count := values[section.over].size):
            cause = f"output '{name}' and its axis '{section.over}' differ in length"
            return Rejection(cause, f"{size} and {step_count} values")
        return None

    def _find_outliers(self) -> dict[str, dict[int, Rejection]]:
        outliers: dict[str, dict[int, Rejection]] = defaultdict(dict)
        for name in self.schema.layout.shapes if self.schema.layout else ():
            if name in self._suspect_outputs:
                numbers, is_reference = self._list_runs(self._magnitudes[name])
                magnitudes = np.fromiter(self._magnitudes[name].values(), float)
                cause = (
                    f"output '{name}' diverged or is a sentinel, far beyond the other runs; "
                    f"if such values are real, set outputs.{name}.valid_range"
                )
                for index in np.flatnonzero(find_diverged(magnitudes, is_reference)):
                    outliers[name][int(numbers[index])] = Rejection(cause, f"magnitude {magnitudes[index]:g}")
            elif self._ranges.get(name):
                numbers, is_reference = self._list_runs(self._ranges[name])
                ranges = np.array([*self._ranges[name].values()])
                cause = (
                    f"the run is truncated: it covers far less of '{name}' than the other runs; "
                    f"if such runs are complete, set outputs.{name}.span"
                )
                for index in np.flatnonzero(find_truncated(ranges, is_reference)):
                    outliers[name][int(numbers[index])] = Rejection(
                        cause, _format_range(name, *ranges[index])
                    )
        return outliers

    def _list_runs(self, table: Mapping[int, object]) -> tuple[IntArray, BoolArray]:
        """Return the run numbers in `table`, and which of them are evidence on other runs."""
        numbers = np.fromiter(table, int)
        return numbers, ~np.isin(numbers, list(self._validation_runs))


def _check_limits(
    name: str, section: OutputSection, value: FloatArray, lowest: float, highest: float
) -> Rejection | None:
    if section.valid_range:
        lower, upper = section.valid_range
        lower, upper = -math.inf if lower is None else lower, math.inf if upper is None else upper
        if lowest < lower or highest > upper:
            index = int(value.argmin() if lowest < lower else value.argmax())
            evidence = f"{name}{f'[{index}]' if value.ndim else ''} = {value.flat[index]:g}"
            return Rejection(f"output '{name}' is outside its valid_range [{lower:g}, {upper:g}]", evidence)
    if section.span:
        start, end = section.span
        if max(lowest - start, end - highest) > END_TOLERANCE * (end - start):
            cause = f"the run is truncated: '{name}' does not cover its span [{start:g}, {end:g}]"
            return Rejection(cause, _format_range(name, lowest, highest))
    return None


def _format_range(name: str, lowest: float, highest: float) -> str:
    return f"{name} from {lowest:g} to {highest:g}"
