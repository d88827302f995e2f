"""What a simulator gives is checked: success values, images, seeds, NaN and hangs."""

import signal
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import policytune
from policytune import UserError
from policytune.agent.env.base import View
from policytune.agent.env.config import EnvConfig
from policytune.agent.env.make import describe_env
from policytune.agent.env.vector import make_vector_env
from policytune.agent.eval.evaluate import Evaluator
from policytune.agent.policies.policy_file import save_policy
from policytune.agent.rollout.collector import Collector
from policytune.util.errors import RunError, Stopped
from policytune.util.stopwatch import Stopwatch

from .faulty_envs import faulty
from .helpers import SHORT, metrics, random_policy, run_with
from .small_tasks import task

IDS = np.arange(3)
POLICY = random_policy("gaussian", horizon_steps=2)
PATHS = {
    "local": {"n_workers": 0},
    "process": {"n_workers": 1},
    "next": {"vectorized": True, "mode": "NextStep"},
    "same": {"vectorized": True, "mode": "SameStep"},
}


def config(name, path="local", limit=None, success_key=None, **kwargs):
    """Of a class in `odd_envs`, stepped in one of the `PATHS`."""
    keys, target = dict(PATHS[path]), f"tests.odd_envs.{name}"
    if mode := keys.pop("mode", None):
        target, kwargs = "tests.odd_envs.several", {"name": name, "mode": mode, **kwargs}
    keys |= {"max_episode_steps": limit, "success_key": success_key}
    return EnvConfig(name=target, _target_=target, kwargs=kwargs, **keys)


def first_chunk(cfg, key="state"):
    with closing(make_vector_env(cfg, View([key], 1), 3, 4, 1)) as envs:
        envs.reset(IDS, [0, 1, 2])
        return envs.step(IDS, np.zeros((3, 4, 1)))


def cases(forms):
    """A process costs a second to start, so only one form goes through it."""
    return [(forms[0], "process")] + [(f, p) for f in forms for p in ("local", "next", "same")]


@pytest.mark.parametrize(("form", "path"), cases(["dict", "list", "minus", "text"]))
def test_success_is_read_in_each_form_with_one_meaning(form, path):
    cfg = config("OddSeedsWin", path, success_key="success", form=form)
    describe_env(cfg)
    assert first_chunk(cfg).success.tolist() == [False, True, False]


@pytest.mark.parametrize(("form", "path"), cases(["pair", "nan", "share", "stages"]))
def test_an_ambiguous_success_is_refused_by_name(form, path):
    cfg = config("OddSeedsWin", path, success_key="success", form=form)
    for attempt in (describe_env, first_chunk):
        with pytest.raises(UserError, match=r"env.success_key=success: the task gave"):
            attempt(cfg)


@pytest.mark.parametrize("path", ["local", "same"])
def test_a_success_that_diverges_with_its_simulator_is_a_lost_episode(path):
    chunk = first_chunk(config("OddSeedsWin", path, success_key="success", form="diverged"))
    assert chunk.invalid().all() and not chunk.success.any()


@pytest.mark.parametrize("key", ["image", "side", "render"])
def test_an_image_of_floats_is_refused_as_a_deployed_policy_refuses_it(key):
    cfg = replace(config("Dim"), obs_map={"view": key})
    for attempt in (describe_env, lambda cfg: first_chunk(cfg, "view")):
        with pytest.raises(UserError, match=f"'{key}' must be uint8, but is float64"):
            attempt(cfg)


@pytest.mark.parametrize("path", ["local", "same"])
@pytest.mark.parametrize("where", ["start", "steps"])
def test_copies_that_all_play_one_list_of_episodes_are_refused(where, path):
    with pytest.raises(UserError, match=r"ignores the seed.*same list"):
        describe_env(config("OwnSeed", path, own_seed=0, where=where))


def test_such_a_task_is_refused_after_its_success_key_was_tried():
    with pytest.raises(UserError, match="ignores the seed"):
        policytune.run("ppo", [*task("Dock", 40, own_seed=0), *SHORT])


@pytest.mark.parametrize("path", ["local", "same"])
def test_fresh_randomness_is_only_warned_of_and_a_fixed_start_is_not(path, capsys):
    describe_env(config("OwnSeed", path, own_seed=0, where="nowhere"))
    assert capsys.readouterr().err == ""
    describe_env(config("OwnSeed", path, own_seed=None, where="start"))
    assert "different episodes for one seed" in capsys.readouterr().err


def play(cfg, n_episodes=64):
    with closing(Evaluator(cfg, POLICY, 0, 1)) as evaluator:
        return evaluator.play(POLICY, "report", n_episodes)


