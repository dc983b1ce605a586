"""The designs that a search can choose from."""

import numpy as np

from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config.distributions import Design
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.inputs.marginals import MAX_SCORE, to_normal_scores
from alwpr_cli.numerics.sobol import sample_sobol


class DesignSpace:
    """A design is a vector of a standard coordinates of the model: those of the design inputs of `outputs`.

    A design input that a what-if distribution has fixed is not among them.
    """

    def __init__(self, outputs: SelectedOutputs) -> None:
        self._outputs, inputs, original = outputs, outputs.inputs, outputs.model.inputs
        columns = inputs.uncertain_columns[inputs.design_axes]
        self.axes = np.flatnonzero(np.isin(original.uncertain_columns, columns))  # (a,), of the model
        levels = [inputs.levels[inputs.names.index(original.names[axis])] for axis in self.axes]
        self.is_numeric = np.array([original.names[a] not in original.categories for a in self.axes], bool)
        self.is_continuous = np.array([values is None for values in levels], bool)
        extremes = outputs.transform_scores(np.outer([-MAX_SCORE, MAX_SCORE], np.ones(outputs.dimension)))
        self.bounds = np.where(self.is_numeric, extremes[:, self.axes], original.bounds[:, self.axes])
        self._median = outputs.transform_scores(np.zeros((1, outputs.dimension)))[:, : original.dimension]
        # The ascending coordinates of each numeric catalogue, by its index in a design.
        self.catalogues: dict[int, FloatArray] = {}
        for index in np.flatnonzero(self.is_numeric & ~self.is_continuous).tolist():
            rows = np.repeat(original.to_user_units(self._median), len(levels[index] or ()), axis=0)
            rows[:, original.uncertain_columns[self.axes[index]]] = levels[index]
            self.catalogues[index] = original.to_standard_coordinates(rows)[:, self.axes[index]]

    def sample_designs(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return (count, a) space-filling designs."""
        scores = np.zeros((count, self._outputs.dimension))
        axes = self._outputs.inputs.design_axes
        scores[:, axes] = to_normal_scores(sample_sobol(count, len(axes), rng))
        return self.round_designs(self._outputs.transform_scores(scores)[:, self.axes])

    def round_designs(self, designs: FloatArray) -> FloatArray:
        """Return (k, a) `designs` within the bounds, and with the nearest catalogue values."""
        designs = np.clip(designs, *self.bounds)
        for index, levels in self.catalogues.items():
            designs[:, index] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, designs[:, index])]
        return designs

    def perturb_designs(self, designs: FloatArray, radii: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Move each of (k, a) `designs` by about its entry of (k,) `radii`. Strings keep their values."""
        steps = rng.standard_normal(designs.shape) * self.is_numeric / np.sqrt(len(self.axes))
        return self.round_designs(designs + radii[:, None] * steps)

    def step_designs(self, design: FloatArray, steps: FloatArray, length: float = 0.0) -> FloatArray:
        """Return `design` after each of (k, a) `steps`, in catalogue entries or multiples of `length`."""
        designs = design + steps * length * self.is_continuous
        for index, levels in self.catalogues.items():
            positions = np.abs(levels - design[index]).argmin() + steps[:, index].astype(int)
            designs[:, index] = levels.take(positions, mode="clip")
        return np.clip(designs, *self.bounds)

    def combine_points(self, designs: FloatArray, points: FloatArray) -> FloatArray:
        """Return the (k * n, d) points that pair each of (k, a) `designs` with each of (n, d) `points`."""
        combined = np.tile(points, (len(designs), 1))
        combined[:, self.axes] = np.repeat(designs, len(points), axis=0)
        return combined

    def to_row(self, design: FloatArray) -> FloatArray:
        """Return a row of input columns with the values of `design`, as a solver gets them; NaN elsewhere."""
        inputs = self._outputs.model.inputs
        row = inputs.to_rounded_user_units(self.combine_points(design[None], self._median))[0]
        return np.where(np.isin(np.arange(len(row)), inputs.uncertain_columns[self.axes]), row, np.nan)


def get_design_values(original: InputDistribution, inputs: InputDistribution) -> dict[str, object]:
    """Return the value in `inputs` of each design input of the study's `original` distribution."""
    values = inputs.get_solver_arguments(np.nan_to_num(inputs.constants))
    return {
        name: values[name]
        for name, entry in original.distributions.items()
        if isinstance(entry, Design) and name not in inputs.axes_by_name
    }
