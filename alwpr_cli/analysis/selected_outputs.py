"""Selected outputs of a fitted model, as functions of random inputs."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from alwpr_cli.analysis.estimated_inputs import EstimatedInputSelection
from alwpr_cli.analysis.known_runs import KnownRunSelection, has_known_points
from alwpr_cli.config.events import locate_columns
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.inputs.marginals import MAX_SCORE, to_normal_scores
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.numerics.sobol import sample_sobol
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.column_selection import select_columns
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.paths import PathValues
from alwpr_cli.surrogates.protocol import Prediction


class SelectedOutputs:
    """Shapes: n points, d uncertain inputs, M selected output columns, r coefficients of `basis`."""

    def __init__(
        self, model: FittedModel, inputs: InputDistribution, seed: int, names: Sequence[str] = ()
    ) -> None:
        """Select outputs or entries, such as `u[12]`, by `names`; by default all outputs.

        `inputs` is the model's input distribution, or a what-if distribution with the same columns.
        """
        self.model, self.inputs, self.seed = model, inputs, seed
        shapes = model.layout.shapes
        ranges = {name: locate_columns(name, shapes) for name in names or shapes}
        self.layout = OutputLayout({name: shapes.get(name, ()) for name in ranges})
        self.columns = columns = np.concatenate([*map(np.array, ranges.values())])  # (M,), in `model.layout`
        self._selection = select_columns(model, columns)
        if has_known_points(model):
            self._selection = KnownRunSelection(self._selection, model, columns)
        if inputs.is_estimated:
            self._selection = EstimatedInputSelection(self._selection, model.inputs, inputs)
        self.basis, self.bounds = self._selection.basis, model.column_bounds.select_columns(columns)
        self.path_basis = self.basis.add_residual_mode()  # of the coefficients of `draw_paths`
        self.dimension = inputs.dimension + model.noise_dimension  # the normal scores per sample
        self.values_per_point = self.basis.rank + self.dimension  # the memory of a point and its prediction

    def select_output(self, name: str) -> SelectedOutputs:
        """Return any one output or entry of the model, under the same input distribution."""
        return SelectedOutputs(self.model, self.inputs, self.seed, [name])

    @property
    def column_indices(self) -> dict[str, slice | int]:
        """Each output's index into an (M,) array: a slice for a vector, and an integer for a scalar."""
        return {name: s if self.layout.shapes[name] else s.start for name, s in self.layout.slices.items()}

    @property
    def prediction_cost(self) -> int:
        """A rough operation count per point of `predict_mean`."""
        return self.model.prediction_cost

    @cached_property
    def run_values(self) -> FloatArray:
        """(runs, M): the selected columns of the runs that the model was fitted to."""
        return self.model.data.values[:, self.columns]

    @property
    def zero_count_upper_bound(self) -> FloatArray:
        """(M,): the 95% bound on the probability that a column varies if no run did (the rule of three)."""
        return (self.basis.scale == 0) * (1 - 0.05 ** (1 / len(self.model.data)))

    def sample_scores(self, count: int, dimension: int | None = None) -> FloatArray:
        """Return (count, dimension) normal scores from a Sobol sequence; by default one column per input."""
        rng = create_rng(self.seed, RandomStream.PATH_POINTS)
        return to_normal_scores(sample_sobol(count, dimension or self.dimension, rng))

    def transform_scores(self, scores: FloatArray) -> FloatArray:
        """Map (n, `dimension`) normal scores to samples of `inputs`, in the model's coordinates.

        The scores past those of the inputs set the noise of a stochastic solver, and stay as they are.
        """
        scores, noise = np.hsplit(scores, [self.inputs.dimension])
        points = self.to_model_coordinates(self.inputs.from_scores(scores))
        return np.hstack([points, noise]) if noise.shape[1] else points

    def to_model_coordinates(self, points: FloatArray) -> FloatArray:
        """Map (n, d) `points` from the standard coordinates of `inputs` to those of the model."""
        if self.inputs.scaler is (original := self.model.inputs).scaler:
            return points
        rows = self.inputs.to_user_units(points)
        # A what-if distribution can reach values <= 0 in a column whose coordinate is a logarithm.
        log_columns = original.uncertain_columns[original.scaler.logarithmic]
        minima = original.to_user_units(original.from_copula(np.full((1, original.dimension), -MAX_SCORE)))
        rows[:, log_columns] = np.where(
            rows[:, log_columns] > 0, rows[:, log_columns], minima[0, log_columns]
        )
        return original.to_standard_coordinates(rows)

    def predict_mean(self, points: FloatArray) -> FloatArray:
        """Return the (n, r) mean coefficients at `points`, which are in the model's coordinates."""
        return self._selection.predict_mean(points)

    def predict_latent(self, points: FloatArray, include_extrapolation: bool = True) -> Prediction:
        """Return the (n, M) values at `points` before they are clipped to `bounds`, and their variance."""
        return self._selection.predict_latent(points, include_extrapolation)

    def predict_failure(self, points: FloatArray) -> FloatArray:
        """Return the (n,) probability that each of `points` lies in the region where runs fail."""
        return self.model.failures.predict_probability(points[:, : self.model.inputs.dimension])

    def draw_paths(self, points: FloatArray, path_count: int) -> PathValues:
        """Return `path_count` pairs of sample paths at `points`, as coefficients of `path_basis`."""
        return self._selection.draw_paths(
            points, path_count, create_rng(self.seed, RandomStream.SAMPLE_PATHS)
        )
