"""The Box-Cox transform of outputs of constant sign, which makes multiplicative responses additive."""

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.surrogates.alwpr_gp.observations import Observations

# The inverse can diverge far from the runs, so predictions are clipped to this multiple of the largest value.
MAX_OUTPUT_RATIO = 20.0
# Above this exponent the transform is signed (Bickel and Doksum 1981): a safety margin that was positive
# in every run may still be negative elsewhere.
MIN_SIGNED_EXPONENT = 0.3
# The inverse shrinks the variance near zero, where there are no data. A prediction below this fraction of
# the smallest value is therefore an extrapolation,
EXTRAPOLATION_THRESHOLD = 0.25
# with an additional standard deviation of this fraction of its distance to that threshold.
EXTRAPOLATION_STD_FRACTION = 0.4
# Replaces λ = 0, for which the transform is the logarithm.
LOG_EXPONENT = 1e-12
MIN_LOG1P_ARGUMENT = -1 + 1e-15


def is_transformable(data: Observations) -> bool:
    """Return whether the pivot outputs are positive, and vary enough for the transform to be nonlinear."""
    if data.pivots is None:
        return False
    outputs = data.pivots.expand(data.values)
    return bool(outputs.min() > 0 and np.any(outputs.max(axis=0) > 1.05 * outputs.min(axis=0)))


class BoxCoxTransform:
    """z = g ((y / g)^λ - 1) / λ (Box and Cox 1964). The geometric mean g of the rows makes the Jacobian 1.

    It acts on the pivot outputs y, but takes and returns coefficients. The exponent λ = 1 only shifts them.
    """

    def __init__(self, data: Observations) -> None:
        assert data.pivots is not None
        self.run_count, self.pivots = len(data), data.pivots
        logs = np.log(self.pivots.expand(data.values))[data.row_runs]
        self.geometric_mean, self.log_ratios = np.exp(logs.mean(axis=0)), logs - logs.mean(axis=0)
        self.derivatives = data.targets[self.run_count :] @ self.pivots.matrix

    def transform_targets(self, exponent: float) -> FloatArray:
        """Return the (n + g, r) transformed values and derivatives."""
        exponent = exponent or LOG_EXPONENT
        rows = self.geometric_mean * np.expm1(exponent * self.log_ratios[: self.run_count]) / exponent
        if len(self.derivatives):
            jacobians = np.exp((exponent - 1) * self.log_ratios[self.run_count :])
            rows = np.vstack([rows, self.derivatives * jacobians])
        return rows @ self.pivots.inverse

    def inverse_transform(self, exponent: float, transformed: FloatArray) -> FloatArray:
        """Return the (n, r) coefficients for (n, r) `transformed` values: y = g (1 + λ z / g)^(1 / λ)."""
        exponent = exponent or LOG_EXPONENT
        scaled = np.dot(transformed, self.pivots.matrix * (exponent / self.geometric_mean))
        if exponent > MIN_SIGNED_EXPONENT:
            ratios = np.sign(1 + scaled) * np.abs(1 + scaled) ** (1 / exponent)
        else:
            ratios = np.exp(np.minimum(np.log1p(np.maximum(scaled, MIN_LOG1P_ARGUMENT)) / exponent, 300))
        max_ratios = MAX_OUTPUT_RATIO * np.exp(self.log_ratios.max(axis=0))
        outputs = self.geometric_mean * np.clip(ratios, -max_ratios, max_ratios)
        return np.dot(outputs - self.pivots.offset, self.pivots.inverse)

    def compute_extrapolation_variance(self, coefficients: FloatArray) -> FloatArray:
        """Return the (n, 1) additional variance of a scalar's (n, 1) predictions far below all runs."""
        threshold = EXTRAPOLATION_THRESHOLD * self.geometric_mean * np.exp(self.log_ratios.min(axis=0))
        distances = np.maximum(threshold - self.pivots.expand(coefficients), 0)
        return np.dot(EXTRAPOLATION_STD_FRACTION * distances, self.pivots.inverse) ** 2
