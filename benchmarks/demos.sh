#!/usr/bin/env bash
# Records a task's demonstrations in runs/demos/TASK, on one core, unless they are there.
#   bash benchmarks/demos.sh TASK
set -euo pipefail
here=$(dirname "$0") out=runs/demos/$1
teacher=$here/teachers/$1.pt
test ! -e "$out/dataset.npz" -a ! -e "$out/meta" || exit 0

# Teachers are kept, since another CPU rounds differently and would train another.
from_teacher() { # the keys of a PPO run that stops half-trained
    if [ ! -e "$teacher" ]; then
        policytune ppo wandb=null n_threads=1 seed=100 n_episodes=10 train.val_episodes=8 \
            logdir="$out-teacher" resume=auto "$@"
        cp "$out-teacher/checkpoint/best.pt" "$teacher"
    fi
    policytune collect checkpoint="$teacher" n_threads=1 seed=100 logdir="$out"
}

from_script() { # a Meta-World task, and how many episodes
    python "$here/../examples/metaworld_demos.py" "$1" "$out/dataset.npz" --episodes "$2"
}

case $1 in
    # Walker2d's return can double in ten iterations, so a teacher that is checked rarely overshoots.
    walker2d) from_teacher task=walker2d train.target_return=2400 train.val_freq=2 ;;
    halfcheetah) from_teacher task=halfcheetah train.target_return=4300 train.gamma=0.98 \
        train.gae_lambda=0.92 policy.noise_std=0.5 ;;
    pendulum) from_teacher task=gym env.name=InvertedDoublePendulum-v5 train.max_env_steps=20000 ;;
    swimmer) from_teacher task=gym env.name=Swimmer-v5 train.max_env_steps=60000 ;;
    reacher) from_teacher task=gym env.name=Reacher-v5 train.max_env_steps=30000 ;;
    swing_up) from_teacher task=gym env.name=Pendulum-v1 train.target_return=-700 train.val_freq=2 \
        train.gamma=0.95 train.max_env_steps=200000 ;;
    two_cameras) python "$here/../examples/two_cameras.py" "$out" ;;
    window_open) from_script window-open-v3 2 ;;
    pick_place) from_script pick-place-v3 6 ;;
    *) echo "There are no demonstrations to record for $1." >&2; exit 2 ;;
esac
