"""Short runs of the simulator, to hold beside the data."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from ....model.spaces import Spaces
from ....util.errors import UserError
from ....util.seeding import derive_seed
from ...dataset.cleaning.idle import resting_steps
from ...dataset.damage import reading
from ...dataset.episodes import Episodes
from ...dataset.source import Source, Span
from ...env.base import View
from ...env.config import EnvConfig
from ...env.single import SingleEnv
from .states import States

_SECONDS = 8  # for each kind of trial, after which a slow simulator plays no more episodes
_FEWEST = 3
MOST_STEPS = 3000  # of a replay, idle ones included
_HOLD = 5  # steps that a random action lasts, for a controller to reach it


class Pair(NamedTuple):
    """An episode's first T steps, and what the simulator made of the same actions."""

    episode: int
    data: np.ndarray  # [T + 1, D]
    simulator: np.ndarray  # [T + 1, D]
    rewards: np.ndarray  # [T], the simulator's
    moving: np.ndarray  # the steps among those T in which the data moves; all, if it never does


def simulator_starts(pairs: list[Pair]) -> np.ndarray:
    """[pairs, D]"""
    return np.array([pair.simulator[0] for pair in pairs])


class Steps(NamedTuple):
    before: np.ndarray  # [N, D]
    actions: np.ndarray  # [N, Da]
    after: np.ndarray  # [N, D]


