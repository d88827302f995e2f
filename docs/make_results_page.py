"""Rewrites the tables and figures of results.md and recipes.md, from docs/suite and docs/results.

python -m docs.make_results_page
"""

import json
import re
import shutil
import tempfile
from collections.abc import Iterable
from functools import cache
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import yaml

import policytune
from benchmarks.suite import summary
from benchmarks.suite.records import CLONE, FOLDER, METHODS, Record, read_records
from benchmarks.suite.tasks import TASKS
from policytune.agent.eval.score import mean_margin

DOCS = Path(__file__).resolve().parent
RUNS = DOCS / "results"
VERSIONS = "python torch numpy gymnasium mujoco gymnasium-robotics gym-pusht metaworld".split()  # noqa: SIM905


class Row(NamedTuple):
    title: str
    metric: str
    form: str
    figure: str  # how `report` begins its file's name


ROWS = {
    "hopper": Row("Hopper", "return", ",.0f", "hopper"),
    "hopper_flow": Row("Hopper, flow", "return", ",.0f", "hopper"),
    "hopper_gaussian": Row("Hopper, Gaussian", "return", ",.0f", "hopper"),
    "walker2d": Row("Walker2d", "return", ",.0f", "walker2d"),
    "halfcheetah": Row("HalfCheetah", "return", ",.0f", "halfcheetah"),
    "door": Row("Door", "success", ".1%", "adroit"),
    "pick_place": Row("Pick-place", "success", ".1%", "policytune-metaworld"),
    "pusht": Row("Push-T", "return", ".3f", "policytune-pusht"),
}
# Base and final, as re-run by Zhang et al. (ReinFlow, 2025): DPPO's two, then ReinFlow's final.
PUBLISHED = {
    "hopper": (1439, 3246, 3256),
    "walker2d": (2850, 3843, 4318),
    "halfcheetah": (4347, 5310, 4826),
}


@cache
def records() -> list[Record]:
    return read_records(FOLDER)


def seeds(row: str) -> list[dict[str, Any]]:
    """Each run's result, with its config under `config`."""
    return [
        json.loads((run / "result.json").read_text())
        | {"config": yaml.safe_load((run / "config.yaml").read_text())}
        for run in sorted((RUNS / row).iterdir())
    ]


def scores(row: str, when: str) -> np.ndarray:
    return np.array([run[when][ROWS[row].metric] for run in seeds(row)])


def pooled(values: np.ndarray, row: str) -> str:
    """The mean over seeds, with Student's interval."""
    mean, margin, (_, metric, form, _) = values.mean(), mean_margin(values), ROWS[row]
    ends = np.array([mean - margin, mean + margin])
    low, high = ends.clip(0, 1) if metric == "success" else ends
    return f"{mean:{form}} [{low:{form}}, {high:{form}}]"


