"""Environments whose every number can be worked out by hand."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes its step count, pays 1 a step, and terminates at step `end`."""

    def __init__(self, end=None, fault=None):
        self.end, self.fault = end, fault
        self.observation_space = spaces.Box(0, np.inf, (1,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)
        self.buffer = np.zeros(1, np.float32)  # reused, as real simulators do

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[0] = 0
        return self.buffer, {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.fault == "raise":
            raise ZeroDivisionError("the gripper fell off")
        if self.fault == "exit":
            os._exit(7)
        self.buffer[0] += 1
        count = int(self.buffer[0])
        return self.buffer, 1.0, count == self.end, False, {"at_two": count == 2}


class Dials(gymnasium.Env):
    """Pays for setting two dials to the values it shows, in a nested observation."""

    observation_space = spaces.Dict(
        want=spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(3)), noise=spaces.Box(-1, 1, ())
    )
    action_space = spaces.MultiDiscrete([2, 3])

    def observe(self):
        self.want = self.np_random.integers([2, 3])
        return {"want": {"a": self.want[0], "b": self.want[1]}, "noise": np.array(0.5, np.float32)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float((action == self.want).all())
        return self.observe(), reward, False, False, {}


class Typist(Counter):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Text(3)


gymnasium.register("Counter-v0", Counter, max_episode_steps=6)
gymnasium.register("Dials-v0", Dials, max_episode_steps=10)
gymnasium.register("Typist-v0", Typist)
