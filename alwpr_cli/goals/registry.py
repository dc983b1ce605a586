"""Selects the goal that a config asks for."""

from alwpr_cli.config import Config
from alwpr_cli.goals.accuracy import AccuracyGoal
from alwpr_cli.goals.calibration import CalibrationGoal
from alwpr_cli.goals.exceedance import ExceedanceGoal
from alwpr_cli.goals.optimization import OptimizationGoal
from alwpr_cli.goals.protocol import Goal
from alwpr_cli.outputs.measurements import Measurements


def create_goal(config: Config, measurements: Measurements | None = None) -> Goal:
    if measurements:
        return CalibrationGoal(config, measurements)
    if config.optimize:
        return OptimizationGoal(config)
    # `exceed: []` asks for accuracy in spite of `specs`.
    has_events = config.specs if config.sampling.exceed is None else config.sampling.exceed
    return ExceedanceGoal(config) if has_events else AccuracyGoal()
