"""Greedy search over kernel structures: a proposal replaces the best structure if it has a lower score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from alwpr_cli.surrogates.alwpr_gp.box_cox import is_transformable
from alwpr_cli.surrogates.alwpr_gp.hyperparameter_fit import NegativeLogPosterior
from alwpr_cli.surrogates.alwpr_gp.hyperprior import compute_complexity_penalty
from alwpr_cli.surrogates.alwpr_gp.input_domain import InputDomain
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import KernelSpec
from alwpr_cli.surrogates.alwpr_gp.local_gp import LocalGaussianProcess
from alwpr_cli.surrogates.alwpr_gp.observations import Observations
from alwpr_cli.surrogates.alwpr_gp.term_selection import MAX_TERMS_PER_RUN

# The likelihood measures predictions from all smaller subsets of runs, in transformed units. The
# leave-one-out error measures the current ones in the user's units, but is optimistic. It has this weight.
LOO_ERROR_WEIGHT = 0.25
# A proposal whose cost is higher by this many nats per run can therefore still have the lower score.
COST_MARGIN_PER_RUN = 0.15
# Proposals start from at least this log noise variance, so that a changed kernel can be factorised.
MIN_START_LOG_NOISE = -24.0

# A generator of starting points. The search evaluates each one before it resumes the generator.
type Move = Callable[[StructureSearch], Iterator[KernelSpec]]


@dataclass(frozen=True)
class ScoredFit:
    spec: KernelSpec
    gp: LocalGaussianProcess | None = None  # None until a fit succeeds
    cost: float = np.inf  # the penalised negative log posterior
    score: float = np.inf  # the selection criterion: `cost` plus the leave-one-out and small-sample terms


class StructureSearch:
    """A search on `data` that begins with a fit from `start`, or from the default spec if that fails."""

    def __init__(self, data: Observations, domain: InputDomain, start: KernelSpec | None) -> None:
        self.data, self.domain, self.default_spec = data, domain, KernelSpec.create_default(data)
        self.best, self.fits = ScoredFit(self.default_spec), list[ScoredFit]()
        if start is not None:
            self._evaluate_proposal(restrict_to_data(start, data))
        self.is_warm_started = bool(np.isfinite(self.best.score))
        if not self.is_warm_started:
            self._evaluate_proposal(self.default_spec)

    def run(self, moves: Sequence[Move]) -> KernelSpec:
        """Evaluate the proposals of each move in order, and return the best spec."""
        for move in moves if self.data.row_count > 4 and np.isfinite(self.best.score) else ():
            for proposal in move(self):
                self._evaluate_proposal(proposal)
        return self.best.spec

    @property
    def gp(self) -> LocalGaussianProcess:
        """The process of the best fit. Moves run only when there is one."""
        assert self.best.gp is not None
        return self.best.gp

    @property
    def start_spec(self) -> KernelSpec:
        """The best spec with a minimal nugget, as the basis of a proposal."""
        return self.best.spec.clip_noise(MIN_START_LOG_NOISE)

    def _evaluate_proposal(self, start: KernelSpec) -> None:
        data, run_count, is_bounded = self.data, len(self.data), self.domain.is_bounded
        objective = NegativeLogPosterior(start, data, is_bounded)
        spec, cost = objective.fit(self.best.cost + COST_MARGIN_PER_RUN * run_count)
        if not cost < self.best.cost + run_count:
            return
        gp = LocalGaussianProcess(spec, data, is_bounded)
        # As in the corrected Akaike criterion, the penalty grows as the residual degrees of freedom shrink.
        correction = min(3, spec.hyperparameter_count / max(data.row_count - spec.hyperparameter_count, 1))
        score = cost + LOO_ERROR_WEIGHT * run_count * np.log(gp.loo_error)
        score += correction * compute_complexity_penalty(spec)
        self.fits.append(ScoredFit(spec, gp, cost, score))
        if score < self.best.score:
            self.best = self.fits[-1]


def restrict_to_data(spec: KernelSpec, data: Observations) -> KernelSpec:
    """Return `spec` without a Box-Cox transform, a trend or a derivative noise that `data` cannot support."""
    if spec.box_cox_exponent is not None and not is_transformable(data):
        spec = spec.replace_hyperparameter("box_cox_exponent", 0.0, False)
    if len(spec.trend_terms) > max(1, MAX_TERMS_PER_RUN * len(data)):
        spec = spec.remove_trend()
    active = np.array([True, data.has_derivatives])
    return spec.replace_hyperparameter("log_noise_variance", spec["log_noise_variance"], active)
