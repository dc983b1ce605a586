"""The input warping of a kernel: exponential warp, projections, asinh warp, and division by length scales."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.surrogates.alwpr_gp.hyperparameters import HyperparameterSlices

# The argument of the exponential warp is clipped to this, so that distant points have finite features.
MAX_WARP_EXPONENT = 30.0
# The warp divides by its rate, and is linear at this one.
MIN_WARP_RATE = 1e-7


class FeatureMap:
    """The map from d standardised coordinates to D features, for one structure and any `theta`."""

    def __init__(self, slices: HyperparameterSlices, is_active: BoolArray) -> None:
        self.slices, self.is_anova = slices, bool(is_active[slices["anova_logit"]].any())
        self.has_exp_warp = bool(is_active[slices["exp_warp_rate"]].any())
        self.asinh_indices = np.flatnonzero(is_active[slices["asinh_warp_center"]])

    def compute_block_weights(self, theta: FloatArray) -> FloatArray:
        """Return the (D,) weights of an ANOVA kernel, or the single unit weight of a radial kernel."""
        return expit(theta[self.slices["anova_logit"]]) if self.is_anova else np.ones(1)

    def __call__(
        self, theta: FloatArray, standardized: FloatArray
    ) -> tuple[FloatArray, Callable[[FloatArray, FloatArray], None]]:
        """Return the (D, n) features of (d, n) `standardized` points, and their vector-Jacobian product.

        That function takes a (D, n) gradient by the features, and writes the gradient by `theta` to an array.
        """
        slices, indices, warped, dimension = self.slices, self.asinh_indices, standardized, len(standardized)
        if self.has_exp_warp:
            rates = theta[slices["exp_warp_rate"], None]
            rates = np.where(np.abs(rates) < MIN_WARP_RATE, MIN_WARP_RATE, rates)
            warped = np.expm1(np.minimum(rates * standardized, MAX_WARP_EXPONENT)) / rates
        projections = theta[slices["projection"]].reshape(-1, dimension)
        inverse_lengths = np.exp(theta[slices["log_inverse_length_scale"]])[:, None]
        projected = np.vstack([warped, projections @ warped]) if len(projections) else warped
        features = projected * inverse_lengths
        if len(indices):
            slopes = np.exp(theta[slices["asinh_warp_log_slope"]][indices])[:, None]
            offsets = slopes * (projected[indices] - theta[slices["asinh_warp_center"]][indices, None])
            gains = inverse_lengths[indices] / np.arcsinh(slopes)
            features[indices] = gains * np.arcsinh(offsets)

        def backpropagate(feature_gradient: FloatArray, gradient: FloatArray) -> None:
            gradient[slices["log_inverse_length_scale"]] = scale_gradient = np.vecdot(
                feature_gradient, features
            )
            projected_gradient = feature_gradient * inverse_lengths
            if len(indices):
                offset_gradient = feature_gradient[indices] * gains / np.sqrt(1 + offsets**2)
                projected_gradient[indices] = offset_gradient * slopes
                gradient[slices["asinh_warp_center"]][indices] = -projected_gradient[indices].sum(axis=1)
                gain_elasticity = (slopes / np.hypot(1, slopes) / np.arcsinh(slopes))[:, 0]
                slope_gradient = (
                    np.vecdot(offset_gradient, offsets) - gain_elasticity * scale_gradient[indices]
                )
                gradient[slices["asinh_warp_log_slope"]][indices] = slope_gradient
            warped_gradient = projected_gradient[:dimension]
            if len(projections):
                gradient[slices["projection"]] = (projected_gradient[dimension:] @ warped.T).ravel()
                warped_gradient += projections.T @ projected_gradient[dimension:]
            if self.has_exp_warp:
                rate_derivatives = standardized * warped + (standardized - warped) / rates
                gradient[slices["exp_warp_rate"]] = np.vecdot(warped_gradient, rate_derivatives)

        return features, backpropagate
