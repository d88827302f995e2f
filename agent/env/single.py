"""One environment in the dataset's terms, with the history of the episode it is in."""

import copy
from collections import deque
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from ...util.errors import UserError
from .base import REPORTED_RETURN, Arrays, View
from .config import EnvConfig
from .mapping import KeyMap, cameras_of
from .spaces import to_simulator
from .start import Start, set_start
from .success import read_success

# Where a task states no limit, an episode this long is taken to be one that never ends.
_ENDLESS = 100_000


class Outcome(NamedTuple):
    """One environment's row of a `Chunk`, without the observation."""

    reward: float
    steps: int
    terminated: bool
    truncated: bool
    success: bool
    score: float

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


class SingleEnv:
    """Runs chunks of actions in one environment. The default `view` is every key, no history."""

    def __init__(
        self, env: gymnasium.Env[Any, Any], cfg: EnvConfig, view: View | None = None
    ) -> None:
        self.env, self._cfg, self.action_space = env, cfg, env.action_space
        self._map = KeyMap(cfg.obs_map, env.observation_space, cameras_of(env))
        self._view = view = view or View(self._map.keys, 1)
        self._drawn = [name for name in view.keys if name in self._map.drawn]
        self._given = [name for name in view.keys if name not in self._drawn]
        self._limit = cfg.max_episode_steps or (env.spec and env.spec.max_episode_steps)
        self.history: deque[Arrays] = deque(maxlen=view.history)
        self._length, self._reported = 0, 0.0

    def _read(self, observation: Any, keys: list[str]) -> Arrays:
        return {name: self._map.read(observation, name) for name in keys}

    def _begin(self, observation: Any) -> None:
        self._first = self._read(observation, self._view.keys)
        self.history.extend([self._first] * self._view.history)
        self._length, self._reported = 0, 0.0

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> None:
        given = {} if options is None else {"options": copy.deepcopy(options)}
        self._begin(self.env.reset(seed=seed, **given)[0])

    def start_at(self, start: Start) -> bool:
        """Begin where a recorded episode did, if the simulator can be put there."""
        observation = set_start(self.env, start)
        if observation is not None:
            self._begin(observation)
        return observation is not None

    def observe(self) -> Arrays:
        """[To, ...], most recent last."""
        return {name: np.array([step[name] for step in self.history]) for name in self._view.keys}

    def step(self, actions: np.ndarray) -> Outcome:
        """Run raw actions [A, Da], or as many as the episode lasts."""
        return self.run(to_simulator(actions[None], self.action_space)[0])

    def run(self, chunk: np.ndarray) -> Outcome:
        """`step`, for actions already in the simulator's shape, type and bounds."""
        cfg, total, start, succeeded = self._cfg, 0.0, self._length, False
        score, last = 0.0, min(start + len(chunk), self._limit or np.inf)
        for action in chunk:
            observation, reward, terminated, truncated, info = self.env.step(action)
            success = cfg.success_key is not None and self._succeeds(observation, reward, info)
            reward, terminated, success = cfg.judge(
                float(reward), bool(terminated), bool(truncated), success
            )
            self._length += 1
            if REPORTED_RETURN in info and not cfg.reward_from_success:
                before, self._reported = self._reported, float(info[REPORTED_RETURN])
                score += self._reported - before
            else:
                score += reward
                self._reported += reward
            total, succeeded, ended = total + reward, succeeded or success, terminated or truncated
            # A camera is drawn only on the steps that will still be in the history.
            in_view = ended or self._length > last - self._view.history
            self.history.append(
                self._read(observation, self._view.keys if in_view else self._given)
            )
            if ended:
                break
        # An early end leaves steps of the history unrendered. They take the last frame.
        for name in self._drawn:
            for step in self.history:
                step.setdefault(name, self.history[-1][name])
        if not self._limit:
            refuse_endless(cfg, self._length)
        return Outcome(total, self._length - start, terminated, bool(truncated), succeeded, score)

    def _succeeds(self, observation: Any, reward: Any, info: dict[str, Any]) -> bool:
        key = str(self._cfg.success_key)
        try:
            return read_success(info.get(key), key)
        except UserError:
            given = [name for name in self._map.keys if name not in self._map.drawn]
            seen = [reward, *self._read(observation, given).values()]
            if all(np.isfinite(values).all() for values in seen):
                raise
            return False  # the simulator has diverged, and its signal with it

    def abandon(self) -> None:
        """Leave a history of the right shape after a chunk that was cut off."""
        self.history.extend([self._first] * self._view.history)

    def close(self) -> None:
        self.env.close()


def refuse_endless(cfg: EnvConfig, length: int) -> None:
    if length > _ENDLESS:
        raise UserError(
            f"An episode of {cfg.name} has run for {_ENDLESS:,} steps and the task has "
            "no time limit. Set env.max_episode_steps."
        )
