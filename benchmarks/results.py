"""A row of docs/recipes.md, from demonstrations to the final score.

python benchmarks/results.py hopper
python benchmarks/results.py door DATASET

The seeds divide the cores, and go to runs/results. Their curves are then copied to docs/results,
from which docs/make_results_page.py makes the tables and figures.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from policytune.util.cpu import usable_cores

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = ["hopper", "hopper_flow", "hopper_gaussian"]
RECORDED = ["walker2d", "halfcheetah", "pick_place"]  # by demos.sh
HUMAN = ["door", "pusht"]
KEPT = ("itr", "env_steps", "train_seconds", "eval/return", "eval/success")


def run(row: str, keys: list[str], out: Path, seed: int) -> None:
    logdir = Path("runs/results", row, str(seed))
    job = [f"experiment={row}", f"seed={seed}", f"logdir={logdir}", "wandb=null"]
    began = time.perf_counter()
    subprocess.run([sys.executable, ROOT / "script" / "run.py", *job, *keys], check=True)
    publish(logdir, out / row / str(seed), time.perf_counter() - began)


def publish(logdir: Path, out: Path, wall_seconds: float) -> None:
    """A run folder as `report` reads it, with a row per evaluation and no path of this machine."""
    out.mkdir(parents=True, exist_ok=True)
    config = yaml.safe_load((logdir / "config.yaml").read_text())
    config["dataset"]["path"] = Path(config["dataset"]["path"]).name
    (out / "config.yaml").write_text(yaml.safe_dump(config, default_flow_style=None, width=100))
    result = json.loads((logdir / "result.json").read_text())
    pretraining = json.loads((logdir / "pretrain" / "result.json").read_text())
    result |= {"data_return": pretraining["data_return"], "wall_seconds": wall_seconds}
    (out / "result.json").write_text(json.dumps({**result, "cpu": cpu_name()}) + "\n")
    rows = [json.loads(line) for line in (logdir / "metrics.jsonl").read_text().splitlines()]
    (out / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in thin(rows)))


def thin(rows: list[dict[str, Any]]) -> list[dict[str, float]]:
    """The evaluated rows, each with the mean training return since the one before."""
    kept, returns = [], []
    for row in rows:
        if row["train/return"] is not None:
            returns += [row["train/return"]] * row["train/episodes"]
        if "eval/return" in row:
            mean = {"train/return": statistics.fmean(returns)} if returns else {}
            point = {name: row[name] for name in KEPT if name in row} | mean
            kept.append({name: round(value, 4) for name, value in point.items()})
            returns = []
    return kept


def cpu_name() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else "unknown"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("row", choices=SHIPPED + RECORDED + HUMAN)
    parser.add_argument("dataset", nargs="?", help=f"needed by {' and '.join(HUMAN)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "results")
    parser.add_argument("--keys", nargs="+", default=[], help="overrides, to try it out briefly")
    args = parser.parse_args()
    if args.row in HUMAN and not args.dataset:
        parser.error(f"{args.row} needs its dataset's path. docs/results.md says where it is from.")
    if args.row in RECORDED and not args.dataset:
        subprocess.run(["bash", ROOT / "benchmarks" / "demos.sh", args.row], check=True)
        args.dataset = f"runs/demos/{args.row}/dataset.npz"
    keys = [*([f"dataset.path='{args.dataset}'"] if args.dataset else []), *args.keys]
    keys.insert(0, f"n_threads={max(1, usable_cores() // len(args.seeds))}")
    try:
        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(partial(run, args.row, keys, args.out), args.seeds))
    except subprocess.CalledProcessError as failed:  # the job has said why
        sys.exit(failed.returncode)


if __name__ == "__main__":
    main()
