"""EnvPool's tasks: NumPy arrays, stepped on its own threads."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ....util.cpu import usable_cores
from ....util.errors import UserError, suggest
from ....util.imports import import_extra
from ..arrays import map_leaves


class EnvPool(VectorEnv[Any, Any, Any]):
    """A pool takes its seed only when it is made, so a seeded reset makes it again."""

    metadata: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "autoreset_mode": AutoresetMode.DISABLED,
        "steps_past_end": True,
        "render_fps": 30,
    }

    _obs: Any  # of every copy

    def __init__(self, num_envs: int, task: str = "", **kwargs: Any) -> None:
        self._library = import_extra("envpool", "envpool")
        if task not in (tasks := self._library.list_all_envs()):
            hint = suggest(task, tasks) if task else "For example: env.kwargs.task=Hopper-v4"
            raise UserError(f"env.kwargs.task={task} is not one of EnvPool's tasks. {hint}")
        threads = min(num_envs, usable_cores())  # it would count the whole machine's
        self._keys = {"num_threads": threads, **kwargs, "task_id": task, "num_envs": num_envs}
        pool = self._pool = self._library.make_gymnasium(**self._keys)
        if pool.is_async or pool.config["max_num_players"] != 1:
            raise UserError("EnvPool must step all copies, with one player. Change env.kwargs.")
        self.num_envs, self.max_episode_steps = num_envs, pool.config["max_episode_steps"]
        self.single_observation_space = pool.observation_space
        self.single_action_space = pool.action_space
        self.observation_space = batch_space(pool.observation_space, num_envs)
        self.action_space = batch_space(pool.action_space, num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options and set(options) != {"reset_mask"}:
            raise UserError("EnvPool takes no reset options. Leave them out.")
        if options:  # it gives only the rows that were reset
            _overwrite(self._obs, options["reset_mask"], self._pool.reset(options=options)[0])
            return self._obs, {}
        if seed is not None:
            self._pool.close()
            seeds = np.random.default_rng(seed).integers(2**31, size=self.num_envs).tolist()
            self._pool = self._library.make_gymnasium(**{**self._keys, "seed": seeds})
        self._obs = map_leaves(np.array, self._pool.reset()[0])
        return self._obs, {}

    def step(self, actions: np.ndarray) -> Any:
        self._obs, *rest = self._pool.step(actions)
        return self._obs, *rest

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **_: Any) -> None:
        self._pool.close()


def _overwrite(obs: Any, mask: np.ndarray, rows: Any) -> None:
    if isinstance(obs, dict):
        for name in obs:
            _overwrite(obs[name], mask, rows[name])
    else:
        obs[mask] = rows
