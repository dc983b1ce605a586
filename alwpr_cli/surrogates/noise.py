"""The noise of one output: a std that depends on the inputs, and a shape. Shapes: n points, m columns."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from alwpr_cli.core.arrays import FloatArray, State
from alwpr_cli.numerics.arithmetic import TINY, divide_safely
from alwpr_cli.numerics.neighbors import find_nearest
from alwpr_cli.numerics.selection import subsample_indices
from alwpr_cli.surrogates.latent_process import (
    MAX_FITTED_SITE_COUNT,
    LatentProcess,
    Sites,
    get_prior_hyperparameters,
)

# Fisher scoring of the log variance alternates with the optimisation of its hyperparameters this many times,
ROUND_COUNT = 3
# with this many steps each, which lower the log variance by at most 1.
STEP_COUNT = 4
# A squared residual pulls on the log variance like one of at most this many variances.
MAX_SQUARED_SCORE = 10.0
# The noise is normal unless a test rejects that at this level, which takes at least this many residuals.
NORMALITY_LEVEL = 0.05
MIN_SHAPE_RUN_COUNT = 20
# The shape is tabulated at these normal scores, and is that of this many columns of a vector.
SHAPE_SCORES = np.linspace(-9, 9, 73)
SHAPE_COLUMN_COUNT = 8


@dataclass(frozen=True, eq=False)
class NoiseDistribution:
    """noise = column_stds * exp(log_variance(features) / 2) * shape(a normal score)."""

    # Its features are the point and the standardized mean response, on which noise often depends.
    log_variance: LatentProcess
    feature_range: FloatArray  # (2, d + 1): the variance is constant beyond the runs
    column_stds: FloatArray  # (m,)
    shape: FloatArray  # the quantiles at SHAPE_SCORES, of a distribution with mean 0 and variance 1

    @classmethod
    def fit(cls, features: FloatArray, residuals: FloatArray) -> NoiseDistribution:
        """Fit (n, m) `residuals` at (n, d + 1) `features`, by a Gamma regression of their squares."""
        squares = np.sum(residuals**2, axis=1)
        pooled, means, counts = pool_runs(features, squares / (squares.mean() + TINY))
        process = LatentProcess(
            pooled, Sites(means - 1, 2 / counts), get_prior_hyperparameters(features.shape[1])
        )
        logs = np.zeros(len(pooled))
        for step in range(1, (ROUND_COUNT + 1) * STEP_COUNT):
            ratios = means * np.exp(-logs)
            dispersion = max(2, np.mean(counts * (ratios / ratios.mean() - 1) ** 2))
            process = process.replace_sites(
                Sites(logs + np.minimum(ratios, MAX_SQUARED_SCORE) - 1, dispersion / counts)
            )
            if step % STEP_COUNT == 0:
                process = process.fit_hyperparameters()
            logs = process.predict_mean(pooled)
        residuals = residuals * np.exp(-process.predict_mean(features) / 2)[:, None]
        stds = np.sqrt(np.mean(residuals**2, axis=0))
        columns = subsample_indices(np.flatnonzero(stds), SHAPE_COLUMN_COUNT)
        shape = _fit_shape(divide_safely(residuals, stds, 0.0)[:, columns])
        return cls(process, np.array([features.min(axis=0), features.max(axis=0)]), stds, shape)

    def predict_relative_variance(self, features: FloatArray) -> FloatArray:
        """Return the (n,) factor on the square of `column_stds`."""
        return np.exp(self.log_variance.predict_mean(np.clip(features, *self.feature_range)))

    def transform_scores(self, scores: FloatArray) -> FloatArray:
        """Map standard normal `scores` to standardized noise."""
        return np.interp(scores, SHAPE_SCORES, self.shape)

    def get_state(self) -> State:
        arrays = {"range": self.feature_range, "stds": self.column_stds, "shape": self.shape}
        return {"variance": self.log_variance.get_state(), **arrays}

    @classmethod
    def from_state(cls, state: State) -> NoiseDistribution:
        return cls(LatentProcess.from_state(state["variance"]), state["range"], state["stds"], state["shape"])


def pool_runs(points: FloatArray, values: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Group nearby runs if there are many, and return the mean point, mean value and size of each group."""
    groups = np.arange(len(points))
    if len(points) > MAX_FITTED_SITE_COUNT:
        nearest = find_nearest(points, points[subsample_indices(groups, MAX_FITTED_SITE_COUNT)])[0]
        groups = np.unique(nearest, return_inverse=True)[1]
    counts = np.bincount(groups).astype(float)
    means = np.array([np.bincount(groups, column) / counts for column in (*points.T, values)])
    return np.ascontiguousarray(means[:-1].T), means[-1], counts


def _fit_shape(residuals: FloatArray) -> FloatArray:
    """Return the quantiles of (n, k) standardized `residuals`, with tails that are linear in the score."""
    from scipy.stats import normaltest

    if len(residuals) < MIN_SHAPE_RUN_COUNT or not normaltest(residuals.ravel()).pvalue < NORMALITY_LEVEL:
        return SHAPE_SCORES
    limit = -ndtri(2 / len(residuals))
    inner = np.clip(SHAPE_SCORES, -limit, limit)
    quantiles = np.quantile(residuals, ndtr(inner), method="hazen")
    slopes = np.abs(quantiles - np.quantile(residuals, ndtr(np.sign(inner) * (limit - 1))))
    quantiles += slopes * (SHAPE_SCORES - inner)
    weights = np.exp(-(SHAPE_SCORES**2) / 2)
    quantiles -= np.average(quantiles, weights=weights)
    return quantiles / np.sqrt(np.average(quantiles**2, weights=weights) + TINY)
