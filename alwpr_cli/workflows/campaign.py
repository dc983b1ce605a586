"""The sampling decisions of a study: `ask` for points, and `tell` their results. It runs no solver."""

import logging
from collections.abc import Iterable

import numpy as np

from alwpr_cli.config.sampling import MAX_RUNS
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.runs import Result
from alwpr_cli.goals.candidates import sample_candidates
from alwpr_cli.goals.protocol import Goal
from alwpr_cli.goals.registry import create_goal
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.numerics.threads import limit_blas_threads
from alwpr_cli.study.state import Origin, Run
from alwpr_cli.study.store import StudyStore
from alwpr_cli.surrogates.model import FittedModel, get_surrogate_class
from alwpr_cli.surrogates.protocol import ShardPlacement
from alwpr_cli.workflows.distinct_runs import avoids_repeats, count_new_combinations, replace_repeated_rows
from alwpr_cli.workflows.gradients import has_gradients
from alwpr_cli.workflows.training import ModelTrainer, get_model_cache_path, has_current_model

logger = logging.getLogger(__name__)


class Campaign:
    """The caller holds the study's lock. `goal` defaults to the one that the study's config asks for."""

    def __init__(
        self, store: StudyStore, goal: Goal | None = None, placement: ShardPlacement | None = None
    ) -> None:
        self.store, self.study, self.config = store, store.study, store.study.config
        self.goal = goal or create_goal(self.config, self.study.measurements)
        self._placement = placement or ShardPlacement()
        self.inputs = InputDistribution(self.config, self.study.samples)
        self._surrogate_class = get_surrogate_class(self.config)
        self._avoids_repeats = avoids_repeats(self.study, self.inputs) and not self.study.uses_seed
        self._trainer: ModelTrainer | None = None
        self._has_reported_gradients = self._surrogate_class.uses_gradients

    @property
    def model(self) -> FittedModel | None:
        """The latest model; None before `load_model`, and until two runs have succeeded."""
        return self._trainer.model if self._trainer else None

    @property
    def remaining_budget(self) -> int:
        """How many more solver calls may start. It is negative after `max_runs` was lowered."""
        return (self.config.sampling.max_runs or MAX_RUNS) - self.study.call_count

    @property
    def remaining_run_count(self) -> int:
        """How many new runs may start: `remaining_budget`, limited by the inputs' combinations."""
        if not self._avoids_repeats:
            return self.remaining_budget
        return int(min(self.remaining_budget, count_new_combinations(self.inputs, self._get_known_rows())))

    def get_initial_size(self, worker_count: int = 1) -> int:
        """Return the size of the space-filling initial design."""
        sampling = self.config.sampling
        default = self._surrogate_class.get_initial_size(self.inputs.dimension, sampling.max_runs or MAX_RUNS)
        return sampling.initial or self._round_up_to_worker_count(default, worker_count)

    def get_batch_size(self, run_count: int, worker_count: int = 1) -> int:
        """Return the size of the batch that follows `run_count` runs."""
        default = self.goal.adjust_batch_size(
            self._surrogate_class.get_batch_size(self.inputs.dimension, run_count)
        )
        return self.config.sampling.batch or self._round_up_to_worker_count(default, worker_count)

    def ask(self, count: int | None = None, worker_count: int = 1) -> list[Run]:
        """Record and return `count` new pending runs, or as many as the budget allows.

        The default is the rest of the initial design or else one batch, in multiples of `worker_count`.
        """
        run_count = len(self.study.select_runs())
        missing_count = max(0, self.get_initial_size(worker_count) - run_count)
        if count is None:
            count = missing_count or self.get_batch_size(run_count, worker_count)
        count, runs = min(count, self.remaining_run_count), []
        if (initial_count := min(count, missing_count) if self.model else count) > 0:
            # Imported runs are skipped too: they may be the initial design of a study with the same seed.
            rng = create_rng(self.config.seed, RandomStream.INITIAL_DESIGN)
            points = self.inputs.sample(run_count + initial_count, rng)[run_count:]
            runs += self._add_runs(points, "start")
        if self.model and count > len(runs):
            points = self._propose_batch(self.model, count - len(runs))
            runs += self._add_runs(points, "adaptive")
        return runs

    def tell(self, results: Iterable[tuple[Run, Result]] = ()) -> bool:
        """Record `results`, fit the model to all new successful runs, and return whether there were any."""
        for run, result in results:
            self.store.record_result(run, result)
        if not (runs := self.select_new_runs()) or self._trainer is None:
            return False
        if not self._has_reported_gradients and any(map(has_gradients, runs)):
            logger.info(
                "The method %s cannot use gradients, so they are ignored.", self.config.surrogate.method
            )
            self._has_reported_gradients = True
        self.store.record_update(self._trainer.add_runs(runs))
        return True

    def select_new_runs(self) -> list[Run]:
        """Return the successful runs that the next `tell` will fit."""
        with self.store.lock:
            self.load_model()
            fitted = set(self.study.training_runs)
            runs = [run for run in self.study.select_runs("done") if run not in fitted]
        return runs if self._trainer and len(fitted) + len(runs) >= 2 else []

    def load_model(self) -> None:
        """Load the stored model. Refit it if the layout changed, or if a fitted run is now rejected."""
        study = self.study
        study.update_grids()
        if (layout := study.layout) is None or (self._trainer and self._trainer.is_current(layout)):
            return
        imported = [run for run in study.runs if run.origin == "data" and run.result and run.result.values]
        if imported and all(map(study.get_failure, imported)):
            remedy = "Give each output a column of its name, or u[0], u[1], ... for a vector."
            raise self.config.make_error(
                f"no row suits the solver: {study.get_failure(imported[0])}. {remedy}", "data"
            )
        updates, has_stored_model = study.updates, has_current_model(study)
        if self._trainer:
            self._trainer = None
            study.discard_model()
        self._trainer = ModelTrainer(study, layout, self.goal, self._placement)
        self.inputs = self._trainer.surrogate.inputs
        # The journal has no event for a discarded model or a new grid.
        if (updates and (study.updates is not updates or not has_stored_model)) or layout.axes:
            self.write_checkpoint()

    def get_stop_reason(self) -> str:
        """Return the rule that is met: "tolerance", "converged", "exhausted", "max_runs", or else ""."""
        if model := self.model:
            with limit_blas_threads():
                tolerance = self.config.sampling.tolerance
                if tolerance is not None and self.goal.estimate_progress(model).error <= tolerance:
                    return "tolerance"
            if model.has_converged:
                return "converged"
        if self._avoids_repeats and not count_new_combinations(self.inputs, self._get_known_rows()):
            return "exhausted"
        return "max_runs" if self.remaining_budget <= 0 else ""

    def write_checkpoint(self) -> None:
        if self._trainer:
            self._trainer.store_model()
        self.store.write_checkpoint()
        get_model_cache_path(self.store.path).unlink(missing_ok=True)

    def _get_known_rows(self) -> FloatArray:
        """Return the inputs of all runs, except imported rows without outputs."""
        runs = [
            run for run in self.study.select_runs() if run.origin != "data" or not self.study.get_failure(run)
        ]
        return self.study.get_input_rows(runs)

    def _add_runs(self, points: FloatArray, origin: Origin) -> list[Run]:
        rows = self.inputs.to_rounded_user_units(points)
        if self._avoids_repeats:
            rng = create_rng(self.config.seed, RandomStream.INITIAL_DESIGN, len(self.study.runs) + 1)
            rows = replace_repeated_rows(self.inputs, rows, self._get_known_rows(), rng)
        return self.store.add_runs(rows, origin)

    def _round_up_to_worker_count(self, count: int, worker_count: int) -> int:
        """A config with `sampling.batch` asks for the same runs on every machine, so it is not rounded."""
        return count if self.config.sampling.batch else -(-count // worker_count) * worker_count

    def _propose_batch(self, model: FittedModel, batch_size: int) -> FloatArray:
        study, inputs, runs = self.study, self.inputs, self.study.select_runs()
        # Runs that finished since the last update are as unknown to the model as those that still run.
        fitted = set(study.training_runs)
        pending = [run for run in runs if run not in fitted and not study.get_failure(run)]
        pending_points = inputs.to_standard_coordinates(study.get_input_rows(pending))
        replicates = model.propose_replicates(pending_points, study.uses_seed)[:batch_size]
        if not (count := batch_size - len(replicates)):
            return replicates
        rng = create_rng(self.config.seed, RandomStream.ACQUISITION, len(runs))
        with limit_blas_threads():
            pending_points = np.vstack([pending_points, replicates])
            candidates = sample_candidates(model, pending_points, count, rng, self.config.sampling.candidates)
            return np.vstack([replicates, self.goal.propose_batch(model, candidates, count, rng)])
