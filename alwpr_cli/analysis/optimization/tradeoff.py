"""The best objective as a function of the allowed failure probability."""

from dataclasses import dataclass, replace

import numpy as np

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.optimization.design_model import DesignModel
from alwpr_cli.analysis.optimization.search import DesignSearch
from alwpr_cli.config.expressions import Number
from alwpr_cli.config.optimization import MIN_PROBABILITY
from alwpr_cli.core.arrays import FloatArray

# The factors on the allowed probabilities. Each takes a search, and runs say little beyond a factor of 100.
PROBABILITY_FACTORS = (0.01, 0.1, 1.0, 10.0, 100.0)
# A limit above this no longer describes a failure.
MAX_PROBABILITY = 0.5


@dataclass(frozen=True)
class Tradeoff:
    text: str  # of the constraint that `probabilities` refer to
    constraint_count: int  # of the limits that change together
    probabilities: FloatArray  # (n,), ascending
    objectives: Estimate  # (n,); NaN where no design is shown to be feasible
    index: int  # of the config's own limit


def trace_tradeoff(search: DesignSearch) -> Tradeoff | None:
    """Repeat `search` with all limits on probabilities scaled. Return None if there is nothing to vary."""
    model = search.model
    # A lower limit, as on the yield, allows its complement.
    allowed = {
        index: limit if criterion.sign > 0 else 1 - limit
        for index, (criterion, limit) in enumerate(zip(model.criteria, model.limits, strict=True))
        if criterion.is_probability and criterion.limit
    }
    if not (allowed and model.is_random and len(model.space.axes)):
        return None
    largest, smallest = max(allowed.values()), min(allowed.values())
    factors = [
        factor
        for factor in PROBABILITY_FACTORS
        if factor == 1 or (factor * smallest >= MIN_PROBABILITY and factor * largest <= MAX_PROBABILITY)
    ]

    def estimate_objective(factor: float) -> FloatArray:
        criteria = list(model.criteria)
        for index, probability in allowed.items():
            limit = factor * probability if criteria[index].sign > 0 else 1 - factor * probability
            criteria[index] = replace(criteria[index], limit=Number(limit))
        changed = DesignModel(model.outputs, replace(model.optimization, constraints=criteria[1:]))
        best = (search if factor == 1 else DesignSearch(changed)).recommendation
        return np.where(best.is_feasible, np.array(model.to_user_scale(best.criteria))[:, 0], np.nan)

    shown = max(allowed, key=lambda index: search.recommendation.is_active[index - 1])
    objectives = Estimate(*np.transpose([*map(estimate_objective, factors)]))
    probabilities = allowed[shown] * np.array(factors)
    return Tradeoff(model.criteria[shown].text, len(allowed), probabilities, objectives, factors.index(1))
