"""The goal of `sampling.exceed` and of `specs`: probabilities of events, each to a small relative error."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.special import ndtr, ndtri

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.event_analysis import EventAnalysis
from alwpr_cli.analysis.expression_model import get_problem
from alwpr_cli.analysis.probabilities import analyze_rejection
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config import Config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.goals.protocol import Goal, Progress
from alwpr_cli.numerics.arithmetic import TINY, Z_95, divide_safely
from alwpr_cli.numerics.selection import count_exploration_runs, sample_by_priority, select_covering_batch
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.protocol import CandidateSet

# Importance samples around the limit state. The candidates are drawn from them.
SAMPLE_COUNT = 2**14
# However confident the surrogate is, this many samples count as within one std of the limit state.
MIN_UNCERTAIN_COUNT = 200
# A batch is selected from this many candidates, or from four per run if that is more.
MIN_CANDIDATE_COUNT = 512
# One run in this many explores a new direction, since a surrogate is overconfident where it has no runs.
EXPLORATION_PERIOD = 4
# While the event appears rarer than this, the exploration radius is that for this probability.
MIN_EXPLORED_PROBABILITY = 1e-6
# The error of a coarse probability may be this many times that of `stats`, whose samples are larger.
COARSE_ERROR_RATIO = 1.5
# Its integration alone can leave this relative error.
COARSE_INTEGRATION_ERROR = 0.05


class ExceedanceGoal(Goal):
    """Selects runs by misclassification probability, as in AK-MCS (Echard, Gayton and Lemaire 2011).

    Its events are those of `sampling.exceed`; without any, that of being out of specification.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._get_analyses = lru_cache(maxsize=1)(self._analyze_events)

    def assess_progress(self, model: FittedModel) -> Progress:
        """The error is the longer side of the interval that `stats` gives, relative to the probability."""
        return self._describe_progress(
            model, [analysis.probability for analysis in self._get_analyses(model)]
        )

    def estimate_progress(self, model: FittedModel) -> Progress:
        estimates = [analysis.coarse_probability for analysis in self._get_analyses(model)]
        progress, tolerance = self._describe_progress(model, estimates), self._config.sampling.tolerance
        if tolerance and progress.error <= np.hypot(COARSE_ERROR_RATIO * tolerance, COARSE_INTEGRATION_ERROR):
            return self.assess_progress(model)
        return progress

    def propose_batch(
        self, model: FittedModel, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        analyses, run_points = self._get_analyses(model), np.vstack([model.data.points, candidates.pending])
        exploration_count = count_exploration_runs(len(run_points), batch_size, EXPLORATION_PERIOD)
        candidate_count, dimension = max(MIN_CANDIDATE_COUNT, 4 * batch_size), model.inputs.dimension
        for count, (scores, weights) in (
            (exploration_count, _sample_hypersphere(analyses, dimension, candidate_count, rng)),
            (batch_size - exploration_count, _sample_misclassified_scores(analyses, candidate_count, rng)),
        ):
            points = model.inputs.from_scores(scores[:, :dimension])
            is_feasible = candidates.is_feasible(points)
            points, weights = points[is_feasible], weights[is_feasible]
            if len(points) < count:
                points = candidates.points[:candidate_count]
                weights = np.ones(len(points))
            run_points = np.vstack([run_points, select_covering_batch(points, weights, run_points, count)])
        return run_points[len(run_points) - batch_size :]

    def _analyze_events(self, model: FittedModel) -> list[EventAnalysis]:
        outputs = SelectedOutputs(model, model.inputs, self._config.seed)
        problem = get_problem(outputs)
        analyses = [EventAnalysis(outputs, event.root) for event in problem.events]
        return analyses or [analyze_rejection(outputs, problem, counts_failed_runs=False)]

    def _describe_progress(self, model: FittedModel, estimates: Sequence[Estimate]) -> Progress:
        """Report the event whose relative error is the largest."""
        # The interval rests on the variance scale, which needs enough prequential errors.
        is_calibrated = np.isfinite(model.error_bound)
        error, probability = max(
            (max(value - low, high - value) / value if value > 0 and is_calibrated else np.inf, value)
            for value, low, high in np.array(estimates, float).tolist()
        )
        if len(model.inputs.design_axes):  # An average over the design range is no design's probability.
            return Progress(error)
        diagnostics = {"probability": probability, "probability_error": error}
        return Progress(
            error, diagnostics | ({} if self._config.sampling.events else {"yield": 1 - probability})
        )


def _sample_misclassified_scores(
    analyses: Sequence[EventAnalysis], count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return (count, d) scores, and the (count,) misclassified fraction of an event that each represents."""
    all_scores, all_masses = [], []
    for analysis in analyses:
        samples = [_sample_z_scores(part, rng) for part in analysis.parts or [analysis]]
        scores, weights, z_scores = map(np.concatenate, zip(*samples, strict=True))
        # The parts share this scale. With its own, a limit that is never approached would seem uncertain.
        z_scores /= np.sort(z_scores[np.isfinite(z_scores)])[: MIN_UNCERTAIN_COUNT + 1].max(initial=1.0)
        masses = weights * ndtr(-z_scores) / SAMPLE_COUNT + TINY
        probability = float(analysis.coarse_probability.value)
        all_scores.append(scores)
        all_masses.append(masses / max(min(probability, 1 - probability), masses.sum()))
    masses = np.concatenate(all_masses)
    indices, inclusion_probabilities = sample_by_priority(masses, count, rng)
    return np.vstack(all_scores)[indices], masses[indices] / inclusion_probabilities


def _sample_z_scores(analysis: EventAnalysis, rng: np.random.Generator) -> tuple[FloatArray, ...]:
    """Return (SAMPLE_COUNT, d) scores, their likelihood ratios, and their stds from the limit state."""
    outputs = analysis.outputs
    scores, weights = analysis.proposal.transform_normals(
        rng.standard_normal((SAMPLE_COUNT, outputs.dimension + 1))
    )
    points = outputs.transform_scores(scores)
    predicted, lower, upper = analysis.limit_state.evaluate_bounds(points, include_extrapolation=False).T
    half_widths = np.where(predicted > 0, predicted - lower, upper - predicted)
    # No run can change a comparison of the inputs alone.
    return scores, weights, Z_95 * divide_safely(np.abs(predicted), half_widths, np.inf)


def _sample_hypersphere(
    analyses: Sequence[EventAnalysis], dimension: int, count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return (count, d) scores with unit weights, as far out as a half-space of a tenth of a probability."""
    directions = rng.standard_normal((count, dimension))
    probabilities = np.resize([analysis.coarse_probability.value for analysis in analyses], (count, 1))
    radii = -ndtri(np.clip(np.minimum(probabilities, 1 - probabilities), MIN_EXPLORED_PROBABILITY, 0.5) / 10)
    return directions * (radii / np.linalg.norm(directions, axis=1, keepdims=True)), np.ones(count)
