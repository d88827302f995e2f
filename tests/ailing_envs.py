"""The obstacle task, with one thing wrong."""

import gymnasium
import numpy as np

from examples.obstacle import Obstacle


class Ailing(Obstacle):
    def __init__(self, ailment):
        super().__init__()
        self.ailment = ailment

    def observe(self):
        return super().observe() + np.float32([0, 100] if self.ailment == "offset" else 0)

    def step(self, action):
        obs, reward, arrived, _, info = super().step(action)
        if self.ailment == "silent":
            return obs, 0.0, arrived, False, info
        if self.ailment == "constant":
            return obs, reward, False, False, info
        if self.ailment == "random":
            return obs, self.np_random.normal(), False, False, info
        return obs, reward, arrived, False, info


gymnasium.register("Ailing-v0", Ailing, max_episode_steps=78)


def ailing(ailment):
    return ["task=gym", "env.name=tests.ailing_envs:Ailing-v0", f"env.kwargs.ailment={ailment}"]
