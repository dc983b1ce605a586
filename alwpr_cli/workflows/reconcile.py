"""Reconciliation of a stored study with the current config, so that runs of different solvers never mix."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.config.distributions import Distribution
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.derivatives import parse_derivative
from alwpr_cli.core.runs import Result
from alwpr_cli.errors import UsageError
from alwpr_cli.execution.dependencies import find_changed_dependencies
from alwpr_cli.execution.digests import MISSING
from alwpr_cli.execution.environment import ENVIRONMENT_PREFIX
from alwpr_cli.execution.function_objects import STATE_PREFIX
from alwpr_cli.execution.workers.tracker import MODIFIED
from alwpr_cli.outputs.measurements import locate_measurements
from alwpr_cli.study.state import Run, StudyState, Update
from alwpr_cli.study.store import StudyStore, read_study, rename_to_backup
from alwpr_cli.workflows.dispatch import make_task
from alwpr_cli.workflows.observer import Observer
from alwpr_cli.workflows.setup import Setup

logger = logging.getLogger(__name__)

# The conflict policies, named after their options.
KEEP_RUNS = "keep-runs"
FRESH = "fresh"
# The figures in a study's history that belong to its events.
EVENT_DIAGNOSTICS = ("probability", "probability_error", "yield")


def parse_conflict_policy(keep_runs: bool, fresh: bool) -> str | None:
    if keep_runs and fresh:
        raise UsageError(f"--{KEEP_RUNS} and --{FRESH} contradict each other. Give one.")
    return KEEP_RUNS if keep_runs else FRESH if fresh else None


def list_differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Return a line `key: old -> new` for each key of the nested mappings whose value differs."""
    lines = []
    for key in dict.fromkeys([*old, *new]):
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            lines += list_differences(before, after, f"{prefix}{key}.")
        elif before != after and key.startswith(ENVIRONMENT_PREFIX):
            lines.append(f"{key}: {'added' if before is None else 'removed' if after is None else 'changed'}")
        elif before != after:
            texts = ["(not set)" if value is None else f"{value!s:.80}" for value in (before, after)]
            lines.append(f"{prefix}{key}: {texts[0]} -> {texts[1]}")
    return lines


@dataclass
class Changes:
    """The differences between a config and the one that a study was made with, as lines of text."""

    inputs: list[str]  # the runs cannot be kept
    input_order: list[str]
    solver: list[str]  # the runs may belong to another problem
    distribution: list[str]  # the runs are valid, but were selected for another distribution
    seed: list[str]
    readers: list[str]
    surrogate: list[str]
    goal: list[str]  # the model is valid, but its progress was assessed for another goal


def detect_changes(study: StudyState, setup: Setup) -> Changes:
    """Compare the stored `study` with the current `setup`."""
    old, new = _remove_units(study.settings), _remove_units(setup.config.to_json_data())

    def compare_sections(*keys: str) -> list[str]:
        return list_differences({key: old.get(key) for key in keys}, {key: new.get(key) for key in keys})

    sample_changes = {
        name: f"inputs.{name}: the numbers in its file changed"
        for name, sample in setup.inputs.samples.items()
        if not np.array_equal(sample, study.samples.get(name, sample))
    }
    point_changes = [line for name, line in sample_changes.items() if setup.config.inputs[name].field]
    old_columns, new_columns = (", ".join(config.columns) for config in (study.config, setup.config))
    input_order = list_differences({"order of the inputs": old_columns}, {"order of the inputs": new_columns})
    fingerprint = {
        key: value
        for key, value in setup.solver.get_fingerprint().items()
        if key in study.solver or not key.startswith(STATE_PREFIX)
    }
    # A function's outputs may be declared later, as for `valid_range`, which changes none of them.
    stored_names = study.raw_layout.shapes.keys() if study.raw_layout else None
    if "outputs" not in study.solver and stored_names == setup.config.output_sections.keys():
        fingerprint.pop("outputs", None)
    changed_files = find_changed_dependencies(study.dependencies, setup.config.source.directory)
    recorded_files = {name: study.dependencies[name] for name in changed_files}
    solver = list_differences(study.solver, fingerprint) + list_differences(recorded_files, changed_files)
    return Changes(
        inputs=list_differences(_get_input_signature(study.config), _get_input_signature(setup.config))
        or _list_removed_categories(study, setup.config) + point_changes,
        input_order=input_order,
        # A Dakota driver may read its parameters by position.
        solver=solver + (input_order if getattr(setup.config.solver, "protocol", None) else []),
        distribution=compare_sections("inputs", "correlations") + list(sample_changes.values()),
        seed=compare_sections("seed"),
        readers=list_differences(study.readers, setup.solver.get_reader_fingerprint()),
        surrogate=compare_sections("surrogate"),
        goal=compare_sections("calibrate", "specs", "derived")
        + ["the events"] * (study.config.sampling.events != setup.config.sampling.events)
        + ["the measurements"] * (study.measurements != setup.measurements),
    )


