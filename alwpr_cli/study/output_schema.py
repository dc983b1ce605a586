"""Inference of a study's output names and shapes by majority vote, since any one run may be truncated."""

from bisect import bisect, bisect_left
from collections import Counter

from alwpr_cli.config import Config
from alwpr_cli.core.derivatives import InvalidDerivativeError, Shape, parse_derivative, validate_derivative
from alwpr_cli.core.runs import Result
from alwpr_cli.outputs.layout import OutputLayout

type Schema = frozenset[tuple[str, Shape]]

# In the layout, the shape of a waveform and of its axis, whose length may differ between runs.
ANY_LENGTH = (0,)
# Truncation is rare and only shortens an output. So its length varies if this many runs exceed the usual one,
MIN_LONGER_RUN_COUNT = 2
# or if more than that, and at least this fraction of the runs, fall short of it.
MIN_SHORTER_RUN_FRACTION = 0.4


class OutputSchemaInference:
    """Select the most frequent output layout among the solver's runs; in a tie, the largest.

    If `kept_outputs` is not empty, other outputs are ignored. The runs after `last_kept_run` are then those
    of a changed solver, and outvote the earlier runs on which of those outputs still exist.
    """

    def __init__(self, config: Config, kept_outputs: list[str], last_kept_run: int) -> None:
        self._kept_outputs, self._last_kept_run = set(kept_outputs), last_kept_run
        self.layout: OutputLayout | None = None
        self._input_shapes = config.input_shapes
        self._counts_imported_runs = config.solver is None
        self._series_names = {*config.axis_names, *config.axis_names.values()}
        self._schemas_by_run: dict[int, Schema] = {}
        self._schema_counts: Counter[Schema] = Counter()
        self._kept_schema_counts: Counter[Schema] = Counter()  # of the runs up to `last_kept_run`
        # The lowest-numbered run with a schema determines the order of its outputs.
        self._first_occurrences: dict[Schema, tuple[int, OutputLayout]] = {}
        self._imported_run_numbers: set[int] = set()
        self._mismatch_cache: dict[int, str] = {}

    def register_result(self, run_number: int, result: Result | None, is_imported: bool) -> None:
        """Update `layout` with the new `result` of a run, which replaces any earlier one."""
        self._mismatch_cache.pop(run_number, None)
        if is_imported:
            self._imported_run_numbers.add(run_number)
        is_kept = bool(self._kept_outputs) and run_number <= self._last_kept_run
        if previous := self._schemas_by_run.pop(run_number, None):
            self._schema_counts -= Counter([previous])
            self._kept_schema_counts -= Counter({previous: is_kept})
        if result is not None and not result.failure and (self._counts_imported_runs or not is_imported):
            shapes = {
                name: ANY_LENGTH if name in self._series_names else value.shape
                for name, value in result.values.items()
                if not parse_derivative(name) and (name in self._kept_outputs or not self._kept_outputs)
            }
            if shapes:
                schema = self._schemas_by_run[run_number] = frozenset(shapes.items())
                self._schema_counts[schema] += 1
                self._kept_schema_counts[schema] += is_kept
                if schema not in self._first_occurrences or run_number < self._first_occurrences[schema][0]:
                    self._first_occurrences[schema] = run_number, OutputLayout(shapes)
        selected = max(self._schema_counts, key=self._get_sort_key, default=None)
        layout = self._first_occurrences[selected][1] if selected else None
        if layout is not self.layout:
            self.layout, self._mismatch_cache = layout, {}

    def find_varying_output(self) -> tuple[str, list[int]] | None:
        """Return an output whose length varies too often for truncation, and its sorted lengths."""
        for name, expected in self.layout.sizes.items() if self.layout else ():
            sizes = sorted(
                size
                for schema, count in self._schema_counts.items()
                if (size := self._first_occurrences[schema][1].sizes.get(name)) is not None
                for _ in range(count)
            )
            shorter_count, longer_count = bisect_left(sizes, expected), len(sizes) - bisect(sizes, expected)
            if longer_count >= MIN_LONGER_RUN_COUNT or (
                shorter_count > MIN_LONGER_RUN_COUNT
                and shorter_count >= MIN_SHORTER_RUN_FRACTION * len(sizes)
            ):
                return name, sizes
        return None

    def _get_sort_key(self, schema: Schema) -> tuple[int, int, int, int]:
        run_number, layout = self._first_occurrences[schema]
        count, kept_counts = self._schema_counts[schema], self._kept_schema_counts
        suits_kept_runs = any(schema <= kept for kept, kept_count in kept_counts.items() if kept_count)
        return count - kept_counts[schema] if suits_kept_runs else 0, count, layout.size, -run_number

    def get_mismatch(self, run_number: int, result: Result) -> str:
        """Return how the values of a run's `result` differ from `layout`, or "" if they conform."""
        cache = self._mismatch_cache  # another thread may replace the attribute
        if run_number not in cache:
            cache[run_number] = self._find_mismatch(result, run_number in self._imported_run_numbers)
        return cache[run_number]

    def _find_mismatch(self, result: Result, is_imported: bool) -> str:
        if (layout := self.layout) is None:
            return "" if is_imported and result.values else "the run gave no output"
        for name, expected in layout.sizes.items():
            if name not in result.values:
                return f"output '{name}' is missing"
            if (size := result.values[name].size) != expected and name not in self._series_names:
                return f"output '{name}' has the wrong length: {size} values where other runs have {expected}"
        # A table of earlier runs may have more columns than the solver has outputs.
        allows_extra_outputs = is_imported or self._kept_outputs
        for name in (
            () if allows_extra_outputs else (name for name in result.values if name not in layout.sizes)
        ):
            if not (names := parse_derivative(name)):
                return f"'{name}' is not an output of the other runs"
            series_shapes = {
                key: result.values[key].shape for key in self._series_names & layout.sizes.keys()
            }
            try:
                output_shapes = {**layout.shapes, **series_shapes}
                validate_derivative(*names, result.values[name].shape, output_shapes, self._input_shapes)
            except InvalidDerivativeError as error:
                return str(error)
        return ""
