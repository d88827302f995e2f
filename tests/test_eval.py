"""The eval job's rows, episodes that are lost, and videos."""

import csv
import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import policytune
from policytune.agent.env.config import EnvConfig
from policytune.agent.env.make import make_renderable_env, task_spec
from policytune.agent.eval import video
from policytune.agent.eval.caption import BAR_HEIGHT, add_caption
from policytune.agent.eval.evaluate import Evaluator
from policytune.agent.eval.score import describe_score, format_return, make_score
from policytune.agent.policies.policy_file import save_policy
from policytune.agent.run.config import WandbConfig

from .helpers import SMALL, finetuner, random_policy, weights

FUSE = {"name": "tests.odd_envs:Fuse-v0", "success_key": "success"}
POLICY = random_policy("flow", horizon_steps=3, flow_steps=1)


def evaluate(logdir, *overrides):
    save_policy(Path("policy.pt"), POLICY, EnvConfig(**FUSE))
    keys = ["checkpoint=policy.pt", f"logdir={logdir}", "n_threads=1", "n_episodes=40"]
    score = policytune.run("eval", [*keys, *overrides])
    with open(f"{logdir}/episodes.csv", newline="") as file:
        return score, [{k: json.loads(v) for k, v in row.items()} for row in csv.DictReader(file)]


def frames(path):
    with pytest.importorskip("av").open(str(path)) as film:
        images = [frame.to_ndarray(format="rgb24") for frame in film.decode(video=0)]
        return np.array(images), film.streams.video[0].average_rate


def test_eval_writes_a_row_per_episode():
    score, rows = evaluate("run")
    assert [row["episode"] for row in rows] == list(range(40))
    for row in rows:
        length = 1 + row["seed"] % 9
        wanted = {"steps": min(length, 7), "terminated": length <= 7, "success": length >= 5}
        assert {name: row[name] for name in wanted} == wanted
    assert np.mean([row["return"] for row in rows]) == pytest.approx(score["return"])
    assert np.mean([row["success"] for row in rows]) == pytest.approx(score["success"])


def play(n_workers=0, **kwargs):
    cfg = EnvConfig(**FUSE, kwargs=kwargs, n_workers=n_workers)
    with closing(Evaluator(cfg, POLICY, 0, 1)) as evaluator:
        return evaluator.play(POLICY, "report", 40 if n_workers == 0 else 12)


@pytest.mark.parametrize("fault", ["reset", "obs", "reward"])
def test_an_episode_that_gives_nan_is_a_failure_and_the_others_stand(fault, capsys):
    sound, spoiled = play(), play(fault=fault, n_faults=9)
    lost = sound.steps == 4
    assert lost.any() and (spoiled.lost == lost).all() and not spoiled.successes[lost].any()
    np.testing.assert_allclose(spoiled.returns[~lost], sound.returns[~lost], atol=1e-5)
    assert (spoiled.returns[lost] <= spoiled.returns[~lost].min()).all()
    assert spoiled.score()["lost"] == lost.sum()
    assert f"in {lost.sum()} of 40 evaluation episodes" in capsys.readouterr().err


def test_episodes_lost_with_their_process_are_played_again():
    sound, mended = play(1), play(1, fault="exit", n_faults=1)
    assert min(len(path.read_text()) for path in Path().glob("tries_*")) > 1
    np.testing.assert_allclose(np.array(mended, float), np.array(sound, float), atol=1e-5)


@pytest.mark.slow
def test_an_episode_that_always_crashes_costs_only_itself():
    sound, spoiled = play(), play(1, fault="exit", n_faults=9)
    lost = sound.steps[:12] == 4
    assert lost.any() and (spoiled.lost == lost).all()
    np.testing.assert_allclose(spoiled.returns[~lost], sound.returns[:12][~lost], atol=1e-5)


def test_a_video_shows_the_scored_episodes_at_real_speed(monkeypatch):
    pytest.importorskip("av")
    captions = []
    monkeypatch.setattr(
        video.caption, "add_caption", lambda *x: captions.append(x[1]) or add_caption(*x)
    )
    plain, (score, rows) = evaluate("plain"), evaluate("run", "n_videos=3")
    assert (score, rows) == plain
    images, fps = frames("run/videos/eval.mp4")
    assert fps == 25 and images.shape[1:] == (7 * 33 + BAR_HEIGHT + 1, 7 * 47 + 1, 3)  # enlarged
    scenes, bars = images[:, :200], images[:, -BAR_HEIGHT + 4 :]
    # Every second step of 50 a second, and each episode's first and last.
    # Then the last stays for a second, above a green bar for a success and a red one for a failure.
    shown, outcomes = [], []
    for row in rows[:3]:
        steps = [*range(0, row["steps"], 2), row["steps"]]
        shown += steps + 25 * steps[-1:]
        outcomes += [0] * len(steps) + 25 * [1 if row["success"] else -1]
    assert np.round(scenes.mean((1, 2, 3)) / 30).tolist() == shown
    red, green, _ = bars.mean((1, 2)).T
    assert np.round((green - red) / 100).tolist() == outcomes and {1, -1} <= set(outcomes)
    assert captions[0] == "Episode 0" and captions[-1] == (
        f"Episode 2: {'success' if rows[2]['success'] else 'failure'}, "
        f"return {format_return(rows[2]['return'])}"
    )


