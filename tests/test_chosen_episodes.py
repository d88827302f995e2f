"""Evaluating on episodes that the caller chooses, by their seeds or their reset options."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import policytune
from policytune.agent.env.config import EnvConfig
from policytune.agent.env.make import describe_env
from policytune.agent.eval.evaluate import Evaluator
from policytune.model.actor import Actor
from policytune.util.schema import parse


class Echo(gymnasium.Env):
    """Pays its seed's last two digits, and 100 for each unit of the option `start`."""

    observation_space = action_space = Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        self.pay = (seed or 0) % 100 + 100 * (options or {}).get("start", 0)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.pay, True, False, {}


def echoes(num_envs):
    return gymnasium.vector.SyncVectorEnv([Echo] * num_envs)


class Still(Actor):
    cond_steps, act_steps, noise_shape = 1, 1, (1,)

    def __init__(self, spaces):
        self.spaces = spaces

    def plan(self, obs, noise):
        return torch.zeros(len(noise), 1, self.spaces.action_dim)


def play(n_episodes, keys, **chosen):
    cfg = parse(EnvConfig, keys, "env.")
    actor = Still(describe_env(cfg))
    with closing(Evaluator(cfg, actor, 0, 1)) as evaluator:
        return evaluator.play(actor, "report", n_episodes, **chosen)


@pytest.mark.parametrize(
    "keys",
    [
        {"_target_": f"{__name__}.Echo", "n_workers": 0},
        {"_target_": f"{__name__}.Echo", "n_workers": 2},
        {"_target_": f"{__name__}.echoes", "vectorized": True},
    ],
)
def test_each_episode_gets_its_own_seed_and_options(keys):
    seeds, options = list(range(40)), [{"start": number % 7} for number in range(40)]
    played = play(40, keys, seeds=seeds, options=options)
    assert played.returns.tolist() == [seed + 100 * (seed % 7) for seed in seeds]
    assert (play(40, keys, options=options).returns // 100 == np.arange(40) % 7).all()


def test_a_simulator_that_cannot_seed_one_copy_refuses_chosen_episodes():
    with pytest.raises(policytune.UserError, match="episodes cannot be chosen"):
        play(
            2, {"_target_": "tests.toy_envs.Counters", "kwargs": {"mode": "SameStep"}}, seeds=[1, 2]
        )
