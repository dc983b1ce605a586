"""The posterior of one scalar function, represented by draws from several chains."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, hstack

from alwpr_cli.core.arrays import FloatArray, IntArray, State
from alwpr_cli.surrogates.bmars.chain import NOISE_VARIANCE, Draw
from alwpr_cli.surrogates.bmars.hinges import INPUT, ORDER, accumulate_bases

# Points per kernel call: few enough that their coordinates and sums stay in the L1 cache.
BLOCK_SIZE = 512


@dataclass(frozen=True)
class DrawSet:
    """The concatenated draws of all chains, with T terms in total. Shared bases are stored only once."""

    output_scale: float  # the chains fit the function divided by this
    bases: FloatArray  # (distinct, interaction limit, 4)
    terms: IntArray  # (T,): the basis of each term of each draw
    coefficients: FloatArray  # (T, 2); this and the next two are as in `Draw`
    shrinkage: FloatArray  # (T,)
    scales: FloatArray  # (draws, 3)
    sizes: IntArray  # (draws,): the number of terms

    @classmethod
    def from_draws(cls, draws: list[Draw], output_scale: float) -> DrawSet:
        all_bases = np.concatenate([draw.bases for draw in draws])
        keys = all_bases.reshape(len(all_bases), -1).view(f"V{all_bases[0].nbytes}").ravel()
        _, distinct_indices, terms = np.unique(keys, return_index=True, return_inverse=True)
        return cls(
            output_scale,
            all_bases[distinct_indices],
            terms,
            np.concatenate([draw.coefficients for draw in draws]),
            np.concatenate([draw.shrinkage for draw in draws]),
            np.array([draw.scales for draw in draws]),
            np.array([len(draw.bases) for draw in draws]),
        )

    def get_draw(self, index: int) -> Draw:
        mask = self._draw_indices == index
        bases = self.bases[self.terms[mask]]
        return Draw(bases, self.coefficients[mask], self.shrinkage[mask], self.scales[index])

    def predict_mean(self, points: FloatArray) -> FloatArray:
        """Return the (1, n) mean at (d, n) `points`, from each draw's mean coefficients."""
        return self._evaluate_sums(self._mean_weights, points)

    def predict_draws(self, points: FloatArray) -> FloatArray:
        """Return the (draws, n) values of each draw at (d, n) `points`."""
        return self._evaluate_sums(self._weights, points)[1:]

    def predict_moments(self, points: FloatArray) -> FloatArray:
        """Return the (2, n) mean and variance of the draws at (d, n) `points`."""
        sums = self._evaluate_sums(self._weights, points)
        return np.stack([sums[0], sums[1:].var(axis=0, ddof=1)])

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.bases, self.terms, self.coefficients, self.shrinkage, self.scales, self.sizes

    @property
    def noise_variance(self) -> float:
        return self.scales[:, NOISE_VARIANCE].mean() * self.output_scale**2

    def count_hinges_by_input(self, dimension: int) -> FloatArray:
        """Return the (d,) mean number of hinges in each input."""
        hinges = self.bases[self.terms].reshape(-1, 4)
        return np.bincount(hinges[:, INPUT].astype(int), hinges[:, ORDER] > 0, dimension) / len(self.sizes)

    @cached_property
    def _draw_indices(self) -> IntArray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def _mean_weights(self) -> csr_array:
        weights = self.coefficients[:, 0] * (self.output_scale / len(self.sizes))
        return csr_array((weights, (self.terms, np.zeros_like(self.terms))))

    @cached_property
    def _weights(self) -> csr_array:
        """(bases, 1 + draws): the coefficients of the mean, and then those of each draw."""
        coefficients = self.coefficients[:, 1] * self.output_scale
        draw_weights = csr_array((coefficients, (self.terms, self._draw_indices)))
        return hstack([self._mean_weights, draw_weights], format="csr")

    def _evaluate_sums(self, weights: csr_array, points: FloatArray) -> FloatArray:
        sums = np.empty((weights.shape[1], points.shape[1]))
        for start in range(0, points.shape[1], BLOCK_SIZE):
            block = np.array(points[:, start : start + BLOCK_SIZE], dtype=float, order="C")
            work, out = np.empty(block.shape[1]), np.zeros((len(sums), block.shape[1]))
            accumulate_bases(self.bases, weights.indptr, weights.indices, weights.data, block, work, out)
            sums[:, start : start + BLOCK_SIZE] = out
        return sums


# The stored keys of `DrawSet.arrays`.
_ARRAY_KEYS = ("bases", "terms", "coefficients", "shrinkage", "scales", "sizes")


def encode_draw_sets(draw_sets: list[DrawSet]) -> State:
    """Return a state that holds all `draw_sets` in a fixed number of arrays."""
    parts = list(zip(*(draw_set.arrays for draw_set in draw_sets), strict=True))
    state: State = dict(zip(_ARRAY_KEYS, map(np.concatenate, parts), strict=True))
    state["lengths"] = np.array([list(map(len, arrays)) for arrays in parts])
    return state | {"units": np.array([draw_set.output_scale for draw_set in draw_sets])}


def decode_draw_sets(state: State) -> list[DrawSet]:
    ends = np.cumsum(state["lengths"], axis=1)[:, :-1]
    parts = [np.split(state[key], offsets) for key, offsets in zip(_ARRAY_KEYS, ends, strict=True)]
    return [DrawSet(*fields) for fields in zip(state["units"].tolist(), *parts, strict=True)]


def compute_split_r_hat(samples: FloatArray) -> float:
    """Return split R-hat (Gelman et al. 2013, Eq. 11.4) of (chains, draws, n) `samples`, pooled over n."""
    half = samples.shape[1] // 2
    halves = np.concatenate([samples[:, :half], samples[:, -half:]])
    within, between = halves.var(axis=1, ddof=1).mean(), halves.mean(axis=1).var(axis=0, ddof=1).mean()
    return float(np.sqrt((half - 1) / half + between / within)) if within > 0 else 1.0
