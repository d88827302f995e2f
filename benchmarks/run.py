"""The speed and memory benchmarks of docs/speed.md. Run them on an otherwise idle machine.

Each job runs as a user would run it, in a process of its own.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from policytune.cfg import CONFIG_FOLDER

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, str(ROOT / "script" / "run.py")]
SHIPPED_DATA = CONFIG_FOLDER / "data" / "hopper.npz"
BRIEF_EVALUATION = ["n_episodes=2", "train.val_episodes=2"]
TARGET = 2400
METHODS = ["finetune", "residual"]


@dataclass
class Run:
    logdir: Path
    rows: list[dict[str, Any]]
    result: dict[str, Any]
    peak_mb: float  # PSS, over the job and every process it started


def run_job(scratch: Path, job: str, *overrides: str) -> Run:
    logdir = Path(tempfile.mkdtemp(dir=scratch))
    command = [*COMMAND, f"--config-name={job}", f"logdir='{logdir}'", "device=cpu", *overrides]
    environment = {**os.environ, "WANDB_MODE": "offline"}
    process, peak = psutil.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(_memory(member) for member in family))
        time.sleep(0.5)
    if process.returncode:
        sys.exit(f"This failed: {' '.join(command)}")
    rows = [json.loads(line) for line in (logdir / "metrics.jsonl").read_text().splitlines()]
    return Run(logdir, rows, json.loads((logdir / "result.json").read_text()), peak / 1e6)


def _memory(process: psutil.Process) -> int:
    info = process.memory_full_info()
    return getattr(info, "pss", info.rss)  # only Linux reports PSS


def split(run: Run) -> str:
    parts = ("simulator", "sampling", "update")
    means = [statistics.mean(row[f"time/{part}"] for row in run.rows) for part in parts]
    return ", ".join(f"{part} {mean:.2f} s" for part, mean in zip(parts, means, strict=True))


def iteration(scratch: Path, args: argparse.Namespace) -> None:
    keys = [f"base_policy_path='{args.policy}'", "experiment=dppo_hopper", "train.n_train_itr=2"]
    run = run_job(scratch, "finetune", *keys, *BRIEF_EVALUATION)
    seconds = run.result["train_seconds"] / len(run.rows)
    print(f"Benchmark 1: {seconds:.1f} s an iteration, {seconds / args.limit:.2f} limits")
    print(f"  {split(run)}; peak memory {run.peak_mb:.0f} MB")


def score(scratch: Path, args: argparse.Namespace) -> None:
    keys = [f"base_policy_path='{args.policy}'", "n_episodes=2", f"train.target_return={TARGET}"]
    keys += [f"train.max_seconds={30 * args.limit}", *args.keys]
    for job in args.methods:
        agent, times = f"_target_=benchmarks.time_to_score.{job.title()}", []
        print(f"Benchmark 2: {job}'s training time to a confirmed return of {TARGET}")
        for seed in range(args.seeds):
            run = run_job(scratch, job, agent, *keys, f"seed={seed}")
            confirmed, confirming = run.result["confirmed"], run.result["confirming"]
            seconds, steps = run.result["train_seconds"] - confirming, run.result["env_steps"]
            times.append(seconds if confirmed else math.inf)
            outcome = f"return {confirmed:.0f}" if confirmed else "not reached"
            print(f"  seed {seed}: {seconds:.1f} s, {steps:,} steps, {outcome}", end=", ")
            print(f"and another {confirming:.1f} s to confirm")
        median = statistics.median(times)
        print(f"  median {median:.1f} s, {median / args.limit:.2f} limits")
        print(f"  an iteration: {split(run)}")


def scaling(scratch: Path, args: argparse.Namespace) -> None:
    keys = [f"base_policy_path='{args.policy}'", *BRIEF_EVALUATION]
    keys += ["policy.noise_std=0.1", "train.guard=false", "train.n_critic_warmup_itr=0"]
    print("Scaling, with finetune's other defaults")
    for n_envs, n_steps, iterations in ((40, 64, 10), (400, 64, 2), (40, 640, 2)):
        sizes = [f"env.n_envs={n_envs}", f"train.n_steps={n_steps}"]
        run = run_job(scratch, "finetune", *keys, *sizes, f"train.n_train_itr={iterations}")
        cost = 1e6 * run.result["train_seconds"] / run.result["env_steps"]
        stored = run.rows[-1]["rollout_mb"]
        print(
            f"  {n_envs} environments x {n_steps} chunks: {cost:.0f} us a step, "
            f"peak memory {run.peak_mb:.0f} MB, stored rollout {stored:.0f} MB"
        )


def pretraining(scratch: Path, args: argparse.Namespace) -> None:
    from policytune.agent.dataset.read import open_dataset

    with open_dataset(args.dataset) as source:
        steps = int(source.lengths.sum())
    for batch_size in (128, 256):
        keys = [f"dataset.path='{args.dataset}'", "dataset.held_out=0", "train.n_batches=1500"]
        run = run_job(scratch, "pretrain", *keys, f"train.batch_size={batch_size}")
        rate = steps * len(run.rows) / run.result["train_seconds"]
        print(f"Pretraining, batches of {batch_size}: {rate:,.0f} samples/s, {run.peak_mb:.0f} MB")


def residual(scratch: Path, args: argparse.Namespace) -> None:
    subprocess.run([sys.executable, ROOT / "benchmarks" / "residual_update.py"], check=True)


def startup(scratch: Path, args: argparse.Namespace) -> None:
    for argument in ("--help", "train.gama=0.9"):
        began = time.perf_counter()
        subprocess.run([*COMMAND, argument], capture_output=True, check=False)
        print(f"Answering {argument}: {time.perf_counter() - began:.2f} s")


def main() -> None:
    in_order = (startup, pretraining, iteration, scaling, score, residual)
    parts = {part.__name__: part for part in in_order}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", type=Path, help="a Hopper diffusion policy; else pretrain one")
    parser.add_argument("--dataset", type=Path, default=SHIPPED_DATA, help="Hopper demonstrations")
    parser.add_argument("--seeds", type=int, default=5, help="runs of benchmark 2")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS, help="likewise")
    parser.add_argument("--keys", nargs="+", default=[], help="overrides for benchmark 2")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    args.dataset = args.dataset.resolve()
    args.limit = float(subprocess.check_output([sys.executable, ROOT / "benchmarks" / "limit.py"]))
    print(f"One limit on this machine: {args.limit:.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        if args.policy is None:
            keys = ["task=hopper", f"dataset.path='{args.dataset}'", "train.n_batches=5000"]
            run = run_job(Path(folder), "pretrain", *keys, "train.val_freq=1000")
            args.policy = run.logdir
            print(f"Pretrained a starting policy: return {run.result['final']['return']:.0f}")
        args.policy = args.policy.resolve()
        for name in args.only:
            parts[name](Path(folder), args)


if __name__ == "__main__":
    main()
