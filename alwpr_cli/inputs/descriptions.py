"""What uqrun derived from the files of inputs, as text: fitted distributions, and expansions of fields."""

import logging

import numpy as np
from scipy import stats
from scipy.special import ndtr

from alwpr_cli.inputs.fields import describe_field
from alwpr_cli.inputs.fitting import FittedMarginal
from alwpr_cli.inputs.joint import InputDistribution
from alwpr_cli.inputs.marginals import Marginal, to_normal_scores

logger = logging.getLogger(__name__)

# A fit is poor below this Kolmogorov-Smirnov p-value. With fitted parameters, false alarms are rare.
MIN_P_VALUE = 0.05
# `auto` names the other families that have at least this posterior probability.
MIN_LISTED_PROBABILITY = 0.05
# This many quantiles give the mean and the std of a fit to about three digits.
QUANTILE_COUNT = 2**16


def describe_inputs(inputs: InputDistribution) -> dict[str, str]:
    """Return a description of each measured input and each field, by input name."""
    texts = {
        name: describe_marginal(marginal, len(inputs.samples[name]))
        for name, marginal in inputs.measured_marginals.items()
    }
    fields = {name: entry.field for name, entry in inputs.distributions.items() if entry.field}
    return texts | {name: describe_field(field, inputs.samples[name]) for name, field in fields.items()}


def describe_marginal(marginal: Marginal, measurement_count: int) -> str:
    """Return the family, the mean and the std of a `marginal` that is estimated from measurements."""
    values = marginal.from_scores(to_normal_scores((np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT))
    summary = (
        f"with mean {values.mean():.4g} and std {values.std():.3g}, from {measurement_count} measurements."
    )
    if not isinstance(marginal, FittedMarginal):
        return f"empirical, {summary}"
    plausible = [
        f"{fit.name} ({probability:.0%})"
        for fit, probability in zip(marginal.fits, marginal.probabilities, strict=True)
        if probability >= MIN_LISTED_PROBABILITY
    ]
    families = f" Plausible families: {', '.join(plausible)}." if len(plausible) > 1 else ""
    return f"{marginal.fits[0].name}, {summary}{families}"


def describe_poor_fits(inputs: InputDistribution) -> list[str]:
    """Return a sentence for each input whose measurements contradict its fitted distribution."""
    sentences = []
    for name, marginal in inputs.measured_marginals.items():
        if isinstance(marginal, FittedMarginal):
            p_value = stats.kstest(ndtr(marginal.to_scores(marginal.sample)), "uniform").pvalue
            if p_value < MIN_P_VALUE:
                sentences.append(
                    f"The measurements of {name} contradict the fitted {marginal.fits[0].name} distribution "
                    f"(Kolmogorov-Smirnov p = {p_value:.1g}). Try another one, or 'empirical'."
                )
    return sentences


def warn_of_poor_fits(inputs: InputDistribution) -> None:
    for sentence in describe_poor_fits(inputs):
        logger.warning("%s", sentence)
