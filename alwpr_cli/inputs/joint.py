"""The joint distribution of the inputs, and the maps between its three coordinate systems.

- *rows* (n, columns): the user's units, constants included. Solvers, tables and studies hold these.
- *points* (n, d): standard coordinates of the uncertain columns, with mean 0 and variance 1. The map is
  affine, so a ridge stays straight; a wide lognormal or loguniform column takes its logarithm first.
  Surrogates use only these.
- *scores* (n, d): independent standard normals.

A row holds a string as an index of its categories. Two categories have one axis. More have an indicator
axis each, so that no surrogate can assume an order; only the first of their scores has an effect. A row holds
a random field as the standard normal coefficients of its terms.
"""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property, partial
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from alwpr_cli.config import Config
from alwpr_cli.config.distributions import Design, Distribution, Normal
from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.core.columns import compute_column_slices
from alwpr_cli.core.runs import Argument
from alwpr_cli.inputs.scaler import InputScaler
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.numerics.sobol import sample_sobol

if TYPE_CHECKING:
    from alwpr_cli.inputs.fields import FieldTransform
    from alwpr_cli.inputs.marginals import Marginal

# Each column's center and scale come from this many quantiles, which exist even if the variance does not.
QUANTILE_COUNT = 1024
# Some solvers truncate numbers at about 20 characters; 12 digits fit with a sign and an exponent.
MIN_DIGITS = 12
# Every decimal number of this many digits is exactly recovered from a double.
MAX_DIGITS = 15
# This many digits fit in 20 characters with any exponent, which a number needs outside POSITIONAL_RANGE.
MAX_DIGITS_WITH_EXPONENT = 13
POSITIONAL_RANGE = (1e-3, 1e15)
# A column gets more than MIN_DIGITS if its range would have fewer rounding steps than this.
TARGET_STEP_COUNT = 10_000
# With fewer rounding steps in the range of a column, the runs of a small study would coincide.
MIN_STEP_COUNT = 200

# Maps a sample (n, columns) of one distribution to a sample of another.
type RowMap = Callable[[FloatArray], FloatArray]


