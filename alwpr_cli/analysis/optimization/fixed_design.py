"""The rule that statistics are those of one design, never an average over the design range."""

import numpy as np

from alwpr_cli.analysis.optimization.optimum import Optimum
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.errors import UsageError
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.surrogates.model import FittedModel


def fix_design(
    model: FittedModel, inputs: InputDistribution, needs_optimum: bool
) -> tuple[InputDistribution, Optimum | None]:
    """Return `inputs` with all design inputs fixed: those that the user has not fixed, at the optimum.

    Also return that optimum, if it chose any value or the caller `needs_optimum`.
    """
    if needs_optimum or (len(inputs.design_axes) and inputs.config.optimize):
        optimum = Optimum(SelectedOutputs(model, inputs.include_estimation_error(), inputs.config.seed))
        row = optimum.model.space.to_row(optimum.search.recommendation.design)
        return InputDistribution(inputs.config, inputs.samples, fixed_row=row), optimum
    if not len(inputs.design_axes):
        return inputs, None
    names = [
        name
        for name, axes in inputs.axes_by_name.items()
        if name in inputs.slices and axes[0] in inputs.design_axes
    ]
    median = inputs.to_rounded_user_units(inputs.from_scores(np.zeros((1, inputs.dimension))))
    options = " ".join(f"--set inputs.{name}={inputs.split_rows(median)[name].flat[0]}" for name in names)
    raise UsageError(
        f"statistics are those of one design, and none is given for {', '.join(names)}. "
        f"Name one, as in {options}; or add 'optimize' to the config and fit again."
    )
