"""Scores over tasks and seeds: the interquartile mean, and its stratified bootstrap interval.

The method is that of Agarwal et al. (2021), arXiv:2108.13264.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import trim_mean

from .records import CLONE, METHODS, Record
from .tasks import TASKS

_RESAMPLES = 2000
SEEDS = 3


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


def complete_tasks(records: list[Record]) -> list[str]:
    """Those with all seeds of every method, so that the methods are compared on the same ones."""
    return [x for x in TASKS if all(len(runs_of(records, x, m)) >= SEEDS for m in METHODS)]


def _grid(records: list[Record], method: str) -> list[list[Record]]:
    return [runs_of(records, task, method)[:SEEDS] for task in complete_tasks(records)]


def final_scores(records: list[Record], method: str) -> np.ndarray:
    """[tasks, seeds], normalised."""
    grid = _grid(records, method)
    return np.array([[TASKS[run.task].normalised(run.score) for run in runs] for runs in grid])


def score_at(run: Record, axis: int, places: np.ndarray) -> np.ndarray:
    """The last evaluation's normalised score at each place on the axis: 0 steps, 1 seconds."""
    curve = np.array(run.curve, float)
    latest = np.searchsorted(curve[:, axis], places, side="right") - 1
    return TASKS[run.task].normalised(curve[latest, 2])


def plot(records: list[Record], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, panels = plt.subplots(1, 2, figsize=(8, 3), sharey=True, layout="constrained")
    clone = interquartile_mean(final_scores(records, CLONE))
    for axis, (label, first) in enumerate((("steps", 3000), ("CPU seconds", 3))):
        panel = panels[axis]
        panel.axhline(float(clone.value), color="grey", ls="--", lw=1, label=CLONE)
        for method, colour in (("finetune", "tab:orange"), ("residual", "tab:blue")):
            grid = _grid(records, method)
            last = max(run.curve[-1][axis] for runs in grid for run in runs)
            places = np.geomspace(first, last, 80)
            scores = np.array([[score_at(run, axis, places) for run in runs] for runs in grid])
            value, low, high = interquartile_mean(scores)
            panel.plot(places, value, color=colour, label=method)
            panel.fill_between(places, low, high, color=colour, alpha=0.2, lw=0)
        panel.set(xscale="log", xlabel=label)
    panels[0].set_ylabel("normalised score, interquartile mean")
    panels[0].legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})