class InputDistribution:
    """The joint distribution of the inputs of `config`.

    `samples` is the result of `read_samples`. A study supplies the `scaler` that its
    surrogate was fitted with. `fixed_row` fixes further columns where it is not NaN, such as a design.
    The marginals are built lazily, because importing SciPy would dominate
    the start-up time of `solve` and `predict`.
    """

    def __init__(
        self,
        config: Config,
        samples: Mapping[str, FloatArray] | None = None,
        scaler: InputScaler | None = None,
        fixed_row: FloatArray | None = None,
    ) -> None:
        self.config, self.distributions, self.columns = config, config.inputs, config.columns
        self.samples = dict(samples or {})
        self.is_estimated = False  # whether each sample path has its own `draw_alternative`
        if scaler:
            self.scaler = scaler
        # The name of the input that each column belongs to.
        self._owners = [name for name, entry in config.inputs.items() for _ in range(entry.column_count)]
        self.slices = compute_column_slices(
            {name: (entry.column_count,) for name, entry in config.inputs.items()}
        )
        entries = [config.inputs[name] for name in self._owners]
        # A row, NaN in the uncertain columns.
        self.constants = np.array([entry.fixed_value for entry in entries], float)
        if fixed_row is not None:
            self.constants = np.where(np.isnan(fixed_row), self.constants, fixed_row)
        # The strings of each categorical column, by column name.
        self.categories = config.categories
        axes = [
            (column, level)
            for column, entry in enumerate(entries)
            if np.isnan(self.constants[column])
            for level in (range(len(entry.categories)) if len(entry.categories) > 2 else [np.nan])
        ]
        # (d,): the column of each axis. The column of an input with indicator axes is repeated.
        self.uncertain_columns = np.array([column for column, _ in axes], int)
        # (d,): the category that each indicator axis stands for; NaN for the other axes.
        self.indicated_levels = np.array([level for _, level in axes], float)
        self.names = [self.columns[column] for column in self.uncertain_columns]
        self.dimension = len(self.names)
        # The possible values of each axis' column; None if it is continuous.
        self.levels = [entries[column].levels for column in self.uncertain_columns]
        self.discrete_axes = np.flatnonzero([levels is not None for levels in self.levels])
        # The axes that the user chooses. They are sampled uniformly, to train the surrogate.
        self.design_axes = np.flatnonzero([isinstance(entries[c], Design) for c in self.uncertain_columns])
        # (d,): the first axis of each axis' column, whose score determines the value.
        self.score_axes = np.searchsorted(self.uncertain_columns, self.uncertain_columns)
        self._indicator_axes = np.flatnonzero(~np.isnan(self.indicated_levels))

        self.correlation = np.eye(self.dimension)  # of the copula's normal scores
        for first, second, rank in config.correlations:
            i, j = self.names.index(first), self.names.index(second)
            self.correlation[i, j] = self.correlation[j, i] = 2 * np.sin(np.pi * rank / 6)
        self.correlated = np.count_nonzero(self.correlation) > self.dimension
        try:
            self._cholesky = np.linalg.cholesky(self.correlation)
        except np.linalg.LinAlgError:
            eigenvalue = np.linalg.eigvalsh(self.correlation)[0]
            problem = f"the copula correlation matrix is not positive definite (eigenvalue {eigenvalue:.3g})"
            remedy = "Unlisted pairs are 0; list them, or reduce the magnitudes."
            raise config.make_error(f"{problem}. {remedy}", "correlations") from None

    def validate_distributions(self) -> None:
        """Build the marginals now, and raise UsageError if one is invalid."""
        scale, (digits, step_counts) = self.scaler.scale, self._resolution
        is_valid = np.isfinite(scale) & (scale > 0) & (step_counts >= MIN_STEP_COUNT)
        for axis in np.setdiff1d(np.flatnonzero(~is_valid), self.discrete_axes)[:1]:
            name = self._owners[self.uncertain_columns[axis]]
            low, high = self._quantiles[[0, -1], axis].tolist()
            message = (
                f"its spread is too small or too large for numbers of {digits[axis]} digits: it ranges from "
                f"{low} to {high}. Check its parameters, or make the input the offset from a nominal value."
            )
            raise self.config.make_error(message, "inputs", name)

    @cached_property
    def axes_by_name(self) -> dict[str, IntArray]:
        """The axes of each uncertain input, preceded by those of each entry if it is a vector."""
        groups = {}
        for name, span in self.slices.items():
            for column in range(span.start, span.stop) if self.distributions[name].count else ():
                groups[self.columns[column]] = np.flatnonzero(self.uncertain_columns == column)
            groups[name] = np.arange(*np.searchsorted(self.uncertain_columns, [span.start, span.stop]))
        return {name: axes for name, axes in groups.items() if len(axes)}

    @cached_property
    def marginals(self) -> list[Marginal]:
        """The distribution of each axis' column."""
        from alwpr_cli.inputs.marginals import create_marginal

        names, marginals = [self._owners[column] for column in self.uncertain_columns], {}
        for name in dict.fromkeys(names):
            try:
                marginals[name] = create_marginal(self.distributions[name], self.samples.get(name))
                if self.distributions[name].field:
                    marginals[name] = create_marginal(Normal(distribution="normal", mean=0, std=1))
            except ValueError as error:
                raise self.config.make_error(str(error), "inputs", name) from None
        return [marginals[name] for name in names]

    @cached_property
    def fields(self) -> dict[str, FieldTransform]:
        """The map from the columns of each random field to its values, by input name."""
        if not (entries := {name: entry for name, entry in self.distributions.items() if entry.field}):
            return {}
        from alwpr_cli.inputs.fields import FieldTransform

        return {name: FieldTransform(entry, self.samples[name]) for name, entry in entries.items()}

    @property
    def measured_marginals(self) -> dict[str, Marginal]:
        """The distribution of each input that is estimated from measurements, by input name."""
        names = (name for name, entry in self.distributions.items() if entry.measurements)
        return {name: self.marginals[self.axes_by_name[name][0]] for name in names}

    def include_estimation_error(self) -> InputDistribution:
        """Return this distribution, such that intervals include the error of estimating it."""
        if not self.measured_marginals:
            return self
        result = copy(self)
        result.is_estimated = True
        return result

    def draw_alternative(self, index: int) -> RowMap:
        """Return the map to random distribution number `index` that could have given the measurements."""
        rng = create_rng(self.config.seed, RandomStream.BOOTSTRAP, index)
        return partial(
            self._transport_rows, {n: m.draw_alternative(rng) for n, m in self.measured_marginals.items()}
        )

    def list_extreme_alternatives(self) -> list[list[RowMap]]:
        """For each measured input, return the maps to the two envelopes of its alternatives."""
        return [
            [partial(self._transport_rows, {name: envelope}) for envelope in marginal.envelopes]
            for name, marginal in self.measured_marginals.items()
        ]

    def _transport_rows(self, marginals: Mapping[str, Marginal], rows: FloatArray) -> FloatArray:
        """Move `rows` (n, columns) to the same quantiles of other `marginals`, which are by input name."""
        rows, originals = rows.copy(), self.measured_marginals
        for name, marginal in marginals.items():
            rows[:, self.slices[name]] = marginal.from_scores(
                originals[name].to_scores(rows[:, self.slices[name]])
            )
        return rows

    @cached_property
    def _quantiles(self) -> FloatArray:
        """(QUANTILE_COUNT, d): ascending, equally probable values of each axis' column.

        The levels of a discrete column count equally, since a rare one needs the same resolution.
        """
        probabilities = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
        scores = list(map(NormalDist().inv_cdf, probabilities))
        values = self._compute_quantiles(np.outer(scores, np.ones(self.dimension)))
        for axis, (name, possible) in enumerate(zip(self.names, self.levels, strict=True)):
            # A string with the weight 0 keeps its axis, since earlier runs may have it.
            if levels := range(len(self.categories.get(name, ()))) or possible:
                values[:, axis] = [levels[int(len(levels) * probability)] for probability in probabilities]
        return values

    @cached_property
    @np.errstate(all="ignore")
    def _resolution(self) -> tuple[list[int], FloatArray]:
        """The significant digits of each uncertain column, and the number of rounding steps in its range."""
        magnitude = np.abs(self._quantiles).max(axis=0)
        relative_range = np.ptp(self._quantiles, axis=0) / 10 ** np.floor(np.log10(magnitude))
        is_positional = (POSITIONAL_RANGE[0] <= magnitude) & (magnitude < POSITIONAL_RANGE[1])
        digits = np.fmax(np.ceil(np.log10(TARGET_STEP_COUNT / relative_range)) + 1, MIN_DIGITS)
        digits = np.minimum(digits, np.where(is_positional, MAX_DIGITS, MAX_DIGITS_WITH_EXPONENT))
        return digits.astype(int).tolist(), relative_range * 10 ** (digits - 1)

    @cached_property
    def scaler(self) -> InputScaler:
        support = np.reshape([(marginal.low, marginal.high) for marginal in self.marginals], (-1, 2)).T
        support[:, self._indicator_axes] = [[0], [1]]
        logarithmic = np.zeros(len(self.columns), bool)
        for name, distribution in self.distributions.items():
            logarithmic[self.slices[name]] = (
                distribution.distribution in ("lognormal", "loguniform") and not distribution.field
            )
        quantiles = self._encode_categories(self._quantiles.copy())
        return InputScaler.fit(quantiles, support, logarithmic[self.uncertain_columns])

    @property
    def bounds(self) -> FloatArray:
        """(2, d): the support in standard coordinates, infinite if unbounded."""
        with np.errstate(divide="ignore"):
            return self.scaler.transform(self.scaler.support)

    @property
    def zero_coordinates(self) -> FloatArray:
        """(d,): the coordinate at which a positive, linearly scaled input would be 0; NaN for the others."""
        return np.where(
            (self.scaler.support[0] >= 0) & ~self.scaler.logarithmic,
            -self.scaler.center / self.scaler.scale,
            np.nan,
        )

    def to_standard_coordinates(self, rows: FloatArray) -> FloatArray:
        """Map `rows` (n, columns) to points (n, d)."""
        return self.scaler.transform(self._encode_categories(rows[:, self.uncertain_columns]))

    def to_user_units(self, points: FloatArray) -> FloatArray:
        """Map `points` (n, d) to rows (n, columns). A discrete number may lie between its levels."""
        rows = np.tile(self.constants, (len(points), 1))
        values = np.clip(self.scaler.inverse_transform(points), *self.scaler.support)
        rows[:, self.uncertain_columns] = self._decode_categories(values)
        return rows

    def to_exact_user_units(self, points: FloatArray) -> FloatArray:
        """Like `to_user_units`, but a discrete number is exactly its nearest level, as == needs.

        A design value between two levels stays there, since a search relaxes a catalogue to a range.
        """
        rows = self.to_user_units(points)
        for axis, column in zip(self.discrete_axes, self.uncertain_columns[self.discrete_axes], strict=True):
            exact, tolerance = (
                self.marginals[axis].round_values(rows[:, column]),
                1e-9 * self.scaler.scale[axis],
            )
            is_between = (axis in self.design_axes) & (np.abs(exact - rows[:, column]) > tolerance)
            rows[:, column] = np.where(is_between, rows[:, column], exact)
        return rows

    def to_rounded_user_units(self, points: FloatArray) -> FloatArray:
        """Map `points` (n, d) to possible rows, rounded so that a solver reads what the study stores."""
        rows = self.to_user_units(points)
        for axis, (column, digits) in enumerate(
            zip(self.uncertain_columns, self._resolution[0], strict=True)
        ):
            if self.levels[axis] is None:
                rows[:, column] = [float(f"{value:.{digits}g}") for value in rows[:, column].tolist()]
            rows[:, column] = self.marginals[axis].round_values(rows[:, column])
        return rows

    def count_outside_support(self, rows: FloatArray) -> dict[str, int]:
        """Count the `rows` (n, columns) outside the support, for each column that has any."""
        values, (low, high) = rows[:, self.uncertain_columns], self.scaler.support
        is_outside = (values < low) | (values > high)
        for axis, (name, levels) in enumerate(zip(self.names, self.levels, strict=True)):
            if name in self.categories:
                is_outside[:, axis] = ~np.isin(values[:, axis], levels or ())
        counts = is_outside.sum(axis=0).tolist()
        return {name: count for name, count in zip(self.names, counts, strict=True) if count}

    def compute_axis_limits(self, score: float) -> FloatArray:
        """Return (2, d) points at the normal scores -`score` and `score`; the bounds on a discrete axis."""
        limits = self.from_copula(np.outer([-score, score], np.ones(self.dimension)))
        limits[:, self.discrete_axes] = self.bounds[:, self.discrete_axes]
        return limits

    def compute_jacobian_diagonal(self, points: FloatArray) -> FloatArray:
        """Return d(input) / d(coordinate) at `points`, both (n, d), for the chain rule."""
        return self.scaler.scale * np.where(
            self.scaler.logarithmic, self.scaler.inverse_transform(points), 1.0
        )

    def from_scores(self, scores: FloatArray) -> FloatArray:
        """Map independent standard normal `scores` (n, d) to points of the joint distribution."""
        scores = scores[:, : self.dimension]  # A sampler has at least one score, even if no input is random.
        return self.from_copula(scores @ self._cholesky.T if self.correlated else scores)

    def from_copula(self, correlated: FloatArray) -> FloatArray:
        """Map normal scores (n, d) that have the copula's `correlation` to points."""
        return self.scaler.transform(self._encode_categories(self._compute_quantiles(correlated)))

    def to_copula(self, points: FloatArray) -> FloatArray:
        """Map `points` (n, d) to correlated normal scores: the inverse of `from_copula`."""
        values = self._decode_categories(self.scaler.inverse_transform(points))
        return np.column_stack(
            [marginal.to_scores(values[:, i]) for i, marginal in enumerate(self.marginals)]
        )

    def from_unit(self, unit: FloatArray) -> FloatArray:
        """Map uniform samples of the unit cube (n, d) to points of the joint distribution."""
        from alwpr_cli.inputs.marginals import to_normal_scores

        return self.from_scores(to_normal_scores(unit))

    def sample(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw (count, d) points of the joint distribution from a scrambled Sobol sequence."""
        return self.from_unit(sample_sobol(count, self.dimension, rng))

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Return the (n,) log of the joint density at `points` (n, d), in standard coordinates."""
        values = self._decode_categories(self.scaler.inverse_transform(points))
        total = np.log(np.delete(self.compute_jacobian_diagonal(points), self.discrete_axes, 1)).sum(axis=1)
        for axis in np.unique(self.score_axes):
            total += self.marginals[axis].compute_log_density(values[:, axis])
        if self.correlated:
            correlated = self.to_copula(points)
            scores = np.linalg.solve(self._cholesky, correlated.T).T
            total += (correlated**2 - scores**2).sum(axis=1) / 2 - np.log(np.diag(self._cholesky)).sum()
        return total

    def split_rows(self, rows: FloatArray) -> dict[str, NDArray[Any]]:
        """Split `rows` (n, columns) into the floats, ints or strings of each input: (n,), or (n, count)."""
        arrays = {}
        for name, span in self.slices.items():
            entry = self.distributions[name]
            if entry.field:
                arrays[name] = self.fields[name].compute_values(rows[:, span])
            else:
                arrays[name] = convert_values(rows[:, span if entry.count else span.start], entry)
        return arrays

    def get_solver_arguments(self, row: FloatArray) -> dict[str, Argument]:
        """Split `row` (columns,) into a scalar per input, or an array for a vector or a field."""
        return get_row_arguments(self.split_rows(row[None]), 0)

    def _compute_quantiles(self, scores: FloatArray) -> FloatArray:
        values = np.empty_like(scores)
        for marginal in dict.fromkeys(self.marginals):
            start = self.marginals.index(marginal)
            columns = slice(start, start + self.marginals.count(marginal))
            values[:, columns] = marginal.from_scores(scores[:, columns])
        values[:, self._indicator_axes] = values[:, self.score_axes[self._indicator_axes]]
        return values

    def _encode_categories(self, values: FloatArray) -> FloatArray:
        """Replace the category indices in `values` (n, d) with indicators, in place."""
        axes = self._indicator_axes
        values[:, axes] = values[:, axes] == self.indicated_levels[axes]
        return values

    def _decode_categories(self, values: FloatArray) -> FloatArray:
        """Replace the indicators in `values` (n, d) with the category of the largest, in place."""
        for first_axis in np.unique(self.score_axes[self._indicator_axes]):
            axes = np.flatnonzero(self.score_axes == first_axis)
            values[:, axes] = self.indicated_levels[axes][values[:, axes].argmax(axis=1), None]
        return values


def get_row_arguments(arrays: Mapping[str, NDArray[Any]], index: int) -> dict[str, Argument]:
    """Return the solver's arguments for row `index` of `arrays`, a result of `split_rows`."""
    return {name: a[index].copy() if a.ndim > 1 else a[index].item() for name, a in arrays.items()}


def convert_values(values: FloatArray, distribution: Distribution) -> NDArray[Any]:
    """Convert `values` from the rows of an input with this `distribution` to the type that a solver gets."""
    if categories := distribution.categories:
        return np.array(categories)[values.astype(int)]
    return values.astype(int) if distribution.is_integer and not np.any(values % 1) else values
