"""From a rollout to a batch: values, advantages and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...model.critic import Critic
from ...model.network.encoder import Observations
from ...model.policy.base import Policy, Sample
from ..env.arrays import Array, library, put, take, to_device, to_host
from ..rollout.rollout import Rollout, split_obs


@dataclass
class Batch:
    """B rows of K decisions each, as the update takes them."""

    obs: Observations  # [B, To, ...]
    actions: Tensor  # [B, A, Da]
    features: Tensor  # [B, F]
    trace: Tensor  # [B, ...]
    log_prob: Tensor  # [B, K], recorded at sampling
    params: Tensor | None  # [B, K, ...]
    critic_inputs: Tensor  # [B, ...]
    values: Tensor  # [B]
    advantages: Tensor  # [B]
    returns: Tensor  # [B]
    base_trace: Tensor | None = None  # [B, ...]: the base policy's draws, for the BC loss


class Steps(NamedTuple):
    """What an advantage estimator takes: arrays, or on a GPU its tensors."""

    rewards: Array  # [T, E]
    values: Array  # [T, E]: V(s_t)
    next_values: Array  # [T, E]: V(s_t+1); at a time limit, of the final observation
    terminated: Array  # [T, E]: the task ended the episode, so nothing is bootstrapped
    ended: Array  # [T, E]: terminated, or stopped by the time limit

    def on_host(self) -> "Steps":
        return Steps(*map(to_host, self))


def gae(steps: Steps, gamma: float, gae_lambda: float) -> Array:
    """Generalised advantage estimation (Schulman et al. 2016).

        delta_t = r_t + gamma * (1 - terminated_t) * V(s_t+1) - V(s_t)
        A_t = delta_t + gamma * lambda * (1 - ended_t) * A_t+1

    Returns:
        The advantages A, [T, E].
    """
    rewards, values, next_values, terminated, ended = steps
    xp = library(values)
    advantages = rewards + gamma * xp.where(terminated, 0.0, next_values) - values
    carry = xp.where(ended, 0.0, xp.full_like(advantages, gamma * gae_lambda))
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += carry[t] * advantages[t + 1]
    return advantages


# Gives advantages and the critic's targets, both [T, E].
Estimator = Callable[[Steps], tuple[Array, Array]]


def gae_estimator(gamma: float, gae_lambda: float) -> Estimator:
    def estimate(steps: Steps) -> tuple[Array, Array]:
        advantages = gae(steps, gamma, gae_lambda)
        return advantages, advantages + steps.values

    return estimate


@torch.no_grad()
def make_batch(
    rollout: Rollout,
    rewards: np.ndarray,
    policy: Policy,
    critic: Critic,
    estimate: Estimator,
    micro_batch_size: int,
) -> Batch:
    """`rewards` [T, E] are the rollout's, after scaling. Invalid rows are left out."""
    recorded, size = rollout.recorded, micro_batch_size
    inputs = critic.inputs(recorded["features"], rollout.obs)
    values = torch.cat([critic(part) for part in inputs.split(size)])
    device = values.device
    precision = torch.float32 if device.type == "mps" else torch.float64
    grid = values.to(precision).view(rewards.shape)
    next_values = grid.roll(-1, 0)
    bootstrapped = np.flatnonzero(~rollout.terminated.flat[rollout.final_rows])
    for start in range(0, len(bootstrapped), size):
        part = bootstrapped[start : start + size]
        obs = {name: take(array, part) for name, array in rollout.final_obs.items()}
        final_values = critic(critic.inputs(policy.encoder(obs), obs))
        put(next_values.view(-1), rollout.final_rows[part], final_values.to(precision))
    flags = rollout.terminated, rollout.ended, rollout.invalid
    terminated, ended, invalid = (to_device(np.array(x), device) for x in flags)
    paid = torch.tensor(rewards, dtype=precision).to(device, non_blocking=values.is_cuda)
    # An unknown outcome is worth what was expected, so the steps before it bootstrap from it.
    steps = Steps(grid.where(invalid, paid), grid, next_values, terminated, ended)
    estimates = estimate(steps.on_host() if device.type == "cpu" else steps)
    advantages, returns = (torch.as_tensor(part).flatten().to(values) for part in estimates)
    decisions = [recorded.get(name) for name in Sample._fields[1:]]
    rows = (
        to_device(np.flatnonzero(~rollout.invalid), device)
        if rollout.invalid.any()
        else slice(None)
    )
    columns = (rollout.actions, *decisions, inputs, values, advantages, returns)
    kept: list[Any] = [column if column is None else column[rows] for column in columns]
    return Batch({name: array[rows] for name, array in rollout.obs.items()}, *kept)


@torch.no_grad()
def draw_traces(
    policy: Policy, obs: Observations, generator: torch.Generator, micro_batch_size: int
) -> Tensor:
    """[B, ...]: what another policy draws at a rollout's observations."""
    traces = []
    for part in split_obs(obs, micro_batch_size):
        rows = len(next(iter(part.values())))
        traces.append(policy.explore(part, policy.draw_noise(rows, generator)).trace)
    return torch.cat(traces)


def explained_variance(values: Tensor, returns: Tensor) -> float | None:
    """1 if the critic foretold the returns, and 0 if it did no better than their mean."""
    variance = returns.var(correction=0).item()
    return 1 - (returns - values).var(correction=0).item() / variance if variance else None
