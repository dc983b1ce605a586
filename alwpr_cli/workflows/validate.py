"""`validate`: new solver runs that test the surrogate, and are never used to train it."""

import logging
from contextlib import closing
from pathlib import Path

import numpy as np

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.config import Config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.errors import UsageError
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.study.lock import lock_study
from alwpr_cli.study.state import Origin, Run
from alwpr_cli.study.store import StudyStore
from alwpr_cli.workflows.distinct_runs import avoids_repeats, remove_repeated_rows
from alwpr_cli.workflows.observer import Observer
from alwpr_cli.workflows.reconcile import detect_changes, format_changes
from alwpr_cli.workflows.setup import load_setup
from alwpr_cli.workflows.training import open_fitted_study

logger = logging.getLogger(__name__)


def run_validation(
    config: Config, path: Path, run_count: int, job: JobContext, observer: Observer
) -> tuple[FittedStudy, list[Run]]:
    """Add `run_count` independent runs to the study at `path`, or finish an interrupted validation.

    The points follow the input distribution of `config`. If that is not the study's, the runs are stored as
    inactive, so that no other command reports them.
    """
    retries = config.require_solver("validate").retries
    with load_setup(config, path, sampling=False) as setup, lock_study(path):
        fitted = open_fitted_study(path)
        study = fitted.study
        changes = detect_changes(study, setup)
        conflicts = (
            changes.inputs + changes.input_order + changes.solver + changes.readers + changes.surrogate
        )
        if conflicts:
            remedy = "Validate with the config and the --set options that it was fitted with."
            raise UsageError(f"{format_changes(path, conflicts)}\n{remedy}")
        origin: Origin = "inactive_validation" if changes.distribution else "validation"
        inputs = setup.inputs if changes.distribution else fitted.model.inputs
        store, runs = StudyStore(path, study), [run for run in study.runs if run.origin == origin]
        first_pending = next((index for index, run in enumerate(runs) if run.result is None), None)
        if changes.distribution:
            logger.info("%s\nThe points follow the new ones.", format_changes(path, changes.distribution))
            inputs.validate_distributions()
            # Pending runs may be those of yet another distribution, so they must match a repeated draw.
            previous_rows = _draw_rows(inputs, config.seed, max(0, len(runs) - run_count), run_count)
            runs_match = np.array_equal(previous_rows, study.get_input_rows(runs[-run_count:]))
            is_resumed = runs_match and any(run.result is None for run in runs[-run_count:])
            first_pending = len(runs) - run_count if is_resumed else None
        if first_pending is None:
            rows = _draw_rows(inputs, config.seed, len(runs), run_count)
            _validate_domain(rows, fitted.model.inputs)
            if avoids_repeats(study, inputs):
                rows = remove_repeated_rows(rows, study.get_input_rows(study.runs))
            if not len(rows):
                raise UsageError(
                    f"all {run_count} random points were run before, so they would test nothing."
                )
            runs = store.add_runs(rows, origin)
        else:
            runs = runs[max(0, min(first_pending, len(runs) - run_count)) :]
        dispatcher = setup.start_dispatcher(store, job, observer)
        try:
            with closing(dispatcher.executor):
                dispatcher.run_all(runs, retries)
        finally:
            store.write_checkpoint()
            store.close()
        return fitted, runs


def _draw_rows(inputs: InputDistribution, seed: int, step: int, row_count: int) -> FloatArray:
    """Return independent draws, not a Sobol sequence, so that the errors' scatter gives their interval."""
    scores = create_rng(seed, RandomStream.VALIDATION, step).normal(size=(row_count, inputs.dimension))
    return inputs.to_rounded_user_units(inputs.from_scores(scores))


def _validate_domain(rows: FloatArray, fitted_inputs: InputDistribution) -> None:
    is_invalid = (rows[:, fitted_inputs.uncertain_columns] <= 0) & fitted_inputs.scaler.logarithmic
    for axis in np.flatnonzero(is_invalid.any(axis=0)):
        name = fitted_inputs.names[axis]
        raise UsageError(
            f"the surrogate is defined only for {name} > 0. Give {name} a positive distribution."
        )
