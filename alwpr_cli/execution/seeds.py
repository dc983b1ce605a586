"""The random seed that a stochastic solver gets for each run."""

from alwpr_cli.core.runs import SEED_NAME
from alwpr_cli.numerics.random import create_rng

# The entry in the fingerprint of a solver that takes the seed.
SEED_FINGERPRINT = {SEED_NAME: "passed to the solver"}


def compute_run_seed(study_seed: int, run_number: int) -> int:
    """Return a positive 31-bit integer, which every language's generator accepts. A retry gets the same."""
    return int(create_rng(study_seed, "solver", run_number).integers(1, 2**31))
