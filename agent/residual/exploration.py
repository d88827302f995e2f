"""Acting with noise that drifts.

A base that watches its own state undoes white noise within a step or two, so that the critics never
see where a lasting correction would lead.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ...model.network.encoder import Observations
from ...model.residual import ResidualPolicy
from ..rollout.actors import Remembering

_CORRELATION = 0.95  # between the noise of one step and the next


class Noisy(Remembering):
    """The policy, with noise of deviation `std` on each scaled action that it executes.

    Each row of a batch has its own z <- c z + sqrt(1 - c^2) N(0, 1), which lasts from call to call.
    """

    last_record: dict[str, Tensor]

    def __init__(self, residual: ResidualPolicy, n_proposals: int, std: float) -> None:
        super().__init__(residual.base)
        self._residual, self.std = residual, std
        self._proposals = (n_proposals, *residual.base.noise_shape)
        self.noise_shape = (math.prod(self._proposals) + residual.action_size,)
        self._drift: Tensor | None = None  # [B, Da]: z

    def plan(self, obs: Observations, noise: Tensor) -> Tensor:
        return self.plan_and_record(obs, noise)[0]

    def plan_and_record(self, obs: Observations, noise: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        policy, size = self._residual, self._residual.action_size
        features, *chunks = policy.choose(obs, noise[:, :-size].unflatten(1, self._proposals))
        proposal, action = (chunk[:, : self.act_steps] for chunk in chunks)
        if self.std:
            action = action + self.std * self._drifting(noise[:, -size:].reshape(action.shape))
        self.last_record = {
            "features": features,
            "proposal": proposal.flatten(1),
            "action": action.flatten(1),
        }
        return policy.base.to_raw(action, obs), self.last_record

    def _drifting(self, white: Tensor) -> Tensor:
        """[B, A, Da] -> [B, A, Da], both standard normal."""
        steps, z = [], self._drift
        if self.rows is not None and z is not None:
            z = z[self.rows]
        for draw in white.unbind(1):
            if z is None or len(z) < len(draw):
                z = draw
            else:  # an evaluation's batch shrinks as its episodes end
                z = _CORRELATION * z[: len(draw)] + math.sqrt(1 - _CORRELATION**2) * draw
            steps.append(z)
        if self.rows is None:
            self._drift = z
        elif self._drift is not None and z is not None:
            self._drift = self._drift.index_copy(0, self.rows, z)
        return torch.stack(steps, 1)

    def state_dict(self) -> dict[str, Any]:
        return {"drift": self._drift}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._drift = None if state["drift"] is None else state["drift"].to(self.device)
