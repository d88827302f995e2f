"""A frozen base policy whose chunks are corrected, and chosen among by two critics.

Shapes: N proposals for each row, F features, and D numbers in an executed chunk, flattened.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from .actor import Actor
from .network.encoder import Encoded, Observations
from .network.mlp import PlainMLP
from .policy.base import Policy
from .scaling import Scaler

Layers = list[tuple[Tensor, Tensor]]  # of C critics: weights [C, I, O] and biases [C, 1, O]


@dataclass(frozen=True)
class ResidualShape:
    """With the base, all it takes to rebuild a `ResidualPolicy`."""

    n_proposals: int
    width: int
    critic_width: int
    critic_depth: int
    n_private: int  # numbers of state that only the critics see


class Critics(nn.Module):
    """Two Q-functions with layer norm, run as one batched matrix product."""

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        layers = list(pairwise([*sizes, 1]))
        self.weights = nn.ParameterList((2 * torch.rand(2, a, b) - 1) / a**0.5 for a, b in layers)
        self.biases = nn.ParameterList(torch.zeros(2, 1, b) for _, b in layers)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """[B, F], [B, D] -> [2, B]."""
        x = torch.cat([state, action], 1).expand(2, -1, -1)
        *hidden, (last_weight, last_bias) = self.layers()
        for weight, bias in hidden:
            x = nn.functional.layer_norm(torch.baddbmm(bias, x, weight), bias.shape[2:]).relu_()
        return torch.baddbmm(last_bias, last_weight.mT, x.mT)[:, 0]  # quicker than a column

    def layers(self) -> Layers:
        return list(zip(self.weights, self.biases, strict=True))


class ResidualPolicy(nn.Module, Actor):
    """a = b + bound * tanh f(s, b), for the best of N proposals b, in the base's scaled units.

    While `bound` is 0 it is the base: it takes the first proposal as it is.
    """

    bound: Tensor  # []

    def __init__(self, base: Policy, shape: ResidualShape) -> None:
        super().__init__()
        self.base, self.shape = base.requires_grad_(False), shape
        self.spaces, self.settings, self.chunk_shape = base.spaces, base.settings, base.chunk_shape
        self.cond_steps, self.act_steps = base.cond_steps, base.act_steps
        self.noise_shape = (shape.n_proposals, *base.noise_shape)
        self.action_size = size = base.act_steps * base.chunk_shape[1]
        n_in = base.encoder.n_features + size
        self.correction = PlainMLP([n_in, shape.width, shape.width, size], "relu")
        for parameter in self.correction.last.parameters():
            nn.init.zeros_(parameter)
        self.critics = Critics([n_in + shape.n_private, *[shape.critic_width] * shape.critic_depth])
        self.scaler = Scaler(base.encoder.n_features)
        self.register_buffer("bound", torch.tensor(0.0))

    @property
    def device(self) -> torch.device:
        return self.bound.device

    def own_weights(self) -> dict[str, Tensor]:
        weights = self.state_dict().items()
        return {name: tensor.cpu() for name, tensor in weights if not name.startswith("base.")}

    def load_own_weights(self, weights: dict[str, Tensor]) -> None:
        self.load_state_dict({**self.base.state_dict(prefix="base."), **weights})

    def direction(self, features: Tensor, proposal: Tensor) -> Tensor:
        """tanh f(s, b), from features that `scaler` has scaled: [B, F], [B, D] -> [B, D]."""
        return self.correction(torch.cat([features, proposal], 1)).tanh()

    def choose(self, obs: Observations, noise: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The features [B, F], and the chosen chunk [B, Ta, Da] before and after its correction."""
        features = self.base.encoder(obs)
        n = 1 if noise is None else noise.shape[1]
        many = Encoded({name: _repeated(x, n) for name, x in obs.items()})
        many.encoder, many.features = self.base.encoder, _repeated(features, n)
        chunks = self.base.act(many, noise if noise is None else noise.flatten(0, 1))  # type: ignore[arg-type]
        executed, rest = chunks[:, : self.act_steps], chunks[:, self.act_steps :]
        state, proposal = _repeated(self.scaler(features), n), executed.flatten(1)
        action = proposal + self.bound * self.direction(state, proposal)
        corrected = torch.cat([action.view_as(executed), rest], 1)
        if n == 1:
            return features, chunks, corrected
        values = self.critics(state, action).mean(0).view(-1, n)
        best = values.argmax(1) * (self.bound > 0)
        best = best + n * torch.arange(best.shape[0], device=best.device)
        return features, chunks[best], corrected[best]

    def plan(self, obs: Observations, noise: Tensor) -> Tensor:
        return self.base.to_raw(self.choose(obs, noise)[2], obs)


def _repeated(rows: Tensor, n: int) -> Tensor:
    """[B, ...] -> [B * n, ...], with each row's copies together."""
    return rows.unsqueeze(1).expand(-1, n, *rows.shape[1:]).flatten(0, 1)
