"""The values of residual's `auto` keys."""

import math
from dataclasses import replace

from ...util.schema import AUTO
from ..env.make import time_limit
from .config import ResidualConfig

# Multiples of the highest noise that the base bears.
_BOUND_PER_LEVEL, _NOISE_PER_LEVEL = 10.0, 0.7
_LOWEST_BOUND, _HIGHEST_BOUND = 0.1, 1.0
_EPISODES, _COSTLY_EPISODES = 32, 8


def settle(cfg: ResidualConfig, act_steps: int) -> ResidualConfig:
    """The keys that need no calibration."""
    train, limit = cfg.train, time_limit(cfg.env)
    if train.gamma == AUTO:
        horizon = 2 / 3 * (limit or math.inf) / act_steps
        train = replace(train, gamma=round(1 - 1 / min(max(horizon, 20), 50), 3))
    if train.val_episodes == AUTO:
        train = replace(train, val_episodes=_EPISODES if cfg.env.n_envs > 1 else _COSTLY_EPISODES)
    return replace(cfg, train=train)


def bound_for(level: float) -> float:
    """`level` is the highest noise that the base bears."""
    return min(max(round(_BOUND_PER_LEVEL * level, 6), _LOWEST_BOUND), _HIGHEST_BOUND)


def noise_for(level: float | None, bound: float) -> float:
    """With a typed bound no level is measured, so it is the one that would give that bound."""
    return round(_NOISE_PER_LEVEL * (level or bound / _BOUND_PER_LEVEL), 6)
