"""A policy added from outside: Laplace noise around an MLP's output."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from policytune import DirectPolicy, PolicySettings


@dataclass
class LaplaceSettings(PolicySettings):
    has_kl = False  # we give no `kl`, so objective=kl is refused

    start_scale: float = 0.5


class LaplacePolicy(DirectPolicy):
    """`params` [B, 2, Ta, Da] are the centre and the log scale."""

    Settings = LaplaceSettings

    def build(self) -> None:
        self.noise_shape = self.chunk_shape
        self.centre = self.new_head(math.prod(self.chunk_shape))
        start = math.log(self.settings.start_scale)
        self.log_scale = torch.nn.Parameter(torch.full(self.chunk_shape, start))

    def distribution(self, features: Tensor) -> Tensor:
        centre = self.centre(features).view(-1, *self.chunk_shape)
        return torch.stack([centre, self.log_scale.expand_as(centre)], 1)

    def draw(self, params: Tensor, noise: Tensor) -> Tensor:
        # Normal noise becomes Laplace noise through the two distribution functions.
        size = -math.log(2) - torch.special.log_ndtr(-noise.abs())
        return params[:, 0] + params[:, 1].exp() * noise.sign() * size

    def mode(self, params: Tensor, noise: Tensor) -> Tensor:
        return params[:, 0]

    def log_prob(self, params: Tensor, actions: Tensor, steps: int) -> Tensor:
        laplace = torch.distributions.Laplace(params[:, 0], params[:, 1].exp())
        return laplace.log_prob(actions)[:, :steps].sum((1, 2))

    def entropy(self, params: Tensor, steps: int) -> Tensor:
        return (1 + math.log(2) + params[:, 1, :steps]).sum((1, 2))
