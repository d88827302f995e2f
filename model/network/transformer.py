"""A transformer along the chunk, conditioned by adaLN-Zero (Peebles and Xie 2023, DiT)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .denoiser import Denoiser
from .mlp import PlainMLP
from .settings import TransformerSettings

_MLP_EXPANSION, _COND_EXPANSION = 2, 4


def _zero_linear(n_in: int, n_out: int) -> nn.Linear:
    layer = nn.Linear(n_in, n_out)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _modulate(tokens: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """LayerNorm(tokens [B, Ta, W]) * (1 + scale) + shift, with scale and shift [B, 1, W]."""
    return functional.layer_norm(tokens, tokens.shape[-1:]) * (1 + scale) + shift


class _Block(nn.Module):
    """Self-attention and then an MLP. Their gates start at zero, so a new block is the identity."""

    def __init__(self, width: int, n_heads: int) -> None:
        super().__init__()
        self.n_heads, hidden = n_heads, _MLP_EXPANSION * width
        self.modulation = _zero_linear(width, 6 * width)
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def attend(self, tokens: Tensor) -> Tensor:
        """Every token sees the whole chunk. [B, Ta, W] -> [B, Ta, W]."""
        heads = self.qkv(tokens).unflatten(2, (3 * self.n_heads, -1)).transpose(1, 2)
        query, key, value = heads.chunk(3, dim=1)  # each [B, heads, Ta, W / heads]
        attended = functional.scaled_dot_product_attention(query, key, value)
        return self.merge(attended.transpose(1, 2).flatten(2))

    def forward(self, tokens: Tensor, cond: Tensor) -> Tensor:
        """[B, Ta, W], [B, 1, W] -> [B, Ta, W]."""
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(cond).chunk(6, dim=2)
        tokens = tokens + gate * self.attend(_modulate(tokens, shift, scale))
        return tokens + mlp_gate * self.mlp(_modulate(tokens, mlp_shift, mlp_scale))


class TransformerDenoiser(Denoiser):
    """Each action is a token of W numbers. The time and the observation modulate every block.

    They also give each token its position embedding, as a direct way from observation to action.
    """

    Settings = TransformerSettings
    settings: TransformerSettings

    def build(self) -> None:
        s, (horizon, action_dim) = self.settings, self.chunk_shape
        self.embed = nn.Linear(action_dim, s.width)
        hidden = _COND_EXPANSION * s.width
        self.cond = PlainMLP([s.time_dim + self.n_features, hidden, hidden], "relu")
        self.to_tokens = nn.Linear(hidden, (1 + horizon) * s.width)
        self.blocks = nn.ModuleList(_Block(s.width, s.n_heads) for _ in range(s.depth))
        self.modulation = _zero_linear(s.width, 2 * s.width)
        self.output = _zero_linear(s.width, action_dim)

    def forward(self, x: Tensor, embedded_time: Tensor, features: Tensor) -> Tensor:
        seen = self.cond(torch.cat([embedded_time, features], 1)).relu()
        seen = self.to_tokens(seen).unflatten(1, (-1, self.settings.width))  # [B, 1 + Ta, W]
        cond, tokens = functional.silu(seen[:, :1]), self.embed(x) + seen[:, 1:]
        for block in self.blocks:
            tokens = block(tokens, cond)
        return self.output(_modulate(tokens, *self.modulation(cond).chunk(2, dim=2)))
