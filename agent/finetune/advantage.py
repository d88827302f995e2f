"""From a rollout to a batch: values, advantages and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...model.critic import Critic
from ...model.network.encoder import Observations
from ...model.policy.base import Policy
from .rollout import Rollout


@dataclass
class Batch:
    """B rows of K decisions each, as the update takes them."""

    obs: Observations  # [B, To, ...]
    features: Tensor  # [B, F]
    trace: Tensor  # [B, ...]
    log_prob: Tensor  # [B, K], recorded at sampling
    params: Tensor | None  # [B, K, ...]
    critic_inputs: Tensor  # [B, ...]
    values: Tensor  # [B]
    advantages: Tensor  # [B]
    returns: Tensor  # [B]
    base_trace: Tensor | None = None  # [B, ...]: the base policy's draws, for the BC loss


def gae(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Generalised advantage estimation (Schulman et al. 2016). All arrays are [T, E].

    `next_values` value the observation that each step led to, which at a time limit is the
    episode's final one. Only termination drops it, but either kind of end cuts the trace.
    """
    advantages = rewards + gamma * np.where(terminated, 0.0, next_values) - values
    carry = gamma * gae_lambda * ~ended
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += carry[t] * advantages[t + 1]
    return advantages


class Steps(NamedTuple):
    """What an advantage estimator takes, in `gae`'s order. All are [T, E]."""

    rewards: np.ndarray
    values: np.ndarray
    next_values: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray


# Gives advantages and the critic's targets, both [T, E].
Estimator = Callable[[Steps], tuple[np.ndarray, np.ndarray]]


def gae_estimator(gamma: float, gae_lambda: float) -> Estimator:
    def estimate(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        advantages = gae(*steps, gamma, gae_lambda)
        return advantages, advantages + steps.values

    return estimate


@torch.no_grad()
def make_batch(
    rollout: Rollout,
    rewards: np.ndarray,
    policy: Policy,
    critic: Critic,
    estimate: Estimator,
    piece_size: int,
) -> Batch:
    """`rewards` [T, E] are the rollout's, after scaling. Void rows are left out."""
    inputs = critic.inputs(rollout.features, rollout.obs)
    values = torch.cat([critic(piece) for piece in inputs.split(piece_size)])
    grid = values.cpu().numpy().astype(np.float64).reshape(rewards.shape)
    next_values = np.roll(grid, -1, axis=0)
    for start in range(0, len(rollout.cut_rows), piece_size):
        piece = slice(start, start + piece_size)
        obs = {name: array[piece] for name, array in rollout.cut_obs.items()}
        final_values = critic(critic.inputs(policy.encoder(obs), obs))
        next_values.flat[rollout.cut_rows[piece]] = final_values.cpu().numpy()
    # An unknown outcome is worth what was expected, so the steps before it bootstrap from it.
    rewards = np.where(rollout.void, grid, rewards)
    estimates = estimate(Steps(rewards, grid, next_values, rollout.terminated, rollout.ended))
    advantages, returns = (torch.from_numpy(part).flatten().to(values) for part in estimates)
    decisions = rollout.trace, rollout.log_prob, rollout.params
    rows = torch.from_numpy(np.flatnonzero(~rollout.void)) if rollout.void.any() else slice(None)
    columns = (rollout.features, *decisions, inputs, values, advantages, returns)
    kept: list[Any] = [column if column is None else column[rows] for column in columns]
    return Batch({name: array[rows] for name, array in rollout.obs.items()}, *kept)


def explained_variance(values: Tensor, returns: Tensor) -> float | None:
    """1 if the critic foretold the returns, and 0 if it did no better than their mean."""
    variance = returns.var(correction=0).item()
    return 1 - (returns - values).var(correction=0).item() / variance if variance else None
