"""Expressions as functions of the random inputs: on the surrogate's mean, and on its joint sample paths."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from alwpr_cli.analysis.direct_models import DirectModelSelector
from alwpr_cli.analysis.intervals import plan_paths
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config.expressions import Node, list_names
from alwpr_cli.config.problem import Problem, bind_problem
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.outputs.derived import VariableColumns
from alwpr_cli.outputs.expressions import Variables, evaluate_expression
from alwpr_cli.surrogates.basis import OutputBasis
from alwpr_cli.surrogates.paths import PathValues

# The variables of a chunk of points have about this many values, so that they stay in the processor's cache.
CHUNK_VALUE_COUNT = 2**16
# Expanding one output column and passing it through an expression, in units of `prediction_cost`.
COLUMN_COST = 20


def get_problem(outputs: SelectedOutputs) -> Problem:
    """Return the derived quantities, specifications and events that go with `outputs`."""
    return bind_problem(outputs.inputs.config, outputs.model.layout.shapes)


class ExpressionModel:
    """Shapes: n points, and K columns for the values of all `roots`."""

    def __init__(self, outputs: SelectedOutputs, roots: Sequence[Node]) -> None:
        """Model the trees of checked expressions, under the inputs of `outputs`, whatever it selects."""
        model, inputs, seed = outputs.model, outputs.inputs, outputs.seed
        definitions = {expression.root for expression in get_problem(outputs).scope.definitions.values()}
        selector = DirectModelSelector(model, definitions)
        self.outputs, self.roots = outputs, [*map(selector.substitute_models, roots)]
        names = list_names(*self.roots)
        self._columns = columns = VariableColumns(names, inputs.config, model.layout)
        # Together, these predict every variable that is no input or axis.
        self.sources = [SelectedOutputs(model, inputs, seed, [*columns.outputs])] if columns.outputs else []
        self.sources += [
            SelectedOutputs(direct.model, inputs, seed + direct.seed)
            for name, direct in selector.models.items()
            if name in names
        ]
        input_size = sum(span.stop - span.start for span in columns.inputs.values())
        self.size = max(1, input_size + sum(source.layout.size for source in self.sources))  # per point
        self.prediction_cost = COLUMN_COST * self.size + sum(s.prediction_cost for s in self.sources)

    def predict_mean(self, points: FloatArray) -> FloatArray:
        """Return the (n, K) values on the surrogate's mean at `points`, in the model's coordinates."""
        means = [source.predict_mean(points) for source in self.sources]
        return self._evaluate_roots(self._to_input_rows(points), [s.basis for s in self.sources], means)

    def draw_paths(self, points: FloatArray, path_count: int) -> PathValues:
        """Return the (n, K) values on `path_count` pairs of joint sample paths of the outputs."""
        rows, bases = self._to_input_rows(points), [source.path_basis for source in self.sources]
        paths = [source.draw_paths(points, path_count) for source in self.sources]
        mean = self._evaluate_roots(rows, bases, [source_paths.mean for source_paths in paths])

        def evaluate_path(index: int, coefficients: Sequence[FloatArray]) -> FloatArray:
            inputs = self.outputs.inputs
            is_moved = inputs.is_estimated and self._columns.inputs
            return self._evaluate_roots(
                inputs.draw_alternative(index)(rows) if is_moved else rows, bases, coefficients
            )

        def iterate_pairs() -> Iterator[tuple[FloatArray, FloatArray]]:
            iterators = [source_paths.iterate_pairs() for source_paths in paths]
            for index in range(path_count):
                pairs = list(map(next, iterators))
                first, second = (
                    evaluate_path(2 * index + side, [pair[side] for pair in pairs]) for side in (0, 1)
                )
                yield first, second

        return PathValues(mean, path_count, iterate_pairs)

    def plan_paths(self, max_point_count: int, copy_count: int = 1) -> tuple[int, int]:
        """Return the numbers of pairs of paths and of points, if each point is used `copy_count` times."""
        return plan_paths(self.size * copy_count, max_point_count)

    def get_input_variables(self, points: FloatArray) -> dict[str, FloatArray]:
        """Return the variables that no source predicts, at (n, d) `points`."""
        return self._columns.split_inputs(self._to_input_rows(points))

    def evaluate_variables(self, variables: Variables, point_count: int) -> FloatArray:
        """Return the (`point_count`, K) values for given `variables`."""
        values = [evaluate_expression(root, variables) for root in self.roots]
        return np.hstack([np.broadcast_to(array, (point_count, array.shape[1])) for array in values])

    def _to_input_rows(self, points: FloatArray) -> FloatArray:
        inputs = self.outputs.model.inputs
        if not self._columns.inputs:
            return points[:, :0]
        return inputs.to_exact_user_units(points[:, : inputs.dimension])

    def _evaluate_roots(
        self, input_rows: FloatArray, bases: Sequence[OutputBasis], coefficients: Sequence[FloatArray]
    ) -> FloatArray:
        chunks, step = [], max(16, CHUNK_VALUE_COUNT // self.size)
        for start in range(0, max(1, len(input_rows)), step):
            rows = input_rows[start : start + step]
            variables = self._columns.split_inputs(rows)
            for source, basis, array in zip(self.sources, bases, coefficients, strict=True):
                variables |= split_columns(source, basis.expand(array[start : start + step]))
            chunks.append(self.evaluate_variables(variables, len(rows)))
        return np.vstack(chunks)


def split_columns[T: np.generic](outputs: SelectedOutputs, values: NDArray[T]) -> dict[str, NDArray[T]]:
    """Split (n, M) `values` of the selected `outputs` into (n, k) variables."""
    return {name: values[:, columns] for name, columns in outputs.layout.slices.items()}
