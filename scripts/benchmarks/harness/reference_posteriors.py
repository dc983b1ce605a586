"""The posterior of an `InverseProblem` by long MCMC on the true solver, and by PyVBMC."""

import emcee
import numpy as np
from scipy.special import softmax

from alwpr_cli.core.arrays import FloatArray
from harness.inverse_problems import InverseProblem

WALKER_COUNT = 256
STEP_COUNT = 4000
BURN_IN_STEP_COUNT = 500
# The burn-in is repeated from draws within this of the highest log density, so that no walker is stranded.
MAX_LOG_DENSITY_DROP = 15
# The walkers start from this many prior samples, by importance resampling, so every mode has some.
PRIOR_SAMPLE_COUNT = 100_000


def get_measurements(problem: InverseProblem) -> FloatArray:
    """Return the benchmark's (experiments, m) synthetic measurements."""
    return problem.simulate_measurements(np.array(problem.true_scores), np.random.default_rng(0))


def summarize_samples(parameters: FloatArray) -> dict[str, list[float]]:
    return {"mean": parameters.mean(axis=0).tolist(), "std": parameters.std(axis=0).tolist()}


def run_reference_mcmc(problem: InverseProblem) -> dict:
    """Run differential evolution MCMC, whose steps of the full difference jump between modes."""
    rng, dimension, measurements = np.random.default_rng(0), len(problem.priors), get_measurements(problem)
    scores = rng.standard_normal((PRIOR_SAMPLE_COUNT, dimension))
    weights = softmax(problem.compute_log_posterior(scores, measurements) + 0.5 * np.vecdot(scores, scores))
    start = scores[np.argsort(-weights / rng.exponential(size=len(weights)) - 1e-300)[:WALKER_COUNT]]
    moves = [(emcee.moves.DEMove(gamma0=gamma), 1) for gamma in (None, 0.15, 1.0)]
    sampler = emcee.EnsembleSampler(
        WALKER_COUNT,
        dimension,
        problem.compute_log_posterior,
        args=[measurements],
        moves=moves,
        vectorize=True,
    )
    state = emcee.State(start, random_state=np.random.RandomState(0).get_state())
    state = sampler.run_mcmc(state, BURN_IN_STEP_COUNT)
    scores, log_densities = (get(flat=True) for get in (sampler.get_chain, sampler.get_log_prob))
    start = rng.choice(scores[log_densities > log_densities.max() - MAX_LOG_DENSITY_DROP], WALKER_COUNT)
    sampler.run_mcmc(emcee.State(start, random_state=state.random_state), BURN_IN_STEP_COUNT + STEP_COUNT)
    chain = sampler.get_chain(discard=2 * BURN_IN_STEP_COUNT)
    sample_size = chain[..., 0].size / emcee.autocorr.integrated_time(chain, tol=0).max()
    parameters = problem.transform_scores(chain.reshape(-1, dimension))
    return summarize_samples(parameters) | {"effective_sample_size": sample_size}


def run_pyvbmc(problem: InverseProblem, seed: int) -> dict:
    """Run PyVBMC with its defaults, in normal scores, until it stops by itself."""
    from pyvbmc import VBMC

    np.random.seed(seed)
    origin, measurements = np.zeros((1, len(problem.priors))), get_measurements(problem)
    posterior, result = VBMC(
        lambda scores: problem.compute_log_posterior(np.atleast_2d(scores), measurements)[0],
        origin,
        origin - np.inf,
        origin + np.inf,
        origin - 1,
        origin + 1,
        options={"display": "off"},
    ).optimize()
    parameters = problem.transform_scores(posterior.sample(100_000)[0])
    return summarize_samples(parameters) | {"runs": int(result["func_count"])}
