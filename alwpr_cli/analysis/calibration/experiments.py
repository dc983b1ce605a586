"""The inputs of each experiment, as functions of independent standard normal scores."""

import numpy as np

from alwpr_cli.analysis.calibration.roles import assign_roles
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.outputs.measurements import Measurements


class Experiments:
    """Shapes: n samples, g distinct experiments, d standard coordinates, p parameters.

    A parameter has one unknown value in all experiments, and a condition has the value in the table. Any
    other input is latent: it has an independent unknown value in each experiment. The first p of `dimension`
    scores are the parameters', and the others are the latent values'.
    """

    def __init__(self, outputs: SelectedOutputs, measurements: Measurements) -> None:
        self._outputs, inputs = outputs, outputs.inputs
        roles = assign_roles(inputs, measurements)
        self.parameter_axes, self._is_latent = roles.parameter_axes, roles.is_latent
        self.row_indices = roles.experiment_indices  # the experiment of each row of the table
        self.count, self.dimension = len(roles.conditions), roles.unknown_count
        self.parameter_columns = np.unique(inputs.uncertain_columns[self.parameter_axes])
        self._conditions = outputs.model.inputs.to_standard_coordinates(roles.conditions)
        self._conditions[np.isnan(roles.conditions[:, outputs.model.inputs.uncertain_columns])] = np.nan
        self.known_coordinates = np.nan_to_num(self._conditions)  # (g, d), 0 where unknown
        self._factor = factor_copula(inputs, self.parameter_axes)

    def compute_points(self, scores: FloatArray) -> FloatArray:
        """Map (n, at least `dimension`) scores to the (n, g, d) points, in the model's coordinates."""
        count, dimension = len(self.parameter_axes), self._outputs.inputs.dimension
        is_latent = self._is_latent if self._is_latent.any() else self._is_latent[:1]
        input_scores = np.zeros((len(scores), *is_latent.shape))
        input_scores[:, :, self.parameter_axes] = scores[:, None, :count]
        input_scores[:, is_latent] = scores[:, count : self.dimension]
        points = self._outputs.inputs.from_copula(input_scores.reshape(-1, dimension) @ self._factor.T)
        points = self._outputs.to_model_coordinates(points)
        return self.apply_conditions(points.reshape(len(scores), len(is_latent), -1))

    def apply_conditions(self, points: FloatArray) -> FloatArray:
        """Return (n, g, d) copies of (n, g or 1, d) `points`, with each experiment's conditions."""
        return np.where(np.isnan(self._conditions), points, self._conditions)


def factor_copula(inputs: InputDistribution, parameter_axes: IntArray) -> FloatArray:
    """Return a (d, d) root of the copula's correlation, in which the parameters use only their own scores."""
    order = np.argsort(~np.isin(np.arange(inputs.dimension), parameter_axes), kind="stable")
    factor = np.empty_like(inputs.correlation)
    factor[np.ix_(order, order)] = np.linalg.cholesky(inputs.correlation[np.ix_(order, order)])
    return factor