def test_training_is_filmed_before_and_after_and_is_unchanged(monkeypatch):
    pytest.importorskip("av")
    logged = []
    monkeypatch.setattr("wandb.Run.log", lambda run, row: logged.append(row))
    save_policy(Path("policy.pt"), POLICY, EnvConfig(**FUSE))
    plain = finetuner("policy.pt", "logdir=plain")
    filmed = finetuner("policy.pt", "logdir=run", "n_videos=2")
    filmed.cfg = replace(filmed.cfg, wandb=WandbConfig("offline"))
    assert plain.run()["final"] == filmed.run()["final"]
    assert weights(plain.policy).equal(weights(filmed.policy))
    before, after = (frames(f"run/videos/{name}.mp4")[0] for name in ("before", "after"))
    assert len(before) == len(after) >= 4
    videos = {k: type(v).__name__ for row in logged for k, v in row.items() if "video" in k}
    assert videos == {"video/before": "Video", "video/after": "Video"}


def test_residual_is_filmed_unless_it_has_one_environment(monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setattr("policytune.agent.residual.settle._FEWEST_WARM_UP_UPDATES", 1)
    save_policy(Path("policy.pt"), POLICY, EnvConfig(**FUSE))
    keys = [*SMALL, "base_policy_path=policy.pt", "train.n_train_itr=1", "train.n_steps=1"]
    keys += ["n_videos=1", "logdir=run"]
    with pytest.raises(policytune.UserError, match="no second environment is made to film in"):
        policytune.run("residual", [*keys, "env.n_envs=1"])
    policytune.run("residual", keys)
    assert all(len(frames(f"run/videos/{name}.mp4")[0]) for name in ("before", "after"))


def test_what_cannot_be_filmed_is_refused_first(monkeypatch):
    pytest.importorskip("av")
    with pytest.raises(policytune.UserError, match=r"draws no images.*n_videos=0"):
        evaluate("run", "n_videos=1", "env.kwargs.draws=false")
    with pytest.raises(policytune.UserError, match="draws no images"):
        finetuner("policy.pt", "logdir=run", "n_videos=1", "env.kwargs.draws=false").run()
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(policytune.UserError, match=r"\.\[video\]"):
        evaluate("run", "n_videos=1")
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_mujoco_video_follows_the_robot_and_leaves_its_images_alone():
    cfg = EnvConfig(name="Hopper-v5", kwargs={"width": 64, "height": 64})
    pytest.importorskip("av")
    video.check_filming(cfg)
    with closing(make_renderable_env(cfg, task_spec(cfg))) as env:
        env.reset(seed=0)
        env.unwrapped.set_state(np.array([9.0, 1.25, 0, 0, 0, 0]), np.zeros(6))  # 9 m on
        before = env.render()
        with video._video_view(env):
            filmed = env.render()
        assert (env.render() == before).all()
    brown = [(frame[..., 0] > frame[..., 2] + 30.0).sum() for frame in (before, filmed)]
    assert brown[0] == 0 and brown[1] > 20


def test_small_returns_show_more_decimals():
    assert describe_score(make_score(np.array([0.8766]), None)).startswith("return 0.877 [0.877,")
    assert describe_score(make_score(np.array([1234.56]), None)).startswith("return 1,234.6 [")


@pytest.mark.parametrize(("won", "n"), [(0, 4), (3, 10), (100, 100)])
def test_the_intervals_are_scipys(won, n):
    from scipy import stats

    returns = np.sqrt(np.arange(n))
    score = make_score(returns, np.arange(n) < won)
    wilson = stats.binomtest(won, n).proportion_ci(method="wilson")
    assert score["success_ci"] == pytest.approx(list(wilson), abs=1e-6)
    assert score["return_ci"] == pytest.approx(stats.ttest_1samp(returns, 0).confidence_interval())
