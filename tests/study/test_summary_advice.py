"""When the status advises more runs."""

import math

import pytest

from alwpr_cli.study.state import StudyState, Update
from alwpr_cli.study.summary import format_stop_reason


@pytest.mark.parametrize(
    ("sampling", "error", "bound", "goal_error", "is_advised"),
    [
        ({}, 2e-4, 1e-3, 1e-3, False),
        ({}, 2e-4, math.inf, math.inf, False),
        ({}, 0.2, 0.5, 0.5, True),
        ({"tolerance": 1e-5}, 2e-4, 1e-3, 1e-3, True),
        ({"exceed": "y>3"}, 2e-4, 1e-3, 0.4, True),
        ({"exceed": "y>3"}, 0.3, 0.6, 0.01, False),
    ],
)
def test_more_runs_are_advised_only_for_an_unmet_goal(sampling, error, bound, goal_error, is_advised):
    settings = {
        "inputs": {"x": {"distribution": "uniform", "low": 0, "high": 1}},
        "outputs": ["y"],
        "sampling": {"max_runs": 20, **sampling},
    }
    update = Update([], {"y": error}, bound, goal_error=goal_error)
    verdict = format_stop_reason(StudyState(settings, updates=[update], stop="max_runs"))
    assert verdict.startswith("Used all 20 runs") and ("Raise sampling.max_runs" in verdict) == is_advised
