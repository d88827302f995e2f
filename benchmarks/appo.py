"""APPO's figures in docs/appo.md: python -m benchmarks.appo --policy HOPPER_RUN"""

import argparse
import statistics
import tempfile
from pathlib import Path

from .run import run_job

BRIEF = ["n_episodes=2", "train.val_episodes=2", "train.val_freq=1e6", "wandb=null"]


def uneven(scratch: Path, args: argparse.Namespace) -> None:
    task = ["task=gym", "env.name=benchmarks.uneven:Uneven-v0", "train.n_steps=50", *BRIEF]
    one_each = ["env.n_envs=1", "train.train_batch_size=200", "train.min_time_s_per_iteration=5"]
    runs = {
        "ppo, 8 processes": [
            "ppo",
            "env.n_envs=8",
            "env.n_workers=8",
            "train.update_epochs=1",
            "train.n_train_itr=9",
        ],
        "appo, 8 workers": ["appo", "ray.n_workers=8", *one_each, "train.n_train_itr=7"],
        "appo, 1 worker": ["appo", "ray.n_workers=1", *one_each, "train.n_train_itr=7"],
    }
    for name, (job, *keys) in runs.items():
        rows = run_job(scratch, job, *task, *keys).rows
        steps, seconds = (rows[-1][key] - rows[1][key] for key in ("env_steps", "train_seconds"))
        print(f"{name}: {steps / seconds:.0f} steps/s over {seconds:.0f} s, after two iterations")


def costs(scratch: Path, args: argparse.Namespace) -> None:
    """One worker, so that on two cores it and the learner each have their own."""
    keys = [*BRIEF, "ray.n_workers=1", "train.n_train_itr=3", "train.min_time_s_per_iteration=4"]
    # Fixed, so that no calibration or warm-up falls within so short a run.
    hopper = [f"base_policy_path='{args.policy}'", "policy.noise_std=0.1", "train.actor_lr=1e-4"]
    hopper += ["train.n_steps=32", "train.n_critic_warmup_itr=0", "train.guard=false"]
    for name, own, per_batch in (
        ("CartPole", ["task=cartpole"], 1),
        ("Hopper", hopper, 2),
        ("Hopper, one epoch", [*hopper, "train.update_epochs=1"], 2),
    ):
        first, *rows = run_job(scratch, "appo", *keys, *own).rows
        fragments = per_batch * (rows[-1]["updates"] - first["updates"])
        learner = sum(row["time/update"] for row in rows) / fragments
        worker = statistics.mean(row["time/fragment"] for row in rows)
        print(
            f"{name}: a fragment costs a worker {worker * 1e3:.1f} ms and the learner "
            f"{learner * 1e3:.1f} ms, so one learner feeds {worker / learner:.1f} workers"
        )


def main() -> None:
    parts = {part.__name__: part for part in (uneven, costs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", type=Path, required=True, help="a Hopper diffusion policy")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    args.policy = args.policy.resolve()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.only:
            parts[name](Path(folder), args)


if __name__ == "__main__":
    main()
