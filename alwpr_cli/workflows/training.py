"""Keeps a study's model in step with its runs. The stored model is a cache: the runs can rebuild it."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.config.problem import bind_problem
from alwpr_cli.core.arrays import State
from alwpr_cli.errors import UqrunError
from alwpr_cli.goals.protocol import Goal
from alwpr_cli.goals.registry import create_goal
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.inputs.scaler import InputScaler
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.numerics.threads import limit_blas_threads
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.study.checkpoint import read_checkpoint, write_checkpoint
from alwpr_cli.study.lock import is_study_locked
from alwpr_cli.study.state import Run, StudyState, Update
from alwpr_cli.study.store import read_study
from alwpr_cli.surrogates.model import FittedModel, get_surrogate_class
from alwpr_cli.surrogates.protocol import Dataset, ShardPlacement, Surrogate
from alwpr_cli.workflows.gradients import assemble_gradient, has_gradients

logger = logging.getLogger(__name__)

# Raise this when `FittedModel.get_state` or `store_model` changes. Each method has a version of its own too.
MODEL_STATE_VERSION = 3


class ModelTrainer:
    """Holds the latest model of a study. On creation it loads the stored one, and replays later updates."""

    def __init__(
        self, study: StudyState, layout: OutputLayout, goal: Goal, placement: ShardPlacement
    ) -> None:
        bind_problem(study.config, layout.shapes)
        goal.validate_outputs(layout)
        self._study, self._goal, surrogate_class = study, goal, get_surrogate_class(study.config)
        if not has_current_model(study):
            study.model = None
        if (study.model and not _has_layout(study.model, layout)) or any(
            map(study.get_failure, study.training_runs)
        ):
            study.discard_model()
        state = study.model
        inputs = InputDistribution(
            study.config, study.samples, _restore_scaler(state["scaler"]) if state else None
        )
        self.surrogate: Surrogate = surrogate_class(inputs, layout, study.config.surrogate, placement)
        self._model: FittedModel | None = None
        stored_count = int(state["updates"]) if state else 0
        if state:
            run_count = sum(len(update.runs) for update in study.updates[:stored_count])
            self._model = FittedModel.from_state(
                self.surrogate, state, self._build_dataset(study.training_runs[:run_count])
            )
        for step, update in enumerate(study.updates[stored_count:], stored_count):
            runs = [study.runs[number - 1] for number in update.runs]
            model = self._fit_runs(runs, step)
            if not update.errors:
                study.updates[step] = self._describe_update(model, runs)
        if stored_count < len(study.updates):
            self.store_model()
        elif self.model and not study.updates[-1].errors:  # The goal has changed.
            runs = [study.runs[number - 1] for number in study.updates[-1].runs]
            study.updates[-1] = self._describe_update(self.model, runs)

    def is_current(self, layout: OutputLayout) -> bool:
        """Return whether the model has `layout` and the study's training runs, all of them still good."""
        runs, run_count = self._study.training_runs, len(self.model.data) if self.model else 0
        is_intact = len(runs) == run_count and not any(map(self._study.get_failure, runs))
        return is_intact and self.surrogate.layout == layout

    @property
    def model(self) -> FittedModel | None:
        """The latest model, which also knows the runs that have failed since its last update."""
        return self._model and self._attach_failures(self._model)

    def add_runs(self, runs: list[Run]) -> Update:
        """Fit the model to more successful runs, and return the update for the study's history."""
        return self._describe_update(self._fit_runs(runs, len(self._study.updates)), runs)

    def store_model(self) -> None:
        """Put the model into the study for its next checkpoint, unless its last update is not recorded."""
        study, scaler = self._study, self.surrogate.inputs.scaler
        if self.model and len(self.model.data) == len(study.training_runs):
            study.model = {
                "version": _get_model_version(study),
                "updates": len(study.updates),
                "outputs": list(self.model.layout.shapes),
                "axes": dict(self.model.layout.axes),
                "scaler": {
                    "support": scaler.support,
                    "log": scaler.logarithmic,
                    "centre": scaler.center,
                    "scale": scaler.scale,
                },
                **self.model.get_state(),
            }

    def _fit_runs(self, runs: list[Run], step: int) -> FittedModel:
        config, data = self._study.config, self._build_dataset(runs)
        rng = create_rng(config.seed, RandomStream.TRAINING, step)
        if self._model:
            self._model = self._model.add_runs(data, rng)
        else:
            is_final = config.solver is None or len(data) >= (config.sampling.max_runs or 0)
            self._model = FittedModel.fit(self.surrogate, data, rng, is_final=is_final)
        return self._attach_failures(self._model)

    def _attach_failures(self, model: FittedModel) -> FittedModel:
        study = self._study
        # An imported row without outputs does not show that this study's solver fails there.
        failed = [
            run for run in study.select_runs("failed") if run.origin != "data" or not study.config.solver
        ]
        points = self.surrogate.inputs.to_standard_coordinates(study.get_input_rows(failed))
        self._model = model.replace_failed_points(points)
        return self._model

    def _describe_update(self, model: FittedModel, runs: list[Run]) -> Update:
        config, goal = self._study.config, self._goal
        # After the last update, `status` shows the same figures as `stats`.
        is_last = not config.solver or self._study.call_count >= (config.sampling.max_runs or 0)
        with limit_blas_threads():
            progress = (goal.assess_progress if is_last or model.has_converged else goal.estimate_progress)(
                model
            )
            diagnostics = model.get_diagnostics() | progress.diagnostics
        return Update(
            runs=[run.number for run in runs],
            errors=model.errors_by_output,
            bound=model.error_bound,
            evidence=model.error_evidence,
            diagnostics={name: float(value) for name, value in diagnostics.items()},
            goal_error=progress.error,
            behaviours=model.describe_behaviours(),
        )

    def _build_dataset(self, runs: list[Run]) -> Dataset:
        study, inputs, layout = self._study, self.surrogate.inputs, self.surrogate.layout
        # Not `get_output_rows`: a result that arrives meanwhile may change the grid or a run's verdict.
        values = [run.result.values for run in runs if run.result]
        points = inputs.to_standard_coordinates(study.get_input_rows(runs))
        data = Dataset(points, np.array([*map(layout.to_row, values)]), results=tuple(values))
        if not (self.surrogate.uses_gradients and any(map(has_gradients, runs))):
            return data
        pairs = zip(map(layout.resample, values), runs, strict=True)
        gradients = np.array([assemble_gradient(entry, run.row, inputs, layout) for entry, run in pairs])
        if np.isnan(gradients).all():
            return data
        return replace(data, gradients=gradients * inputs.compute_jacobian_diagonal(data.points)[:, :, None])


