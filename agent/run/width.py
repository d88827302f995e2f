"""Defaults for hundreds or thousands of environments.

A wide rollout needs fewer steps, and its rows go into larger minibatches, not into more of them.
"""

import math

from ...util.schema import Raw

NARROW = 128  # environments: up to here, nothing changes
_FEWEST_STEPS = 16


def width(n_envs: int) -> float:
    return max(1.0, n_envs / NARROW)


def rollout_steps(usual: int, n_envs: int) -> int:
    return max(min(usual, _FEWEST_STEPS), math.ceil(usual / width(n_envs)))


def asked_envs(raw: Raw) -> int:
    """From a config that is yet to be checked."""
    return n_envs if isinstance(n_envs := raw["env"].get("n_envs"), int) else 1
