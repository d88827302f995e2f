"""Scaling between raw units and the units that networks work in."""

import torch
from torch import Tensor, nn

_RUNNING_CLIP = 10.0


class Scaler(nn.Module):
    """`(x - centre) / radius` over the last dimension. Starts as the identity."""

    centre: Tensor
    radius: Tensor
    limit: Tensor
    count: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("radius", torch.ones(size))
        self.register_buffer("limit", torch.tensor(torch.inf))
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("variance", torch.zeros(size))

    def forward(self, raw: Tensor) -> Tensor:
        return ((raw - self.centre) / self.radius).clamp(-self.limit, self.limit)

    def unscale(self, scaled: Tensor) -> Tensor:
        return torch.addcmul(self.centre, scaled, self.radius)

    def fit_range(self, low: Tensor, high: Tensor, constant_radius: float) -> None:
        """Map [low, high] to [-1, 1]. A dimension that never moves gets `constant_radius`."""
        radius = (high - low) / 2
        self.centre.copy_((high + low) / 2)
        self.radius.copy_(torch.where(radius > 1e-6, radius, constant_radius))

    def observe(self, raw: Tensor) -> None:
        """Fold rows [B, size] into a running mean and deviation, for when there is no data."""
        self.count += len(raw)
        share = len(raw) / self.count
        shift = raw.mean(0) - self.centre
        self.variance += share * (raw.var(0, correction=0) - self.variance + (1 - share) * shift**2)
        self.centre += share * shift
        self.radius.copy_((self.variance + 1e-8).sqrt())
        self.limit.fill_(_RUNNING_CLIP)
