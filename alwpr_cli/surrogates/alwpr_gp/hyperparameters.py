"""The kinds of hyperparameter, and their layout in the flat vector `theta` that the optimiser works on."""

from collections.abc import Mapping
from functools import cache
from itertools import accumulate
from typing import Literal

# With each kind's size, for d inputs, k projections and D = d + k features. These names are stored keys.
type HyperparameterKind = Literal[
    "log_inverse_length_scale",  # D
    "anova_logit",  # D: the logit of each feature's weight in an ANOVA kernel
    "exp_warp_rate",  # d: a in u = (exp(a x) - 1) / a
    "projection",  # k d: the directions that u is projected on
    "asinh_warp_center",  # D: c in asinh(b (v - c)) / asinh(b), which shortens the length scale near c
    "asinh_warp_log_slope",  # D: log b
    "log_noise_variance",  # 2: of values and of derivatives, relative to the process variance
    "box_cox_exponent",  # 1
]
type HyperparameterSlices = Mapping[HyperparameterKind, slice]


@cache
def get_hyperparameter_slices(dimension: int, projection_count: int) -> HyperparameterSlices:
    """Return the slice of `theta` for each kind, in ascending order."""
    feature_count = dimension + projection_count
    sizes: dict[HyperparameterKind, int] = {
        "log_inverse_length_scale": feature_count,
        "anova_logit": feature_count,
        "exp_warp_rate": dimension,
        "projection": projection_count * dimension,
        "asinh_warp_center": feature_count,
        "asinh_warp_log_slope": feature_count,
        "log_noise_variance": 2,
        "box_cox_exponent": 1,
    }
    stops = accumulate(sizes.values())
    return {kind: slice(stop - sizes[kind], stop) for kind, stop in zip(sizes, stops, strict=True)}


def get_theta_size(slices: HyperparameterSlices) -> int:
    return max(span.stop for span in slices.values())
