#!/usr/bin/env bash
# Makes a base policy of docs/autotune.md or residual.md in runs/bases/TASK, on one core.
#   bash benchmarks/bases.sh TASK [DATASET]     door needs its DATASET
set -euo pipefail
task=$1
# Fixed, and not what pretrain would choose, so that the bases stay those of the published results.
fixed=(policy.predict=noise policy.denoising_steps=20 policy.act_steps=null network.width=512
    network.depth=3 dataset.relative_actions=[] train.learning_rate=1e-3 train.batch_size=256
    policy.horizon_steps=4 policy.cond_steps=1)
pretrain() { policytune pretrain wandb=null n_threads=1 logdir="runs/bases/$task" "${fixed[@]}" "$@"; }
briefly() { pretrain seed=100 train.val_freq=100000 n_episodes=32 "$@"; }

case $task in
    hopper) briefly task=hopper dataset.path='${shipped:hopper.npz}' train.n_batches=3000 ;;
    door) pretrain task=door dataset.path="$2" policy.predict=x0 dataset.action_scaling=bounds \
        train.n_batches=8000 ;;
    pick_place_recipe) # what that recipe pretrains
        bash "$(dirname "$0")/demos.sh" pick_place
        policytune experiment=pick_place dataset.path=runs/demos/pick_place/dataset.npz wandb=null \
            n_threads=1 n_episodes=32 train.val_episodes=1 train.max_env_steps=1 logdir=runs/recipe
        mkdir -p runs/bases && cp -r runs/recipe/pretrain "runs/bases/$task" ;;
    *) echo "There is no base for $task." >&2; exit 2 ;;
esac
