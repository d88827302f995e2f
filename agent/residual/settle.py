"""The values of residual's `auto` keys."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from ...util.schema import AUTO
from ..env.make import describe_task, time_limit
from ..eval.calibration import LEVELS
from ..run.width import NARROW, width
from .config import ResidualConfig

SETTLED = ("gamma", "val_episodes", "n_steps", "updates_per_chunk", "batch_size", "buffer_size")
_HIGHEST_BOUND = 1.0
_EPISODES, _COSTLY_EPISODES, _MOST_EPISODES = 32, 8, 256
_N_STEPS, _BATCH_SIZE, _BUFFER_SIZE = 16, 256, 200_000
_WIDE_N_STEPS, _WIDE_UPDATES, _CHUNKS_PER_COPY = 8, 256, 256  # the second is for an iteration
_FEWEST_WARM_UP_UPDATES = 500
_RAMP_UPDATES = 4000
_STALL_UPDATES, _STALLED_BELOW = 12_000, 0.75  # the second is a success rate


class Reach(NamedTuple):
    """How far the correction may stray from the base."""

    # Multiples of the level: the highest noise that the base bears.
    bound_per_level: float = 10.0
    noise_per_level: float = 0.7
    lowest_bound: float = 0.2
    n_proposals: int = 8
    levels: tuple[float, ...] = LEVELS
    starts_high: bool = False  # whether the highest level is tried first

    def bound(self, level: float) -> float:
        return min(max(round(self.bound_per_level * level, 6), self.lowest_bound), _HIGHEST_BOUND)

    def noise(self, level: float | None, bound: float) -> float:
        """With a typed bound no level is measured, so it is the one that would give that bound."""
        return round(self.noise_per_level * (level or bound / self.bound_per_level), 6)


def reach_of(cfg: ResidualConfig) -> Reach:
    if cfg.env.n_envs == 1:  # it may be a robot
        return Reach(lowest_bound=0.1)
    if cfg.env.success_key:
        return Reach()
    # Dense rewards guide a wide correction, which gains little from proposals. Levels above these
    # would give no larger bound.
    return Reach(20.0, 1.0, n_proposals=1, levels=LEVELS[:4], starts_high=True)


def settle(cfg: ResidualConfig, act_steps: int) -> ResidualConfig:
    """The keys that need no calibration."""
    train, limit = cfg.train, time_limit(cfg.env)
    if train.gamma == AUTO:
        horizon = 2 / 3 * (limit or math.inf) / act_steps
        train = replace(train, gamma=round(1 - 1 / min(max(horizon, 20), 50), 3))
    n_envs = cfg.env.n_envs
    n_steps = (
        (_N_STEPS if n_envs <= NARROW else _WIDE_N_STEPS)
        if train.n_steps == AUTO
        else train.n_steps
    )
    values: dict[str, Any] = {
        "val_episodes": _EPISODES if n_envs > 1 else _COSTLY_EPISODES,
        "n_steps": n_steps,
        "updates_per_chunk": 1.0,
        "batch_size": _BATCH_SIZE,
        "buffer_size": _BUFFER_SIZE,
    }
    if n_envs > NARROW:  # steps are cheap, and updates are what takes the time
        values["updates_per_chunk"] = min(1.0, _WIDE_UPDATES / (n_envs * n_steps))
        values["batch_size"] = round(_BATCH_SIZE * min(width(n_envs), 4))
        values["buffer_size"] = max(_BUFFER_SIZE, _CHUNKS_PER_COPY * n_envs)
    if describe_task(cfg.env).batched:  # all its copies step anyway, and pairing is lost
        values["val_episodes"] = max(_EPISODES, min(n_envs, _MOST_EPISODES))
    chosen = {name: value for name, value in values.items() if getattr(train, name) == AUTO}
    if cfg.residual.n_proposals == AUTO:
        cfg = replace(cfg, residual=replace(cfg.residual, n_proposals=reach_of(cfg).n_proposals))
    return replace(cfg, train=replace(train, **chosen))


def warm_up_updates(cfg: ResidualConfig, n_chunks: int) -> int:
    """For the critics alone, on a buffer of `n_chunks`."""
    rate = min(1.0, cfg.train.updates_per_chunk) if cfg.env.n_envs > NARROW else 1.0
    return max(_FEWEST_WARM_UP_UPDATES, int(rate * n_chunks) // 2)


def ramp(updates: int) -> float:
    """The share of a new bound that is in use, since young critics are not trusted with it all."""
    return min(1.0, max(0, updates) / _RAMP_UPDATES)


def has_stalled(updates: int, success: float | None, rollbacks: int) -> bool:
    """Whether training is safe but has stopped short, as it does when the bound is too low."""
    late = updates >= _STALL_UPDATES
    return late and not rollbacks and success is not None and success < _STALLED_BELOW


def widening(bound: float, updates: int) -> float:
    """What multiplies a stalled run's bound and noise, `updates` after the stall.

    It rises to 2, since a calibration on a few dozen episodes can be a level too low.
    """
    return 1 + ramp(updates) * (min(2, _HIGHEST_BOUND / bound) - 1)
