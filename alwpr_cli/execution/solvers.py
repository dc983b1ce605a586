"""Creation of the solver that a config describes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from alwpr_cli.config import Config
from alwpr_cli.config.solver import (
    CommandSection,
    PluginSection,
    PythonSection,
    SolverSection,
    UmbridgeSection,
)
from alwpr_cli.execution.protocol import Solver
from alwpr_cli.execution.python import make_function_solver, make_plugin_solver


def _make_command_solver(config: Config, section: CommandSection, runs_directory: Path) -> Solver:
    from alwpr_cli.execution.command.solver import CommandSolver  # imports Jinja, which is slow

    return CommandSolver(config, section, runs_directory)


def _make_umbridge_solver(config: Config, section: UmbridgeSection, _runs_directory: Path) -> Solver:
    from alwpr_cli.execution.umbridge.solver import UmbridgeSolver  # imports ssl, which is slow

    return UmbridgeSolver(config, section)


SOLVER_FACTORIES: dict[type[SolverSection], Callable[[Config, Any, Path], Solver]] = {
    PluginSection: make_plugin_solver,
    PythonSection: make_function_solver,
    CommandSection: _make_command_solver,
    UmbridgeSection: _make_umbridge_solver,
}


def make_solver(config: Config, runs_directory: Path) -> Solver:
    """Create the solver of `config`, which keeps its files in `runs_directory`.

    Raises UsageError for every config error that can be detected without a solver call.
    """
    if config.solver is None:
        raise config.make_error("this needs a solver. Add the key 'solver'.")
    return SOLVER_FACTORIES[type(config.solver)](config, config.solver, runs_directory.absolute())
