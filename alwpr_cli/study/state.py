"""A study in memory: its runs, the history of surrogate updates, and the events that change it."""

import math
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.core.arrays import FloatArray, State
from alwpr_cli.core.runs import SEED_NAME, Result
from alwpr_cli.core.secrets import redact_secrets
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.outputs.measurements import Measurements
from alwpr_cli.plugins import Coordinates
from alwpr_cli.study.grids import apply_grids, select_grids
from alwpr_cli.study.screening import Rejection, RunScreening
from alwpr_cli.study.stored_config import parse_stored_config, redact_config

# These strings are stored in studies.
Origin = Literal[
    "start", "adaptive", "given", "validation", "data", "withdrawn", "told", "inactive_validation"
]
Status = Literal["done", "failed", "pending"]

# A surrogate cannot estimate the variance of an output from fewer runs.
MIN_TRAINING_RUN_COUNT = 2


@dataclass(slots=True, eq=False)
class Run:
    number: int  # from 1
    row: FloatArray  # (column_count,): the input values; in a categorical column, an index of its categories
    origin: Origin
    result: Result | None = None
    attempt: int = 0  # the number of failed solver calls before the latest
    calls: int = 1  # the number of solver calls that count against `max_runs`
    fidelity: int | None = None  # an index of `StudyState.fidelity_levels`
    cost: float = 1.0  # of one solver call, in calls at the highest fidelity level

    @property
    def is_imported(self) -> bool:
        return self.origin in ("data", "withdrawn", "told")

    @property
    def is_validation(self) -> bool:
        return self.origin in ("validation", "inactive_validation")


@dataclass
class Update:
    """One update of the surrogate: the numbers of the runs that it added, and the resulting estimates."""

    runs: list[int]
    errors: dict[str, float] = field(default_factory=dict)  # RMS error / std, by output
    bound: float = math.inf  # an upper bound on `errors`
    evidence: str = ""  # how `errors` was estimated
    diagnostics: dict[str, float] = field(default_factory=dict)
    goal_error: float = math.inf  # the error of the sampling goal, which `sampling.tolerance` limits
    behaviours: list[str] = field(default_factory=list)  # sentences on floors, noise and failure regions


def encode_update(update: Update) -> dict[str, Any]:
    """Return the JSON data of `update`, as the journal and the HDF5 file store it."""
    return {
        "runs": update.runs,
        "errors": update.errors,
        "bound": update.bound,
        "evidence": update.evidence,
        "diagnostics": update.diagnostics,
        "goal_error": update.goal_error,
        "behaviours": update.behaviours,
    }


def decode_update(data: Mapping[str, Any]) -> Update:
    """Invert `encode_update`."""
    return Update(
        data["runs"],
        data["errors"],
        data["bound"],
        data["evidence"],
        data["diagnostics"],
        data["goal_error"],
        data["behaviours"],
    )


@dataclass(frozen=True)
class JournalEvent:
    """A change to a study. `StudyStore` creates events, and `StudyState.apply_event` interprets them."""

    kind: Literal["add", "result", "retry", "update", "stop"]
    payload: dict[str, Any]  # JSON data
    arrays: Mapping[str, FloatArray] = field(default_factory=dict)


