"""The properties of the input distribution that the structure search depends on."""

from functools import cached_property

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs import InputDistribution

# A logarithmic axis needs few runs near 0: a non-negative input's mean must be this many stds above it,
MIN_NONNEGATIVE_LOG_MARGIN = 2.0
# and any other input's this many, so that a negative value is improbable.
MIN_LOG_MARGIN = 6.0
# A trend can diverge in the tails, where there are no runs. It is tested on this many points,
TAIL_SAMPLE_SIZE = 2048
# with unbounded inputs scaled by this factor to reach further.
TAIL_SAMPLE_SCALE = 1.15


class InputDomain:
    """`is_bounded` is (d,). `log_origins` (d,) is where each input is 0, or NaN if it allows no logarithm."""

    def __init__(self, inputs: InputDistribution) -> None:
        origins, (lower, upper) = -inputs.scaler.center / inputs.scaler.scale, inputs.bounds
        min_margins = np.where(
            np.isfinite(inputs.zero_coordinates), MIN_NONNEGATIVE_LOG_MARGIN, MIN_LOG_MARGIN
        )
        allows_log = ~inputs.scaler.logarithmic & ((-origins > min_margins) | (lower > origins + 1e-9))
        self.inputs, self.is_bounded = inputs, np.isfinite(upper - lower)
        self.log_origins = np.where(allows_log, origins, np.nan)

    @cached_property
    def tail_sample(self) -> FloatArray:
        """(TAIL_SAMPLE_SIZE, d): a fixed sample of the input distribution with widened tails."""
        points = self.inputs.sample(TAIL_SAMPLE_SIZE, np.random.default_rng(0))
        return np.clip(points * np.where(self.is_bounded, 1, TAIL_SAMPLE_SCALE), *self.inputs.bounds)
