#!/bin/bash
# A study on one node, without MPI: the CPUs are divided among concurrent runs of solver.cores each.
#   sbatch example_node.sbatch config.yaml
# uqrun stops and saves ahead of the time limit, with status 75. Submit it again to resume, or let
# `uqrun slurm` write a script that does so by itself.
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00

# Load your solver and the environment that has uqrun here.
uqrun fit "$1" --set execution.cores="$SLURM_CPUS_PER_TASK"
