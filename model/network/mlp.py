"""Plain and residual multi-layer perceptrons."""

from collections.abc import Callable
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from .linear import Linear
from .mish import mish
from .reuse import reused
from .settings import CriticSettings, MLPSettings

Function = Callable[[Tensor], Tensor]

_SMALL_ROW_NORM = 0.01

ACTIVATIONS: dict[str, Function] = {
    "relu": torch.relu,
    "mish": mish,
    "tanh": torch.tanh,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "elu": functional.elu,
}


def _norm(width: int, wanted: bool) -> nn.Module | None:
    return nn.LayerNorm(width, eps=1e-6) if wanted else None


class MLP(nn.Module):
    last: Linear

    def repeated(self) -> Function:
        """The same function, made faster for many calls. The weights must not change meanwhile."""
        return self.forward

    def start_small(self) -> None:
        """Make the output start near zero, so that a new policy prefers no action."""
        with torch.no_grad():
            self.last.weight *= _SMALL_ROW_NORM / self.last.weight.norm(dim=1, keepdim=True)
            self.last.bias.zero_()


class PlainMLP(MLP):
    def __init__(self, sizes: list[int], activation: str, layer_norm: bool = False) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[activation]
        self.hidden = nn.ModuleList(Linear(a, b) for a, b in pairwise(sizes[:-1]))
        self.norms = nn.ModuleList(nn.LayerNorm(size) for size in sizes[1:-1] if layer_norm)
        self.last = Linear(sizes[-2], sizes[-1])
        self.layer_norm = layer_norm
        for layer in cast(list[Linear], self.hidden):
            nn.init.orthogonal_(layer.weight, 2**0.5)
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        # `forward` is called directly: on small layers, `__call__` costs more than they do.
        for index, layer in enumerate(self.hidden):
            x = layer.forward(x)
            x = self.activation(self.norms[index](x) if self.layer_norm else x)
        return self.last.forward(x)


class _Block(nn.Module):
    """A pre-activation residual block: `x + l2(inner(x))`."""

    def __init__(self, width: int, activation: str, layer_norm: bool) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[activation]
        self.l1, self.l2 = Linear(width, width), Linear(width, width)
        self.norm1, self.norm2 = _norm(width, layer_norm), _norm(width, layer_norm)

    def inner(self, x: Tensor) -> Tensor:
        x = self.l1(self.activation(self.norm1(x) if self.norm1 else x))
        return self.activation(self.norm2(x) if self.norm2 else x)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.l2(self.inner(x))


class ResidualMLP(MLP):
    """A linear layer, residual blocks, and a linear layer.

    Nothing nonlinear stands between the last block's second layer and the output layer,
    so the two are multiplied together before they meet the batch. Outputs and gradients
    are the same, and a one-block network with a narrow output does half the arithmetic.
    """

    _frozen: Function | None = None

    def __init__(
        self, n_in: int, width: int, n_blocks: int, n_out: int, activation: str, layer_norm: bool
    ) -> None:
        super().__init__()
        self.first = Linear(n_in, width)
        self.blocks = nn.ModuleList(_Block(width, activation, layer_norm) for _ in range(n_blocks))
        self.last = Linear(width, n_out)

    def forward(self, x: Tensor) -> Tensor:
        # Folding costs as much as one row per output.
        folds = self._frozen or x.shape[0] > 2 * self.last.out_features
        return reused(self.repeated)(x) if folds else self.unfolded(x)

    def freeze(self) -> None:
        """For export: fold once, for every batch size. The weights must not change afterwards."""
        self._frozen = self.repeated()

    def unfolded(self, x: Tensor) -> Tensor:
        x = self.first(x)
        for block in self.blocks:
            x = block(x)
        return self.last(x)

    def repeated(self) -> Function:
        first, last = self.first, self.last
        if self._frozen:
            return self._frozen
        if not self.blocks or last.out_features >= last.in_features:
            return self.unfolded
        *early, final = cast(list[_Block], self.blocks)
        inner_weight = (last.weight @ final.l2.weight).T  # [width, n_out]
        # With one block the skip path is linear all the way from the input.
        skip_weight = (last.weight if early else last.weight @ first.weight).T
        bias = last.bias + last.weight @ (final.l2.bias if early else final.l2.bias + first.bias)

        def folded(x: Tensor) -> Tensor:
            hidden = first(x)
            for block in early:
                hidden = block(hidden)
            skip = torch.addmm(bias, hidden if early else x, skip_weight)
            return torch.addmm(skip, final.inner(hidden), inner_weight)

        return folded


def build_mlp(n_in: int, n_out: int, settings: MLPSettings | CriticSettings) -> MLP:
    layer_norm = isinstance(settings, MLPSettings) and settings.layer_norm
    width, depth, activation = settings.width, settings.depth, settings.activation
    if settings.residual:
        return ResidualMLP(n_in, width, depth // 2, n_out, activation, layer_norm)
    return PlainMLP([n_in, *(settings.widths or [width] * depth), n_out], activation, layer_norm)
