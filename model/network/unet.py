"""A 1-D UNet along the chunk, conditioned by FiLM (Chi et al. 2023, Diffusion Policy)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from .denoiser import Denoiser
from .mlp import ACTIVATIONS, PlainMLP, ResidualMLP
from .settings import UNetSettings


class _Conv(nn.Module):
    def __init__(self, n_in: int, n_out: int, s: UNetSettings) -> None:
        super().__init__()
        self.conv = nn.Conv1d(n_in, n_out, s.kernel_size, padding=s.kernel_size // 2)
        self.norm = nn.GroupNorm(s.n_groups, n_out, s.norm_eps) if s.n_groups else nn.Identity()
        self.activation = ACTIVATIONS[s.activation]

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))


class _FiLMBlock(nn.Module):
    def __init__(self, n_in: int, n_out: int, n_cond: int, s: UNetSettings) -> None:
        super().__init__()
        self.first, self.second = _Conv(n_in, n_out, s), _Conv(n_out, n_out, s)
        self.scales = s.film_scale
        size = 2 * n_out if self.scales else n_out
        self.film = PlainMLP([n_cond, *[size] * s.film_depth], s.activation)
        self.skip = nn.Identity() if n_in == n_out else nn.Conv1d(n_in, n_out, 1)

    def forward(self, x: Tensor, cond: Tensor) -> Tensor:
        """second(scale(cond) * first(x) + shift(cond)) + skip(x).

        Args:
            x: [B, n_in, T].
            cond: [B, n_cond].

        Returns:
            [B, n_out, T].
        """
        hidden, shift = self.first(x), self.film(cond)[..., None]
        if self.scales:
            scale, shift = shift.chunk(2, dim=1)
            hidden = hidden * scale
        return self.second(hidden + shift) + self.skip(x)


class _Level(nn.Module):
    """Two blocks at one resolution."""

    def __init__(self, n_in: int, n_out: int, n_cond: int, s: UNetSettings) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_FiLMBlock(n, n_out, n_cond, s) for n in (n_in, n_out))

    def forward(self, x: Tensor, cond: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, cond)
        return x


class UNetDenoiser(Denoiser):
    Settings = UNetSettings
    settings: UNetSettings
    _time_expansion = 4

    def build(self) -> None:
        s, n_features, action_dim = self.settings, self.n_features, self.chunk_shape[1]
        channels, dims = s.channels, s.cond_dims
        self.cond: nn.Module = nn.Identity()
        if dims:
            n_blocks = len(dims) // 2 - 1
            self.cond = ResidualMLP(n_features, dims[0], n_blocks, dims[-1], s.activation, False)
        self.cond_activation = ACTIVATIONS[s.activation] if s.film_depth == 1 else None
        n_cond = s.time_dim + (dims[-1] if dims else n_features)
        falling, rising = pairwise([action_dim, *channels]), list(pairwise(channels[::-1]))
        self.down = nn.ModuleList(_Level(a, b, n_cond, s) for a, b in falling)
        self.halve = nn.ModuleList(nn.Conv1d(n, n, 3, stride=2, padding=1) for n in channels[:-1])
        self.middle = _Level(channels[-1], channels[-1], n_cond, s)
        self.up = nn.ModuleList(_Level(2 * a, b, n_cond, s) for a, b in rising)
        self.widen = nn.ModuleList(nn.ConvTranspose1d(b, b, 4, 2, 1) for _, b in rising)
        self.blend = _Conv(channels[0], channels[0], s)
        self.leave = nn.Conv1d(channels[0], action_dim, 1)

    def forward(self, x: Tensor, embedded_time: Tensor, features: Tensor) -> Tensor:
        cond = torch.cat([embedded_time, self.cond(features)], 1)
        if self.cond_activation:
            cond = self.cond_activation(cond)
        x = self.down[0](x.transpose(1, 2), cond)  # [B, channels, Ta]
        skips = []
        for index, halve in enumerate(self.halve, 1):
            x = self.down[index](halve(x), cond)
            skips.append(x)
        x = self.middle(x, cond)
        for level, widen in zip(self.up, self.widen, strict=True):
            x = widen(level(torch.cat([x, skips.pop()], 1), cond))
        return self.leave(self.blend(x)).transpose(1, 2)