def format_changes(path: Path, changes: list[str]) -> str:
    return "\n  ".join([f"{path} was made with other settings:", *dict.fromkeys(changes)])


def _remove_units(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` without the inputs' units, which are labels that no result depends on."""
    return settings | {"inputs": {name: entry | {"unit": None} for name, entry in settings["inputs"].items()}}


def _get_input_signature(config: Config) -> dict[str, Any]:
    values: dict[str, Any] = {
        f"inputs.{name}.value": entry.categories[int(value)] if entry.categories else value
        for name, entry in config.inputs.items()
        if (value := entry.fixed_value) is not None
    }
    # A field's coefficients denote other values under any other setting.
    values |= {
        f"inputs.{name}": _describe_field(entry) for name, entry in config.inputs.items() if entry.field
    }
    return {"input columns": sorted(config.columns), "string inputs": sorted(config.categories), **values}


def _describe_field(entry: Distribution) -> dict[str, Any]:
    return entry.model_dump(exclude={"unit": True, "field": {"points", "columns"}}, exclude_none=True)


def _list_removed_categories(study: StudyState, config: Config) -> list[str]:
    """Return a line for each string that a run of `study` has, and that `config` no longer lists."""
    rows, columns = study.get_input_rows(study.runs), study.config.columns
    return [
        f"{column}: runs have the value '{labels[index]}', which is no longer listed"
        for column, labels in study.config.categories.items()
        for index in np.unique(rows[:, columns.index(column)]).astype(int)
        if labels[index] not in config.categories[column]
    ]


def create_store(path: Path, setup: Setup) -> StudyStore:
    """Create an empty study at `path`, after renaming any existing one."""
    if backup_path := rename_to_backup(path):
        logger.info("Kept the earlier files as %s.", backup_path.name)
    study = StudyState({})
    apply_config(study, setup)
    return StudyStore(path, study)


def open_store(path: Path, setup: Setup, conflict_policy: str | None, observer: Observer) -> StudyStore:
    """Resume or create the study at `path`, and import the config's `data` into it.

    Args:
        path: The study's HDF5 file.
        setup: The current config, inputs, solver and data.
        conflict_policy: KEEP_RUNS, FRESH, or None to prompt if a change may invalidate the runs.
        observer: Shows that prompt. If it cannot, UsageError is raised and nothing is modified.
    """
    can_resume = conflict_policy != FRESH and path.exists()
    store = _resume_study(path, setup, conflict_policy, observer) if can_resume else None
    store = store or create_store(path, setup)
    imported_keys = {_make_run_key(run.row, run.result) for run in store.study.runs if run.origin == "data"}
    for row, result in setup.data:
        if _make_run_key(row, result) not in imported_keys:
            store.study.set_result(store.study.add_run(row, "data"), result)
    if setup.measurements and store.study.layout:  # before a table that does not fit is stored
        locate_measurements(setup.measurements, setup.config, store.study.layout)
    store.write_checkpoint()
    return store


def _resume_study(path: Path, setup: Setup, policy: str | None, observer: Observer) -> StudyStore | None:
    """Return the stored study with the current config applied, or None if a new study must be created."""
    study = read_study(path)
    changes = detect_changes(study, setup)
    if changes.inputs:
        if any(study.get_status(run) == "done" for run in study.runs):
            _prompt_policy(path, changes.inputs, [FRESH], observer)
        return None
    design_changes = changes.input_order + changes.distribution + changes.seed
    conflicts = changes.solver + design_changes
    if conflicts and study.raw_layout is None:
        return None

    done_runs = [run for run in study.select_runs("done") if not run.is_imported]
    apply_config(study, setup)  # only in memory, so far
    outdated = [run for run in study.runs if changes.readers and run.result and not run.is_imported]
    reread_results = _reread_outputs(outdated, setup)
    if changes.solver:  # The earlier solver did not write the outputs that were added with the new one.
        reread_results = {run: result for run, result in reread_results.items() if not result.failure}
    if deleted_count := sum(run not in reread_results and not study.get_failure(run) for run in outdated):
        conflicts += [*changes.readers, f"{deleted_count} runs cannot be read again"]
    data_keys = {_make_run_key(row, result) for row, result in setup.data}
    imported = (run for run in study.runs if run.origin == "data")
    withdrawn = [run for run in imported if _make_run_key(run.row, run.result) not in data_keys]
    if row_count := sum(not study.get_failure(run) for run in withdrawn):
        conflicts.append(f"data: {row_count} rows were changed or removed (resuming drops their old values)")
    if conflicts and (policy or _prompt_policy(path, conflicts, [KEEP_RUNS, FRESH], observer)) == FRESH:
        return None

    if policy == KEEP_RUNS or conflicts:
        _accept_dependencies(study, setup)
    for run in study.select_runs(validation=True) if changes.solver or changes.distribution else []:
        run.origin = "inactive_validation"
    for run in withdrawn:
        study.set_result(run, Result(failure="the row is no longer in the data"))
        run.origin = "withdrawn"
    for run, result in reread_results.items():
        study.set_result(run, result)
    if changes.solver or changes.readers:
        _restrict_outputs(study, [*done_runs, *reread_results], setup.config, has_conflicts=bool(conflicts))
    for run in study.runs if changes.solver else []:
        # A call that the old solver had started must not be adopted by the new one.
        run.attempt += run.result is None
    if reread_results:
        study.grids = {}
        logger.info("The outputs changed, so %d run directories were read again.", len(reread_results))
    if changes.surrogate:
        logger.info("Fitting the same runs again, since this changed: %s", "; ".join(changes.surrogate))
    if reread_results or withdrawn or design_changes or changes.surrogate:
        study.discard_model()
    elif changes.goal and study.updates:
        for update in study.updates:  # Their probabilities are those of another event.
            update.diagnostics = {
                key: x for key, x in update.diagnostics.items() if key not in EVENT_DIAGNOSTICS
            }
        study.updates[-1] = Update(study.updates[-1].runs)
    logger.info("Resuming %s: %d runs are done.", path, study.count_by_status()["done"])
    return StudyStore(path, study)


def _accept_dependencies(study: StudyState, setup: Setup) -> None:
    """Make the current versions of the solver's files the recorded ones."""
    digests = study.dependencies | find_changed_dependencies(
        study.dependencies, setup.config.source.directory
    )
    study.dependencies = {
        name: digest for name, digest in digests.items() if digest not in (MISSING, MODIFIED)
    }


def _restrict_outputs(study: StudyState, kept_runs: list[Run], config: Config, has_conflicts: bool) -> None:
    """Restrict `study` to the outputs that all `kept_runs` have, so that no added output fails any run."""
    names = [set(run.result.values) for run in kept_runs if run.result and not run.result.failure]
    common = set.intersection(*names, set(config.outputs or names[0])) if names else set()
    last_kept_run = max((run.number for run in kept_runs), default=0)
    study.set_kept_outputs(sorted(filterfalse(parse_derivative, common)), last_kept_run)
    if study.kept_outputs and has_conflicts:
        message = "Only the outputs that the kept runs have are fitted: %s. For others, use --fresh."
        logger.info(message, ", ".join(study.kept_outputs))


def _prompt_policy(path: Path, conflicts: list[str], policies: list[str], observer: Observer) -> str:
    """Return the user's selection from `policies`, or raise UsageError if there is no terminal."""
    message = format_changes(path, conflicts)
    if policy := observer.prompt_choice(message, policies):
        return policy
    descriptions = {
        KEEP_RUNS: f"  --{KEEP_RUNS}   resumes with its runs, if they are still valid",
        FRESH: f"  --{FRESH}       starts a new study, and keeps the old one under another name",
    }
    options = [*(descriptions[policy] for policy in policies), "  --study PATH  starts a study at PATH"]
    raise UsageError("\n".join([message, "Nothing was changed. Choose one:", *options]))


def _reread_outputs(runs: list[Run], setup: Setup) -> dict[Run, Result]:
    results = {run: setup.solver.reread_outputs(make_task(run, setup.inputs)) for run in runs}
    return {run: result for run, result in results.items() if result is not None}


def _make_run_key(row: FloatArray, result: Result | None) -> tuple[bytes, frozenset[tuple[str, bytes]]]:
    values = result.values if result else {}
    return row.tobytes(), frozenset((name, value.tobytes()) for name, value in values.items())


def apply_config(study: StudyState, setup: Setup) -> None:
    """Store the config and the fingerprints of `setup` in `study`, which must have the same input columns."""
    if study.runs:
        indices = {column: index for index, column in enumerate(study.config.columns)}
        permutation = [indices[column] for column in setup.config.columns]
        for column, labels in study.config.categories.items():
            new_labels = setup.config.categories[column]
            for run in study.runs:
                run.row = run.row.copy()
                run.row[indices[column]] = new_labels.index(labels[int(run.row[indices[column]])])
        for run in study.runs:
            run.row = run.row[permutation]
    study.set_config(setup.config)
    study.config_path, study.categories = setup.config_path, setup.config.categories
    study.samples, study.coordinates = setup.inputs.samples, dict(setup.solver.get_coordinates())
    study.measurements = setup.measurements
    study.solver, study.readers = setup.solver.get_fingerprint(), setup.solver.get_reader_fingerprint()