@pytest.mark.parametrize("path", ["local", "same"])
@pytest.mark.parametrize("pay", [-1, 1])
def test_diverging_never_raises_a_return(pay, path):
    """The episodes that diverge are those that would have run into the time limit."""
    keys = {"limit": 10, "success_key": "success", "pay": pay}
    sound, spoiled = (play(config("Slope", path, diverges=each, **keys)) for each in (False, True))
    assert (spoiled.lost == ~sound.successes).all() and spoiled.lost.any()
    assert (spoiled.successes == sound.successes).all()
    assert (spoiled.returns <= sound.returns).all()
    assert set(spoiled.returns[spoiled.lost]) == {-10 if pay < 0 else 2}


def test_only_a_task_that_nearly_always_diverges_ends_an_evaluation():
    cfg = config("Slope", limit=10, diverges=True, share=0.8)
    assert play(cfg, 1).lost.tolist() == [True]
    cfg.kwargs["share"] = 1
    with pytest.raises(RunError, match=r"NaN.* 32 of 32 .* seed \d+"):
        play(cfg, 1)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_copy_that_cannot_be_reset_loses_one_episode_to_nan(mode):
    target = "tests.odd_envs.Slopes"
    cfg = EnvConfig(name=target, _target_=target, kwargs={"mode": mode}, success_key="success")
    outcomes = play(cfg, 32)
    assert (outcomes.lost == ~outcomes.successes).all() and 8 < outcomes.lost.sum() < 24
    with closing(make_vector_env(replace(cfg, n_envs=4), View(["state"], 1), 4, 2, 1)) as envs:
        rollout = Collector(POLICY, envs, 4, 0).collect(100, Stopwatch())
    returns, successes = np.array(rollout.episodes).T
    assert (np.isnan(returns) != successes).all() and 0.3 < successes.mean() < 0.7
    assert rollout.obs["state"].isfinite().all() and (rollout.reward[~rollout.invalid] < 0).all()


def test_a_run_and_its_resume_outlast_episodes_that_diverge():
    keys = [*task("Dock", 10, unstable=0.6), *SHORT, "n_episodes=20", "logdir=run"]
    result = policytune.run("ppo", [*keys, "train.n_steps=64"])
    assert result["final"]["lost"] > 5 and result["final"]["return"] <= -9
    policytune.run("ppo", ["resume=run", "train.n_train_itr=3"])
    assert all(row["train/dropped_episodes"] > 0 for row in metrics("run"))
    assert len(metrics("run")) == 3


def test_collect_leaves_out_the_episodes_that_diverge():
    cfg = config("Slope", limit=10, success_key="success", diverges=True)
    save_policy(Path("policy.pt"), POLICY, cfg)
    keys = ["checkpoint=policy.pt", "n_episodes=20", "n_threads=1", "logdir=run"]
    n_lost = policytune.run("collect", keys)["lost"]
    with np.load("run/dataset.npz") as data:
        assert data["traj_lengths"].tolist() == [4] * (20 - n_lost) and n_lost > 0


ONE_CORE = [*SHORT, "train.n_train_itr=3", "train.update_epochs=1", "logdir=run"]


@pytest.mark.timeout(120)
@pytest.mark.parametrize(
    ("fault", "keys"),
    [("hang", ["env.n_workers=0"]), pytest.param("deaf", [], marks=pytest.mark.slow)],
)
def test_a_hang_on_one_core_is_restarted(fault, keys, tmp_path):
    marker = tmp_path / "marker"
    keys = [*ONE_CORE, *faulty(fault, marker), "env.step_timeout=1", *keys]
    run_with("ppo", keys, itr1=lambda _: marker.touch())
    dropped = [row["train/dropped_episodes"] for row in metrics("run")]
    assert dropped == [0, 1 if fault == "hang" else 4, 0]
    assert signal.getitimer(signal.ITIMER_REAL)[0] > 0  # the test's own timeout is still set


@pytest.mark.slow
@pytest.mark.timeout(120)
@pytest.mark.parametrize("n_workers", [0, 1])
def test_sigterm_does_not_wait_for_the_timeout_of_a_hang(n_workers, tmp_path):
    marker = tmp_path / "marker"
    cfg = policytune.load_config(
        "ppo", [*ONE_CORE, *faulty("hang", marker), f"env.n_workers={n_workers}"]
    )

    class Agent(policytune.TrainPPOAgent):
        def run_iteration(self):
            marker.touch()
            signal.raise_signal(signal.SIGTERM)
            return super().run_iteration()

    with pytest.raises(Stopped, match="SIGTERM, and saved"):
        Agent(cfg).run()
    assert metrics("run")[0]["train/dropped_episodes"] > 0


@pytest.mark.timeout(120)
@pytest.mark.parametrize("path", ["local", "same"])
def test_a_task_that_always_hangs_ends_with_the_cause(path):
    cfg = replace(config("Stuck", path, limit=10), step_timeout=0.05)
    with pytest.raises(RunError, match=r"hung.*env.step_timeout=0.05"):
        play(cfg)
