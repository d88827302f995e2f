"""Batched tasks whose episodes can be checked exactly, and ones that allow a single instance."""

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, MultiDiscrete
from gymnasium.vector import VectorEnv

from examples.torch_dock import TorchDock
from policytune.agent.env.arrays import to_host
from policytune.model.actor import Actor

from .small_tasks import Dock


class Clocks(VectorEnv):
    """Copy i shows its age and i, and its episodes last 3 + i steps: odd ones to a time limit.

    A step pays its action. `Punctual` plays the age, so any other action shows in the return.
    `takes` is the option that resets single copies, and `device` that of its tensors, if any.
    """

    single_observation_space = Box(0, np.inf, (2,), np.float32)
    single_action_space = Box(0, 100, (1,), np.float32)

    def __init__(self, num_envs, mode="SameStep", final="final_obs", takes=None, device=None):
        self.num_envs, self.mode, self.final, self.takes = num_envs, mode, final, takes
        self.metadata, self.device = {"autoreset_mode": mode}, device
        self.number, self.age = np.arange(num_envs), np.zeros(num_envs, int)

    def give(self, array):
        return array if self.device is None else torch.from_numpy(array).to(self.device)

    def observe(self):
        return self.give(np.float32([self.age, self.number]).T.copy())

    def reset(self, *, seed=None, options=None):
        self.age[to_host((options or {}).get(self.takes, ...))] = 0
        return self.observe(), {}

    def step(self, actions):
        assert self.device is None or actions.device == torch.device(self.device)
        over = self.age == 3 + self.number
        assert self.mode == "NextStep" or not over.any()
        self.age = np.where(over, 0, self.age + 1)
        ended, odd = self.age == 3 + self.number, self.number % 2 == 1
        info = {"at_two": self.give(self.age == 2)}
        if self.mode == "SameStep" and ended.any():
            info = {"final_info": info, **({self.final: self.observe()} if self.final else {})}
            self.age[ended] = 0
            info["at_two"] = self.give(self.age == 2)
        rest = to_host(actions)[:, 0] * ~over, ended & ~odd, ended & odd
        return self.observe(), *map(self.give, rest), info


class Punctual(Actor):
    """Each action of a chunk is the age at which it is due."""

    cond_steps, noise_shape = 1, (1,)

    def __init__(self, spaces, act_steps, device="cpu"):
        self.spaces, self.act_steps, self._device = spaces, act_steps, torch.device(device)

    @property
    def device(self):
        return self._device

    def plan(self, obs, noise):
        return obs["state"][:, -1:, :1] + torch.arange(self.act_steps, device=self.device)[:, None]


class Gallery(VectorEnv):
    """The same observation of several kinds, for ever."""

    single_action_space = Clocks.single_action_space
    single_observation_space = Dict(
        camera=Box(0, 255, (3, 12, 14), np.uint8),
        gears=MultiDiscrete([2, 3], start=[0, -1]),
        arm=Dict(joints=Box(-1, 1, (2, 2), np.float64)),
    )

    def __init__(self, num_envs, device):
        self.num_envs, rng = num_envs, np.random.default_rng(0)
        arrays = [
            rng.integers(256, size=(num_envs, 3, 12, 14), dtype=np.uint8),
            np.array([[1, -1]] * num_envs),
            rng.random((num_envs, 2, 2)),
        ]
        camera, gears, joints = (torch.from_numpy(array).to(device) for array in arrays)
        self.obs = {"camera": camera, "gears": gears, "arm": {"joints": joints}}

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, actions):
        no = np.zeros(self.num_envs, bool)
        return self.obs, 0.0 * no, no, no, {}


BUILT: list = []


def only_once(instance):
    if BUILT:
        raise RuntimeError("This simulator allows one instance per process.")
    BUILT.append(instance)


class OnlyBatch(TorchDock):
    def __init__(self, num_envs, **keys):
        only_once(self)
        super().__init__(num_envs, **keys)


class OnlyDock(Dock):
    """It ignores its seed, as a robot does."""

    def __init__(self, **keys):
        only_once(self)
        super().__init__(**keys)

    def reset(self, *, seed=None, options=None):
        return super().reset()
