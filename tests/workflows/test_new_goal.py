"""A goal that is defined outside the package drives the loop of `fit` unchanged."""

import numpy as np
import pytest

from alwpr_cli.config import parse_config
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.goals.protocol import Goal, Progress
from alwpr_cli.workflows.adaptive import AdaptiveLoop
from alwpr_cli.workflows.campaign import Campaign
from alwpr_cli.workflows.observer import Observer
from alwpr_cli.workflows.reconcile import open_store
from alwpr_cli.workflows.setup import load_setup


class RootGoal(Goal):
    """Finds a zero of the first output."""

    def propose_batch(self, model, candidates, batch_size, rng):
        mean, variance = model.predict(candidates.points, slice(1))
        return candidates.points[np.argsort(np.abs(mean[:, 0]) - np.sqrt(variance[:, 0]))[:batch_size]]

    def assess_progress(self, model):
        return Progress(float(np.abs(model.data.values[:, 0]).min()))


def test_new_goal_selects_runs_and_stops_loop(tmp_path):
    config = parse_config(
        {
            "inputs": {"x": {"distribution": "uniform", "low": 0, "high": 2}},
            "solver": {"python": lambda x: x**3 - 2},
            "sampling": {"max_runs": 40, "initial": 5, "batch": 1, "tolerance": 0.005},
        }
    )
    with load_setup(config, path := tmp_path / "root.h5") as setup:
        store = open_store(path, setup, None, Observer())
        AdaptiveLoop(
            Campaign(store, RootGoal()), setup.start_dispatcher(store, JobContext(), Observer())
        ).run()
    assert store.study.stop == "tolerance" and len(store.study.runs) < 12
    assert store.study.runs[-1].row[0] == pytest.approx(2 ** (1 / 3), abs=0.002)
