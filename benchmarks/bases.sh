#!/usr/bin/env bash
# Makes a base policy of docs/results.md in runs/bases/TASK, on one core.
#   bash benchmarks/bases.sh TASK [DATASET]     door and pusht need their DATASET
set -euo pipefail
task=$1 out=runs/bases/$1
pretrain() { policytune --config-name=pretrain wandb=null n_threads=1 logdir="$out" "$@"; }
brief=(seed=100 train.val_freq=100000 n_episodes=32)

from_teacher() { # the task's keys, then --, then the teacher's
    local keys=()
    while [ "$1" != -- ]; do keys+=("$1"); shift; done
    shift
    policytune --config-name=ppo "${keys[@]}" wandb=null n_threads=1 seed=100 n_episodes=10 \
        train.val_episodes=8 logdir="$out-teacher" "$@"
    policytune --config-name=collect checkpoint="$out-teacher" n_threads=1 seed=100 \
        logdir="$out-demos"
    pretrain "${keys[@]}" dataset.path="$out-demos/dataset.npz" train.n_batches=5000 "${brief[@]}"
}

from_script() { # a Meta-World task, and how many demonstrations
    python "$(dirname "$0")/../examples/metaworld_demos.py" "$1" "$out.npz" --episodes "$2"
    pretrain task=metaworld_sparse env.kwargs.task="$1" dataset.path="$out.npz" \
        train.n_batches=2000 "${brief[@]}"
}

case $task in
    hopper) pretrain task=hopper dataset.path='${shipped:hopper.npz}' train.n_batches=3000 "${brief[@]}" ;;
    walker2d) from_teacher task=walker2d -- train.target_return=2600 ;;
    halfcheetah) from_teacher task=halfcheetah -- train.target_return=4300 train.gamma=0.98 \
        train.gae_lambda=0.92 policy.noise_std=0.5 ;;
    pusher) from_teacher task=gym env.name=Pusher-v5 -- train.max_env_steps=100000 ;;
    door | pusht) pretrain task="$task" dataset.path="$2" ;;
    pick-place) from_script pick-place-v3 6 ;;
    peg-insert) from_script peg-insert-side-v3 3 ;;
    *) echo "There is no base for $task." >&2; exit 2 ;;
esac
