"""The structure and the hyperparameters of one local Gaussian process.

Shapes: n points, d standard coordinates, k projections, D = d + k features, p trend terms.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray
from alwpr_cli.numerics.kernels import GAUSSIAN
from alwpr_cli.surrogates.alwpr_gp.feature_map import FeatureMap
from alwpr_cli.surrogates.alwpr_gp.hyperparameters import (
    HyperparameterKind,
    HyperparameterSlices,
    get_hyperparameter_slices,
    get_theta_size,
)
from alwpr_cli.surrogates.alwpr_gp.observations import Observations

# A logarithmic axis is clipped at this fraction of the distance from its origin to the centre.
MIN_LOG_ARGUMENT = 1e-4


@dataclass(frozen=True)
class KernelSpec:
    """Indexing by a `HyperparameterKind` returns the values of that kind."""

    center: FloatArray  # (d,)
    scale: FloatArray  # (d,)
    log_origins: FloatArray  # (d,): the origin of each logarithmic axis; NaN for a linear axis
    theta: FloatArray  # all hyperparameters, laid out by `slices`
    is_active: BoolArray  # which entries of `theta` the structure uses
    trend_terms: IntArray  # (p, d): the multi-indices of the trend's polynomials; the first is the constant
    projection_count: int = 0
    smoothness: int = GAUSSIAN  # a row index of RADIAL_PROFILES

    @classmethod
    def create_default(cls, data: Observations) -> KernelSpec:
        """Return a radial Gaussian kernel with long, equal length scales and a constant trend."""
        center, dimension = data.points.mean(axis=0), data.points.shape[1]
        size, constant = (
            get_theta_size(get_hyperparameter_slices(dimension, 0)),
            np.zeros((1, dimension), np.int64),
        )
        spec = cls(
            center,
            data.input_stds,
            np.full(dimension, np.nan),
            np.zeros(size),
            np.zeros(size, bool),
            constant,
        )
        spec = spec.replace_hyperparameter("log_inverse_length_scale", np.log(0.5 / np.sqrt(dimension)), True)
        return spec.replace_hyperparameter("log_noise_variance", -9.0, np.array([True, data.has_derivatives]))

    def __getitem__(self, kind: HyperparameterKind) -> FloatArray:
        return self.theta[self.slices[kind]]

    def get_active_mask(self, kind: HyperparameterKind) -> BoolArray:
        return self.is_active[self.slices[kind]]

    @property
    def dimension(self) -> int:
        return len(self.center)

    @cached_property
    def slices(self) -> HyperparameterSlices:
        return get_hyperparameter_slices(self.dimension, self.projection_count)

    @cached_property
    def feature_map(self) -> FeatureMap:
        return FeatureMap(self.slices, self.is_active)

    @property
    def hyperparameter_count(self) -> int:
        return int(np.count_nonzero(self.is_active))

    @property
    def is_anova(self) -> bool:
        return self.feature_map.is_anova

    @property
    def has_trend(self) -> bool:
        """Whether the trend has terms besides the constant."""
        return len(self.trend_terms) > 1

    @property
    def projections(self) -> FloatArray:
        """(k, d)."""
        return self["projection"].reshape(self.projection_count, self.dimension)

    @property
    def box_cox_exponent(self) -> float | None:
        return self["box_cox_exponent"].item() if self.get_active_mask("box_cox_exponent").item() else None

    @property
    def relevances(self) -> FloatArray:
        """(D,): the effective inverse length scale of each feature, including its ANOVA weight."""
        block_weights = self.feature_map.compute_block_weights(self.theta)
        return np.exp(self["log_inverse_length_scale"]) * np.sqrt(block_weights) + 1e-12

    def replace_hyperparameter(
        self, kind: HyperparameterKind, values: FloatArray | float, active: BoolArray | bool | None = None
    ) -> KernelSpec:
        """Return a copy with new `values` of one kind, and with a new mask if `active` is given."""
        theta, is_active = self.theta.copy(), self.is_active.copy()
        theta[self.slices[kind]] = values
        if active is not None:
            is_active[self.slices[kind]] = active
        return replace(self, theta=theta, is_active=is_active)

    def shorten_length_scales(self, log_ratios: FloatArray | float) -> KernelSpec:
        """Return a copy whose length scales are divided by exp(`log_ratios`)."""
        return self.replace_hyperparameter(
            "log_inverse_length_scale", self["log_inverse_length_scale"] + log_ratios
        )

    def clip_noise(self, min_log_variance: float) -> KernelSpec:
        """Return a copy whose log noise variances are at least `min_log_variance`."""
        return self.replace_hyperparameter(
            "log_noise_variance", self["log_noise_variance"].clip(min_log_variance)
        )

    def replace_projections(self, projections: FloatArray) -> KernelSpec:
        """Return a copy with (k, d) `projections`. The features that remain keep their hyperparameters."""
        slices = get_hyperparameter_slices(self.dimension, len(projections))
        theta, is_active = np.zeros(get_theta_size(slices)), np.zeros(get_theta_size(slices), dtype=bool)
        for kind, span in slices.items():
            kept = slice(min(len(self[kind]), span.stop - span.start))
            theta[span][kept], is_active[span][kept] = self[kind][kept], self.get_active_mask(kind)[kept]
        is_active[slices["log_inverse_length_scale"]], is_active[slices["anova_logit"]] = True, self.is_anova
        spec = replace(self, theta=theta, is_active=is_active, projection_count=len(projections))
        return spec.replace_hyperparameter("projection", projections.ravel(), True)

    def replace_asinh_warps(
        self, active: BoolArray, centers: FloatArray, log_slopes: FloatArray
    ) -> KernelSpec:
        """Return a copy with asinh warps on the `active` features. All arguments are (D,)."""
        spec = self.replace_hyperparameter("asinh_warp_center", centers * active, active)
        return spec.replace_hyperparameter("asinh_warp_log_slope", log_slopes * active, active)

    def remove_trend(self) -> KernelSpec:
        """Return a copy with a constant trend."""
        return replace(self, trend_terms=self.trend_terms[:1])

    def match_feature_scales(self, other: KernelSpec, points: FloatArray) -> KernelSpec:
        """Return a copy whose features have the same stds over (n, d) `points` as those of `other`."""
        ratios = _compute_std_ratios(other.compute_features(points), self.compute_features(points))
        return self.shorten_length_scales(np.log(ratios))

    def restandardize_on(self, data: Observations) -> KernelSpec:
        """Return the same kernel standardised on `data`, without its trend and negligible asinh warps."""
        points = data.points
        spec = replace(self.remove_trend(), center=points.mean(axis=0), scale=data.input_stds)
        ratios = _compute_std_ratios(self.standardize_points(points), spec.standardize_points(points))
        spec = spec.replace_hyperparameter("exp_warp_rate", self["exp_warp_rate"] * ratios)
        old = self.project_points(points)
        projections = (
            self.projections * _compute_std_ratios(old, spec.project_points(points))[: self.dimension]
        )
        projections /= np.linalg.norm(projections, axis=1)[:, None]
        spec = spec.replace_hyperparameter("projection", projections.ravel())
        new = spec.project_points(points)
        ratios = _compute_std_ratios(new, old)
        centers = new.mean(axis=1) + ratios * (self["asinh_warp_center"] - old.mean(axis=1))
        log_slopes = self["asinh_warp_log_slope"] - np.log(ratios)
        active = self.get_active_mask("asinh_warp_center") & (np.abs(centers) < 4) & (log_slopes > -1.5)
        return spec.replace_asinh_warps(active, centers, log_slopes).match_feature_scales(self, points)

    def compute_features(self, points: FloatArray) -> FloatArray:
        """Return the (D, n) features of (n, d) `points`."""
        return self.feature_map(self.theta, self.standardize_points(points))[0]

    def project_points(self, points: FloatArray) -> FloatArray:
        """Return the (D, n) features of (n, d) `points` before the asinh warps and the length scales."""
        spec = self.replace_hyperparameter("log_inverse_length_scale", 0.0)
        return spec.replace_hyperparameter("asinh_warp_center", 0.0, False).compute_features(points)

    def standardize_points(self, points: FloatArray) -> FloatArray:
        """Return (n, d) `points` as (d, n), centred and scaled. A log axis has slope 1 at `center`."""
        standardized = np.ascontiguousarray(((points - self.center) / self.scale).T)
        for axis in np.flatnonzero(np.isfinite(self.log_origins)):
            distance = (self.center[axis] - self.log_origins[axis]) / self.scale[axis]
            standardized[axis] = distance * np.log(
                np.maximum(1 + standardized[axis] / distance, MIN_LOG_ARGUMENT)
            )
        return standardized


def _compute_std_ratios(numerator_rows: FloatArray, denominator_rows: FloatArray) -> FloatArray:
    return (numerator_rows.std(axis=1) + 1e-12) / (denominator_rows.std(axis=1) + 1e-12)
