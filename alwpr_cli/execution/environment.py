"""The environment variables of a solver process."""

from collections.abc import Mapping

from alwpr_cli.core.secrets import digest_secret
from alwpr_cli.execution.cluster.launcher import get_inheritable_environment

ENVIRONMENT_PREFIX = "solver.environment."

_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)


def build_solver_environment(core_count: int) -> dict[str, str]:
    """Return `os.environ` without a launcher's variables, and with thread counts set to `core_count`."""
    thread_counts = dict.fromkeys((*_THREAD_COUNT_VARIABLES, "UQRUN_CORES"), str(core_count))
    return get_inheritable_environment() | thread_counts


def compute_environment_fingerprint(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the fingerprint entries of `solver.environment`: digests, since values may be licence keys."""
    return {ENVIRONMENT_PREFIX + name: digest_secret(name, value) for name, value in environment.items()}
