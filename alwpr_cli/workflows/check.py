"""`check`: one run at the median input, and a comparison of the gradients with finite differences."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.config.problem import Problem, bind_problem
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.derivatives import derivative_name
from alwpr_cli.errors import UqrunError
from alwpr_cli.execution.command.run_directories import remove_directory
from alwpr_cli.execution.dependencies import DependencyChecker
from alwpr_cli.goals.registry import create_goal
from alwpr_cli.inputs.descriptions import describe_inputs
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.study.derived_values import compute_derived_values, evaluate_expression_of_runs
from alwpr_cli.study.state import Run, StudyState
from alwpr_cli.workflows.dispatch import make_task
from alwpr_cli.workflows.gradients import assemble_gradient, has_gradients
from alwpr_cli.workflows.setup import Setup, load_setup

# In standard deviations of the input: large enough for a solver that prints 6 digits, small for a smooth one.
FINITE_DIFFERENCE_STEP = 0.01
# The accuracy of a central difference with that step.
RELATIVE_TOLERANCE = 0.02
# Rounding dominates derivatives below this fraction of the largest, so their tolerance does not shrink.
MIN_RELATIVE_MAGNITUDE = 0.05
# A deterministic solver repeats its outputs to this relative error, even if it sums in parallel.
REPEAT_TOLERANCE = 1e-9
# Gradients are compared at this normal score, since symmetry often makes them zero at the median.
GRADIENT_NORMAL_SCORE = 0.3


def check_config(config: Config, check_gradients: bool) -> Iterator[str]:
    """Yield the lines of the report. The first error is raised, and the run directories are then kept."""
    parent_directory = "." if os.access(".", os.W_OK, effective_ids=True) else None
    work_directory = Path(tempfile.mkdtemp(prefix="check-", suffix=".work", dir=parent_directory))
    try:
        with load_setup(config, work_directory.with_suffix(".h5")) as setup:
            names = [
                name
                for name in setup.inputs.axes_by_name
                if not (name in config.inputs and config.inputs[name].count)
            ]
            yield f"{config.source.path} is valid: {len(names)} uncertain inputs."
            yield from (f"  {name}: {text}" for name, text in describe_inputs(setup.inputs).items())
            if config.data:
                yield from _check_data(setup)
            if config.solver:
                yield from _check_solver(setup, check_gradients)
    except UqrunError:
        if not any(work_directory.glob("runs/[!.]*")):
            remove_directory(work_directory)
        raise
    remove_directory(work_directory)


def _check_data(setup: Setup) -> Iterator[str]:
    failed_count = sum(bool(result.failure) for _, result in setup.data)
    yield f"Data: {len(setup.data)} runs, {failed_count} of them without outputs."
    study = StudyState(setup.config.to_json_data())
    for row, result in setup.data:
        if not result.failure:
            study.set_result(study.add_run(row, "data"), result)
    for cause, count in Counter(filter(None, map(study.get_failure, study.runs))).items():
        yield f"  {count} more count as failed: {cause}"


def _check_solver(setup: Setup, check_gradients: bool) -> Iterator[str]:
    inputs, study = setup.inputs, StudyState(setup.config.to_json_data())
    median = inputs.from_scores(np.zeros((1, inputs.dimension)))
    yield "Median input:"
    for name, value in inputs.get_solver_arguments(inputs.to_rounded_user_units(median)[0]).items():
        yield f"  {name} = {_format_value(np.asarray(value))}"
    run = _run_point(setup, study, median[0])
    assert run.result and study.layout
    yield f"Outputs, after {run.result.seconds:.3g} s:"
    for name, value in run.result.values.items():
        yield f"  {name} = {_format_value(value)}"
    yield from _describe_expressions(bind_problem(setup.config, study.layout.shapes), study, run)
    create_goal(setup.config, setup.measurements).validate_outputs(study.layout)
    if check_gradients and has_gradients(run):
        yield from _compare_gradients(setup, study, study.layout)


def _describe_expressions(problem: Problem, study: StudyState, run: Run) -> Iterator[str]:
    if problem.scope.definitions:
        yield "Derived quantities:"
    for name, [value] in compute_derived_values(study, [run]).items():
        yield f"  {name} = {'undefined' if np.isnan(value).all() else _format_value(value)}"
    if problem.violations:
        yield "Specifications:"
    for name, event in problem.violations.items():
        is_violated = evaluate_expression_of_runs(study, [run], event.condition).any()
        yield f"  {name}: {event.text} is {'NOT met' if is_violated else 'met'}"


def _run_point(setup: Setup, study: StudyState, point: FloatArray) -> Run:
    run = study.add_run(setup.inputs.to_rounded_user_units(point[None])[0], "given")
    task = make_task(run, setup.inputs)
    result = DependencyChecker(study.dependencies).verify_result(task, setup.solver.run(task))
    study.dependencies |= result.dependencies
    study.set_result(run, result)
    if study.get_failure(run):
        raise UqrunError(f"the solver failed.\n{study.format_failure(run)}")
    return run


def _compare_gradients(setup: Setup, study: StudyState, layout: OutputLayout) -> Iterator[str]:
    inputs = setup.inputs
    point = inputs.from_copula(np.full((1, inputs.dimension), GRADIENT_NORMAL_SCORE))

    def run_points(*points: FloatArray) -> tuple[list[Run], FloatArray]:
        runs = [_run_point(setup, study, entry) for entry in points]
        return runs, np.array([layout.to_row(run.result.values) for run in runs if run.result])

    [run], outputs = run_points(point[0])
    assert run.result
    jacobian = inputs.compute_jacobian_diagonal(point)[0]
    analytic = (
        assemble_gradient(layout.resample(run.result.values), run.row, inputs, layout) * jacobian[:, None]
    )
    numerical = np.full_like(analytic, np.nan)
    for axis in np.setdiff1d(np.flatnonzero(~np.isnan(analytic).all(axis=1)), inputs.discrete_axes):
        step = FINITE_DIFFERENCE_STEP * (np.arange(inputs.dimension) == axis)
        runs, rows = run_points(point[0] - step, point[0] + step)
        lower, upper = inputs.to_standard_coordinates(study.get_input_rows(runs))[:, axis]
        numerical[axis] = (rows[1] - rows[0]) / (upper - lower)
    yield "Gradients near the median input (given, finite difference):"
    mismatches = []
    for name, columns in layout.slices.items():
        errors = np.nan_to_num(np.abs(analytic - numerical)[:, columns], nan=-1.0)
        magnitudes = np.nan_to_num(np.abs(numerical[:, columns]))
        for axis in np.flatnonzero(errors.max(axis=1) >= 0):
            scale = max(magnitudes[axis].max(), MIN_RELATIVE_MAGNITUDE * magnitudes.max())
            is_close = errors[axis].max() <= RELATIVE_TOLERANCE * scale
            column = columns.start + errors[axis].argmax()
            actual, expected = (values[axis, column] / jacobian[axis] for values in (analytic, numerical))
            label = derivative_name(name, inputs.names[axis])
            yield f"  {label}: {actual:.6g}, {expected:.6g}  {'ok' if is_close else 'DIFFERS'}"
            mismatches += [] if is_close else [label]
    if mismatches and not np.allclose(run_points(point[0])[1], outputs, REPEAT_TOLERANCE, 0, equal_nan=True):
        yield "A repeated run gives other outputs, so finite differences cannot check the gradients."
    elif mismatches:
        remedy = "Correct these gradients, or omit them."
        raise UqrunError(f"finite differences disagree with {', '.join(mismatches)}. {remedy}")


def _format_value(value: FloatArray) -> str:
    format_spec = "" if value.dtype.kind in "iU" else ".12g"
    numbers = [format(number, format_spec) for number in value.flat[:3]]
    if not value.ndim:
        return numbers[0]
    if value.size > 3:
        numbers += ["...", format(value.flat[-1], format_spec)]
    return f"[{', '.join(numbers)}] ({value.size} values)"
