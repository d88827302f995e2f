"""The results of docs/residual.md, from bases that benchmarks/bases.sh made.

python benchmarks/few_steps.py run door residual 60000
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
FIGURE = Path(__file__).resolve().parent.parent / "docs" / "figures" / "few_steps.svg"
WITHOUT_SUCCESS = ("hopper", "pusher")
# The published `finetune` runs differ from its defaults in these keys.
PPO = ["policy.ft_denoising_steps=10", "objective.clip_range=0.02", "train.gae_lambda=0.95"]
PPO += ["train.val_freq=20", "train.actor_lr_scheduler.min_lr=1e-4"]
WINDOW = 10_000  # steps
# The job, on a clock of CPU seconds, so that runs can share a machine.
ON_CPU_CLOCK = (
    "import time; time.perf_counter = time.process_time; "
    "from policytune.script.run import main; main()"
)


def run(task: str, method: str, steps: int, seeds: list[int], after: int | None) -> None:
    for seed in seeds:
        logdir = RUNS / task / f"{method}_{steps}" / str(seed)
        keys = [f"base_policy_path=runs/bases/{task}", f"train.max_env_steps={steps}"]
        keys += [f"seed={seed}", f"n_episodes={100 if task in WITHOUT_SUCCESS else 200}"]
        keys += ["wandb=null", "n_threads=1", "resume=auto", f"logdir={logdir}"]
        if method == "finetune":
            keys += [*PPO, *(["train.gamma=0.99"] if task == "hopper" else [])]
        if task != "hopper":  # that clock misses workers, and Hopper's threads need none
            keys.append("env.n_workers=0")
        if (logdir / "result.json").exists():
            continue
        if after and not logdir.exists():
            shutil.copytree(RUNS / task / f"{method}_{after}" / str(seed), logdir)
        job = [sys.executable, "-c", ON_CPU_CLOCK, method, *keys]
        subprocess.run(job, check=True)


class Run:
    def __init__(self, folder: Path) -> None:
        self.result = json.loads((folder / "result.json").read_text())
        self.rows = [json.loads(x) for x in (folder / "metrics.jsonl").read_text().splitlines()]
        self.measure = "return" if self.result["base"]["success"] is None else "success"

    def score(self, stage: str) -> float:
        return float(self.result[stage][self.measure])

    def curve(self, axis: str) -> tuple[list[float], list[float]]:
        rows = [row for row in self.rows if "eval/return" in row]
        first = self.result["base_selection"][self.measure]
        return [0, *(x[axis] for x in rows)], [first, *(x[f"eval/{self.measure}"] for x in rows)]

    def lowest_training_success(self) -> float:
        """Over the episodes that end in any `WINDOW` steps after calibration."""
        means, last = [], self.rows[-1]["env_steps"]
        for start in (x["env_steps"] for x in self.rows if x["env_steps"] + WINDOW <= last):
            rows = [x for x in self.rows if start <= x["env_steps"] < start + WINDOW]
            ended = [(x["train/success"] or 0, x["train/episodes"]) for x in rows]
            means.append(fmean(*zip(*ended, strict=True)))
        return min(means)


def report() -> None:
    groups: dict[tuple[str, str, int], list[Run]] = {}
    for result in sorted(RUNS.glob("*/*/*/result.json")):
        task, name = result.parts[-4:-2]
        method, steps = name.split("_")
        groups.setdefault((task, method, int(steps)), []).append(Run(result.parent))
    for (task, method, steps), runs in sorted(groups.items()):
        form = ",.1f" if runs[0].measure == "return" else ".1%"
        columns: dict[str, tuple[list[Any], str]] = {
            "base": ([x.score("base") for x in runs], form),
            "final": ([x.score("final") for x in runs], form),
            "seconds": ([x.result["train_seconds"] for x in runs], ".0f"),
        }
        if method == "residual":
            columns["bound"] = [x.result["auto"]["residual.bound"] for x in runs], ".2g"
            columns["evaluation steps"] = [x.result["eval_steps"] for x in runs], ",.0f"
        if method == "residual" and runs[0].measure == "success" and steps >= 2 * WINDOW:
            columns["lowest in training"] = [x.lowest_training_success() for x in runs], form
        print(f"{task}, {method}, {steps:,} steps")
        for name, (values, style) in columns.items():
            print(
                f"  {name}: {fmean(values):{style}} ({'; '.join(f'{x:{style}}' for x in values)})"
            )
    plot(groups)


def plot(groups: dict[tuple[str, str, int], list[Run]]) -> None:
    """Each seed's selection scores, for the longest runs of the tasks that have both methods."""
    import matplotlib.pyplot as plt
    from matplotlib.ticker import EngFormatter, PercentFormatter

    longest = {(task, method): runs for (task, method, _), runs in sorted(groups.items())}
    tasks = [task for task, method in longest if method == "finetune"]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    size = (2.9 * len(tasks), 5)
    figure, grid = plt.subplots(2, len(tasks), figsize=size, squeeze=False, layout="constrained")
    for task, column in zip(tasks, grid.T, strict=True):
        for panel, axis in zip(column, ("env_steps", "train_seconds"), strict=True):
            for method, colour in (("finetune", "tab:orange"), ("residual", "tab:blue")):
                for seed, each in enumerate(longest.get((task, method), [])):
                    label = None if seed else method
                    panel.plot(*each.curve(axis), color=colour, lw=1, alpha=0.8, label=label)
            panel.set(xlabel="steps" if axis == "env_steps" else "CPU seconds", ylabel=each.measure)
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
            if each.measure == "success":
                panel.set_ylim(-0.02, 1.02)
                panel.yaxis.set_major_formatter(PercentFormatter(1))
        column[0].set_title(task)
    grid[0, 0].legend(frameon=False)
    figure.savefig(FIGURE, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("report")
    runner = commands.add_parser("run")
    runner.add_argument("task")
    runner.add_argument("method", choices=["residual", "finetune"])
    runner.add_argument("steps", type=int)
    runner.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    runner.add_argument("--after", type=int, help="extend copies of the runs with these steps")
    args = parser.parse_args()
    if args.command == "run":
        run(args.task, args.method, args.steps, args.seeds, args.after)
    else:
        report()


if __name__ == "__main__":
    main()
