"""Environments that are vectorised already, under each of gymnasium's ways to reset."""

from contextlib import closing

import numpy as np
import pytest

import policytune
from policytune.agent.env.base import View
from policytune.agent.env.config import EnvConfig
from policytune.agent.env.make import describe_env
from policytune.agent.env.vector import make_vector_env
from policytune.util.schema import parse

from .helpers import SMALL

MODES = ["NextStep", "SameStep", "Disabled"]
IDS = np.arange(3)


def opened(**keys):
    cfg = parse(EnvConfig, {**keys, "n_envs": 3}, "env.")
    assert describe_env(cfg).obs.keys() == {"state"}
    return closing(make_vector_env(cfg, View(["state"], 2), 3, 4, 1))


def counters(mode, **keys):
    target = "tests.toy_envs.Counters"
    return opened(_target_=target, kwargs={"mode": mode}, success_key="at_two", **keys)


@pytest.mark.parametrize("mode", MODES)
def test_a_chunk_stops_at_each_copys_own_end(mode):
    with counters(mode) as envs:
        envs.reset(IDS, [0, 1, 2])
        chunk = envs.step(IDS, np.full((3, 3, 1), 5.0))
    assert chunk.obs["state"][..., 0].tolist() == [[1, 2], [2, 3], [2, 3]]
    assert chunk.steps.tolist() == chunk.reward.tolist() == [2, 3, 3]
    assert chunk.terminated.tolist() == [True, True, False] and chunk.success.all()


@pytest.mark.parametrize("mode", MODES)
def test_gymnasiums_vector_env_gives_the_episodes_of_plain_ones(mode):
    def play(**keys):
        rng, seen = np.random.default_rng(0), []
        with opened(max_episode_steps=18, **keys) as envs:
            envs.reset(IDS, [0, 1, 2])
            for _ in range(30):
                chunk = envs.step(IDS, rng.integers(2, size=(3, 4, 1)))
                seen += [chunk.obs["state"], *chunk[1:6]]
                if len(over := IDS[chunk.terminated | chunk.truncated]):
                    seen.append(
                        envs.reset(over, rng.integers(99, size=len(over)).tolist())["state"]
                    )
        return np.concatenate([column.ravel() for column in seen])

    native = play(_target_="tests.toy_envs.cartpoles", kwargs={"mode": mode}, vectorized=True)
    assert np.array_equal(native, play(name="CartPole-v1"))


def test_ends_that_a_simulator_cannot_be_told_of_are_refused():
    with pytest.raises(policytune.UserError, match="resets its copies itself"):
        counters("SameStep", end_on_success=True)
    with counters("Disabled", end_on_success=True) as envs:
        envs.reset(IDS, [0, 1, 2])
        assert envs.step(IDS, np.zeros((3, 4, 1))).steps.tolist() == [2, 2, 2]


def test_ppo_learns_in_gymnasiums_own_batched_cartpole():
    keys = ["task=cartpole", "env.vectorized=true", "env.n_envs=32", "train.n_steps=32"]
    keys += ["train.n_train_itr=12", "train.update_epochs=4", "train.batch_size=256"]
    result = policytune.run("ppo", [*keys, *SMALL, "n_episodes=16", "train.actor_lr=1e-3"])
    assert result["final"]["return"] > 100 > result["base"]["return"]
