"""The runs' own values in place of predictions, where all inputs are discrete and so samples hit the runs."""

from dataclasses import replace

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray
from alwpr_cli.numerics.neighbors import find_nearest
from alwpr_cli.surrogates.column_selection import ColumnSelection
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.paths import PathValues
from alwpr_cli.surrogates.protocol import Prediction

# A point is a run if their squared distance in standard coordinates is below this, which is rounding error.
MAX_SQUARED_DISTANCE = 1e-24


def has_known_points(model: FittedModel) -> bool:
    """Return whether all inputs of `model` are discrete, and nothing shows that the solver is stochastic."""
    inputs, points = model.inputs, model.data.points
    is_discrete = len(inputs.discrete_axes) == inputs.dimension
    return is_discrete and not model.noise_dimension and len(np.unique(points, axis=0)) == len(points)


class KnownRunSelection(ColumnSelection):
    """A `selection` of the `columns` of `model` that has no error at the runs."""

    def __init__(self, selection: ColumnSelection, model: FittedModel, columns: IntArray) -> None:
        super().__init__(model, columns)
        self._selection, self.basis, self._values = selection, selection.basis, model.data.values[:, columns]
        # The modes of some columns are not orthonormal.
        modes = self.basis.modes
        basis = self.basis if modes is None else replace(self.basis, modes=np.linalg.pinv(modes).T)
        self._coefficients = basis.project(self._values)

    def predict_mean(self, points: FloatArray) -> FloatArray:
        is_run, runs = self._find_runs(points)
        return np.where(is_run, self._coefficients[runs], self._selection.predict_mean(points))

    def predict_latent(self, points: FloatArray, include_extrapolation: bool) -> Prediction:
        mean, variance = self._selection.predict_latent(points, include_extrapolation)
        return Prediction(mean, np.where(self._find_runs(points)[0], 0, variance))

    def draw_paths(self, points: FloatArray, path_count: int, rng: np.random.Generator) -> PathValues:
        paths, (is_run, runs) = self._selection.draw_paths(points, path_count, rng), self._find_runs(points)
        known = np.pad(self._coefficients[runs], ((0, 0), (0, paths.mean.shape[1] - self.basis.rank)))
        return paths.transform(lambda path: np.where(is_run, known, path))

    def _find_runs(self, points: FloatArray) -> tuple[BoolArray, IntArray]:
        """Return (n, 1) flags of the `points` that are runs, and the (n,) indices of the nearest runs."""
        runs, squared_distances = find_nearest(points, self._model.data.points)
        return squared_distances[:, None] < MAX_SQUARED_DISTANCE, runs
