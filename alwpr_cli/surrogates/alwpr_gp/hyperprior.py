"""The prior distribution of the hyperparameters, and the complexity penalty of a kernel structure."""

from typing import NamedTuple

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.surrogates.alwpr_gp.hyperparameters import HyperparameterKind
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import KernelSpec
from alwpr_cli.surrogates.alwpr_gp.trend import compute_term_costs


class HyperparameterPrior(NamedTuple):
    """The hierarchical prior of one kind: a shared normal effect plus multivariate Student's t deviations."""

    mean: float
    scale: float  # of the deviations
    step_size: float  # a typical change, which preconditions the optimiser
    shared_std: float = 0.0  # of the shared effect, which pools information across inputs
    degrees_of_freedom: float = 100  # with few, the data determine how much the inputs differ


PRIORS: dict[HyperparameterKind, HyperparameterPrior] = {
    "log_inverse_length_scale": HyperparameterPrior(
        mean=-1.5, scale=2.0, step_size=1.0, shared_std=2.0, degrees_of_freedom=4
    ),
    "anova_logit": HyperparameterPrior(
        mean=-1.0, scale=2.0, step_size=2.0, shared_std=3.0, degrees_of_freedom=4
    ),
    "exp_warp_rate": HyperparameterPrior(mean=0.0, scale=0.2, step_size=0.2),
    "projection": HyperparameterPrior(mean=0.0, scale=1.0, step_size=0.3),
    "asinh_warp_center": HyperparameterPrior(mean=0.0, scale=1.5, step_size=0.3),
    "asinh_warp_log_slope": HyperparameterPrior(mean=1.0, scale=2.0, step_size=1.0),
    "log_noise_variance": HyperparameterPrior(mean=-22.0, scale=8.0, step_size=3.0),
    "box_cox_exponent": HyperparameterPrior(mean=0.5, scale=0.5, step_size=0.2),
}
# In an ANOVA kernel the weights deactivate inputs, so the length scales need to differ less.
ANOVA_PRIORS = PRIORS.copy()
ANOVA_PRIORS["log_inverse_length_scale"] = PRIORS["log_inverse_length_scale"]._replace(
    mean=-1.0, scale=1.0, shared_std=1.5
)

# Occam factors in nats, for hyperparameters that are optimised instead of marginalised.
PROJECTION_PENALTY = 2.5  # per entry of a direction
ANOVA_PENALTY = 0.5  # per input
MAX_PENALIZED_ANOVA_INPUTS = 20  # with more inputs, the prior determines most weights
ASINH_WARP_PENALTY = 8.0  # high, since one warp can isolate a single run
BOX_COX_PENALTY = 2.0  # for the one exponent
EXP_WARP_PENALTY = 0.8  # times log(1 + (rate / NEGLIGIBLE_WARP_RATE)²), per input
NEGLIGIBLE_WARP_RATE = 0.05  # a smaller rate is almost linear over the runs


class JointHyperprior:
    """The negative log prior density of the k active hyperparameters of `spec`, up to a constant."""

    def __init__(self, spec: KernelSpec) -> None:
        kinds = [kind for kind in spec.slices if spec.get_active_mask(kind).any()]
        priors = [(ANOVA_PRIORS if spec.is_anova else PRIORS)[kind] for kind in kinds]
        self.counts = counts = np.array([np.count_nonzero(spec.get_active_mask(kind)) for kind in kinds])
        self.starts, self.kind_indices = np.cumsum(counts) - counts, np.repeat(np.arange(len(counts)), counts)
        self.prior_means, scales, step_sizes, shared_stds, degrees_of_freedom = np.array(priors).T
        self.step_sizes = step_sizes[self.kind_indices]
        self.mean_precisions = 1 / (shared_stds**2 + scales**2 / counts)
        self.deviation_precisions = 1 / (scales**2 * degrees_of_freedom)
        self.exponents = degrees_of_freedom + counts - 1

    def __call__(self, values: FloatArray) -> tuple[float, FloatArray]:
        """Return the value and the (k,) gradient at (k,) `values`."""
        means = np.add.reduceat(values, self.starts) / self.counts
        deviations, shifts = values - means[self.kind_indices], means - self.prior_means
        bases = 1 + np.add.reduceat(deviations**2, self.starts) * self.deviation_precisions
        value = 0.5 * (self.exponents @ np.log(bases) + self.mean_precisions @ shifts**2)
        gradient = (self.exponents * self.deviation_precisions / bases)[self.kind_indices] * deviations
        return value, gradient + (self.mean_precisions * shifts / self.counts)[self.kind_indices]


def compute_complexity_penalty(spec: KernelSpec) -> float:
    """Return the nats by which `spec` must improve on the default structure."""
    penalty = EXP_WARP_PENALTY * np.log1p((spec["exp_warp_rate"] / NEGLIGIBLE_WARP_RATE) ** 2).sum()
    anova_input_count = spec.is_anova * min(spec.dimension, MAX_PENALIZED_ANOVA_INPUTS)
    penalty += PROJECTION_PENALTY * spec.projections.size + ANOVA_PENALTY * anova_input_count
    warp_count = np.count_nonzero(spec.get_active_mask("asinh_warp_center"))
    penalty += ASINH_WARP_PENALTY * warp_count + BOX_COX_PENALTY * (spec.box_cox_exponent is not None)
    return float(penalty + compute_term_costs(spec.trend_terms).sum())
