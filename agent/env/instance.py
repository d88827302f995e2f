"""The one instance of a task that a process holds, where a second cannot be afforded.

That is a batched simulator, which may allow no other and takes long to build, or the single
environment of `env.n_envs=1`, which may be a robot.
"""

import atexit
from collections.abc import Callable
from typing import Any

import gymnasium

from .config import EnvConfig
from .mapping import needs_render

_BUILT_FROM = ("name", "kwargs", "wrappers", "vectorized", "max_episode_steps", "n_envs")
_held: dict[str, Any] = {}  # at most one, under all that it was built from


def hold(cfg: EnvConfig, build: Callable[[], Any]) -> Any:
    """The instance. It lasts until `release`, until another task needs one, or until exit."""
    task = repr([needs_render(cfg.obs_map), *(getattr(cfg, name) for name in _BUILT_FROM)])
    if task not in _held:
        release()
        _held[task] = build()
        atexit.register(release)  # now, so that it runs before its library shuts down
    return _held[task]


def release() -> None:
    atexit.unregister(release)
    if _held:
        _held.popitem()[1].close()


class Held(gymnasium.Wrapper[Any, Any, Any, Any]):
    """To close it is to release it."""

    def close(self) -> None:
        if self.env in _held.values():
            release()
