"""The defaults on one task of the suite, with only a budget typed.

python -m benchmarks.suite hopper
python -m benchmarks.suite door --dataset DATASET --seeds 0

Runs that docs/suite lacks are added to it. docs/make_results_page.py makes the tables from there.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from .records import FOLDER, METHODS
from .run import run
from .tasks import TASKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--dataset", help="its path, for door and pusht")
    parser.add_argument("--version", default="", help="a name, if another version is installed")
    parser.add_argument("--out", type=Path, default=FOLDER)
    args = parser.parse_args()
    if not (args.dataset or TASKS[args.task].dataset):
        parser.error(f"{args.task} needs --dataset. docs/results.md says where it is from.")
    try:
        for seed in args.seeds:
            run(args.task, args.methods, seed, args.dataset, args.version, args.out)
    except subprocess.CalledProcessError as failed:  # the job has said why
        sys.exit(failed.returncode)


if __name__ == "__main__":
    main()