@dataclass
class StudyState:
    settings: dict[str, Any]  # the config as JSON data, with digests in `solver.environment`
    config_text: str = ""
    config_path: str = ""  # relative to the study's directory; empty in format 1
    samples: dict[str, FloatArray] = field(default_factory=dict)  # arrays read from the config's files
    measurements: Measurements | None = None  # of `calibrate`, as the last fit read them
    solver: dict[str, str] = field(default_factory=dict)  # the fingerprint of the solver
    readers: dict[str, str] = field(default_factory=dict)  # the fingerprint of the output readers
    dependencies: dict[str, str] = field(default_factory=dict)  # digest of each file that the solver read
    kept_outputs: list[str] = field(default_factory=list)  # if any, all other outputs are stored but ignored
    last_kept_run: int = 0  # the number of the last run that precedes the choice of `kept_outputs`
    coordinates: dict[str, Coordinates] = field(default_factory=dict)
    grids: dict[str, FloatArray] = field(default_factory=dict)  # of the waveforms, by the name of the axis
    categories: dict[str, list[str]] = field(default_factory=dict)  # the labels of each categorical column
    fidelity_levels: list[str | float] = field(default_factory=list)
    journal_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    event_count: int = 0
    runs: list[Run] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    model: State | None = None  # a cache of the surrogate, which may lag behind `updates`
    stop: str = ""  # the stop reason of the last fit; empty during a fit, and after a kill
    # The following fields are not stored.
    is_journal_missing: bool = False  # the HDF5 file was read without the journal that continues it
    secrets: list[str] = field(default_factory=list, repr=False)  # the known values of `solver.environment`
    # The `_screening.revision` that `_layout` is for, and whether `grids` was updated at that revision.
    _layout_key: tuple[int, bool] | None = None
    _layout: OutputLayout | None = None

    @cached_property
    def config(self) -> Config:
        """The config of `set_config`; otherwise the stored one, which cannot be used to run the solver."""
        return parse_stored_config(self.settings)

    @cached_property
    def _screening(self) -> RunScreening:
        screening, self._layout_key = RunScreening(self.config, self.kept_outputs, self.last_kept_run), None
        for run in self.runs:
            screening.register_result(run.number, run.result, run.is_imported, run.is_validation)
        return screening

    def set_config(self, config: Config) -> None:
        """Replace the study's config."""
        if self.grids and config.axis_names != self.config.axis_names:
            self.grids = {}
        self.set_settings(config.to_json_data(), config.source.text)
        self.config = config
        self.__dict__.pop("_screening", None)

    def set_kept_outputs(self, names: list[str], last_kept_run: int) -> None:
        """Restrict `layout` to the outputs `names`, or remove the restriction if there are none."""
        self.kept_outputs, self.last_kept_run = names, last_kept_run
        self.__dict__.pop("_screening", None)

    def set_settings(self, settings: dict[str, Any], config_text: str) -> None:
        """Set the stored form of the config, and move the values of `solver.environment` to `secrets`."""
        self.settings, self.config_text, secrets = redact_config(settings, config_text)
        self.secrets = [*self.secrets, *secrets]

    def redact_result(self, result: Result) -> Result:
        """Return `result` without `secrets` in its failure and details, which quote the solver's output."""
        if not (self.secrets and (result.failure or result.details)):
            return result
        failure, details = (redact_secrets(text, self.secrets) for text in (result.failure, result.details))
        return replace(result, failure=failure, details=details)

    @property
    def uses_seed(self) -> bool:
        """Whether the solver takes a random seed for each run, and so is stochastic."""
        return SEED_NAME in self.solver

    @property
    def raw_layout(self) -> OutputLayout | None:
        """The most frequent outputs, with the axes and before resampling; None before the first good run."""
        return self._screening.schema.layout

    @property
    def layout(self) -> OutputLayout | None:
        """The outputs that the surrogate models, with waveforms on `grids`; None like `raw_layout`."""
        raw_layout, revision = self.raw_layout, self._screening.revision
        if raw_layout is None or not self.config.axis_names:
            return raw_layout
        if self._layout_key is None or self._layout_key[0] != revision:
            grids = self.grids or self._select_grids()  # provisional until `update_grids` is called
            self._layout, self._layout_key = apply_grids(self.config, raw_layout, grids), (revision, False)
        return self._layout

    def update_grids(self) -> None:
        """Adapt `grids` to the runs that are done. If `layout` changes, the model must be discarded."""
        if not (self.config.axis_names and self.raw_layout):
            return
        if self._layout_key != (key := (self._screening.revision, True)):
            self.grids = self._select_grids()
            self._layout, self._layout_key = apply_grids(self.config, self.raw_layout, self.grids), key

    def _select_grids(self) -> dict[str, FloatArray]:
        assert self.raw_layout
        runs = [run.result.values for run in self.select_runs("done") if run.result]
        previous = self.grids if self.updates else {}
        return select_grids(self.config, self.raw_layout, runs, previous, len(self.training_runs))

    def find_varying_output(self) -> tuple[str, list[int]] | None:
        """Return an output without `over` whose length varies between runs, and its sorted lengths."""
        return self._screening.schema.find_varying_output()

    def _get_rejection(self, run: Run) -> Rejection | None:
        if (result := run.result) is None:
            return None
        return (
            Rejection(result.failure) if result.failure else self._screening.get_rejection(run.number, result)
        )

    def get_failure(self, run: Run) -> str:
        """Return the cause of the failure of `run`, or "" if it is done or pending."""
        return rejection.cause if (rejection := self._get_rejection(run)) else ""

    def is_invalid(self, run: Run) -> bool:
        """Return whether `run` failed, except as an outlier, which takes a pass over all runs."""
        result = run.result
        return bool(result and (result.failure or self._screening.find_invalidity(run.number, result)))

    def describe_failure(self, run: Run) -> str:
        """Return `get_failure`, with the value that was rejected."""
        cause, evidence = self._get_rejection(run) or ("", "")
        return f"{cause} ({evidence})" if evidence else cause

    def format_failure(self, run: Run) -> str:
        """Return the cause of the failure of `run`, with its directory, command and output."""
        details = run.result.details if run.result else ""
        return f"Run {run.number}: {self.describe_failure(run)}\n{details}".strip()

    def get_status(self, run: Run) -> Status:
        return "pending" if run.result is None else "failed" if self.get_failure(run) else "done"

    def select_runs(self, status: Status | None = None, validation: bool = False) -> list[Run]:
        """Return the runs with `status` (any, if None): the validation runs, or else those for training."""
        origins = ("validation",) if validation else ("start", "adaptive", "given", "data", "told")
        runs = (run for run in self.runs if run.origin in origins)
        return [run for run in runs if status is None or self.get_status(run) == status]

    def count_by_status(self) -> dict[str, int]:
        counts = Counter(map(self.get_status, self.select_runs()))
        return {"done": counts["done"], "failed": counts["failed"], "pending": counts["pending"]}

    @property
    def call_count(self) -> int:
        """The number of solver calls that count against `max_runs`, including pending ones."""
        return sum(run.calls for run in self.runs)

    @property
    def training_runs(self) -> list[Run]:
        """The runs that the surrogate was trained on, in the order of the updates."""
        return [self.runs[number - 1] for update in self.updates for number in update.runs]

    def get_input_rows(self, runs: Iterable[Run]) -> FloatArray:
        """Return the inputs of `runs`, of shape (run_count, column_count)."""
        return np.array([run.row for run in runs]).reshape(-1, len(self.config.columns))

    def get_output_rows(self, runs: list[Run]) -> FloatArray:
        """Return the outputs of `runs`, of shape (run_count, layout.size).

        They are NaN unless a run is done, and past the end of a waveform that the surrogate was not given.
        """
        layout = self.layout or OutputLayout({})
        values = np.full((len(runs), layout.size), np.nan)
        for row, run in zip(values, runs, strict=True):
            if run.result is not None and not self.get_failure(run):
                row[:] = layout.to_row(run.result.values)
        return values

    def add_run(self, row: FloatArray, origin: Origin) -> Run:
        """Append a pending run with the inputs `row`, of shape (column_count,)."""
        call_count = int(origin not in ("data", "told", "validation", "inactive_validation"))
        self.runs.append(Run(len(self.runs) + 1, row, origin, calls=call_count))
        return self.runs[-1]

    def set_result(self, run: Run, result: Result | None) -> None:
        """Set the result of `run`, or make it pending if `result` is None."""
        self._screening.register_result(run.number, result, run.is_imported, run.is_validation)
        run.result = result and self.redact_result(result)

    def discard_model(self) -> None:
        """Discard the surrogate, so that it is retrained in the same batches on the runs that are done."""
        batches = [
            [number for number in update.runs if self.get_status(self.runs[number - 1]) == "done"]
            for update in self.updates
        ]
        while len(batches) > 1 and len(batches[0]) < MIN_TRAINING_RUN_COUNT:
            batches[:2] = [batches[0] + batches[1]]
        is_trainable = batches and len(batches[0]) >= MIN_TRAINING_RUN_COUNT
        self.model, self.updates = None, [Update(batch) for batch in batches if batch] if is_trainable else []

    def apply_event(self, event: JournalEvent) -> None:
        """Apply `event` to the state in memory."""
        payload = event.payload
        match event.kind:
            case "add":
                for index, row in enumerate(event.arrays["rows"]):
                    run = self.add_run(row, payload["origin"])
                    if "fidelity" in payload:
                        run.fidelity = payload["fidelity"][index]
                    if "cost" in payload:
                        run.cost = payload["cost"][index]
            case "result":
                result = Result(
                    dict(event.arrays), payload["failure"], payload["details"], payload["seconds"]
                )
                run = self.runs[payload["run"] - 1]
                self.set_result(run, result)
                run.cost = payload.get("cost", run.cost)
                for name, digest in payload.get("dependencies", {}).items():
                    self.dependencies.setdefault(name, digest)
            case "retry":
                for run in (self.runs[number - 1] for number in payload["runs"]):
                    self.set_result(run, None)
                    run.attempt += 1
                    run.calls += payload["charged"]
                if any(run.result is None for run in self.training_runs):  # rejected after it was fitted
                    self.discard_model()
            case "update":
                self.updates.append(decode_update(payload))
            case "stop":
                self.stop = payload["reason"]
        self.event_count += 1
