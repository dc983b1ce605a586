"""Loads the MPI library, and verifies that it matches the launcher."""

import os
import re
import signal
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from alwpr_cli.errors import UsageError
from alwpr_cli.execution.cluster.launcher import LaunchInfo

# The value of srun's --mpi for each library. A vendor's build comes with a matching site default.
_SRUN_PLUGINS = {"Open MPI": "pmix", "MPICH": "pmi2"}


def import_mpi() -> Any:
    """Return mpi4py's MPI module, not yet initialized."""
    try:
        import mpi4py
    except ImportError:
        raise UsageError("running on several ranks needs mpi4py. Run 'pip install mpi4py'.") from None
    mpi4py.rc(initialize=False, finalize=False)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UsageError(
            f"mpi4py finds no MPI library ({str(error).splitlines()[0]}). "
            "Load your cluster's MPI module, or on one machine run 'pip install mpich'."
        ) from None
    return MPI


def detect_srun_plugin() -> str | None:
    """Return the value of srun's --mpi for the MPI library, or None for the site's default."""
    mpi = import_mpi()
    return None if "CRAY" in mpi.Get_library_version() else _SRUN_PLUGINS.get(mpi.get_vendor()[0])


def initialize_mpi(launch: LaunchInfo) -> tuple[Any, Any]:
    """Return the MPI module, and a world communicator with no limit on the message size."""
    mpi = import_mpi()
    from mpi4py.util.pkl5 import Intracomm

    # MPICH would abort with an "internal error" here, unless it was built for PMIx.
    is_pmix = "PMIX_RANK" in os.environ and "PMI_RANK" not in os.environ
    if is_pmix and detect_srun_plugin() == "pmi2" and "pmix" not in mpi.Get_library_version().lower():
        raise _make_mismatch_error(launch, "it uses PMIx, which the MPI library does not support")
    with warnings.catch_warnings(action="ignore"):  # Every rank would warn about a mismatch.
        mpi.Init_thread(mpi.THREAD_SERIALIZED)
    # MPI libraries replace these handlers, after which the signals are ignored or wake no blocked thread.
    for signal_number in (signal.SIGUSR1, signal.SIGHUP):
        signal.signal(signal_number, signal.getsignal(signal_number))
    size = mpi.COMM_WORLD.size
    if size != (launch.size or size) or launch.rank >= size:
        mpi.Finalize()
        raise _make_mismatch_error(launch, f"each is in an MPI world of size {size}")
    mpi.COMM_WORLD.Barrier()
    _unlink_shared_memory()
    return mpi, Intracomm(mpi.COMM_WORLD)


def _unlink_shared_memory() -> None:
    """Unlink the segments that MPICH 5 names after the job: a requeued job would hang on a stale one."""
    with suppress(OSError):
        for segment in set(re.findall(rb"/dev/shm/mpich_shm_\w+", Path("/proc/self/maps").read_bytes())):
            Path(segment.decode()).unlink()


def _make_mismatch_error(launch: LaunchInfo, symptom: str) -> UsageError:
    library = import_mpi().get_vendor()[0]
    remedy = f"start uqrun with the mpiexec of {library}"
    if launch.is_srun:
        remedy = f"use 'srun --mpi={detect_srun_plugin() or 'PLUGIN'}', or set slurm.mpi for 'uqrun slurm'"
    process_count = launch.size or "several"
    return UsageError(
        f"the launcher started {process_count} processes, but {symptom}. mpi4py uses {library}: {remedy}."
    )
