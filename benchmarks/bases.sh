#!/usr/bin/env bash
# Makes a base policy for benchmarks/untuned.py in runs/bases/TASK, on one core.
#   bash benchmarks/bases.sh TASK [DATASET]     door and pusht need their DATASET
set -euo pipefail
task=$1
demos=${task/walker2d/walker2d_later}
pretrain() { policytune --config-name=pretrain wandb=null n_threads=1 logdir="runs/bases/$task" "$@"; }
briefly() { pretrain seed=100 train.val_freq=100000 n_episodes=32 "$@"; }
recorded() {
    bash "$(dirname "$0")/demos.sh" "$demos"
    briefly dataset.path="runs/demos/$demos/dataset.npz" "$@"
}

case $task in
    hopper) briefly task=hopper dataset.path='${shipped:hopper.npz}' train.n_batches=3000 ;;
    walker2d | halfcheetah) recorded task="$task" train.n_batches=5000 ;;
    pusher) recorded task=gym env.name=Pusher-v5 train.n_batches=5000 ;;
    door | pusht) pretrain task="$task" dataset.path="$2" ;;
    pick_place) recorded task=metaworld_sparse env.kwargs.task=pick-place-v3 train.n_batches=2000 ;;
    peg_insert) recorded task=metaworld_sparse env.kwargs.task=peg-insert-side-v3 train.n_batches=2000 ;;
    *) echo "There is no base for $task." >&2; exit 2 ;;
esac