def table(head: str, rows: Iterable[Iterable[str]]) -> str:
    names = head.split(" | ")
    lines = [names, ["---"] * len(names), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def by_seed(runs: list[Record]) -> str:
    """The mean score, each seed's, and the mean CPU seconds."""
    if not runs:
        return ""
    small = max(abs(run.score) for run in runs) < 100
    form = ".1%" if TASKS[runs[0].task].measure == "success" else ",.1f" if small else ",.0f"
    each = "; ".join(f"{run.score:{form}}" for run in runs)
    text = f"{fmean(run.score for run in runs):{form}} ({each})" if runs[1:] else each
    return f"{text} in {fmean(run.seconds for run in runs):,.0f} s"


def suite_table() -> str:
    def cells(name: str, version: str) -> list[str]:
        task = TASKS[name]
        title = f"`{name}`: {task.about}" + (", set aside" if task.set_aside else "")
        steps = f"{task.finetune_steps // 1000:,}; {task.residual_steps // 1000:,}"
        found = [by_seed(summary.runs_of(records(), name, x, version)) for x in METHODS]
        steps = steps if found[-1] else steps.partition(";")[0]
        return [f"`{name}`, at `{version}`" if version else title, steps, *found]

    earlier = {(run.task, run.version) for run in records() if run.version}
    rows = sorted(
        [*((name, "") for name in TASKS), *earlier], key=lambda x: ([*TASKS].index(x[0]), x)
    )
    head = "Task | Thousand steps: `finetune`; `residual` | `pretrain` | `finetune` | `residual`"
    return table(head, (cells(*row) for row in rows))


def overall_table() -> str:
    def cell(pool: summary.Pool, method: str) -> str:
        if method not in pool.methods:
            return ""
        estimate = summary.interquartile_mean(pool.final_scores(method))
        return "{:.2f} [{:.2f}, {:.2f}]".format(*map(float, estimate))

    pools = summary.pools(records())
    rows = ([str(len(pool.tasks)), *(cell(pool, x) for x in METHODS)] for pool in pools)
    return table("Tasks | `pretrain` | `finetune` | `residual`", rows)


def mean_score(task: str, method: str) -> float:
    return fmean(run.score for run in summary.runs_of(records(), task, method))


def data_return(task: str) -> float:
    return summary.runs_of(records(), task, CLONE)[0].notes["data_return"]


def against_recipes_table() -> str:
    def cells(task: str) -> list[str]:
        cloned = ""
        if task in PUBLISHED:
            cloned = (
                f"{mean_score(task, CLONE) / data_return(task):.0%} of {data_return(task):,.0f}"
            )
        recipe = scores(task, "final").mean()
        runs = summary.runs_of(records(), task, "finetune")
        passed = (next((x[0] for x in run.curve if x[2] >= 0.95 * recipe), None) for run in runs)
        steps = "; ".join(f"{x / 1e6:.2f}" if x else "never" for x in passed)
        return [f"`{task}`", cloned, f"{mean_score(task, 'finetune') / recipe:.1%}", steps]

    head = "Task | `pretrain`, against the demonstrations | `finetune`, against the recipe"
    head += " | Million steps to 95% of the recipe, by seed"
    return table(head, map(cells, (*PUBLISHED, "door", "pick_place")))


def scores_table() -> str:
    def cells(row: str) -> list[str]:
        runs, final = seeds(row), scores(row, "final")
        return [
            f"`{row}`",
            pooled(scores(row, "base"), row),
            pooled(final, row),
            "; ".join(f"{value:{ROWS[row].form}}" for value in final),
            str(runs[0]["final"]["episodes"]),
            f"{fmean(run['env_steps'] for run in runs) / 1e6:.1f}",
            "; ".join(f"{run['wall_seconds'] / 60:.0f}" for run in runs),
        ]

    head = "Row | Base | Final | Final, by seed | Episodes | Million steps | Minutes, by seed"
    return table(head, map(cells, ROWS))


def drawn() -> list[str]:
    return [row for row in ROWS if not row.startswith("hopper_")]  # they share Hopper's


def figures_table() -> str:
    cells = [f"![{ROWS[row].title}](figures/{row}.svg)" for row in drawn()]
    return table(" | ", zip_longest(cells[::2], cells[1::2], fillvalue=""))


def published_table() -> str:
    def cells(row: str) -> list[str]:
        base, dppo, reinflow = PUBLISHED[row]
        ours = " → ".join(f"{mean_score(row, method):,.0f}" for method in (CLONE, "finetune"))
        return [ROWS[row].title, f"{base:,} → {dppo:,}", f"{reinflow:,}", ours]

    return table("Task | DPPO | ReinFlow, final | policytune's defaults", map(cells, PUBLISHED))


def machines_table() -> str:
    seeds_of: dict[tuple[str, str], dict[str, list[str]]] = {}
    for row in ROWS:
        for run in seeds(row):
            machine = (run["cpu"], str(run["config"]["n_threads"]))
            seeds_of.setdefault(machine, {}).setdefault(row, []).append(str(run["config"]["seed"]))
    lines = (
        [*machine, "; ".join(f"`{row}` {', '.join(found)}" for row, found in rows.items())]
        for machine, rows in seeds_of.items()
    )
    return table("CPU | Cores per run | Rows and seeds", lines)


def versions_table() -> str:
    rows_of: dict[str, list[str]] = {}
    for row in ROWS:
        for run in seeds(row):
            versions = run["config"]["versions"]
            found = ", ".join(f"{name} {versions[name]}" for name in VERSIONS if name in versions)
            rows_of.setdefault(found, []).append(f"`{row}`")
    lines = ([", ".join(dict.fromkeys(rows)), found] for found, rows in rows_of.items())
    return table("Rows | Versions", lines)


PAGES = {
    "results.md": (overall_table, suite_table, against_recipes_table, published_table),
    "recipes.md": (scores_table, figures_table, machines_table, versions_table),
}


def page(name: str) -> str:
    """With each table that follows a `<!-- name -->` line made anew."""
    text = (DOCS / name).read_text()
    for make in PAGES[name]:
        mark = f"<!-- {make.__name__} -->\n\n"
        text = re.sub(rf"{mark}(\|.*\n)*", mark + make(), text)
    return text


def draw_figures() -> None:
    summary.plot(records(), DOCS / "figures" / "suite.svg")
    with tempfile.TemporaryDirectory() as folder:
        policytune.run("report", [f"runs='{RUNS}'", f"logdir='{folder}/report'"])
        for name in drawn():
            row = ROWS[name]
            pattern = f"report/figures/{row.figure}*_eval-{row.metric}_vs_env-steps.svg"
            (figure,) = Path(folder).glob(pattern)
            shutil.copy(figure, DOCS / "figures" / f"{name}.svg")


if __name__ == "__main__":
    for name in PAGES:
        (DOCS / name).write_text(page(name))
    draw_figures()
