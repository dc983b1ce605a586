"""Gaussian process classification, by expectation propagation (EP; Rasmussen and Williams 2006, Ch. 3).

A run's label is true where offset + h(x) + noise > 0, for a latent process h and an offset that is given.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr

from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray, State
from alwpr_cli.numerics.neighbors import find_nearest
from alwpr_cli.numerics.selection import subsample_indices
from alwpr_cli.surrogates.latent_process import (
    MAX_FITTED_SITE_COUNT,
    LatentProcess,
    Sites,
    get_prior_hyperparameters,
)

# With fixed hyperparameters, the classifier is conditioned on at most this many runs, in about two seconds.
MAX_SITE_COUNT = 1000
# The std of the noise of an exact label. It only keeps the sites finite.
EXACT_NOISE_STD = 1e-4
# All sites are updated at once, which oscillates unless each moves only by this fraction,
DAMPING = 0.5
# until no cavity mean moves by more than this many standard deviations,
TOLERANCE = 0.02
# or for this many iterations.
MAX_ITERATIONS = 30
# A site removes at least this fraction of the cavity's variance, and leaves at least this fraction.
MIN_VARIANCE_FRACTION = 1e-5
# EP and the optimisation of the hyperparameters alternate this many times.
ROUND_COUNT = 3
# A larger offset decides a label just as well, and would cost the normal's tail its precision.
MAX_OFFSET = 1e3


@dataclass(frozen=True, eq=False)
class Classifier:
    process: LatentProcess
    labels: BoolArray  # (n,)
    offsets: FloatArray  # (n,)
    noise_std: float = EXACT_NOISE_STD
    flip_rate: float = 0.0  # the probability that a false label turns true, at any point

    @classmethod
    def create(
        cls,
        points: FloatArray,
        labels: BoolArray,
        offsets: FloatArray,
        noise_std: float = EXACT_NOISE_STD,
        flip_rate: float = 0.0,
        hyperparameters: FloatArray | None = None,
    ) -> Classifier:
        """Condition on the `labels` at (n, d) `points`; by default with the prior's hyperparameters."""
        if hyperparameters is None:
            hyperparameters = get_prior_hyperparameters(points.shape[1])
        sites = Sites(np.zeros(len(points)), np.full(len(points), 1 / MIN_VARIANCE_FRACTION))
        process, offsets = (
            LatentProcess(points, sites, hyperparameters),
            np.clip(offsets, -MAX_OFFSET, MAX_OFFSET),
        )
        return cls(process, labels, offsets, noise_std, flip_rate)._propagate_expectations()

    @property
    def is_noisy(self) -> bool:
        return self.noise_std > EXACT_NOISE_STD

    @property
    def log_evidence(self) -> float:
        """The log probability of the labels, times the prior of the hyperparameters."""
        (mean, variance), sites = self.process.cavity, self.process.sites
        totals = variance + sites.variances
        normalizers = self._log_likelihoods + (np.log(totals) + (mean - sites.means) ** 2 / totals) / 2
        return self.process.log_evidence + float(normalizers.sum())

    def fit_hyperparameters(self, may_shrink: bool = True) -> Classifier:
        """Maximise `log_evidence`, also over a positive `flip_rate` by expectation maximisation.

        Unless it `may_shrink`, the process is scaled up until its Matérn term has the prior's amplitude.
        """
        classifier = self
        for _ in range(ROUND_COUNT):
            process, rate = classifier.process.fit_hyperparameters(), classifier._estimate_flip_rate()
            if not may_shrink and (shortfall := -process.hyperparameters[2]) > 0:
                shifts = shortfall * (np.arange(len(process.hyperparameters)) < len(process.amplitudes))
                process = replace(process, hyperparameters=process.hyperparameters + shifts)
            classifier = replace(classifier, process=process, flip_rate=rate)._propagate_expectations()
        return classifier

    def extend_runs(self, points: FloatArray, labels: BoolArray, offsets: FloatArray) -> Classifier:
        """Condition on all (n, d) `points` instead of the runs of `select_fitted_runs`, up to a limit."""
        if len(points) == len(self.labels):
            return self
        indices = subsample_indices(np.arange(len(points)), MAX_SITE_COUNT)
        if not self.is_noisy:  # Exact labels far from the boundary are redundant.
            mean, variance = self.process.predict(points)
            margins = np.where(labels, 1, -1) * (mean + offsets) / np.sqrt(variance)
            margins[select_fitted_runs(labels)] = -np.inf
            indices = np.sort(np.argsort(margins, kind="stable")[:MAX_SITE_COUNT])
        settings = self.noise_std, self.flip_rate, self.process.hyperparameters
        return self.create(points[indices], labels[indices], offsets[indices], *settings)

    def cross_validate(self, points: FloatArray) -> FloatArray:
        """Return the (n,) mean of the process at the (n, d) `points` of all runs, each without its label."""
        nearest, squared_distances = find_nearest(points, self.process.points)
        return np.where(
            squared_distances, self.process.predict_mean(points), self.process.cavity.mean[nearest]
        )

    def get_state(self) -> State:
        arrays = {"labels": self.labels.astype(int), "offsets": self.offsets}
        return {
            "process": self.process.get_state(),
            **arrays,
            "noise": self.noise_std,
            "flips": self.flip_rate,
        }

    @classmethod
    def from_state(cls, state: State) -> Classifier:
        process, labels = LatentProcess.from_state(state["process"]), state["labels"].astype(bool)
        return cls(process, labels, state["offsets"], float(state["noise"]), float(state["flips"]))

    @cached_property
    def _z_scores(self) -> FloatArray:
        """(n,): the cavity's distance from the boundary, positive on the side of the label."""
        mean, variance = self.process.cavity
        return np.where(self.labels, 1, -1) * (mean + self.offsets) / np.sqrt(variance + self.noise_std**2)

    @cached_property
    def _log_likelihoods(self) -> FloatArray:
        """(n,): the log probability of each label under its cavity."""
        logs = log_ndtr(self._z_scores) + np.log1p(-self.flip_rate)
        return (
            np.where(self.labels, np.logaddexp(logs, np.log(self.flip_rate)), logs)
            if self.flip_rate
            else logs
        )

    def _estimate_flip_rate(self) -> float:
        if not self.flip_rate:
            return 0.0
        log_ratios = (log_ndtr(-self._z_scores) - self._log_likelihoods)[self.labels]
        flip_count = self.flip_rate * np.exp(log_ratios).sum()
        return float(flip_count / (flip_count + np.sum(~self.labels)))

    def _propagate_expectations(self) -> Classifier:
        classifier = self
        for _ in range(MAX_ITERATIONS):
            previous, classifier = classifier.process.cavity, classifier._update_sites()
            mean, variance = classifier.process.cavity
            if np.all((mean - previous.mean) ** 2 < TOLERANCE**2 * variance):
                break
        return classifier

    def _update_sites(self) -> Classifier:
        """Match the mean and variance of each cavity times its likelihood (Eq. 3.58 and 3.59)."""
        (mean, variance), old, z_scores = self.process.cavity, self.process.sites, self._z_scores
        totals = variance + self.noise_std**2
        hazards = (
            (1 - self.flip_rate) * np.exp(-(z_scores**2) / 2 - self._log_likelihoods) / np.sqrt(2 * np.pi)
        )
        shifts = np.where(self.labels, 1, -1) * hazards * variance / np.sqrt(totals)
        fractions = hazards * (z_scores + hazards) * variance / totals
        fractions = np.clip(fractions, MIN_VARIANCE_FRACTION, 1 - MIN_VARIANCE_FRACTION)
        new_weights, old_weights = (
            DAMPING * fractions / (1 - fractions) / variance,
            (1 - DAMPING) / old.variances,
        )
        precisions = new_weights + old_weights
        means = (new_weights * (mean + shifts / fractions) + old_weights * old.means) / precisions
        return replace(self, process=self.process.replace_sites(Sites(means, 1 / precisions)))


def select_fitted_runs(labels: BoolArray) -> IntArray:
    """Return the ascending indices of the runs for the hyperparameters, with enough of the rarer label."""
    rare, common = sorted(map(np.flatnonzero, (labels, ~labels)), key=len)
    proportional_count = MAX_FITTED_SITE_COUNT * len(rare) // len(labels)
    rare = subsample_indices(rare, max(proportional_count + 1, MAX_FITTED_SITE_COUNT // 3))
    return np.union1d(rare, subsample_indices(common, MAX_FITTED_SITE_COUNT - len(rare)))
