"""The derived quantities of a study's runs. They are computed on demand, and never stored."""

import logging

import numpy as np

from alwpr_cli.config.problem import bind_problem
from alwpr_cli.config.scope import Expression
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.errors import UsageError
from alwpr_cli.outputs.derived import evaluate_runs
from alwpr_cli.study.state import Run, StudyState

logger = logging.getLogger(__name__)


def compute_derived_values(study: StudyState, runs: list[Run]) -> dict[str, FloatArray]:
    """Return each quantity as (runs,) or (runs, size), with NaN where it does not exist or a run failed."""
    if not (study.config.derived and study.layout):
        return {}
    try:
        definitions = bind_problem(study.config, study.layout.shapes).scope.definitions
    except UsageError as error:  # An error in an expression must not withhold the solver's results.
        logger.warning("The derived quantities are left out. %s", error)
        return {}
    return {name: evaluate_expression_of_runs(study, runs, entry) for name, entry in definitions.items()}


def evaluate_expression_of_runs(study: StudyState, runs: list[Run], expression: Expression) -> FloatArray:
    """Return the values of any checked `expression`, as `compute_derived_values` does."""
    table = np.full((len(runs), *(expression.type.shape or ())), np.nan)
    results = {
        row: run.result.values for row, run in enumerate(runs) if run.result and not study.get_failure(run)
    }
    if study.layout and (done := [runs[row] for row in results]):
        rows = study.get_input_rows(done), study.get_output_rows(done)
        values = evaluate_runs(expression.root, study.config, study.layout, *rows, [*results.values()])
        table[[*results]] = values.reshape(len(done), *table.shape[1:])
    return np.where(np.isfinite(table), table, np.nan)
