"""Whether a scalar output is at one of its bounds: a classifier that the runs off the bound inform.

For y = max(f, floor), the model of f locates the boundary by itself, as in the Tobit model. For an output
that jumps off its floor, or leaves it tangentially, it does not, as in Cragg's (1971) hurdle model. So the
classifier's offset is the distance of f from the bound, over a width that has a learned discrepancy.
"""

from dataclasses import dataclass

import numpy as np

from alwpr_cli.core.arrays import FloatArray, State
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.surrogates.classifier import Classifier, select_fitted_runs
from alwpr_cli.surrogates.protocol import Dataset, Prediction

# The discrepancies that are compared, relative to the std of the runs. An infinite one ignores f.
RELATIVE_DISCREPANCIES = (np.inf, 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3)
# Each step down that list must gain this many nats, since runs seldom contradict too small a discrepancy.
DISCREPANCY_STEP_PENALTY = 0.3
# The noise of a stochastic label, in units of the prior amplitudes, which are then learned.
NOISE_STD = 0.5
# Noise must explain the labels better than an exact boundary by this many nats.
MIN_NOISE_LOG_BAYES_FACTOR = 3.0


@dataclass(frozen=True, eq=False)
class Gate:
    bound: float
    sign: int  # 1 for a floor and -1 for a cap
    discrepancy: float  # in the user's units
    classifier: Classifier  # of the runs off the bound
    # A run that is predicted at the bound lies at most this far from it, since the model of f
    # may diverge there. It is the smallest distance of any run, which is the size of a jump, plus their std.
    max_distance: float

    @classmethod
    def fit(cls, bound: float, sign: int, data: Dataset, magnitude: Prediction | None) -> Gate:
        """Fit the runs `data` of a scalar. `magnitude` is the (n,) prediction of f at them, if f is known."""
        values = data.values[:, 0]
        labels = values != bound
        rows = select_fitted_runs(labels)
        discrepancies = values.std() * np.array(RELATIVE_DISCREPANCIES[: None if magnitude else 1])
        offsets = [
            _compute_offsets(bound, sign, each, magnitude) + np.zeros(len(data)) for each in discrepancies
        ]
        trials = [Classifier.create(data.points[rows], labels[rows], each[rows]) for each in offsets]
        penalties = DISCREPANCY_STEP_PENALTY * np.arange(len(trials))
        scores = [trial.log_evidence for trial in trials] - penalties
        # With f, a smaller amplitude than the prior's would claim to know f better than its own model does.
        fitted = {i: trials[i].fit_hyperparameters(may_shrink=i == 0) for i in {0, int(np.argmax(scores))}}
        classifier = fitted[best := max(fitted, key=lambda i: fitted[i].log_evidence - penalties[i])]
        noisy = Classifier.create(data.points[rows], labels[rows], offsets[0][rows], NOISE_STD)
        if (noisy := noisy.fit_hyperparameters()).log_evidence > (
            classifier.log_evidence + MIN_NOISE_LOG_BAYES_FACTOR
        ):
            best, classifier = 0, noisy
        classifier = classifier.extend_runs(data.points, labels, offsets[best])
        # With noise, runs leave the bound on both sides of the boundary.
        distance = np.inf if classifier.is_noisy else np.abs(values[labels] - bound).min() + values.std()
        return cls(bound, sign, discrepancies[best], classifier, distance)

    @property
    def uses_magnitude(self) -> bool:
        return bool(np.isfinite(self.discrepancy))

    def compute_offsets(self, magnitude: Prediction | None) -> FloatArray:
        """Return the (n,) term that is added to the classifier's process, or a scalar 0."""
        return _compute_offsets(self.bound, self.sign, self.discrepancy, magnitude)

    def limit_distances(self, values: FloatArray, margins: FloatArray) -> FloatArray:
        """Move the (n,) `values` of f to within `max_distance` of the bound where `margins` are negative."""
        limited = np.clip(values, self.bound - self.max_distance, self.bound + self.max_distance)
        return np.where(margins < 0, limited, values)

    def get_state(self) -> State:
        return {
            "discrepancy": self.discrepancy,
            "classifier": self.classifier.get_state(),
            "distance": self.max_distance,
        }

    @classmethod
    def from_state(cls, bound: float, sign: int, state: State) -> Gate:
        return cls(
            bound,
            sign,
            float(state["discrepancy"]),
            Classifier.from_state(state["classifier"]),
            float(state["distance"]),
        )


def _compute_offsets(bound: float, sign: int, discrepancy: float, magnitude: Prediction | None) -> FloatArray:
    if magnitude is None or np.isinf(discrepancy):
        return np.zeros(())
    return sign * (magnitude.mean - bound) / np.sqrt(magnitude.variance + discrepancy**2 + TINY)
