"""The standard coordinates of the uncertain input columns."""

from dataclasses import dataclass

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray

# A lognormal or loguniform input that spans more than this factor is modelled on a logarithmic axis.
MIN_LOGARITHMIC_RATIO = 10.0


@dataclass(frozen=True)
class InputScaler:
    """point = (value - center) / scale, with the logarithm of the value where `logarithmic`."""

    support: FloatArray  # (2, d), in the user's units
    logarithmic: BoolArray  # (d,)
    center: FloatArray  # (d,)
    scale: FloatArray  # (d,)

    @classmethod
    def fit(cls, quantiles: FloatArray, support: FloatArray, allows_logarithm: BoolArray) -> InputScaler:
        """Standardize `quantiles` (n, d), which are ascending and equally probable.

        `support` is (2, d). `allows_logarithm` (d,) marks the lognormal and loguniform columns.
        """
        logarithmic = allows_logarithm & (quantiles[-1] > MIN_LOGARITHMIC_RATIO * quantiles[0])
        transformed = _apply_logarithm(quantiles, logarithmic)
        return cls(support, logarithmic, transformed.mean(axis=0), transformed.std(axis=0))

    def transform(self, values: FloatArray) -> FloatArray:
        """Map `values` (n, d) in the user's units to standard coordinates."""
        return (_apply_logarithm(values, self.logarithmic) - self.center) / self.scale

    def inverse_transform(self, points: FloatArray) -> FloatArray:
        """Map `points` (n, d) in standard coordinates to the user's units."""
        transformed = self.center + self.scale * points
        return np.exp(transformed, out=transformed, where=self.logarithmic)


def _apply_logarithm(values: FloatArray, logarithmic: BoolArray) -> FloatArray:
    return np.log(values, out=np.array(values, dtype=float, order="C"), where=logarithmic)
