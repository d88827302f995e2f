"""A 1-D UNet along the chunk, conditioned by FiLM (Chi et al. 2023, Diffusion Policy)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from ..settings import UNetSettings
from .denoiser import Denoiser, TimeEmbedding


def _conv(n_in: int, n_out: int, settings: UNetSettings) -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(n_in, n_out, settings.kernel_size, padding=settings.kernel_size // 2),
        nn.GroupNorm(settings.n_groups, n_out),
        nn.Mish(),
    )


class _FiLMBlock(nn.Module):
    def __init__(self, n_in: int, n_out: int, n_cond: int, settings: UNetSettings) -> None:
        super().__init__()
        self.conv1, self.conv2 = _conv(n_in, n_out, settings), _conv(n_out, n_out, settings)
        self.film = nn.Linear(n_cond, 2 * n_out)
        self.skip = nn.Identity() if n_in == n_out else nn.Conv1d(n_in, n_out, 1)

    def forward(self, x: Tensor, cond: Tensor) -> Tensor:
        """[B, n_in, T], [B, n_cond] -> [B, n_out, T]."""
        scale, shift = self.film(cond)[..., None].chunk(2, dim=1)
        return self.conv2(self.conv1(x) * (1 + scale) + shift) + self.skip(x)


class UNetDenoiser(Denoiser):
    def __init__(self, n_features: int, action_dim: int, settings: UNetSettings) -> None:
        super().__init__()
        channels, n_cond = settings.channels, 2 * settings.channels[-1]
        levels = list(pairwise(channels))
        self.time = TimeEmbedding(settings.time_dim, 4 * settings.time_dim)
        self.cond = nn.Sequential(nn.Linear(settings.time_dim + n_features, n_cond), nn.Mish())
        self.enter = _FiLMBlock(action_dim, channels[0], n_cond, settings)
        self.halve = nn.ModuleList(nn.Conv1d(a, a, 3, stride=2, padding=1) for a, _ in levels)
        self.down = nn.ModuleList(_FiLMBlock(a, b, n_cond, settings) for a, b in levels)
        self.middle = _FiLMBlock(channels[-1], channels[-1], n_cond, settings)
        levels.reverse()
        self.widen = nn.ModuleList(nn.ConvTranspose1d(b, a, 4, 2, 1) for a, b in levels)
        self.up = nn.ModuleList(_FiLMBlock(2 * a, a, n_cond, settings) for a, _ in levels)
        self.leave = nn.Conv1d(channels[0], action_dim, 1)

    def forward(self, x: Tensor, embedded_time: Tensor, features: Tensor) -> Tensor:
        cond = self.cond(torch.cat([embedded_time, features], 1))
        x = self.enter(x.transpose(1, 2), cond)  # [B, channels, Ta]
        skips = []
        for halve, block in zip(self.halve, self.down, strict=True):
            skips.append(x)
            x = block(halve(x), cond)
        x = self.middle(x, cond)
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([widen(x), skips.pop()], 1), cond)
        return self.leave(x).transpose(1, 2)
