"""Torch modules as users write them, sound and unsound, for the pointer task."""

import numpy as np
import torch
from torch import nn


class Plain(nn.Module):
    """Chunks of `steps` actions, each a small move from the pointer."""

    def __init__(self, steps=2, size=2, ballast=0):
        super().__init__()
        self.layer, self.shape = nn.Linear(2, steps * size), (steps, size)
        self.register_buffer("ballast", torch.zeros(ballast))

    def moves(self, position):
        return 20 * self.layer(position / 512).unflatten(1, self.shape)

    def forward(self, obs):
        position = obs["agent_pos"][:, -1]
        return position[:, None, :1] + self.moves(position)


class Lone(Plain):
    def forward(self, obs):
        return self.moves(obs["state"][:, -1])


class InPlace(Plain):
    def forward(self, obs):
        obs["agent_pos"] -= 1
        return super().forward(obs)


class Drifting(Plain):
    """Reads two steps of history."""

    def forward(self, obs):
        return super().forward(obs) + (obs["agent_pos"][:, 1] - obs["agent_pos"][:, 0])[:, None]


class TakesNoise(Plain):
    noise_shape = (2, 2)

    def forward(self, obs, noise):
        return super().forward(obs) + 5 * noise


class DrawsNoise(Plain):
    def forward(self, obs):
        chunks = super().forward(obs)
        return (
            chunks + 5 * torch.randn(chunks.shape, device=chunks.device) - torch.randn_like(chunks)
        )


class DrawsUniformly(Plain):
    def forward(self, obs):
        chunks = super().forward(obs)
        return chunks + 5 * torch.rand_like(chunks)


class Seeing(nn.Module):
    """Goes to the green spot of the image, and sees nothing else."""

    def forward(self, obs):
        green, axis = obs["pixels"][:, -1, ..., 1].float(), torch.linspace(0, 512, 32)
        spot = torch.stack([green.sum(1) @ axis, green.sum(2) @ axis], 1)
        return spot / green.sum((1, 2))[:, None]


class Normalised(Plain):
    def forward(self, obs):
        return self.moves(obs["agent_pos"][:, -1]).tanh()


class Stray(Plain):
    def forward(self, obs):
        return 1e4 + super().forward(obs)


class ChannelsFirst(Plain):
    def forward(self, obs):
        return nn.functional.conv2d(obs["pixels"][:, -1].float(), torch.ones(1, 3, 1, 1))


class Raises(Plain):
    def forward(self, obs):
        raise ZeroDivisionError("the gripper is not calibrated")


class ReturnsPair(Plain):
    def forward(self, obs):
        return super().forward(obs), {}


class ReturnsNaN(Plain):
    def forward(self, obs):
        return super().forward(obs) * torch.nan


class Remembers(Plain):
    calls = 0

    def forward(self, obs):
        self.calls += 1
        return super().forward(obs) + self.calls


class UsesNumPy(Plain):
    def forward(self, obs):
        return super().forward(obs) + np.random.default_rng().normal(0, 20)


class MixesRows(Plain):
    def forward(self, obs):
        return super().forward({"agent_pos": obs["agent_pos"] - obs["agent_pos"].mean(0)})


class Unsaved(Plain):
    """Part of it is random, and in no state dict."""

    def __init__(self):
        super().__init__()
        self.offset = 100 * torch.randn(2)

    def forward(self, obs):
        return super().forward(obs) + self.offset
