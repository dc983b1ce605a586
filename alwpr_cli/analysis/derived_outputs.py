"""Derived quantities as outputs, so that every statistic applies to them."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from alwpr_cli.analysis.error_propagation import ErrorPropagation, propagate_error
from alwpr_cli.analysis.expression_model import ExpressionModel
from alwpr_cli.analysis.intervals import MAX_RANK, PAIRS_PER_RANK, PATH_VALUE_BUDGET
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config.events import split_entry
from alwpr_cli.config.expressions import Call, Number
from alwpr_cli.config.problem import bind_problem
from alwpr_cli.config.scope import Expression, ValueType
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.outputs.derived import append_quantities, evaluate_runs
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.basis import OutputBasis
from alwpr_cli.surrogates.bounds import ColumnBounds
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.paths import PathValues
from alwpr_cli.surrogates.protocol import Prediction

# The pilot sample shows a quantity to be undefined with a probability of 0.1% by four points.
PILOT_POINT_COUNT = 2**12
# Callers plan their paths for the few derived values. The vectors behind them get this many budgets.
PATH_BUDGET_FACTOR = 4


def select_outputs(
    model: FittedModel, inputs: InputDistribution, seed: int, names: Sequence[str] = ()
) -> SelectedOutputs:
    """Select outputs, derived quantities and their entries by `names`; by default all of both."""
    definitions = bind_problem(inputs.config, model.layout.shapes).scope.definitions
    shapes = append_quantities(model.layout, definitions).shapes
    quantities: dict[str, Expression] = {}
    for entry_name in (names := names or [*shapes]):
        name, index = split_entry(entry_name, shapes)
        if name in definitions and index is None:
            quantities[entry_name] = definitions[name]
        elif name in definitions:
            entry = Call("[]", (definitions[name].root, Number(float(index or 0))))
            quantities[entry_name] = Expression(entry, ValueType())
    output_names = [name for name in names if name not in quantities]
    if quantities:
        return DerivedOutputs(model, inputs, seed, output_names, quantities)
    return SelectedOutputs(model, inputs, seed, output_names)


class DerivedOutputs(SelectedOutputs):
    """The outputs `names`, if any, followed by `quantities`, each column of which is a coefficient.

    Statistics need finite values. So a value that does not exist is replaced by the median of a pilot sample,
    and an infinite one by its extreme. `undefined_values.py` then withholds the statistics that this alters.
    """

    def __init__(
        self,
        model: FittedModel,
        inputs: InputDistribution,
        seed: int,
        names: Sequence[str],
        quantities: dict[str, Expression],
    ) -> None:
        super().__init__(model, inputs, seed, names)
        self.quantities, self._raw = (
            quantities,
            SelectedOutputs(model, inputs, seed, names) if names else None,
        )
        self.layout = append_quantities(self.layout if names else OutputLayout({}), quantities)
        self._derived_size = sum(self.layout.sizes[name] for name in quantities)
        # A vector as a block of the modes would take a dense identity matrix of its size.
        self._is_expanded = self._derived_size > len(quantities)
        self.basis, self.path_basis = map(self._extend_basis, (self.basis, self.path_basis))
        self.values_per_point = self.basis.rank + self.dimension
        raw_size, padding = self.layout.size - self._derived_size, (0, self._derived_size)
        self.bounds = ColumnBounds(
            np.pad(self.bounds.lower[:raw_size], padding, constant_values=-np.inf),
            np.pad(self.bounds.upper[:raw_size], padding, constant_values=np.inf),
            np.pad(self.bounds.is_binary[:raw_size], padding),
        )

    def select_output(self, name: str) -> SelectedOutputs:
        return select_outputs(self.model, self.inputs, self.seed, [name])

    @cached_property
    def _expressions(self) -> ExpressionModel:
        return ExpressionModel(self, [expression.root for expression in self.quantities.values()])

    @cached_property
    def pilot_values(self) -> FloatArray:
        """(n, derived columns): a sample of the quantities, with their undefined values."""
        return self._expressions.predict_mean(self.transform_scores(self.sample_scores(PILOT_POINT_COUNT)))

    @property
    def prediction_cost(self) -> int:
        return self._expressions.prediction_cost + (self._raw.prediction_cost if self._raw else 0)

    @cached_property
    def run_values(self) -> FloatArray:
        model = self.model
        rows = model.inputs.to_exact_user_units(model.data.points)
        values = [
            evaluate_runs(
                root, model.inputs.config, model.layout, rows, model.data.values, model.data.results
            )
            for root in (expression.root for expression in self.quantities.values())
        ]
        return np.hstack(
            [*([self._raw.run_values] if self._raw else []), self._fill_values(np.hstack(values))]
        )

    @property
    def zero_count_upper_bound(self) -> FloatArray:
        return np.append(self._raw.zero_count_upper_bound if self._raw else [], np.zeros(self._derived_size))

    def predict_mean(self, points: FloatArray) -> FloatArray:
        values = self._fill_values(self._expressions.predict_mean(points))
        return (
            self._join_columns(self._raw.basis, self._raw.predict_mean(points), values)
            if self._raw
            else values
        )

    def predict_latent(self, points: FloatArray, include_extrapolation: bool = True) -> Prediction:
        variables = ErrorPropagation(self._expressions).predict_variables(points, include_extrapolation)
        blocks = [self._raw.predict_latent(points, include_extrapolation)] if self._raw else []
        for root in self._expressions.roots:
            value, std = propagate_error(root, variables)
            value = np.broadcast_to(value, (len(points), value.shape[1]))
            blocks.append(Prediction(value, np.broadcast_to(0.0 if std is None else std**2, value.shape)))
        return Prediction(*(np.nan_to_num(np.hstack(arrays)) for arrays in zip(*blocks, strict=True)))

    def draw_paths(self, points: FloatArray, path_count: int) -> PathValues:
        values_per_rank = 2 * PAIRS_PER_RANK * max(1, len(points)) * self._expressions.size
        rank = int(np.clip(PATH_BUDGET_FACTOR * PATH_VALUE_BUDGET / values_per_rank, 1, MAX_RANK))
        path_count = min(path_count, rank * PAIRS_PER_RANK - 1)
        derived = self._expressions.draw_paths(points, path_count).transform(self._fill_values)
        if not self._raw:
            return derived
        raw, basis = self._raw.draw_paths(points, path_count), self._raw.path_basis

        def iterate_pairs() -> Iterator[tuple[FloatArray, FloatArray]]:
            for pairs in zip(raw.iterate_pairs(), derived.iterate_pairs(), strict=True):
                first, second = (self._join_columns(basis, *side) for side in zip(*pairs, strict=True))
                yield first, second

        return PathValues(self._join_columns(basis, raw.mean, derived.mean), path_count, iterate_pairs)

    @cached_property
    def _substitutes(self) -> FloatArray:
        """(3, derived columns): the smallest, the median and the largest finite value of `pilot_values`."""
        finite = np.ma.masked_invalid(self.pilot_values)
        return np.array([f(finite, axis=0).filled(0) for f in (np.ma.min, np.ma.median, np.ma.max)])

    def _fill_values(self, values: FloatArray) -> FloatArray:
        if np.isfinite(values).all():
            return values
        low, median, high = self._substitutes
        return np.select([np.isnan(values), values == np.inf, values == -np.inf], [median, high, low], values)

    def _extend_basis(self, basis: OutputBasis) -> OutputBasis:
        size, count = self.layout.size, self._derived_size
        if not self._raw or self._is_expanded:
            return OutputBasis(np.zeros(size), np.ones(size), None, np.zeros(size))
        modes = None if basis.modes is None else block_diag(basis.modes, np.eye(count))
        offset, residual = (np.pad(array, (0, count)) for array in (basis.offset, basis.residual))
        return OutputBasis(offset, np.append(basis.scale, np.ones(count)), modes, residual)

    def _join_columns(self, basis: OutputBasis, coefficients: FloatArray, derived: FloatArray) -> FloatArray:
        return np.hstack([basis.expand(coefficients) if self._is_expanded else coefficients, derived])
