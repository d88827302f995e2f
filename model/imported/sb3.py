"""A Stable-Baselines3 policy's deterministic action, from its weights alone."""

from typing import Any

import torch
from torch import Tensor, nn

from ...util.imports import import_class
from ..network.encoder import Observations


class SB3Model(nn.Module):
    """`VecNormalize`, an MLP, and one of the ways in which its output becomes an action."""

    mean: Tensor  # [Do], like `std` and `limit`
    std: Tensor
    limit: Tensor
    low: Tensor  # [Da], like `high`
    high: Tensor

    def __init__(self, about: dict[str, Any], weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.about = about
        self.activation = import_class(f"torch.nn.{about['activation']}", nn.Module, "activation")()
        shapes = [weights[f"layers.{index}.weight"].shape for index in range(about["n_layers"])]
        self.layers = nn.ModuleList(nn.Linear(n_in, n_out) for n_out, n_in in shapes)
        for name in ("mean", "std", "limit", "low", "high"):
            self.register_buffer(name, torch.empty_like(weights[name]))
        self.load_state_dict(weights)

    def forward(self, obs: Observations) -> Tensor:
        """[B, Da]."""
        x = torch.cat([obs[key][:, -1].flatten(1) for key in self.about["keys"]], 1)
        x = ((x - self.mean) / self.std).clamp(-self.limit, self.limit)
        *hidden, last = self.layers
        for layer in hidden:
            x = self.activation(layer(x))
        x = last(x)
        if choices := self.about["n_choices"]:
            return torch.stack([logits.argmax(1) for logits in x.split(choices, 1)], 1)
        if most := self.about["clip_mean"]:
            x = x.clamp(-most, most)
        if self.about["squash"]:
            return self.low + (x.tanh() + 1) / 2 * (self.high - self.low)
        return x.clamp(self.low, self.high)
