"""The inputs, solver and data of a config, loaded and validated before any solver call."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from alwpr_cli.config import Config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.execution.dependencies import DependencyCheckingExecutor
from alwpr_cli.execution.executors import make_executor
from alwpr_cli.execution.protocol import Solver
from alwpr_cli.execution.solvers import make_solver
from alwpr_cli.inputs import InputDistribution, read_samples
from alwpr_cli.outputs.measurements import Measurements
from alwpr_cli.study.store import StudyStore, get_runs_directory
from alwpr_cli.workflows.dispatch import Dispatcher
from alwpr_cli.workflows.importing import read_runs
from alwpr_cli.workflows.measurements import read_measurements
from alwpr_cli.workflows.observer import Observer


@dataclass
class Setup:
    config: Config
    inputs: InputDistribution
    solver: Solver
    data: list[tuple[FloatArray, Result]]  # earlier runs: a row of inputs, and its outputs
    measurements: Measurements | None
    config_path: str  # relative to the study's directory

    def start_dispatcher(self, store: StudyStore, job: JobContext, observer: Observer) -> Dispatcher:
        """Return a dispatcher for `store` with the configured executor, which the caller must close."""
        executor = make_executor(self.config, self.solver, get_runs_directory(store.path), job)
        executor = DependencyCheckingExecutor(executor, self.solver, store.study.dependencies)
        return Dispatcher(store, self.inputs, self.solver, executor, observer)


@contextmanager
def load_setup(config: Config, study_path: Path, sampling: bool = True) -> Iterator[Setup]:
    """Load `config` for the study at `study_path`, and close its solver afterwards.

    If `sampling` is false, the distributions are not validated and neither `data` nor measurements are read.
    """
    inputs = InputDistribution(config, read_samples(config))
    if sampling and not inputs.dimension:
        raise config.make_error("every input is constant. Give at least one a distribution.", "inputs")
    if sampling:
        from alwpr_cli.inputs.descriptions import warn_of_poor_fits

        inputs.validate_distributions()
        warn_of_poor_fits(inputs)
    data = read_runs(config, inputs) if sampling else []
    measurements = read_measurements(config, inputs) if sampling else None
    solver = make_solver(config, get_runs_directory(study_path)) if config.solver else NoSolver()
    config_path = config.source.directory.resolve() / config.source.path.name
    with closing(solver):
        yield Setup(
            config,
            inputs,
            solver,
            data,
            measurements,
            os.path.relpath(config_path, study_path.resolve().parent),
        )


class NoSolver(Solver):
    """The null solver of a config whose runs come from `data` or `uqrun tell`."""

    def run(self, task: Task) -> Result:
        return Result(failure="the config has no solver")

    def release(self, task: Task, result: Result) -> None:
        pass

    def close(self) -> None:
        pass

    def get_fingerprint(self) -> dict[str, str]:
        return {}
