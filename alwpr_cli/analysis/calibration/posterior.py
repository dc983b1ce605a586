"""The posterior as an input distribution, so that every statistic can propagate it."""

from functools import cached_property

import numpy as np

from alwpr_cli.analysis.calibration.experiments import factor_copula
from alwpr_cli.analysis.calibration.likelihood import Likelihood
from alwpr_cli.analysis.calibration.roles import assign_roles
from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.errors import UsageError
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.inputs.joint import RowMap
from alwpr_cli.inputs.marginals import Marginal
from alwpr_cli.numerics.mcmc import anneal_particles, compute_log_prior, run_chains
from alwpr_cli.numerics.mixture import fit_mixture
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.numerics.selection import subsample_indices
from alwpr_cli.outputs.measurements import Measurements

# With this many particles, some start in the basin of a mode that holds 1% of the prior, and survive.
PARTICLE_COUNT = 2048
# The proposal of `from_scores` is fitted to this many draws, about the chains' effective sample size.
MIXTURE_SAMPLE_COUNT = 4096
# The draws that perturb the posterior for one sample path: enough for a nearly normal change of a mean.
PERTURBATION_DRAW_COUNT = 16
# Odd multipliers that turn the bits of a float into three unrelated fractions (Fibonacci hashing).
HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], np.uint64)


class CalibratedInputs(InputDistribution):
    """The parameters follow their posterior. The other inputs follow the prior, given the parameters.

    Only `from_scores` and the samplers that call it differ from `prior`.
    """

    def __init__(self, fitted: FittedStudy, prior: InputDistribution) -> None:
        if (measurements := fitted.study.measurements) is None:
            raise UsageError(
                "--posterior: the study has no measurements. Add 'calibrate' to its config and run "
                "'uqrun fit', which keeps the finished runs."
            )
        vars(self).update(vars(prior))
        self.prior, self.is_estimated = prior, True
        rng = create_rng(prior.config.seed, RandomStream.POSTERIOR)
        experiment_prior = _select_experiment_prior(fitted.model.inputs, prior, measurements)
        self.likelihood = likelihood = Likelihood(fitted.model, experiment_prior, measurements)
        self._parameter_axes = np.flatnonzero(
            np.isin(self.uncertain_columns, likelihood.experiments.parameter_columns)
        )
        self._factor = factor_copula(prior, self._parameter_axes)
        particles = anneal_particles(likelihood, likelihood.dimension, PARTICLE_COUNT, rng)
        self.chains = run_chains(likelihood, particles, rng)
        self._proposal = fit_mixture(self._select_parameters(self.select_draws(MIXTURE_SAMPLE_COUNT)), rng)

    def select_draws(self, count: int) -> FloatArray:
        """Return (count, likelihood.dimension) scores that are spread over the chains."""
        return self.chains.samples[subsample_indices(np.arange(len(self.chains.samples)), count)]

    def from_scores(self, scores: FloatArray) -> FloatArray:
        """Map (n, d) standard normal `scores` to points of the posterior.

        The parameters' scores select a point of a Gaussian mixture, which a Metropolis-Hastings step accepts
        in place of a random draw of the chains. That is exact where the chains have draws, and unlike a
        resampling it has the smooth tails that the search for a rare event needs.
        """
        samples, proposal, normals = self.chains.samples, self._proposal, scores[:, self._parameter_axes]
        # The trailing bits of the scores supply the other random numbers.
        draw_fractions, component_fractions, thresholds = (
            (HASH_MULTIPLIERS[:, None] * normals.sum(axis=1).view(np.uint64)) >> 11
        ) / 2**53
        indices = (draw_fractions * len(samples)).astype(int)
        components = np.searchsorted(np.cumsum(proposal.weights)[:-1], component_fractions)
        proposed = np.hstack(
            [proposal.transform_normals(components, normals), samples[indices, normals.shape[1] :]]
        )
        log_densities = self.likelihood(proposed)(1.0) + compute_log_prior(proposed)
        current, proposed = self._select_parameters(samples[indices]), self._select_parameters(proposed)
        log_ratios = log_densities - self.chains.log_densities.flat[indices]
        log_ratios += proposal.evaluate_density(current)[0] - proposal.evaluate_density(proposed)[0]
        is_accepted = np.log1p(-thresholds) <= log_ratios
        return self._insert_parameters(
            np.where(is_accepted[:, None], proposed, current), scores[:, : self.dimension]
        )

    @property
    def measured_marginals(self) -> dict[str, Marginal]:
        """Those of the prior, except for parameters: the posterior has taken the place of theirs."""
        marginals = self.prior.measured_marginals.items()
        return {name: m for name, m in marginals if self.axes_by_name[name][0] not in self._parameter_axes}

    def draw_alternative(self, index: int) -> RowMap:
        """Add the sampling error of the chains to that of the other inputs' distributions.

        Giving m random draws a total probability of sqrt(m / n) changes any mean by the standard error of n
        draws. Unlike a shift, it keeps the parameters on a thin ridge.
        """
        move_rows, columns = super().draw_alternative(index), self.likelihood.experiments.parameter_columns
        probability = np.sqrt(PERTURBATION_DRAW_COUNT / self.chains.effective_sample_size)

        def replace_parameters(rows: FloatArray) -> FloatArray:
            rows = move_rows(rows)
            rng = create_rng(self.config.seed, RandomStream.BOOTSTRAP, index).spawn(1)[0]
            draws = self.to_user_units(rng.choice(self.parameter_points, PERTURBATION_DRAW_COUNT))[:, columns]
            indices = np.flatnonzero(rng.random(len(rows)) < probability)
            rows[np.ix_(indices, columns)] = np.resize(draws, (len(indices), len(columns)))
            return rows

        return replace_parameters

    @cached_property
    def parameter_points(self) -> FloatArray:
        """(draws, d): the parameters of the chains' samples, with the other inputs at their medians."""
        return self._insert_parameters(self._select_parameters(self.chains.samples), 0.0)

    @cached_property
    def prior_points(self) -> FloatArray:
        """(MIXTURE_SAMPLE_COUNT, d): a sample of the prior, to compare the posterior with."""
        return self.prior.sample(
            MIXTURE_SAMPLE_COUNT, create_rng(self.config.seed, RandomStream.POSTERIOR, 1)
        )

    def _select_parameters(self, samples: FloatArray) -> FloatArray:
        return samples[:, : len(self._parameter_axes)]

    def _insert_parameters(self, parameter_scores: FloatArray, scores: FloatArray | float) -> FloatArray:
        """Return the points of the independent (n, d) `scores`, with the parameters' (n, p) replaced."""
        combined = np.zeros((len(parameter_scores), self.dimension)) + scores
        combined[:, self._parameter_axes] = parameter_scores
        return self.from_copula(combined @ self._factor.T)


def _select_experiment_prior(
    original: InputDistribution, changed: InputDistribution, measurements: Measurements
) -> InputDistribution:
    """Apply the what-if of `changed` to the parameters alone: it cannot alter past experiments."""
    if changed is original:
        return original
    columns = set(original.uncertain_columns[assign_roles(original, measurements).parameter_axes])
    names = [name for name, span in original.slices.items() if columns & {*range(span.start, span.stop)}]
    entries = original.distributions | {name: changed.distributions[name] for name in names}
    samples = original.samples | {name: changed.samples[name] for name in names if name in changed.samples}
    return InputDistribution(changed.config.model_copy(update={"inputs": entries}), samples)
