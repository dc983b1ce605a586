"""The environment variables that an MPI launcher or a scheduler sets. Imports no MPI library."""

import os
from dataclasses import dataclass

# Slurm reserves the higher ids, which it may print as negative, for the batch and interactive steps.
MAX_SLURM_STEP_ID = 0xFFFFFFF0

# The variables that hold the rank, the world size and the rank on this host. "" means that there is none.
_MPI_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("PMI_ID", "", "MPI_LOCALRANKID"),
    ("PALS_RANKID", "", "PALS_LOCAL_RANKID"),
    ("PMIX_RANK", "", ""),
)

# A solver that initializes MPI crashes or hangs if it inherits the identity of uqrun's rank. These prefixes
# match what launchers set, and not the settings of a user or a site, such as OMPI_MCA_pml or I_MPI_FABRICS.
_MPI_RANK_PREFIXES = (
    *("PMI_", "PMIX_", "PALS_", "HYDI_", "MPI_LOCAL", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME"),
    *("I_MPI_HYDRA_UUID", "I_MPI_INFO_", "I_MPI_PIN_INFO", "I_MPI_PIN_MAPPING"),
    *("OMPI_COMM", "OMPI_WORLD_", "OMPI_APP_CTX_", "OMPI_NUM_APP_CTX", "OMPI_FIRST_RANKS", "OMPI_ARGV"),
    *("OMPI_UNIVERSE_SIZE", "OMPI_FILE_LOCATION", "PRTE_LAUNCHED", "OPAL_USER_PARAMS", "OPAL_OUTPUT_"),
    *("OMPI_MCA_ess", "OMPI_MCA_orte_", "OMPI_MCA_pmix", "OMPI_MCA_num_procs", "OMPI_MCA_initial_wdir"),
    *("OMPI_MCA_mpi_oversubscribe", "OMPI_MCA_shmem_RUNTIME", "OMPI_MCA_rmaps_base_map", "OMPI_MCA_hwloc_"),
)
_MPI_SETTING_PREFIXES = ("PMIX_MCA_", "PMIX_INSTALL_PREFIX")
# Open MPI takes any step id, even that of the batch step, to mean that srun started it.
_SLURM_STEP_PREFIXES = ("SLURM_STEP", "SLURM_PTY_", "SLURM_SRUN_", "SLURM_LAUNCH_")
# With these, a solver's mpiexec would start processes on the CPUs of the other tasks of the step.
_SLURM_ALLOCATION_PREFIXES = (
    *("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NODELIST", "SLURM_JOB_NUM_NODES", "SLURM_JOB_CPUS_PER_NODE"),
    *("SLURM_NODE", "SLURM_NNODES", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASK", "SLURM_DISTRIBUTION"),
    *("SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS", "SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_PMI"),
)


@dataclass(frozen=True)
class LaunchInfo:
    """The position of this process among those that a launcher started."""

    size: int | None  # None if only the MPI library can tell
    rank: int
    is_first_on_host: bool
    is_srun: bool


def is_in_scheduler_job() -> bool:
    """Return whether this process runs inside a job of Slurm, PBS or LSF."""
    return any(name in os.environ for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"))


def detect_launch() -> LaunchInfo | None:
    """Return the position of this process, or None without a launcher or in a world of known size 1."""
    environment = os.environ
    # Inside a Slurm job, mpiexec starts its daemons with srun, so srun's variables come last.
    srun_variables = [("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "")] if _is_in_srun_step() else []
    for rank, size, local_rank in (*_MPI_RANK_VARIABLES, *srun_variables):
        if rank not in environment:
            continue
        if is_srun := _is_in_srun_step() and local_rank not in environment:
            size, local_rank = size or "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"
        world_size = int(environment[size]) if size in environment else None
        if world_size == 1 or (is_srun and _is_in_interactive_shell()):
            return None
        is_first_on_host = environment.get(local_rank, environment[rank]) == "0"
        return LaunchInfo(world_size, int(environment[rank]), is_first_on_host, is_srun)
    return None


def get_inheritable_environment() -> dict[str, str]:
    """Return the environment without the variables that identify this process as a rank or a task.

    A batch script or an interactive shell keeps its allocation, so that a solver can call srun.
    """
    prefixes: tuple[str, ...] = _SLURM_STEP_PREFIXES
    if any(rank in os.environ for rank, _, _ in _MPI_RANK_VARIABLES):
        prefixes += _MPI_RANK_PREFIXES
    defaults = {}
    if _is_in_srun_step() and _is_in_interactive_shell() and not detect_launch():
        defaults["SLURM_OVERLAP"] = "1"  # The shell's step holds the CPUs, so srun would wait for ever.
    elif _is_in_srun_step():
        prefixes += _SLURM_ALLOCATION_PREFIXES
    return defaults | {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_MPI_SETTING_PREFIXES) or not name.startswith(prefixes)
    }


def _is_in_srun_step() -> bool:
    step_id = os.environ.get("SLURM_STEP_ID", "")
    return step_id.isdecimal() and int(step_id) <= MAX_SLURM_STEP_ID


def _is_in_interactive_shell() -> bool:
    """Return whether this process descends from the one shell that `srun --pty -n 4 bash` starts."""
    return "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_TASK_PID") != str(os.getpid())
