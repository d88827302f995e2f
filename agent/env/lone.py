"""A task that allows one instance, such as a robot. It is built once, and never probed."""

from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from .config import EnvConfig
from .make import make_env, spaces_of, task_spec
from .probe import SuccessKeyCheck


class LoneEnv:
    def __init__(self, cfg: EnvConfig) -> None:
        env = make_env(cfg, task_spec(cfg))
        self._env: gymnasium.Env[Any, Any] | None = env
        self.spaces = spaces_of(env, cfg)[0]

    def hand_over(self, cfg: EnvConfig, spec: EnvSpec) -> gymnasium.Env[Any, Any]:
        """A `Maker`. It is called again only once the instance has hung, and has been closed."""
        env, self._env = self._env or make_env(cfg, spec), None
        return env if cfg.success_key is None else SuccessKeyCheck(env, cfg)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
