"""Networks that map a noisy chunk, a time and an observation to a chunk."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .mlp import PlainMLP, build_mlp
from .reuse import reused
from .settings import MLPSettings, NetworkSettings, schema_from

Step = Callable[[Tensor, int], Tensor]  # (chunk [B, Ta, Da], index of its time) -> chunk


class TimeEmbedding(nn.Module):
    frequencies: Tensor

    def __init__(self, size: int, hidden: int) -> None:
        super().__init__()
        frequencies = 10000.0 ** -torch.linspace(0, 1, size // 2)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.l1, self.l2 = nn.Linear(size, hidden), nn.Linear(hidden, size)

    def forward(self, times: Tensor) -> Tensor:
        """MLP([sin(t * f), cos(t * f)]), with frequencies f falling from 1 to 1 / 10000.

        Args:
            times: [S], the values of t.

        Returns:
            [S, size].
        """
        angles = times[:, None] * self.frequencies
        return self.l2(nn.functional.mish(self.l1(torch.cat([angles.sin(), angles.cos()], 1))))


class Denoiser(nn.Module):
    """The network of a diffusion or flow policy. A subclass gives `build` and `forward`.

    The annotated attributes of its nested `Settings` class become the keys `network.*`.
    Callers embed each distinct time once, with `time`, and look the rows up.
    """

    Settings: ClassVar[Any] = NetworkSettings
    settings: Any  # an instance of Settings
    time: nn.Module  # times [S] -> [S, time_dim]
    _time_expansion = 2  # the embedding's hidden width, as a multiple of its size

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not issubclass(cls.Settings, NetworkSettings):
            parent: Any = super(cls, cls)
            cls.Settings = schema_from(cls.Settings, getattr(parent, "Settings", NetworkSettings))

    def __init__(
        self, n_features: int, chunk_shape: tuple[int, int], settings: NetworkSettings
    ) -> None:
        super().__init__()
        self.n_features, self.chunk_shape, self.settings = n_features, chunk_shape, settings
        self.time = TimeEmbedding(settings.time_dim, self._time_expansion * settings.time_dim)
        self.build()

    def build(self) -> None:
        """Make the layers, from `n_features` (F), `chunk_shape` (Ta, Da) and `settings`."""
        raise NotImplementedError(f"{type(self).__name__} has no build method")

    def forward(self, x: Tensor, embedded_time: Tensor, features: Tensor) -> Tensor:
        """[B, Ta, Da], [B, time_dim], [B, F] -> [B, Ta, Da]."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def stepper(self, features: Tensor, times: Tensor) -> Step:
        """A sampling loop's step for `features` [B, F] and `times` [S], sharing their work."""
        table = reused(self.time, times)[:, None].expand(-1, features.shape[0], -1)
        return lambda x, index: self(x, table[index], features)


class MLPDenoiser(Denoiser):
    Settings = MLPSettings
    settings: MLPSettings

    def build(self) -> None:
        settings, chunk_size = self.settings, math.prod(self.chunk_shape)
        sizes = [self.n_features, *settings.cond_dims]
        self.cond = PlainMLP(sizes, settings.activation) if settings.cond_dims else nn.Identity()
        self.mlp = build_mlp(chunk_size + settings.time_dim + sizes[-1], chunk_size, settings)

    def forward(self, x: Tensor, embedded_time: Tensor, features: Tensor) -> Tensor:
        return self.mlp(torch.cat([x.flatten(1), embedded_time, self.cond(features)], 1)).view_as(x)

    def stepper(self, features: Tensor, times: Tensor) -> Step:
        table = reused(self.time, times)[:, None].expand(-1, features.shape[0], -1).unbind()
        mlp, cond = reused(self.mlp.repeated), self.cond(features)
        return lambda x, index: mlp(torch.cat([x.flatten(1), table[index], cond], 1)).view_as(x)
