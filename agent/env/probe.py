"""Short trials of a task, for mistakes that would otherwise give a wrong score in silence."""

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

from ...util.console import warn
from ...util.errors import UserError
from .base import View
from .config import EnvConfig
from .mapping import KeyMap
from .single import SingleEnv

_MOST_STEPS = 10_000
# Enough episodes to meet a second start, and then to rule out a match by chance.
_FEW, _MANY = 8, 32
_OPENING_STEPS = 2

Env = gymnasium.Env[Any, Any]


class SuccessKeyCheck(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Refuses a success key that no `info` of the first episode has. It would read as 0%."""

    def __init__(self, env: Env, cfg: EnvConfig) -> None:
        super().__init__(env)
        self._cfg, self.seen = cfg, False

    def step(self, action: Any) -> Any:
        *_, terminated, truncated, info = outcome = self.env.step(action)
        self.seen = self.seen or self._cfg.success_key in info
        if (terminated or truncated) and not self.seen:
            raise UserError(
                f"env.success_key={self._cfg.success_key} was in no info of a whole episode of "
                f"{self._cfg.name}, whose last had {list(info)}. Name one of those, use null, or "
                "have the task report it on failure too."
            )
        return outcome


def check_success_key(env: Env, cfg: EnvConfig) -> None:
    checked = SuccessKeyCheck(env, cfg)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(_MOST_STEPS):
        checked.step(env.action_space.sample())
        if checked.seen:
            return


def check_seeding(env: Env, cfg: EnvConfig, keys: KeyMap, another: Callable[[], Any]) -> None:
    """Refuse a task that ignores the seed, if its copies then all play one list of episodes.

    `another` makes a new copy, or a vector environment of several.
    """
    names = [name for name in keys.keys if name not in keys.drawn] or keys.keys
    if _alike(_openings(env, cfg, names, [0] * _FEW)):
        return
    # Two new copies, since `env` is already some way down its list.
    with closing(another()) as first:
        if vectorized := isinstance(first, gymnasium.vector.VectorEnv):
            repeats = _copies_agree(first, keys, names)
        else:
            seen = _openings(first, cfg, names, [0] * _MANY)
    if not vectorized:
        with closing(another()) as second:
            theirs = _openings(second, cfg, names, range(1, _MANY + 1))
        repeats = all(map(_alike, zip(seen, theirs, strict=True)))
    fix = "Draw all its randomness from reset(seed=), as self.np_random does"
    if repeats:
        raise UserError(
            f"{cfg.name} ignores the seed of reset, and every copy of it plays the same list of "
            f"episodes, so a score would count each many times. {fix}, or pass the seed on with "
            "env.wrappers."
        )
    warn(f"{cfg.name} gives different episodes for one seed, so runs will not repeat. {fix}.")


def _openings(env: Env, cfg: EnvConfig, names: list[str], seeds: Iterable[int]) -> list[np.ndarray]:
    """The first observations of an episode for each seed, under the same actions."""
    single, openings = SingleEnv(env, cfg, View(names, 1 + _OPENING_STEPS)), []
    env.action_space.seed(0)
    actions = np.array([env.action_space.sample() for _ in range(_OPENING_STEPS)])
    for seed in seeds:
        single.reset(seed)
        single.run(actions)
        openings.append(_joined(single.observe().values()))
    return openings


def _copies_agree(envs: Any, keys: KeyMap, names: list[str]) -> bool:
    """Whether a vector environment's episodes change from reset to reset, and never by copy."""
    envs.single_action_space.seed(0)
    action, rounds = np.array([envs.single_action_space.sample()] * envs.num_envs), []
    for seed in range(_MANY):
        first = envs.reset(seed=seed)[0]
        seen = [keys.read_batch(first, envs.observation_space, name) for name in names]
        after = envs.step(action)[0]
        seen += [keys.read_batch(after, envs.observation_space, name) for name in names]
        rounds.append([_joined(copy) for copy in zip(*seen, strict=True)])
    return all(map(_alike, rounds)) and not _alike([copies[0] for copies in rounds])


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays])


def _alike(arrays: Any) -> bool:
    """Equal within a tolerance, since a physics engine's reset may keep a little old state."""
    return all(np.allclose(array, arrays[0], atol=1e-4, equal_nan=True) for array in arrays[1:])
