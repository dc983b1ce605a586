"""What-if analysis: a changed input distribution, evaluated on the existing surrogate."""

from collections.abc import Sequence

import numpy as np

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config.distributions import Choice, Design, Distribution
from alwpr_cli.errors import UsageError, suggest_name
from alwpr_cli.inputs import InputDistribution, read_samples
from alwpr_cli.numerics.neighbors import find_nearest
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.study.stored_config import parse_stored_config

# Enough points to measure a probability of a few percent to a relative error of 10%.
SAMPLE_COUNT = 4096
# An unbounded input is covered up to this fraction of the runs' range beyond that range.
RANGE_MARGIN = 0.25
# The probability that may lie outside the covered region, as much as a 95% interval leaves out.
MAX_EXTRAPOLATED_PROBABILITY = 0.05


def apply_input_overrides(fitted: FittedStudy, overrides: Sequence[str]) -> InputDistribution:
    """Return the input distribution after `overrides` such as `inputs.R.std=80`, if the runs cover it.

    `inputs.R=900` fixes an input, which then has no axis in the result.
    """
    study, original = fitted.study, fitted.model.inputs
    distributions = original.distributions
    for override in overrides:
        section, *keys = override.partition("=")[0].strip().split(".")
        if section == "inputs" and keys and keys[0] not in distributions:
            suggestion = suggest_name(keys[0], distributions)
            raise UsageError(f"--set {override}: there is no input '{keys[0]}'. {suggestion}")
        if section not in ("inputs", "correlations", "derived", "specs", "optimize"):
            raise UsageError(
                f"--set {override}: only inputs, correlations, derived, specs and optimize need no new fit."
            )
    try:
        # An objective needs a design input that is not fixed, so it is checked with the original inputs.
        of_problem = [text for text in overrides if text.strip().startswith(("derived", "specs", "optimize"))]
        optimize = parse_stored_config(study.settings, of_problem).optimize
        config = parse_stored_config(study.settings, [*overrides, "optimize=null"])
    except UsageError as error:
        hint = "\nTo change its type, set all keys: 'inputs.R={distribution: uniform, low: 1, high: 2}'."
        raise UsageError(f"{error}{hint * any('.distribution' in text for text in overrides)}") from None
    if config.columns != original.columns:
        columns = ", ".join(sorted({*config.columns} ^ {*original.columns})[:5]) or "their order"
        raise UsageError(
            f"--set changes the input columns ({columns}). Keep the study's: {', '.join(distributions)}."
        )
    changed = {name: value for name, value in config.inputs.items() if value != distributions[name]}
    for name in changed:
        if distributions[name].field:
            raise UsageError(
                f"--set: the runs depend on the settings of the field '{name}'. Fit a new study."
            )
        if original.slices[name].start not in original.uncertain_columns:
            raise UsageError(
                f"--set: '{name}' was constant in all runs, so its effect is unknown. Fit a new study."
            )
        changed[name] = _align_categories(name, changed[name], distributions[name])
    config = config.model_copy(update={"inputs": config.inputs | changed, "optimize": optimize})
    # The study has the measurements of each file that it names, even if that file is gone.
    unread = {
        name: entry
        for name, entry in changed.items()
        if _get_source(entry) != _get_source(distributions[name])
    }
    samples = study.samples | read_samples(config.model_copy(update={"inputs": unread}))
    inputs = InputDistribution(config, samples)
    _reject_extrapolation(fitted, inputs)
    return inputs


def _get_source(distribution: Distribution) -> tuple[str, int | str | None] | None:
    return (source.file, source.column) if (source := distribution.measurements) else None


def _align_categories(name: str, changed: Distribution, original: Distribution) -> Distribution:
    """Return `changed` with the categories of `original`, in their order, so that indices agree."""
    if not (changed.categories or original.categories):
        return changed
    trained = [original.categories[int(level)] for level in original.levels or () if original.categories]
    choice, weights = changed.sampled, {}
    if isinstance(choice, Choice):
        weights = {
            choice.categories[int(i)]: w for i, w in choice.weights_by_level.items() if choice.categories
        }
    if not weights or weights.keys() - trained:
        values = ", ".join(trained) or "numbers"
        raise UsageError(f"--set: the runs have only these values of '{name}': {values}. Fit a new study.")
    if isinstance(changed, Design) and changed.categories != original.categories:
        raise UsageError(
            f"--set: the values of '{name}' cannot change. Fix it, as in inputs.{name}={trained[0]}."
        )
    aligned = {"values": original.categories, "weights": [weights.get(c, 0.0) for c in original.categories]}
    return changed if isinstance(changed, Design) else changed.model_copy(update=aligned)


def _reject_extrapolation(fitted: FittedStudy, inputs: InputDistribution) -> None:
    original, run_points, seed = fitted.model.inputs, fitted.model.data.points, fitted.study.config.seed
    rng = create_rng(seed, RandomStream.EXTRAPOLATION)
    original_points = original.sample(SAMPLE_COUNT, rng)
    points = SelectedOutputs(fitted.model, inputs, seed).to_model_coordinates(
        inputs.sample(SAMPLE_COUNT, rng)
    )
    low, high = run_points.min(axis=0), run_points.max(axis=0)
    # The margin ends at the original support, since no run could be selected beyond it.
    lower_limit = np.minimum(low, np.maximum(low - RANGE_MARGIN * (high - low), original.bounds[0])) - 1e-9
    upper_limit = np.maximum(high, np.minimum(high + RANGE_MARGIN * (high - low), original.bounds[1])) + 1e-9
    # Runs seldom reach the ends of a design range, but the surrogate was trained for all of it.
    design_axes = original.design_axes
    lower_limit[design_axes], upper_limit[design_axes] = original.bounds[:, design_axes] + [[-1e-9], [1e-9]]
    is_outside = (points < lower_limit) | (points > upper_limit)
    original_points = np.clip(original_points, lower_limit, upper_limit)
    _, original_distances = find_nearest(original_points, run_points)
    points[:, design_axes] = original_points[:, design_axes]
    is_distant = find_nearest(points, run_points)[1] > original_distances.max() + 1e-9
    if (probability := np.mean(is_outside.any(axis=1) | is_distant)) <= MAX_EXTRAPOLATED_PROBABILITY:
        return
    axis = int(is_outside.mean(axis=0).argmax())
    if is_outside[:, axis].mean() > probability / 4:
        values = fitted.study.get_input_rows(fitted.study.training_runs)[:, original.uncertain_columns[axis]]
        cause = f"they have {original.names[axis]} from {values.min():.4g} to {values.max():.4g}"
    else:
        cause = "none has such a combination of inputs"
    raise UsageError(
        f"the runs do not cover the changed inputs: {probability:.0%} of the new distribution lies too far "
        f"from them ({cause}). Make a smaller change, or fit it with 'uqrun fit CONFIG --set ...'."
    )
