"""The results of docs/residual.md, from bases that benchmarks/bases.sh made.

python benchmarks/few_steps.py run door 60000
python benchmarks/few_steps.py report

Each run takes one core and goes to runs/steps. One that has finished is not run again.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

RUNS = Path("runs/steps")
WITHOUT_SUCCESS = ("hopper", "pusher")
WINDOW = 10_000  # steps
# The job, on a clock of CPU seconds, so that runs can share a machine.
ON_CPU_CLOCK = (
    "import time; time.perf_counter = time.process_time; "
    "from policytune.script.run import main; main()"
)


def run(task: str, steps: int, seeds: list[int], after: int | None) -> None:
    for seed in seeds:
        logdir = RUNS / task / str(steps) / str(seed)
        keys = [f"base_policy_path=runs/bases/{task}", f"train.max_env_steps={steps}"]
        keys += [f"seed={seed}", f"n_episodes={100 if task in WITHOUT_SUCCESS else 200}"]
        keys += ["wandb=null", "n_threads=1", "resume=auto", f"logdir={logdir}"]
        if task != "hopper":  # that clock misses workers, and Hopper's threads need none
            keys.append("env.n_workers=0")
        if (logdir / "result.json").exists():
            continue
        if after and not logdir.exists():
            shutil.copytree(RUNS / task / str(after) / str(seed), logdir)
        job = [sys.executable, "-c", ON_CPU_CLOCK, "residual", *keys]
        subprocess.run(job, check=True)


class Run:
    def __init__(self, folder: Path) -> None:
        self.result = json.loads((folder / "result.json").read_text())
        self.rows = [json.loads(x) for x in (folder / "metrics.jsonl").read_text().splitlines()]
        self.measure = "return" if self.result["base"]["success"] is None else "success"

    def score(self, stage: str) -> float:
        return float(self.result[stage][self.measure])

    def lowest_training_success(self) -> float:
        """Over the episodes that end in any `WINDOW` steps after calibration."""
        means, last = [], self.rows[-1]["env_steps"]
        for start in (x["env_steps"] for x in self.rows if x["env_steps"] + WINDOW <= last):
            rows = [x for x in self.rows if start <= x["env_steps"] < start + WINDOW]
            ended = [(x["train/success"] or 0, x["train/episodes"]) for x in rows]
            means.append(fmean(*zip(*ended, strict=True)))
        return min(means)


def report() -> None:
    groups: dict[tuple[str, int], list[Run]] = {}
    for result in sorted(RUNS.glob("*/*/*/result.json")):
        task, steps = result.parts[-4:-2]
        groups.setdefault((task, int(steps)), []).append(Run(result.parent))
    for (task, steps), runs in sorted(groups.items()):
        form = ",.1f" if runs[0].measure == "return" else ".1%"
        columns: dict[str, tuple[list[Any], str]] = {
            "base": ([x.score("base") for x in runs], form),
            "final": ([x.score("final") for x in runs], form),
            "seconds": ([x.result["train_seconds"] for x in runs], ".0f"),
            "bound": ([x.result["auto"]["residual.bound"] for x in runs], ".2g"),
            "evaluation steps": ([x.result["eval_steps"] for x in runs], ",.0f"),
        }
        if runs[0].measure == "success" and steps >= 2 * WINDOW:
            columns["lowest in training"] = [x.lowest_training_success() for x in runs], form
        print(f"{task}, {steps:,} steps")
        for name, (values, style) in columns.items():
            print(
                f"  {name}: {fmean(values):{style}} ({'; '.join(f'{x:{style}}' for x in values)})"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("report")
    runner = commands.add_parser("run")
    runner.add_argument("task")
    runner.add_argument("steps", type=int)
    runner.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    runner.add_argument("--after", type=int, help="extend copies of the runs with these steps")
    args = parser.parse_args()
    if args.command == "run":
        run(args.task, args.steps, args.seeds, args.after)
    else:
        report()


if __name__ == "__main__":
    main()