class Trials:
    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        cfg: EnvConfig,
        source: Source,
        episodes: Episodes,
        states: States,
        seed: int,
    ) -> None:
        self._cfg, self._source, self._episodes, self._states = cfg, source, episodes, states
        self._env, self._seed = SingleEnv(env, cfg, View(states.keys, 1)), seed

    def from_resets(self) -> list[Pair]:
        """The data's first actions, from wherever the task starts by itself."""
        pairs = []
        for count, episode in enumerate(self._some(24, repeat=True)):
            self._env.reset(derive_seed(self._seed, "inspect", count))
            pairs.append(self._play(episode, 12))
        return pairs

    def replays(self, n_steps: int, skip: int = 0) -> list[Pair]:
        """The data's actions, but for the first `skip`, from where each episode began.

        Only steps that move count towards `n_steps`.
        """
        return [
            self._play(episode, self._steps_for(episode, n_steps), skip)
            for episode in self._some(8)
            if self._episodes.lengths[episode] > 1 + skip and self._start(self._env, episode)
        ]

    def successes(self) -> list[bool]:
        """Whether whole replays succeed, of those that begin at the recorded observation."""
        outcomes = []
        for episode in self._some(_FEWEST) if self._cfg.success_key else ():
            first, succeeded = self._states.firsts[episode], False
            if not (self._start(self._env, episode) and self._is_at(self._env, first)):
                continue
            for row in range(first, first + min(self._episodes.lengths[episode], MOST_STEPS)):
                outcome = self._env.step(self._episodes.actions[row][None])
                succeeded = outcome.success or (succeeded and not self._cfg.success_at_end)
                if outcome.ended:
                    break
            outcomes.append(succeeded)
        return outcomes

    def begins_late(self) -> bool:
        """Whether the first observations are those after a seeded reset and the first action."""
        for episode in self._some(_FEWEST):
            place, row = self._episodes.places[episode], self._states.firsts[episode]
            with reading(self._source.path):
                saved = self._source.start(place)
            self._env.reset(saved.get("seed", abs(self._source.numbers[place])))
            self._env.step(self._episodes.actions[row][None])
            if not self._is_at(self._env, row):
                return False
        return True

    def random_steps(self, task: Spaces) -> Steps:
        """Random actions within half of the bounds, or of the data's range if there are none."""
        actions, rng = self._episodes.actions, np.random.default_rng(self._seed)
        bounds = np.array([task.action_low or [-np.inf], task.action_high or [np.inf]])
        low, high = np.where(np.isfinite(bounds), bounds, [actions.min(0), actions.max(0)])
        rows = []
        for count, _ in enumerate(self._some(12, repeat=True)):
            self._env.reset(derive_seed(self._seed, "inspect", count))
            draws = low + (high - low) * rng.uniform(0.25, 0.75, (4, len(low)))
            for action in draws.repeat(_HOLD, 0):
                before, outcome = self._seen(), self._env.step(action[None])
                rows.append((before, action, self._seen()))
                if outcome.ended:
                    break
        return Steps(*(np.nan_to_num(column) for column in zip(*rows, strict=True)))

    def recorded_steps(self) -> Steps:
        values, ends = self._states, self._episodes.lengths.cumsum() - 1
        # Counted among the rows that have a next one, of which each episode lacks one.
        n_rows = values.shape[0] - len(ends)
        rows = np.arange(0, n_rows, 1 + n_rows // 5000)
        rows += (ends - np.arange(len(ends))).searchsorted(rows, "right")
        return Steps(values[rows], self._episodes.actions[rows], values[rows + 1])

    def first_frames(self, keys: list[str]) -> tuple[list[int], dict[str, np.ndarray]]:
        """Some episodes, and each camera's view [n, ...] of their starts, or else of a reset."""
        env = SingleEnv(self._env.env, self._cfg, View([*keys, *self._states.keys], 1))
        shown, frames = [], []
        for episode in self._some(12):
            if not self._start(env, episode):
                env.reset(derive_seed(self._seed, "inspect", episode))
            shown.append(episode)
            frames.append(env.observe())
        return shown, {name: np.concatenate([frame[name] for frame in frames]) for name in keys}

    def _some(self, most: int, repeat: bool = False) -> Iterator[int]:
        """Episodes from all through the dataset, for as long as there is time."""
        order = np.random.default_rng(self._seed).permutation(len(self._episodes.lengths))
        deadline = time.monotonic() + _SECONDS
        for count, episode in enumerate(np.resize(order, most) if repeat else order[:most]):
            if count < _FEWEST or time.monotonic() < deadline:
                yield int(episode)

    @cached_property
    def _resting(self) -> np.ndarray:
        return resting_steps(self._episodes)

    def _moving(self, episode: int) -> np.ndarray:
        first, length = self._states.firsts[episode], self._episodes.lengths[episode]
        rows = slice(first, first + min(length, MOST_STEPS))
        actions, moves = self._episodes.actions[rows], ~self._resting[rows]
        # What moves under the first action and comes to rest is only the scene settling.
        held = int((actions != actions[0]).any(1).argmax())
        if not moves[:held].all():
            moves[: np.flatnonzero(~moves[:held])[-1]] = False
        return np.flatnonzero(moves)

    def _steps_for(self, episode: int, n_moving: int) -> int:
        moving = self._moving(episode)[:n_moving]
        return int(moving[-1]) + 1 if len(moving) else n_moving

    def _seen(self) -> np.ndarray:
        return self._states.join(self._env.observe(), 1)[0]

    def _play(self, episode: int, n_steps: int, skip: int = 0) -> Pair:
        first, seen, rewards = self._states.firsts[episode], [self._seen()], []
        for row in range(first, first + min(n_steps, self._episodes.lengths[episode] - 1)):
            outcome = self._env.step(self._episodes.actions[row + skip][None])
            if not np.isfinite(after := self._seen()).all():
                break
            seen.append(after)
            rewards.append(outcome.reward)
            if outcome.ended:
                break
        recorded = self._states[first : first + len(seen)]
        moving = self._moving(episode)
        moving = moving[moving < len(rewards)]
        moving = moving if len(moving) else np.arange(len(rewards))
        return Pair(episode, recorded, np.array(seen), np.array(rewards), moving)

    def _start(self, env: SingleEnv, episode: int) -> bool:
        """Put the simulator where the episode began, if there is a way."""
        source, states, place = self._source, self._states, self._episodes.places[episode]
        row = states.firsts[episode]
        with reading(source.path):
            start = {**source.start(place), "infos": _first_infos(source, place)}
        start["obs"] = {name: self._episodes.obs[name][row] for name in states.keys}
        # Many scripts seed each episode with its number. The first observation shows if so.
        for guess in ({}, {"seed": abs(source.numbers[place])}):
            if env.start_at({**start, **guess}):
                by_seed = guess or ("seed" in start and "options" not in start)
                if not by_seed or self._is_at(env, row):
                    return True
        return False

    def _is_at(self, env: SingleEnv, row: int) -> bool:
        states = self._states
        error = np.abs(states.join(env.observe(), 1)[0] - states[row]) / states.scale
        return bool(error.size and error.max() < 1e-3)


def _first_infos(source: Source, place: int) -> dict[str, np.ndarray]:
    infos = {}
    for name, column in source.others.items():
        if name.startswith("infos/") and len(column.shape) < 2 and not column.unusable([place]):
            with suppress(UserError):  # nothing else needs it, so it may be of any length
                infos[name.removeprefix("infos/")] = next(column.blocks([Span(place, 0, 1)]))[0]
    return infos
