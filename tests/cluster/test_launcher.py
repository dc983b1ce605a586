import os

import pytest

from alwpr_cli.execution.cluster.launcher import LaunchInfo, detect_launch, get_inheritable_environment

SETTINGS = {
    "SLURM_CONF": "/etc/slurm.conf",
    "SLURM_SUBMIT_DIR": "/home/u",
    "SLURM_CPUS_PER_TASK": "4",
    "SLURM_TMPDIR": "/local",
    "OMPI_MCA_pml": "ucx",
    "OMPI_CC": "icx",
    "PMIX_MCA_gds": "hash",
    "MPIR_CVAR_NOLOCAL": "1",
    "HYDRA_IFACE": "ib0",
    "I_MPI_FABRICS": "shm",
}
BATCH = {"SLURM_JOB_ID": "7", "SLURM_NODELIST": "n1", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"}
STEP = BATCH | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1", "SLURM_LOCALID": "0"}
PTY_SHELL = BATCH | {"SLURM_TASK_PID": "0"}
PTY_STEP = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "8", "SLURM_PTY_PORT": "1"}
HYDRA = {"PMI_SIZE": "8", "PMI_RANK": "5", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "4"}
PALS = {"PALS_RANKID": "4", "PALS_LOCAL_RANKID": "0", "PALS_APID": "1.0", "PMIX_RANK": "4"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2", "OMPI_MCA_orte_hnp_uri": "1.0"}

# Each case: the variables that a solver inherits, those that it does not, and the detected launch.
CASES = {
    "batch script": (BATCH, {}, None),
    "batch script of Slurm 26.05": (BATCH, {"SLURM_STEP_ID": "-5", "SLURM_STEPID": "-5"}, None),
    "interactive step of salloc": (BATCH, {"SLURM_STEP_ID": "4294967290", "SLURM_PTY_PORT": "1"}, None),
    "mpiexec in shell of srun": ({}, PTY_SHELL | PTY_STEP | HYDRA, LaunchInfo(8, 5, False, False)),
    "srun": ({}, STEP, LaunchInfo(2, 1, True, True)),
    "srun with one task": ({}, STEP | {"SLURM_STEP_NUM_TASKS": "1"}, None),
    "srun with pmi2": ({}, STEP | {"PMI_SIZE": "2", "PMI_RANK": "1"}, LaunchInfo(2, 1, True, True)),
    "srun with pmix": ({}, STEP | {"PMIX_RANK": "1"}, LaunchInfo(2, 1, True, True)),
    "srun with cray_shasta": ({}, STEP | {"PALS_RANKID": "1"}, LaunchInfo(2, 1, True, True)),
    "mpiexec in a job": ({}, STEP | HYDRA, LaunchInfo(8, 5, False, False)),
    "Open MPI": ({}, OPEN_MPI | {"PMIX_RANK": "1"}, LaunchInfo(2, 1, False, False)),
    "PALS": ({"PBS_JOBID": "7"}, PALS, LaunchInfo(None, 4, True, False)),
}


@pytest.mark.parametrize(("inherited", "removed", "expected_launch"), CASES.values(), ids=CASES)
def test_launch_is_detected_and_only_its_variables_are_removed(
    monkeypatch, inherited, removed, expected_launch
):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", SETTINGS | inherited | removed)
        assert detect_launch() == expected_launch
        assert get_inheritable_environment() == SETTINGS | inherited


def test_solver_in_shell_of_srun_keeps_allocation_and_overlaps_shell(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", PTY_SHELL | PTY_STEP | {"PMIX_RANK": "0"})
        assert detect_launch() is None
        assert get_inheritable_environment() == PTY_SHELL | {"SLURM_OVERLAP": "1"}
