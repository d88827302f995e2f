"""CartPole whose steps sleep for a lognormal time: a median of 5 ms, and a sigma of 1.5."""

import math
import time
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class Uneven(CartPoleEnv):
    def step(self, action: Any) -> Any:
        time.sleep(self.np_random.lognormal(math.log(0.005), 1.5))
        return super().step(action)


gymnasium.register("Uneven-v0", Uneven, max_episode_steps=50)
