"""Short trials of a task, for mistakes that would otherwise give a wrong score in silence."""

from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import Any

import gymnasium
import numpy as np

from ...util.console import warn
from ...util.errors import UserError
from .arrays import map_leaves, to_host
from .base import View
from .batched import MASK_OPTIONS, Batched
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
    if cfg.success_key is None:
        return
    checked = SuccessKeyCheck(env, cfg)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(_MOST_STEPS):
        checked.step(env.action_space.sample())
        if checked.seen:
            return


def check_seeding(env: Env, cfg: EnvConfig, keys: KeyMap, another: Callable[[], Any]) -> bool:
    """Whether a seed fixes an episode. If not, refuse copies that all play one list of episodes.

    `another` makes a new copy, or a `Batched` of several.
    """
    names = _cheap_keys(keys)
    if _alike(_openings(env, cfg, names, [0] * _FEW)):
        return True
    # Two new copies, since `env` is already some way down its list.
    with closing(another()) as first:
        if vectorized := isinstance(first, Batched):
            repeats = _copies_agree(first, keys)
        else:
            seen = _openings(first, cfg, names, [0] * _MANY)
    if not vectorized:
        with closing(another()) as second:
            theirs = _openings(second, cfg, names, range(1, _MANY + 1))
        repeats = all(map(_alike, zip(seen, theirs, strict=True)))
    _object_to_own_randomness(cfg, repeats)
    return False


def check_batch_seeding(sim: Batched, cfg: EnvConfig, keys: KeyMap) -> None:
    """The same, where there is one instance, and one seed for all its copies."""
    if not _alike([_joined(_first_steps(sim, keys, 0)) for _ in range(2)]):
        _object_to_own_randomness(cfg, _copies_agree(sim, keys))


def _cheap_keys(keys: KeyMap) -> list[str]:
    return [name for name in keys.keys if name not in keys.drawn] or keys.keys


def _object_to_own_randomness(cfg: EnvConfig, repeats: bool) -> None:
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


def _copies_agree(sim: Batched, keys: KeyMap) -> bool:
    """Whether a vector environment's episodes change from reset to reset, and never by copy."""
    firsts = []
    for seed in range(_MANY):
        if not _alike(copies := _first_steps(sim, keys, seed)):
            return False
        firsts.append(copies[0])
    return not _alike(firsts)


def _first_steps(sim: Batched, keys: KeyMap, seed: int) -> np.ndarray:
    """[N, D]: what each copy shows after a reset of all, and after one action."""
    first = _flat(sim.reset(seed), keys)
    sim.action_space.seed(0)
    return np.hstack([first, _flat(sim.step_on_host(sim.action_space.sample())[0], keys)])


def _flat(batch: Any, keys: KeyMap) -> np.ndarray:
    arrays = [keys.read_batch(map_leaves(to_host, batch), name) for name in keys.keys]
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def check_ends(sim: Batched, cfg: EnvConfig, keys: KeyMap) -> None:
    """Find a way to reset single copies, if the config ends episodes that would otherwise go on."""
    limit = cfg.max_episode_steps
    has_limit = not limit or (sim.limit or np.inf) <= limit
    if sim.mask_option or (has_limit and not cfg.end_on_success):
        return
    for sim.mask_option in MASK_OPTIONS:
        with suppress(Exception):  # a simulator may refuse an option in any way
            if _resets_one_copy(sim, keys):
                return
    sim.mask_option = None
    if cfg.end_on_success or not _ends_within(sim, limit or 0):
        raise UserError(
            f"{cfg.name} resets its copies itself, so env.end_on_success and "
            "env.max_episode_steps cannot end their episodes. Set them through env.kwargs, or "
            'have its reset take options={"reset_mask": mask}.'
        )
    sim.limit = limit


def _resets_one_copy(sim: Batched, keys: KeyMap) -> bool:
    """Whether asking for the first copy changes it, and no other."""
    sim.reset(0)
    sim.action_space.seed(0)
    for _ in range(_FEW):
        before = _flat(sim.step_on_host(sim.action_space.sample())[0], keys)
        after = _flat(sim.reset(mask=np.arange(sim.n) == 0), keys)
        if after.shape != before.shape or not _alike([before[1:], after[1:]]):
            return False
        if not _alike([before[0], after[0]]):
            return True
    return False


def _ends_within(sim: Batched, limit: int) -> bool:
    sim.reset(0)
    ended = np.zeros(sim.n, bool)
    for _ in range(limit):
        ended |= np.logical_or(*sim.step_on_host(sim.action_space.sample())[2:4])
        if ended.all():
            return True
    return False


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays])


def _alike(arrays: Any) -> bool:
    """Equal within a tolerance, since a physics engine's reset may keep a little old state."""
    return all(np.allclose(array, arrays[0], atol=1e-4, equal_nan=True) for array in arrays[1:])
