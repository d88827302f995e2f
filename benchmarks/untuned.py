"""The runs at fixed learning rates in docs/autotune.md, from a base of benchmarks/bases.sh.

python benchmarks/untuned.py runs/bases/door

Each run takes one core and goes to runs/untuned. One that has finished is only read again.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SIGNAL_RUNS = {  # rates, and the other keys
    "hopper": (["1e-4", "3e-4", "1e-3"], ["policy.noise_std=0.1", "train.n_train_itr=40"]),
    "door": (["1e-5", "3e-5", "1e-4"], ["policy.noise_std=0.01", "train.n_train_itr=16"]),
}


def plan(task: str) -> dict[str, list[str]]:
    """Each run's name and keys."""
    rates, keys = SIGNAL_RUNS[task]
    keys = [*keys, "_target_=benchmarks.step_signals.WithSignals", "train.guard=false", "seed=100"]
    keys += ["n_episodes=1", "train.val_episodes=32", "train.val_freq=100"]
    return {rate: [f"train.actor_lr={rate}", *keys] for rate in rates}


def show(score: dict[str, Any]) -> str:
    form = ".3f" if abs(score["return"]) < 10 else ",.0f"
    text = "{:{f}} [{:{f}}, {:{f}}]".format(score["return"], *score["return_ci"], f=form)
    if score["success"] is None:
        return text
    return "{:.0%} [{:.0%}, {:.0%}]; ".format(score["success"], *score["success_ci"]) + text


def report(logdir: Path) -> None:
    result = json.loads((logdir / "result.json").read_text())
    rows = [json.loads(line) for line in (logdir / "metrics.jsonl").read_text().splitlines()]

    def column(name: str) -> list[float]:
        return [row[name] for row in rows if row.get(name) is not None]

    last = (column("eval/success") or column("eval/return"))[-1]
    print(f"{logdir}: {show(result['base'])} -> {show(result['final'])}; last policy {last:.4g}")
    print(f"  {result['env_steps']:,} steps, {result['rollbacks']} rollbacks, {result['auto']}")
    if column("signal/move"):
        played = column("train/success") or column("train/return")
        halves = played[: len(played) // 2], played[len(played) // 2 :]
        print("  training score by half: {:.4g} -> {:.4g}".format(*map(statistics.mean, halves)))
        learning = [row for row in rows if "signal/move" in row]
        names = ["approx_kl", "clip_fraction", "signal/move", "signal/agreement"]
        for name in names:
            print(f"  {name}: {statistics.mean(row[name] for row in learning if name in row):.2g}")
        print(f"  signal/drift at the end: {column('signal/drift')[-1]:.2g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", type=Path)
    parser.add_argument("--only", nargs="+", help="names of runs, to share the work between cores")
    args = parser.parse_args()
    for name, keys in plan(args.base.name).items():
        if args.only and name not in args.only:
            continue
        logdir = Path("runs/untuned", args.base.name, name)
        if not (logdir / "result.json").exists():
            job = ["--config-name=finetune", f"base_policy_path='{args.base}'", f"logdir={logdir}"]
            job += ["wandb=null", "n_threads=1", "resume=auto", *keys]
            subprocess.run([sys.executable, ROOT / "script" / "run.py", *job], check=True)
        report(logdir)


if __name__ == "__main__":
    main()
