"""Scores over tasks and seeds: the interquartile mean, and its stratified bootstrap interval.

The method is that of Agarwal et al. (2021), arXiv:2108.13264.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import trim_mean

from .records import CLONE, METHODS, Record
from .tasks import TASKS

_RESAMPLES = 2000
SEEDS = 3
_AXES = (("environment steps", 3000), ("CPU seconds", 3))  # each with where it begins
_COLOURS = {"finetune": "tab:orange", "residual": "tab:blue"}


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """Of `scores` [tasks, seeds, ...]. The 95% interval resamples the seeds within each task."""
    n_tasks, n_seeds, *rest = scores.shape
    picks = np.random.default_rng(0).integers(n_seeds, size=(_RESAMPLES, n_tasks, n_seeds))
    resampled = scores[np.arange(n_tasks)[:, None], picks].reshape(_RESAMPLES, -1, *rest)
    low, high = np.percentile(trim_mean(resampled, 0.25, axis=1), [2.5, 97.5], axis=0)
    return Estimate(trim_mean(scores.reshape(-1, *rest), 0.25), low, high)


def runs_of(records: list[Record], task: str, method: str, version: str = "") -> list[Record]:
    return [each for each in records if each[:3] == (task, method, version)]


class Pool(NamedTuple):
    """Tasks with all seeds of these methods, so that the methods are compared on the same ones."""

    tasks: list[str]
    methods: list[str]
    records: list[Record]

    def runs(self, method: str) -> list[list[Record]]:
        return [runs_of(self.records, task, method)[:SEEDS] for task in self.tasks]

    def final_scores(self, method: str) -> np.ndarray:
        """[tasks, seeds], normalised."""
        grid = self.runs(method)
        return np.array([[TASKS[run.task].normalised(run.score) for run in runs] for runs in grid])


def pools(records: list[Record]) -> list[Pool]:
    """That of every method, and before it that of `finetune` alone if it has more tasks."""
    wide, full = (
        Pool(
            [x for x in TASKS if all(len(runs_of(records, x, m)) >= SEEDS for m in methods)],
            methods,
            records,
        )
        for methods in ([CLONE, "finetune"], METHODS)
    )
    return [pool for pool in ([full] if wide.tasks == full.tasks else [wide, full]) if pool.tasks]


def score_at(run: Record, axis: int, places: np.ndarray) -> np.ndarray:
    """The last evaluation's normalised score at each place on the axis: 0 steps, 1 seconds."""
    curve = np.array(run.curve, float)
    latest = np.searchsorted(curve[:, axis], places, side="right") - 1
    return TASKS[run.task].normalised(curve[latest, 2])


def plot(records: list[Record], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    found = pools(records)
    size = (8, 2.8 * len(found))
    figure, grid = plt.subplots(
        len(found), 2, figsize=size, sharey="row", squeeze=False, layout="constrained"
    )
    for pool, panels in zip(found, grid, strict=True):
        for axis, panel in enumerate(panels):
            _draw(panel, pool, axis)
        panels[0].set(ylabel="normalised score", title=f"{len(pool.tasks)} tasks")
        panels[0].legend(frameon=False, loc="upper left")
    figure.savefig(path, metadata={"Date": None})


def _draw(panel: Any, pool: Pool, axis: int) -> None:
    label, first = _AXES[axis]
    clone = interquartile_mean(pool.final_scores(CLONE))
    panel.axhline(float(clone.value), color="grey", ls="--", lw=1, label="pretrain")
    for method in pool.methods[1:]:
        grid = pool.runs(method)
        last = max(run.curve[-1][axis] for runs in grid for run in runs)
        places = np.geomspace(first, last, 80)
        scores = np.array([[score_at(run, axis, places) for run in runs] for runs in grid])
        value, low, high = interquartile_mean(scores)
        panel.plot(places, value, color=_COLOURS[method], label=method)
        panel.fill_between(places, low, high, color=_COLOURS[method], alpha=0.2, lw=0)
    panel.set(xscale="log", xlabel=label)
    panel.tick_params(which="minor", labelbottom=False)
