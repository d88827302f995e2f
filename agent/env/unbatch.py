"""A batched simulator's first copy as a plain environment: for its spaces, replays and videos."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from .arrays import map_leaves, to_host
from .batched import Batched, final_obs


class Unbatched(gymnasium.Env[Any, Any]):
    """Any other copies are given the same actions."""

    def __init__(self, sim: Batched, limit: int | None) -> None:
        self._sim, self._limit, self._length = sim, limit, 0
        self.observation_space, self.action_space = sim.observation_space, sim.action_space
        self.metadata, self.max_episode_steps = sim.envs.metadata, sim.limit

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._length = 0
        return map_leaves(_first, self._sim.reset(seed, options=options)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, infos = self._sim.step_on_host(np.asarray(action))
        self._length += 1
        if terminated[0] or truncated[0]:
            obs = obs if (final := final_obs(infos)) is None else final
            infos = (
                {**infos, **last} if isinstance(last := infos.get("final_info"), Mapping) else infos
            )
        info = {
            name: map_leaves(_first, value)
            for name, value in infos.items()
            if not name.startswith(("_", "final_"))
        }
        cut = truncated[0] or self._length == self._limit
        return map_leaves(_first, obs), float(reward[0]), bool(terminated[0]), bool(cut), info

    def render(self) -> Any:
        frames = self._sim.envs.render()
        return None if frames is None else to_host(frames[0])

    def close(self) -> None:
        self._sim.close()


def _first(value: Any) -> Any:
    return to_host(value[0]) if getattr(value, "shape", ()) else value
