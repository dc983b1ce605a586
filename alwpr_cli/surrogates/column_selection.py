"""Some columns of a fitted model, as coefficients of a basis: the form in which analyses evaluate it.

Shapes: n points, d standard coordinates, k noise scores, m selected columns, r coefficients. A point may have
d + k coordinates; with d, it stands for a run with the median noise.
"""

from abc import ABC, abstractmethod

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.numerics.threads import limit_blas_threads
from alwpr_cli.surrogates.basis import OutputBasis
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.paths import PathValues
from alwpr_cli.surrogates.protocol import Prediction
from alwpr_cli.surrogates.smooth import SmoothModel

# Where runs fail, an output may differ from its prediction by the whole range of the runs, with a
# probability of 95%. This is the standard deviation of that difference, over that range.
UNKNOWN_STD_RATIO = 0.5


class ColumnSelection(ABC):
    basis: OutputBasis

    def __init__(self, model: FittedModel, columns: IntArray) -> None:
        self._model, self._columns = model, columns

    @abstractmethod
    def predict_mean(self, points: FloatArray) -> FloatArray:
        """Return the (n, r) coefficients of the most plausible function."""

    @abstractmethod
    def draw_paths(self, points: FloatArray, path_count: int, rng: np.random.Generator) -> PathValues:
        """Return sample paths, as coefficients of `basis.add_residual_mode()`."""

    def predict_latent(self, points: FloatArray, include_extrapolation: bool) -> Prediction:
        """Return the (n, m) values before they are clipped to their bounds, and the model's variance."""
        (points, noise), (mean, variance) = (
            self._split_points(points),
            np.empty((2, len(points), len(self._columns))),
        )
        with limit_blas_threads():
            for model, mask, own, scores in self._model.iterate_parts(self._columns):
                prediction = model.predict_latent(points, noise[:, scores], own, include_extrapolation)
                if mask.all():
                    return prediction
                mean[:, mask], variance[:, mask] = prediction
        return Prediction(mean, variance)

    def _split_points(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        points, noise = np.hsplit(points, [self._model.inputs.dimension])
        return points, noise if noise.shape[1] else np.zeros((len(points), self._model.noise_dimension))

    def _vary_failure_region(
        self, paths: PathValues, points: FloatArray, ranges: FloatArray, rng: np.random.Generator
    ) -> PathValues:
        """Shift each of the r coefficients, whose runs have the (r,) `ranges`, as a whole where runs fail."""
        probabilities = self._model.failures.predict_probability(points)
        shifts = UNKNOWN_STD_RATIO * ranges * rng.standard_normal((len(paths), len(ranges)))
        return paths.add_deviations(lambda path: np.outer(probabilities, shifts[path]))


class AffineSelection(ColumnSelection):
    """Unbounded columns of the smooth part. They keep its reduced basis, which makes a long vector cheap."""

    def __init__(
        self, model: FittedModel, columns: IntArray, part: SmoothModel, own_columns: IntArray
    ) -> None:
        super().__init__(model, columns)
        self._part, self._own_columns, self.basis = part, own_columns, part.basis.select_columns(own_columns)

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self._select_coefficients(self._part.posterior.predict_mean(self._split_points(points)[0]))

    def draw_paths(self, points: FloatArray, path_count: int, rng: np.random.Generator) -> PathValues:
        part, points = self._part, self._split_points(points)[0]
        paths = part.draw_coefficient_paths(points, self._own_columns, path_count, rng)
        if not self._model.failures.region:
            return paths
        ranges = np.ptp(self._select_coefficients(part.basis.project(part.data.values)), axis=0)
        return self._vary_failure_region(
            paths, points, np.pad(ranges, (0, paths.mean.shape[1] - len(ranges))), rng
        )

    def _select_coefficients(self, coefficients: FloatArray) -> FloatArray:
        return coefficients[:, self._own_columns] if self.basis.modes is None else coefficients


class GeneralSelection(ColumnSelection):
    """Any columns, each its own coefficient."""

    def __init__(self, model: FittedModel, columns: IntArray) -> None:
        super().__init__(model, columns)
        values, self._bounds = model.data.values[:, columns], model.column_bounds.select_columns(columns)
        self._ranges = np.ptp(values, axis=0)
        # A power of two, without an offset, maps a bound to a coefficient and back exactly.
        scale = np.ldexp(1.0, np.frexp(self._ranges)[1]) * (self._ranges > 0)
        self.basis = OutputBasis(np.where(scale, 0.0, values[0]), scale, None, np.zeros(len(columns)))

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self.basis.project(self._model.evaluate_runs(*self._split_points(points), self._columns))

    def draw_paths(self, points: FloatArray, path_count: int, rng: np.random.Generator) -> PathValues:
        (points, noise), models, parts, positions = (
            self._split_points(points),
            [*self._model.parts.values()],
            [],
            [],
        )
        streams = dict(zip(models, rng.spawn(len(models)), strict=True))
        for model, mask, own, scores in self._model.iterate_parts(self._columns):
            parts.append(model.draw_latent_paths(points, noise[:, scores], own, path_count, streams[model]))
            positions.append(np.flatnonzero(mask))
        order = np.argsort(np.concatenate(positions))
        paths = PathValues.concatenate(parts).transform(lambda path: self._bounds.clip_values(path[:, order]))
        if self._model.failures.region:
            paths = self._vary_failure_region(paths, points, self._ranges, rng).transform(
                self._bounds.clip_values
            )
        return paths.transform(self.basis.project)


def select_columns(model: FittedModel, columns: IntArray) -> ColumnSelection:
    part, mask, own_columns, _ = next(model.iterate_parts(columns))
    if isinstance(part, SmoothModel) and mask.all() and not model.column_bounds.is_bounded[columns].any():
        return AffineSelection(model, columns, part, own_columns)
    return GeneralSelection(model, columns)
