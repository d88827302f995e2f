"""A denoiser added from outside: an MLP-Mixer, which mixes along the chunk and then across it."""

import torch
from torch import Tensor, nn

import policytune


class Mixer(policytune.Denoiser):
    class Settings:
        width: int = 64

    def build(self) -> None:
        (steps, size), width = self.chunk_shape, self.settings.width
        self.embed = nn.Linear(size, width)
        self.cond = nn.Linear(self.settings.time_dim + self.n_features, width)
        self.along = nn.Sequential(nn.Linear(steps, 16), nn.GELU(), nn.Linear(16, steps))
        self.across = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, size))

    def forward(self, x: Tensor, time: Tensor, features: Tensor) -> Tensor:
        tokens = self.embed(x) + self.cond(torch.cat([time, features], 1))[:, None]
        return self.across(tokens + self.along(tokens.mT).mT)
