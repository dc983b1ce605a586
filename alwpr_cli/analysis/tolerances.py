"""Which tolerance to tighten: the effect of halving each input's spread on the probability of an event."""

import numpy as np

from alwpr_cli.analysis.estimate import Estimate, serialize_estimates
from alwpr_cli.analysis.event_analysis import (
    RELATIVE_TOLERANCE,
    EventAnalysis,
    estimate_probability_changes,
    merge_scenarios,
)
from alwpr_cli.analysis.failure_point import find_failure_point
from alwpr_cli.analysis.integration import TARGET_ERROR_RATIO, compute_qmc_half_width
from alwpr_cli.analysis.intervals import estimate_interval
from alwpr_cli.analysis.protocol import Results
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs import InputDistribution

# Points per replicate at most. Each costs one prediction per input, and a ranking needs few digits.
MAX_SAMPLE_COUNT = 2**13
# Points of the sample paths, again few because each costs one prediction per input.
MAX_PATH_POINT_COUNT = 2**12
# The inputs' means come from this many points, which gives them to about a thousandth of a std.
MEAN_POINT_COUNT = 2**12


def analyze_tolerances(analysis: EventAnalysis, *, is_complemented: bool = False) -> Results:
    """Return, by input, the probability with its spread halved and the change; and the failure point.

    Each sample moves halfway to the input's mean. All inputs share the samples and the paths, so a change
    is far more accurate than the difference of two separate estimates. With `is_complemented`, the
    probabilities are those that the event does not occur.
    """
    outputs, inputs = analysis.outputs, analysis.outputs.model.inputs
    groups, dimension = _list_continuous_inputs(outputs.inputs), inputs.dimension
    sample = outputs.transform_scores(outputs.sample_scores(MEAN_POINT_COUNT))
    means = inputs.to_user_units(sample[:, :dimension]).mean(axis=0)

    def copy_points(points: FloatArray) -> FloatArray:
        rows = inputs.to_user_units(points[:, :dimension])
        is_moved = [np.isin(inputs.uncertain_columns, columns) for columns in groups.values()]
        moved_columns = [column for columns in groups.values() for column in columns]
        rows[:, moved_columns] = (rows[:, moved_columns] + means[moved_columns]) / 2
        copies = np.repeat(points[None], 1 + len(groups), axis=0)
        copies[1:, :, :dimension] = np.where(
            np.reshape(is_moved, (-1, 1, dimension)),
            inputs.to_standard_coordinates(rows),
            points[:, :dimension],
        )
        return copies.reshape(-1, points.shape[1])

    def subtract_original(probabilities: FloatArray) -> FloatArray:
        return probabilities - probabilities[..., :1]

    paths = analysis.draw_rare_probabilities(copy_points, 1 + len(groups), MAX_PATH_POINT_COUNT)
    change = estimate_interval(subtract_original, paths)
    for replicates in analysis.refine_rare_probabilities(copy_points, 1 + len(groups), MAX_SAMPLE_COUNT):
        values, change_width = replicates.mean(axis=0), compute_qmc_half_width(subtract_original(replicates))
        # Also the resolution of a halved spread that leaves no sample in the event.
        tolerance = RELATIVE_TOLERANCE * values[:, :1]
        if change_width.max() <= max(tolerance.max(), TARGET_ERROR_RATIO * change.high.max()):
            break
    change = change.shift_by(subtract_original(values))
    change = merge_scenarios(change.add_independent_error(np.maximum(change_width, tolerance)))
    rare = estimate_probability_changes(paths).shift_by(values)
    rare = rare.add_independent_error(np.maximum(compute_qmc_half_width(replicates), tolerance))
    probability = analysis.add_scattered_failures(analysis.convert_rare_probability(merge_scenarios(rare)))
    change = Estimate(*np.multiply(change, 1 - analysis.scattered_failure_rate.value))
    if is_complemented != analysis.sampler.is_complement:
        change = change.subtract_from(0)
    table = {
        "probability": probability.subtract_from(1) if is_complemented else probability,
        "change": change,
    }
    return serialize_estimates(
        {
            key: {name: estimate.select_entries(index) for index, name in enumerate(groups, 1)}
            for key, estimate in table.items()
        }
    ) | find_failure_point(analysis)


def _list_continuous_inputs(inputs: InputDistribution) -> dict[str, list[int]]:
    """Return the columns of each input that has a tolerance, and for a vector also of each entry."""
    is_random = np.ones(inputs.dimension, bool)
    is_random[inputs.discrete_axes] = is_random[inputs.design_axes] = False
    random_columns, groups = set(inputs.uncertain_columns[is_random].tolist()), {}
    for name, span in inputs.slices.items():
        if span.start in random_columns:
            groups[name] = columns = list(range(span.start, span.stop))
            groups |= {
                inputs.columns[column]: [column] for column in columns if inputs.distributions[name].count
            }
    return groups
