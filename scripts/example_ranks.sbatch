#!/bin/bash
# A study on 2 nodes: one leader, and 31 runs at once with 2 cores each.
#   sbatch example_ranks.sbatch config.yaml
# uqrun stops and saves ahead of the time limit, with status 75. Submit it again to resume, or let
# `uqrun slurm` write a script that does so by itself.
#SBATCH --nodes=2
#SBATCH --ntasks=32
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00

export SLURM_EXPORT_ENV=ALL
# Load your MPI and the environment that has uqrun here. Open MPI requires --mpi=pmix.
srun --mpi=pmi2 --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  uqrun fit "$1" --set solver.cores="$SLURM_CPUS_PER_TASK" --set execution.asynchronous=true
