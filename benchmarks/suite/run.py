"""Running a part of the suite, on one core. Whatever has a record already is skipped."""

import subprocess
import sys
from pathlib import Path

from .records import CLONE, read_records, record_of
from .tasks import ROOT, TASKS

RUNS = Path("runs/suite")
_THREADED = ("hopper", "walker2d", "halfcheetah")  # these need no worker process
# The command line on a clock of CPU seconds, so that runs can share a machine.
_JOB = (
    "import time; time.perf_counter = time.process_time; "
    "from policytune.script.run import main; main()"
)


def run(
    name: str, methods: list[str], seed: int, dataset: str | None, version: str, out: Path
) -> None:
    """A run that was interrupted goes on from its last checkpoint."""
    task, home = TASKS[name], RUNS / (version or "today") / name / str(seed)
    done = {
        x.method for x in read_records(out) if (x.task, x.version, x.seed) == (name, version, seed)
    }
    if not (wanted := [method for method in methods if method not in done]):
        return
    for method in dict.fromkeys([CLONE, *wanted]):
        logdir = home / method
        if method == CLONE:
            job, keys = "pretrain", [*task.keys, f"dataset.path='{dataset or _dataset(name)}'"]
        else:
            job, steps = method, getattr(task, f"{method}_steps")
            keys = [f"base_policy_path={home / CLONE}", f"train.max_env_steps={steps}"]
        keys += [f"seed={seed}", f"n_episodes={100 if task.span else 200}", f"logdir={logdir}"]
        keys += ["wandb=null", "n_threads=1", "resume=auto"]
        if name not in _THREADED:
            keys.append("env.n_workers=0")  # that clock would miss a worker's time
        if not (logdir / "result.json").exists():
            subprocess.run(
                [sys.executable, "-P", "-c", _JOB, f"--config-name={job}", *keys], check=True
            )
        if method not in done:
            record_of(logdir, name, method, version, seed).save(out)


def _dataset(name: str) -> str:
    path = str(TASKS[name].dataset).format(name=name)
    if not Path(path).exists():
        subprocess.run(["bash", ROOT / "benchmarks" / "demos.sh", name], check=True)
    return path
