"""Other ways to act with one of our policies than its own."""

import torch
from torch import Tensor

from ...model.actor import Actor
from ...model.network.encoder import Observations
from ...model.policy.base import Policy, Sample


class WithPolicy(Actor):
    """Has the policy's observations, chunks and device."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.spaces, self.noise_shape = policy, policy.spaces, policy.noise_shape
        self.cond_steps, self.act_steps = policy.cond_steps, policy.act_steps

    @property
    def device(self) -> torch.device:
        return self.policy.device


class Remembering(WithPolicy):
    """Keeps something for each environment, and so must know whose rows it plans for."""

    rows: Tensor | None = None  # [B]: their numbers, unless they are the first B


class Exploring(WithPolicy):
    """The policy as it acts in training. It records a `Sample`'s fields, under their names."""

    def __init__(self, policy: Policy, keep_params: bool = False) -> None:
        """`keep_params` records each decision's distribution too, for an exact KL."""
        super().__init__(policy)
        self._recorded = Sample._fields[1:] if keep_params else Sample._fields[1:-1]

    def plan(self, obs: Observations, noise: Tensor) -> Tensor:
        return self.plan_and_record(obs, noise)[0]

    def plan_and_record(self, obs: Observations, noise: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        action, *rest = self.policy.explore(obs, noise)
        return self.policy.to_raw(action, obs), dict(zip(self._recorded, rest, strict=False))


class RandomActions(WithPolicy):
    """Uniform over the policy's range of actions."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.noise_shape = policy.chunk_shape

    def plan(self, obs: Observations, noise: Tensor) -> Tensor:
        uniform = torch.special.ndtr(noise)
        if (n_choices := self.spaces.n_choices) is None:
            return self.policy.to_raw(2 * uniform - 1, obs)
        counts = torch.tensor(n_choices).to(noise.device, non_blocking=noise.is_cuda)
        return (uniform * counts).long().minimum(counts - 1)
