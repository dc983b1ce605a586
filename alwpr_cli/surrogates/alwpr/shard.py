"""The receptive fields of some output columns. Columns never interact, so sharding changes no result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.numerics.threads import get_thread_count, map_in_threads
from alwpr_cli.surrogates.alwpr.prediction import PointBlocks, predict_blocks, predict_leave_one_out
from alwpr_cli.surrogates.alwpr.receptive_fields import LAST_LEARNED, FieldSettings, ReceptiveFields
from alwpr_cli.surrogates.alwpr.refinement import create_initial_fields, refine_fields
from alwpr_cli.surrogates.alwpr.training import refit_fields

# Points per task: few enough to stay in the CPU cache while all columns are evaluated.
POINTS_PER_TASK = 8192
# Tasks per thread, so that columns of unequal cost even out.
TASKS_PER_THREAD = 4


@dataclass(frozen=True, eq=False)
class Shard:
    """The fields of c columns. Runs are given as (c, n) `values` at (n, d) `points`."""

    settings: FieldSettings
    columns: list[ReceptiveFields]

    def change_basis(self, values: FloatArray, points: FloatArray, radius: float, max_fields: int) -> Shard:
        """Return the shard refitted to `values` in a new basis. New columns get fields of `radius`."""
        run_points = np.ascontiguousarray(points.T)
        initial = ReceptiveFields.create_empty(1 + min(len(points), max_fields), len(run_points))
        initial.scalars[0, LAST_LEARNED] = np.inf  # The background model has no metric to learn.
        initial_count = create_initial_fields(initial, run_points, radius, self.settings)

        def refit_column(column: int) -> ReceptiveFields:
            if column < len(self.columns) and len(self.columns[column].scalars) > 1:
                fields = _resize_fields(self.columns[column], len(self.columns[column].scalars))
            else:
                fields = _resize_fields(initial, initial_count if values[column].any() else 1)
            is_stale = np.ones(len(fields.scalars), dtype=bool)
            refit_fields(fields, is_stale, run_points, values[column], self.settings)
            return fields

        return Shard(self.settings, _map_columns(refit_column, len(values)))

    def add_runs(
        self, values: FloatArray, exceeds_epsilon: BoolArray, points: FloatArray, max_fields: int
    ) -> Shard:
        """Return the shard refined with the last m runs, where `exceeds_epsilon` is (c, m)."""
        new_count = exceeds_epsilon.shape[1]
        run_points, new_points = np.ascontiguousarray(points.T), np.ascontiguousarray(points[-new_count:].T)

        def refine_column(column: int) -> ReceptiveFields:
            if (count := len(self.columns[column].scalars)) == 1:
                return self.columns[column]
            fields = _resize_fields(self.columns[column], max(count, min(count + new_count, 1 + max_fields)))
            is_stale = np.zeros(len(fields.scalars), dtype=bool)
            count = refine_fields(fields, is_stale, count, new_points, exceeds_epsilon[column], self.settings)
            refit_fields(fields, is_stale, run_points, values[column], self.settings)
            return ReceptiveFields(fields.vectors[:count], fields.scalars[:count])

        return Shard(self.settings, _map_columns(refine_column, len(self.columns)))

    def predict(self, points: FloatArray, with_variance: bool, include_noise: bool) -> FloatArray:
        """Return the (c, 1, n) means, or the (c, 2, n) means and variances."""
        moments = np.empty((len(self.columns), 1 + with_variance, len(points)))

        def predict_block(start: int) -> None:
            blocks = PointBlocks.from_points(points[start : start + POINTS_PER_TASK])
            arguments = blocks._replace(rows=blocks.rows + start), float(include_noise)
            _map_columns(lambda c: predict_blocks(self.columns[c], *arguments, moments[c]), len(moments))

        map_in_threads(predict_block, range(0, len(points), POINTS_PER_TASK))
        return moments

    def cross_validate(self, values: FloatArray, points: FloatArray) -> FloatArray:
        """Return the (c, n) leave-one-out predictions."""
        run_points = np.ascontiguousarray(points.T)
        columns = _map_columns(
            lambda c: predict_leave_one_out(self.columns[c], run_points, values[c]), len(values)
        )
        return np.reshape(columns, values.shape)


def _map_columns[Value](function: Callable[[int], Value], column_count: int) -> list[Value]:
    task_count = min(column_count, TASKS_PER_THREAD * get_thread_count())
    tasks = map_in_threads(
        lambda task: list(map(function, range(task, column_count, task_count))), range(task_count)
    )
    return [tasks[column % task_count][column // task_count] for column in range(column_count)]


def _resize_fields(fields: ReceptiveFields, count: int) -> ReceptiveFields:
    """Return a copy that is truncated, or padded with zeros."""
    resized = ReceptiveFields.create_empty(count, fields.vectors.shape[2])
    for new, old in zip(resized, fields, strict=True):
        new[: len(old)] = old[:count]
    return resized
