#!/usr/bin/env bash
# Trains under `stepvault run` in a chain of jobs. Shortly before its time limit each one saves and
# exits, and the next goes on from there. Those that are left over find nothing to do.
# Usage: sbatch [SBATCH OPTION...] examples/slurm.sbatch STORE COMMAND...
#   sbatch -N 4 --ntasks-per-node 8 examples/slurm.sbatch runs/gpt srun ./train runs/gpt
#SBATCH --job-name=stepvault
#SBATCH --time=04:00:00
#SBATCH --array=1-10%1
#SBATCH --signal=B:USR1@600
#SBATCH --output=%x-%A.log
#SBATCH --open-mode=append
set -euo pipefail

if (($# < 2)); then
    echo "Usage: sbatch slurm.sbatch STORE COMMAND..." >&2
    exit 2
fi

# One dead rank ends the step, instead of leaving the others to wait for it.
export SLURM_KILL_BAD_EXIT=1

# B: sends the signal to this process alone, so the supervisor must take the shell's place.
exec stepvault run "$1" -- "${@:2}"
