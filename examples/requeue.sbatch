#!/bin/bash
# A run that outlives pre-emption and the time limit. The arguments are policytune's:
#
#   sbatch examples/requeue.sbatch finetune base_policy_path=runs/base
#
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# The warning must come earlier than one iteration and a save take.
#SBATCH --signal=USR1@300

# A requeued job keeps its id, and so its folder.
srun policytune "$@" "logdir=runs/slurm/$SLURM_JOB_ID" resume=auto
status=$?

# Slurm requeues a pre-empted job itself. One that stopped at the warning has to ask.
if [ "$status" -eq $((128 + $(kill -l USR1))) ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
