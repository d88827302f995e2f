"""The benchmark suite's statistics, and that it can be run in parts."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import policytune
from benchmarks.suite import run as running
from benchmarks.suite.records import Record, read_records
from benchmarks.suite.summary import interquartile_mean, pools, score_at
from benchmarks.suite.tasks import TASKS

from .helpers import OBSTACLE


def record(task="door", method="finetune", seed=0, curve=()):
    return Record(task, method, "", seed, 0.5, 200, 0, 0, list(curve), {})


def test_the_interquartile_mean_drops_the_outer_quarters():
    value, low, high = interquartile_mean(np.array([[0.0, 1], [2, 3], [4, 9], [10, 100]]))
    assert value == (2 + 3 + 4 + 9) / 4
    assert (low, high) == ((2 + 2 + 4 + 4) / 4, (3 + 3 + 9 + 9) / 4)


def test_tasks_are_not_resampled():
    value, low, high = interquartile_mean(np.arange(4.0)[:, None].repeat(3, 1))
    assert low == value == high == 1.5


def test_a_curve_holds_its_last_evaluation():
    run = record("swimmer", curve=[[0, 0, 36], [100, 5, 72], [300, 9, 180]])
    assert score_at(run, 0, np.array([99, 100, 1000])) == pytest.approx([0.1, 0.2, 0.5])
    assert score_at(run, 1, np.array([6])) == pytest.approx([0.2])


def test_methods_are_compared_only_on_tasks_that_all_have_run():
    methods = ["clone", "finetune", "residual"]
    records = [
        record(task, m, seed) for task in ("door", "hopper") for m in methods for seed in (0, 1, 2)
    ]
    assert [pool[:2] for pool in pools(records)] == [(["hopper", "door"], methods)]
    partly = [(["hopper", "door"], methods[:2]), (["door"], methods)]
    assert [pool[:2] for pool in pools(records[:-1])] == partly


@pytest.mark.parametrize("name", ["door", "pick_place"])
def test_a_task_of_the_suite_types_no_setting(name, demos):
    cfg = policytune.load_config("pretrain", [*TASKS[name].keys, f"dataset.path={demos}"])
    assert {"policy.predict", "network.width", "train.n_batches"} <= set(cfg.left_open)


@pytest.mark.slow
def test_a_part_that_has_run_is_not_run_again(demos, monkeypatch):
    keys = [*OBSTACLE, "train.n_batches=20", "network.width=16"]
    monkeypatch.setitem(TASKS, "toy", replace(TASKS["door"], keys=keys, finetune_steps=1))
    out = Path("out")
    running.run("toy", ["finetune"], 0, str(demos), "", out)
    clone, tuned = read_records(out)
    assert (clone.method, clone.episodes, tuned.method) == ("clone", 200, "finetune")
    assert tuned.notes["base"] == clone.score and tuned.curve[-1][0] == tuned.steps
    monkeypatch.setattr(running.subprocess, "run", None)
    running.run("toy", ["clone", "finetune"], 0, str(demos), "", out)
    assert read_records(out) == [clone, tuned]
