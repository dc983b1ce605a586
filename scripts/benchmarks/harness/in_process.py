"""The adaptive loop of `uqrun fit` on a function in this process, without worker processes."""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.config import Config
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.execution.protocol import Executor
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.study.state import StudyState
from alwpr_cli.study.store import StudyStore
from alwpr_cli.workflows.adaptive import AdaptiveLoop
from alwpr_cli.workflows.campaign import Campaign
from alwpr_cli.workflows.dispatch import Dispatcher
from alwpr_cli.workflows.measurements import read_measurements
from alwpr_cli.workflows.observer import Observer
from alwpr_cli.workflows.setup import NoSolver
from alwpr_cli.workflows.training import require_model

type UpdateCallback = Callable[[FittedStudy], None]


class InlineExecutor(Executor):
    worker_count = 1

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def submit(self, tasks: list[Task]) -> list[Future[Result]]:
        futures: list[Future[Result]] = [Future() for _ in tasks]
        for task, future in zip(tasks, futures, strict=True):
            returned = self.function(**task.arguments)
            if returned is None:
                future.set_result(Result(failure="the function returned None"))
                continue
            outputs = returned if isinstance(returned, dict) else {"y": returned}
            future.set_result(Result({name: np.asarray(value, float) for name, value in outputs.items()}))
        return futures

    def close(self) -> None:
        pass


@dataclass
class UpdateObserver(Observer):
    campaign: Campaign
    on_update: UpdateCallback | None

    def report_update(self, study: StudyState) -> None:
        if self.on_update and self.campaign.model:
            self.on_update(FittedStudy(study, self.campaign.model))


def fit_stages(
    configs: Sequence[Config],
    function: Callable[..., Any],
    evaluate_stage: Callable[[FittedStudy], Any],
    on_update: UpdateCallback | None = None,
) -> list[Any]:
    """Extend one study under each config in turn, and return `evaluate_stage` after each."""
    with tempfile.TemporaryDirectory() as directory:
        store, evaluations = StudyStore(Path(directory) / "study.h5", StudyState({})), []
        for config in configs:
            store.study.set_config(config)
            store.study.measurements = read_measurements(config, InputDistribution(config))
            observer = UpdateObserver(campaign := Campaign(store), on_update)
            dispatcher = Dispatcher(store, campaign.inputs, NoSolver(), InlineExecutor(function), observer)
            AdaptiveLoop(campaign, dispatcher).run()
            evaluations.append(evaluate_stage(require_model(store.path, store.study, campaign.model)))
        return evaluations


def fit_function(
    config: Config, function: Callable[..., Any], on_update: UpdateCallback | None = None
) -> FittedStudy:
    """Fit `function`, which replaces the config's solver and is called like a Python solver."""
    return fit_stages([config], function, lambda fitted: fitted, on_update)[0]