def _has_layout(state: State, layout: OutputLayout) -> bool:
    axes = state.get("axes", {})
    has_axes = axes.keys() == layout.axes.keys() and all(
        np.array_equal(axes[n], layout.axes[n]) for n in axes
    )
    return has_axes and state["outputs"] == list(layout.shapes)


def _restore_scaler(state: State) -> InputScaler:
    return InputScaler(state["support"], state["log"], state["centre"], state["scale"])


def _get_model_version(study: StudyState) -> str:
    return f"{MODEL_STATE_VERSION}.{get_surrogate_class(study.config).state_version}"


def has_current_model(study: StudyState) -> bool:
    return study.model is not None and study.model.get("version") == _get_model_version(study)


def get_model_cache_path(path: Path) -> Path:
    """Return the file for a model that a reader has refitted, since reading never changes a study."""
    return path.with_name(f".{path.name}.model")


def load_study(path: Path) -> tuple[StudyState, FittedModel | None]:
    """Read the study at `path`, and its model if it has one. This needs neither the config nor the solver."""
    study, cache_path = read_study(path), get_model_cache_path(path)
    if study.layout is None or not study.updates:
        return study, None
    if not has_current_model(study):
        with suppress(UqrunError):
            cached = read_checkpoint(cache_path)
            if (cached.journal_id, cached.settings) == (study.journal_id, study.settings) and [
                (update.runs, update.errors) for update in cached.updates
            ] == [(update.runs, update.errors) for update in study.updates]:
                study.model = cached.model
    if needs_cache := not has_current_model(study) and not is_study_locked(path):
        logger.warning("%s holds no surrogate for this version of uqrun. Fitting its runs again.", path)
    model = ModelTrainer(
        study, study.layout, create_goal(study.config, study.measurements), ShardPlacement()
    ).model
    if needs_cache:
        with suppress(UqrunError):  # The directory may be read-only.
            write_checkpoint(cache_path, study)
    return study, model


def open_fitted_study(path: Path) -> FittedStudy:
    return require_model(path, *load_study(path))


def require_model(path: Path, study: StudyState, model: FittedModel | None) -> FittedStudy:
    if model is None:
        remedy = (
            "Let 'uqrun fit' finish its first batch" if study.config.solver else "Give it 2 with 'uqrun tell'"
        )
        raise UqrunError(
            f"{path} has no surrogate yet ({study.count_by_status()['done']} runs done). {remedy}."
        )
    return FittedStudy(study, model)
