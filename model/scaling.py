"""Scaling between raw units and the units that networks work in."""

from typing import Any

import torch
from torch import Tensor, nn

from ..util.moments import fold
from ..util.precision import as_float64

_RUNNING_KNEE = 10.0  # deviations
_RUNNING_REACH = 40.0  # deviations: how far out a value may count in the running moments


class Scaler(nn.Module):
    """`(x - centre) / radius` over the last dimension. Starts as the identity.

    Past its dimension's `knee` a scaled value grows only as a logarithm, so that a glitch stays
    small and rare values stay distinct. At `limit` it is clipped.
    """

    centre: Tensor
    radius: Tensor
    knee: Tensor
    limit: Tensor
    count: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("radius", torch.ones(size))
        self.register_buffer("knee", torch.full((size,), torch.inf))
        self.register_buffer("limit", torch.tensor(torch.inf))
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("variance", torch.zeros(size))

    def forward(self, raw: Tensor) -> Tensor:
        """Scale `raw` [..., size].

        z = clip((raw - centre) / radius, -limit, limit)
        result = z where |z| <= knee, and else sign(z) * (knee + log(1 + |z| - knee))
        """
        scaled = ((raw - self.centre) / self.radius).clamp(-self.limit, self.limit)
        inner = scaled.clamp(-self.knee, self.knee)
        excess = (scaled - inner).clamp(-1e30, 1e30)  # the division may have overflowed
        return inner + excess.abs().log1p() * excess.sign()

    def unscale(self, scaled: Tensor) -> Tensor:
        """centre + radius * `scaled` [..., size]: the inverse for actions, which have no knee."""
        # torch 2.6 cannot export this operator if it has to broadcast.
        return torch.addcmul(self.centre.expand_as(scaled), scaled, self.radius.expand_as(scaled))

    def fit_range(self, low: Tensor, high: Tensor, constant_radius: float) -> None:
        """Map [low, high] to [-1, 1]. A dimension that never moves gets `constant_radius`."""
        radius = (high - low) / 2
        self.centre.copy_((high + low) / 2)
        self.radius.copy_(torch.where(radius > 1e-6, radius, constant_radius))

    def observe(self, raw: Tensor) -> None:
        """Fold rows [B, size] into a running mean and deviation, for when there is no data."""
        rows = as_float64(self._clip_outliers(raw))
        so_far = self.centre.to(rows.device), self.variance.to(rows.device)
        count, mean, variance = fold(int(self.count), *so_far, rows)
        self.count.fill_(count)
        self.centre.copy_(mean.float())
        self.variance.copy_(variance.float())
        # Do not magnify a spread that is only rounding error.
        deviation, size = self.variance.sqrt(), self.centre.abs()
        moves = deviation > 1e-9 + 1e-6 * size
        self.radius.copy_(deviation.where(moves, size.clamp(min=1.0)))
        self.knee.fill_(_RUNNING_KNEE)

    def _clip_outliers(self, raw: Tensor) -> Tensor:
        """Clip rows [B, size], so that an outlier counts little but lasting change gets through."""
        tail = min(len(raw) // 100 + 2, len(raw) // 10 + 1)
        low = raw.topk(tail, 0, largest=False).values[-1]
        high = raw.topk(tail, 0).values[-1]
        reach = _RUNNING_REACH * torch.maximum((high - low) / 4, self.variance.sqrt())
        # A constant dimension has no spread, so use its magnitude.
        reach = reach.where(reach > 0, _RUNNING_REACH * high.abs().clamp(min=1.0))
        return raw.clamp(low - reach, high + reach)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        state.setdefault(prefix + "knee", torch.full_like(self.knee, torch.inf))  # version 1
        super()._load_from_state_dict(state, prefix, *rest)
