"""Sample paths of a fitted model: functions that the solver could be, given the runs.

A path is the posterior mean plus the calibrated standard deviation times a random field of unit variance.
The field is a wild bootstrap that is clustered by the Voronoi cells of the runs. In each cell it has a
random offset and a random slope, since an error tends to change sign across a run. This needs only marginal
predictions, so it is the same for every method. docs/methods/error-estimate.md has the reasons.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.surrogates.discontinuities import estimate_discontinuity_variance

if TYPE_CHECKING:
    from alwpr_cli.surrogates.smooth import SmoothModel

# The fraction of the field's variance in the cells' offsets; the slopes have the rest.
OFFSET_FRACTION = 0.25
# Errors also share a bias, and a part that is proportional to the output. Each has this multiple of the
# variance of the mean over all cells.
SHARED_VARIANCE_RATIO = 0.2
# So do a linear and a quadratic term in each input, which stand for errors in that input's effect.
INPUT_VARIANCE_RATIO = 0.4
# Of the points that a step separates from their nearest run, about half are on its wrong side at most.
STEP_FRACTION = 0.5
# The true RMS error scatters about its estimate. The std of the logarithm of their ratio is about this
LOG_AMPLITUDE_STD = 0.3
# plus this much for each factor of e by which the estimate lies below the output's std,
LOG_AMPLITUDE_STD_GROWTH = 0.06
# down to this relative error.
MIN_RELATIVE_ERROR = 1e-4


@dataclass(frozen=True)
class PathValues:
    """Antithetic pairs of sample paths at n points, with r coefficients each."""

    mean: FloatArray  # (n, r): the central function, which each pair brackets
    pair_count: int
    iterate_pairs: Callable[[], Iterator[tuple[FloatArray, FloatArray]]]  # yields two (n, r) arrays per pair

    @classmethod
    def from_deviations(cls, mean: FloatArray, deviations: FloatArray) -> PathValues:
        """Return the paths `mean` plus and minus each of the (s, n, r) `deviations`."""
        return cls(mean, len(deviations), lambda: ((mean + each, mean - each) for each in deviations))

    @classmethod
    def concatenate(cls, parts: Sequence[PathValues]) -> PathValues:
        """Return the joint paths of the coefficients of all `parts`."""

        def iterate_pairs() -> Iterator[tuple[FloatArray, FloatArray]]:
            for pairs in zip(*(part.iterate_pairs() for part in parts), strict=True):
                yield np.hstack([pair[0] for pair in pairs]), np.hstack([pair[1] for pair in pairs])

        return (
            parts[0]
            if len(parts) == 1
            else cls(np.hstack([p.mean for p in parts]), len(parts[0]), iterate_pairs)
        )

    def __len__(self) -> int:
        return self.pair_count

    def add_deviations(self, get_deviation: Callable[[int], FloatArray]) -> PathValues:
        """Return these paths, with each pair moved apart by the (n, r) deviation for its index."""

        def iterate_pairs() -> Iterator[tuple[FloatArray, FloatArray]]:
            for index, (first, second) in enumerate(self.iterate_pairs()):
                yield first + (deviation := get_deviation(index)), second - deviation

        return replace(self, iterate_pairs=iterate_pairs)

    def transform(self, function: Callable[[FloatArray], FloatArray]) -> PathValues:
        """Return the paths of `function`, which maps the (n, r) coefficients of a path to (n, k) values."""
        return PathValues(
            function(self.mean),
            self.pair_count,
            lambda: ((function(first), function(second)) for first, second in self.iterate_pairs()),
        )


@dataclass(frozen=True)
class PathDeviations:
    """s paths at n points, with r coefficients each. `mean` plus or minus a deviation is a path."""

    mean: FloatArray  # (n, r)
    std: FloatArray  # (n, r)
    extrapolation_std: FloatArray  # (n, r)
    step_std: FloatArray  # (n, r). A step is misplaced as a whole, so this part is fully correlated.
    z_scores: FloatArray  # (n, r): `mean`, standardized under the input distribution
    fields: FloatArray  # (s, n)
    aligned_weights: FloatArray  # (s,)
    amplitude_scores: FloatArray  # (s,), standard normal
    log_amplitude_stds: FloatArray  # (r,)
    field_offsets: IntArray  # (r,): coefficient j of path i has field i + field_offsets[j], cyclically

    def __len__(self) -> int:
        return len(self.fields)

    def iterate_deviations(self) -> Iterator[FloatArray]:
        """Yield the (n, r) difference of each path from `mean`."""
        for path, score in enumerate(self.amplitude_scores):
            indices = (path + self.field_offsets) % len(self)
            std = self.std * np.exp(score * self.log_amplitude_stds) + self.extrapolation_std
            field = self.fields[indices].T + self.z_scores * self.aligned_weights[indices]
            yield std * field + self.step_std * self.amplitude_scores[path - 1]

    def to_pairs(self) -> PathValues:
        return PathValues(
            self.mean, len(self), lambda: ((self.mean + d, self.mean - d) for d in self.iterate_deviations())
        )

    def select_coefficients(self, indices: IntArray) -> PathDeviations:
        return replace(
            self,
            mean=self.mean[:, indices],
            std=self.std[:, indices],
            extrapolation_std=self.extrapolation_std[:, indices],
            step_std=self.step_std[:, indices],
            z_scores=self.z_scores[:, indices],
            log_amplitude_stds=self.log_amplitude_stds[indices],
            field_offsets=self.field_offsets[indices],
        )


class SamplePaths:
    """`path_count` random functions of `model`. Calls with the same point give the same values."""

    def __init__(self, model: SmoothModel, path_count: int, rng: np.random.Generator) -> None:
        self._model, estimate = model, model.error_estimate
        cell_count, dimension = model.validated_region.landmarks.shape
        bias, self._aligned_weights = np.sqrt(SHARED_VARIANCE_RATIO / cell_count) * rng.standard_normal(
            (2, path_count)
        )
        self._offsets = (
            np.sqrt(OFFSET_FRACTION) * rng.standard_normal((path_count, cell_count)) + bias[:, None]
        )
        # A cell's slope is a random sign times one random direction per path, so slopes are uncorrelated.
        self._slopes = np.sqrt(1 - OFFSET_FRACTION) * rng.choice([-1.0, 1.0], (path_count, cell_count))
        self._directions = rng.standard_normal((path_count, dimension))
        self._input_weights = np.sqrt(
            INPUT_VARIANCE_RATIO / max(cell_count, 4 * dimension)
        ) * rng.standard_normal((path_count, 2 * dimension))
        self._amplitude_scores = ndtri((rng.permutation(path_count) + 0.5) / path_count)
        log_errors = np.log(np.clip(estimate.errors, MIN_RELATIVE_ERROR, 1))
        by_output = [
            np.maximum(estimate.variance_scales, estimate.mse_scales),
            LOG_AMPLITUDE_STD - LOG_AMPLITUDE_STD_GROWTH * log_errors,
        ]
        by_column, modes = model.surrogate.layout.broadcast_to_columns(by_output), model.basis.modes
        self._scales, self._log_amplitude_stds = by_column if modes is None else by_column @ modes.T**2

    def __call__(self, points: FloatArray) -> PathDeviations:
        """Evaluate the paths at (n, d) `points`."""
        model, estimate, spreads = self._model, self._model.error_estimate, self._log_amplitude_stds
        mean, variance = model.posterior.predict(points, include_noise=True)
        step_std = np.zeros_like(mean)
        if estimate.has_steps:
            step_std = STEP_FRACTION * np.sqrt(
                estimate_discontinuity_variance(model.posterior, points, model.data.points)
            )
        cells, extrapolation = model.validated_region.locate_points(points)
        std, extrapolation_std = np.sqrt(
            [variance * self._scales, np.outer(extrapolation, estimate.coefficient_variances)]
        )
        z_scores = (mean - estimate.coefficient_means) / np.sqrt(estimate.coefficient_variances + TINY)
        z_scores = np.clip(z_scores, -4, 4)
        radii = points - model.validated_region.landmarks[cells]
        radii /= np.linalg.norm(radii, axis=1, keepdims=True) + TINY
        fields = self._offsets[:, cells] + self._slopes[:, cells] * (self._directions @ radii.T)
        clipped = np.clip(points, -3, 3).T
        fields += self._input_weights @ np.vstack([clipped, (clipped**2 - 1) / np.sqrt(2)])
        # Without modes, the columns of one output have nearly the same error. Modes have independent errors.
        sizes = list(model.surrogate.layout.sizes.values())
        offsets = np.repeat(np.arange(len(sizes)), sizes)
        if model.basis.modes is not None:
            mean, extrapolation_std, step_std, z_scores = (
                np.pad(array, ((0, 0), (0, 1))) for array in (mean, extrapolation_std, step_std, z_scores)
            )
            std = np.pad(std, ((0, 0), (0, 1)), constant_values=np.sqrt(self._scales.mean()))
            spreads, offsets = np.append(spreads, spreads.mean()), np.arange(mean.shape[1])
        return PathDeviations(
            mean,
            std,
            extrapolation_std,
            step_std,
            z_scores,
            fields,
            self._aligned_weights,
            self._amplitude_scores,
            spreads,
            offsets,
        )
