"""Model averaging over the fits of a structure search, which differ in form and in hyperparameters.

A fit has the weight exp(-score / temperature): a tempered posterior probability, times a power of its
leave-one-out error. That error is recomputed as runs arrive, so a fit that predicts them badly fades out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import KernelSpec
from alwpr_cli.surrogates.alwpr_gp.local_gp import LocalGaussianProcess
from alwpr_cli.surrogates.alwpr_gp.structure_search import LOO_ERROR_WEIGHT, StructureSearch
from alwpr_cli.surrogates.protocol import Prediction

# In nats per run. Every form is misspecified, so untempered weights would put all mass on one fit.
TEMPERATURE_PER_RUN = 0.15
# Each member costs one more mean prediction, and further ones add little accuracy.
MAX_ALTERNATIVE_COUNT = 4
# A fit with less than this fraction of the best fit's weight is not worth that cost.
MIN_RELATIVE_WEIGHT = 0.1
# Two fits are the same optimum if their predictions differ by this fraction of the leave-one-out MSE.
DUPLICATE_FRACTION = 0.01


class Alternative(NamedTuple):
    spec: KernelSpec
    log_prior_ratio: float  # of its weight to that of the best fit, apart from the leave-one-out errors


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The weighted mean of the best fit and its alternatives, all conditioned on the same runs."""

    members: list[LocalGaussianProcess]  # the best fit first
    log_prior_ratios: FloatArray  # (members,)

    @property
    def alternatives(self) -> list[Alternative]:
        pairs = zip(self.members[1:], self.log_prior_ratios[1:].tolist(), strict=True)
        return [Alternative(member.spec, ratio) for member, ratio in pairs]

    @cached_property
    def weights(self) -> FloatArray:
        log_errors = np.log([member.loo_error for member in self.members])
        return softmax(self.log_prior_ratios - LOO_ERROR_WEIGHT / TEMPERATURE_PER_RUN * log_errors)

    def predict_mean(self, points: FloatArray) -> FloatArray:
        """Return the (n, r) mean at (n, d) `points`."""
        if len(self.members) == 1:
            return self.members[0].predict_mean(points)
        return np.tensordot(self.weights, [member.predict_mean(points) for member in self.members], 1)

    def predict(self, points: FloatArray, include_noise: bool) -> Prediction:
        """Return the (n, r) mean, and the best fit's variance plus the variance between the members."""
        prediction = self.members[0].predict(points, include_noise)
        if len(self.members) == 1:
            return prediction
        means = np.array([prediction.mean, *(member.predict_mean(points) for member in self.members[1:])])
        mean = np.tensordot(self.weights, means, 1)
        return Prediction(mean, prediction.variance + np.tensordot(self.weights, (means - mean) ** 2, 1))


def select_alternatives(search: StructureSearch) -> Sequence[Alternative]:
    """Return the distinct runners-up of a finished `search` that have a weight worth keeping."""
    if not search.fits:
        return []
    best, temperature = search.gp, TEMPERATURE_PER_RUN * len(search.data)
    points, members, alternatives = search.domain.tail_sample[:512], [best], list[Alternative]()
    best_mean, best_variance = best.predict(points)
    for fit in sorted(search.fits, key=lambda fit: fit.score):
        # A score below the best one belongs to a trend that failed its validation.
        log_weight = (search.best.score - fit.score) / temperature
        if fit.gp is None or not np.log(MIN_RELATIVE_WEIGHT) < log_weight <= 0:
            continue
        distances = [np.mean((fit.gp.loo_predictions - member.loo_predictions) ** 2) for member in members]
        if min(distances) <= DUPLICATE_FRACTION * best.loo_error:
            continue
        # A polynomial can diverge in the tails, where no run penalises it.
        shift = np.exp(log_weight) / 2 * (fit.gp.predict_mean(points) - best_mean)
        if np.mean(shift**2) <= best_variance.mean() and len(alternatives) < MAX_ALTERNATIVE_COUNT:
            log_error_ratio = np.log(fit.gp.loo_error / best.loo_error)
            alternatives.append(
                Alternative(fit.spec, log_weight + LOO_ERROR_WEIGHT / TEMPERATURE_PER_RUN * log_error_ratio)
            )
            members.append(fit.gp)
    return alternatives
