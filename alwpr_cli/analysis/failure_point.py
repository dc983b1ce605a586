"""The most probable failure point: the point of an event nearest to the origin of the normal scores.

This is the design point of Hasofer and Lind (1974), and its distance is the reliability index.
"""

import numpy as np

from alwpr_cli.analysis.event_analysis import EventAnalysis
from alwpr_cli.analysis.limit_states import CERTAIN_MARGIN, LimitStateModel, split_condition
from alwpr_cli.analysis.protocol import Results
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.rare_events import CHAIN_COUNT

# The step of the central differences, in normal scores. It spans the seams between local models.
DIFFERENCE_STEP = 1e-3
# A limit state, in units of its spread, may end this far below 0.
MARGIN_TOLERANCE = 1e-4


def find_failure_point(analysis: EventAnalysis) -> Results:
    """Return the point by input, in the user's units, and its index; NaN if no sample is in the event."""
    outputs, inputs = analysis.outputs, analysis.outputs.model.inputs
    found = [scores for mode in analysis.modes if (scores := _find_nearest_scores(mode)) is not None]
    if not found:
        return {"failure_point": dict.fromkeys(inputs.config.inputs, np.nan), "reliability_index": np.nan}
    scores = min(found, key=lambda candidate: candidate @ candidate)
    row = inputs.to_exact_user_units(outputs.transform_scores(scores[None])[:, : inputs.dimension])[0]
    return {"failure_point": inputs.get_solver_arguments(row), "reliability_index": np.linalg.norm(scores)}


def _find_nearest_scores(mode: EventAnalysis) -> FloatArray | None:
    """Return the (d,) scores of one failure mode, by sequential quadratic programming from a sample."""
    from scipy.optimize import minimize

    outputs = mode.outputs
    # As separate constraints, the parts of an `and` have no kink where they meet.
    limit_states = [LimitStateModel(outputs, root) for root in split_condition(mode.root, "and")]

    def evaluate_margins(scores: FloatArray) -> FloatArray:
        points = outputs.transform_scores(scores)
        margins = np.column_stack([state.evaluate_bounds(points)[:, 0] for state in limit_states])
        return np.where(np.abs(margins) < CERTAIN_MARGIN, margins, np.sign(margins))

    is_likely = mode.sampler.is_complement
    particles = outputs.sample_scores(CHAIN_COUNT) if is_likely else mode.sampler.regions[0].particles
    samples = np.vstack([np.zeros(outputs.dimension), particles])
    if not len(samples := samples[(evaluate_margins(samples) > 0).all(axis=1)]):
        return None
    start = samples[np.vecdot(samples, samples).argmin()]
    # A discrete input has no gradient, and keeps the value of that sample.
    directions = np.delete(np.eye(outputs.dimension), outputs.inputs.discrete_axes, axis=0)
    if not len(directions):
        return start

    def compute_jacobian(step: FloatArray) -> FloatArray:
        offsets = DIFFERENCE_STEP * np.vstack([directions, -directions])
        forward, backward = np.split(evaluate_margins(start + step @ directions + offsets), 2)
        return (forward - backward).T / (2 * DIFFERENCE_STEP)

    origin = directions @ start
    solution = minimize(
        lambda step: ((origin + step) @ (origin + step) / 2, origin + step),
        np.zeros(len(directions)),
        jac=True,
        method="SLSQP",
        constraints={
            "type": "ineq",
            "fun": lambda step: evaluate_margins((start + step @ directions)[None])[0],
            "jac": compute_jacobian,
        },
    )
    scores = start + solution.x @ directions
    is_improved = (
        scores @ scores < start @ start and (evaluate_margins(scores[None]) > -MARGIN_TOLERANCE).all()
    )
    return scores if is_improved else start
