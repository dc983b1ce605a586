"""The role of each input in a calibration: a parameter, a known condition, or a latent value."""

from dataclasses import dataclass

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray
from alwpr_cli.errors import suggest_name
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.outputs.measurements import Measurements

# Bounds the sampler's time. Even with far fewer parameters and latent values, it may not converge.
MAX_UNKNOWN_COUNT = 200


@dataclass(frozen=True)
class InputRoles:
    """Shapes: g distinct experiments, d standard coordinates, p parameters."""

    parameter_axes: IntArray  # (p,), ascending
    conditions: FloatArray  # (g, input columns), NaN where unknown
    is_latent: BoolArray  # (g, d)
    experiment_indices: IntArray  # (rows of the table,)

    @property
    def unknown_count(self) -> int:
        return len(self.parameter_axes) + int(self.is_latent.sum())


def assign_roles(inputs: InputDistribution, measurements: Measurements) -> InputRoles:
    """Return the roles under the config's `calibrate`. Raise UsageError if they leave no valid problem."""
    config, is_parameter = inputs.config, _select_parameters(inputs, measurements.names)
    rows = measurements.get_columns(inputs.columns)
    is_latent = np.isnan(rows[:, inputs.uncertain_columns]) & ~is_parameter
    # Rows with the same conditions share one prediction, unless each has latent values of its own. In a
    # table with a column of times, they are the samples of one waveform.
    is_separate = is_latent.any(axis=1) & {*measurements.names}.isdisjoint(config.axis_names.values())
    keys = np.column_stack([np.nan_to_num(rows, nan=np.inf), is_separate * np.arange(1, len(rows) + 1)])
    _, firsts, indices = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    roles = InputRoles(np.flatnonzero(is_parameter), rows[firsts], is_latent[firsts], indices)
    if roles.unknown_count > MAX_UNKNOWN_COUNT:
        raise config.make_error(
            f"there are {is_parameter.sum()} parameters, and {roles.is_latent.sum()} values of other inputs "
            f"that the experiments did not record. The limit is {MAX_UNKNOWN_COUNT} in all. Give some inputs "
            "a constant value, or a column in the measurements.",
            "calibrate",
        )
    return roles


def _select_parameters(inputs: InputDistribution, column_names: list[str]) -> BoolArray:
    """Return whether each of the d coordinates is a parameter."""
    config = inputs.config
    assert config.calibrate
    is_condition, is_parameter = np.isin(inputs.names, column_names), np.zeros(inputs.dimension, bool)
    for name in config.calibrate.parameters or ():
        is_named = np.isin(
            inputs.names, inputs.columns[inputs.slices[name]] if name in inputs.slices else name
        )
        if not is_named.any():
            message = f"'{name}' is not an uncertain input. {suggest_name(name, inputs.names)}"
            raise config.make_error(message, "calibrate", "parameters")
        if (is_named & is_condition).any():
            message = f"'{name}' is a column of the measurements, so it is known. Remove it from one of them."
            raise config.make_error(message, "calibrate", "parameters")
        is_parameter |= is_named
    if is_condition.all():
        message = "every uncertain input is a column, which leaves nothing to infer. Remove one."
        raise config.make_error(message, "calibrate", "measurements")
    for axis in inputs.design_axes[~(is_condition | is_parameter)[inputs.design_axes]][:1]:
        message = (
            f"the design input '{inputs.names[axis]}' is not a column. Add its value in each experiment."
        )
        raise config.make_error(message, "calibrate", "measurements")
    return is_parameter if is_parameter.any() else ~is_condition
