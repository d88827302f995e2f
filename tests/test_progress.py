"""What a run shows of itself: its usual budget, the progress line and curve.png."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from policytune import UserError
from policytune.agent.eval.budget import PPO_FROM_BASE, RESIDUAL
from policytune.agent.eval.curve import draw_curve
from policytune.agent.eval.recent import RecentScores
from policytune.agent.run.folder import RunFolder
from policytune.util import console

from .helpers import finetuner, metrics


def test_the_budget_follows_the_method_and_the_episodes():
    assert RESIDUAL.describe(383.4, 20_000) == (
        "What to expect: with episodes of about 380 steps, this job usually needs\n"
        "  38,000 to 380,000 environment steps to get near its final score.\n"
        "  It can take 38,000 steps before the score starts to rise.\n"
        "  This run stops at 20,000 steps. Resume it with a larger train.max_env_steps to go on."
    )
    short = PPO_FROM_BASE.describe(50, 400_000)
    assert "up to 800,000" in short and "take 160,000 steps" in short and "This run" not in short


def test_the_time_left_ignores_a_slow_first_iteration(monkeypatch, capsys):
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=iter([0, 100, 110]).__next__))
    bar = console.Progress("job")
    bar.show(0.25, "first", news=True)
    bar.show(0.5, "second", news=True)
    assert capsys.readouterr().out == "job  25%, first\njob  50%, 00:20 left, second\n"


def test_recent_training_episodes_are_pooled_and_the_evaluation_ages():
    recent = RecentScores("env_steps")
    recent.add({"env_steps": 0, "eval/return": 1200.0, "eval/success": 0.52})
    assert recent.evaluation() == "validation, just now: success 52%, return 1,200.0"
    assert "waiting for the first episodes" in recent.training()
    for steps, (n, success) in enumerate([(30, 1.0), (40, 0.5), (0, None), (10, 0.0)], 1):
        scores = {"train/success": success, "train/return": success, "train/episodes": n}
        recent.add({"env_steps": 1000 * steps, **scores})
    assert recent.training() == "training, last 50 episodes: success 40%, return 0.400"
    assert recent.evaluation().startswith("validation, 4,000 steps ago: success 52%")


def test_a_run_says_its_budget_and_scores_and_marks_what_it_returns(base, capsys, monkeypatch):
    drawn = []
    monkeypatch.setattr("policytune.agent.loop.plot_curve", lambda *x: drawn.append(x))
    monkeypatch.setattr("policytune.util.console._SECONDS_BETWEEN_LINES", -1)
    result = finetuner(base, "logdir=run").run()
    said, (first, last) = capsys.readouterr().out, metrics("run")
    length = -result["base_selection"]["return"]  # each step costs 1
    assert (
        "up to 800,000 environment steps" in said
        and f"episodes of about {round(length)} steps" in said
    )
    assert re.search(rf"training.* \| validation, {first['env_steps']:,} steps ago: success", said)
    assert last["eval/return_low"] <= last["eval/return"] <= last["eval/return_high"]
    ((*_, base_score, returned),) = drawn
    assert "train.actor_lr=1e-4" in RunFolder(Path("run")).read_config()["overrides"]
    assert base_score == result["base_selection"] and (returned, result["improved"]) == (0, False)


def evaluations(successes, returns, rollbacks=(0, 0, 1, 1)):
    return [
        {"itr": n, "env_steps": 10 * n, "eval/success": s, "eval/return": r, "rollbacks": count}
        | {"eval/success_low": s - 0.1, "eval/success_high": s + 0.1}
        for n, (s, r, count) in enumerate(zip(successes, returns, rollbacks, strict=True))
    ]


def test_the_curve_marks_the_base_rollbacks_and_the_returned_policy():
    rows = evaluations([0.3, 0.8, 0.2, 0.7], [5, 9, 1, 2])
    success, total = draw_curve(rows, "env_steps", {"success": 0.3, "return": 5}, 1).axes
    lines = {line.get_label(): line.get_xydata().tolist() for line in success.lines}
    assert lines["rolled back"] == [[20, 0.2]] and lines["returned (best.pt)"] == [[10, 0.8]]
    assert [y for _, y in lines["base policy"]] == [0.3, 0.3] and total.get_ylabel() == "return"
    heights = success.collections[0].get_paths()[0].vertices[:, 1]
    assert [heights.min(), heights.max()] == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (100, -1)])
def test_a_return_that_repeats_success_gets_no_panel(scale, offset):
    successes = np.array([0.3, 0.8, 0.2, 0.7])
    figure = draw_curve(evaluations(successes, scale * successes + offset), "env_steps", None, None)
    assert [plot.get_ylabel() for plot in figure.axes] == ["success rate"]


@pytest.mark.parametrize(("last", "scale"), [(0.01, "log"), (-2.0, "linear")])
def test_losses_have_a_log_axis_unless_one_is_negative(last, scale):
    rows = [{"itr": 1, "train_loss": 1.0, "val_loss": None}, {"itr": 2, "train_loss": last}]
    assert draw_curve(rows, "itr", None, None).axes[0].get_yscale() == scale


def test_a_damaged_result_is_named(tmp_path):
    (folder := RunFolder(tmp_path)).result.write_text('{"final": ')
    with pytest.raises(UserError, match=r"Cannot read .*result\.json"):
        folder.read_result()
