"""The config keys of networks, encoders and critics. Imports no torch, to fail fast."""

from dataclasses import dataclass, make_dataclass
from types import NoneType
from typing import Any, Literal, get_type_hints

from ...util.errors import UserError, suggest
from ...util.imports import import_class
from ...util.schema import key

Activation = Literal["relu", "mish", "tanh", "silu", "gelu", "elu"]

_WIDTHS = "Each hidden layer of a plain stack, in place of `width` and `depth`."


@dataclass(frozen=True)
class NetworkSettings:
    kind: str = key(
        "mlp", "`mlp`, `unet`, `transformer`, or your own as `module.Class`.", fixed=True
    )
    time_dim: int = key(16, "Size of a denoiser's time embedding.", low=4, fixed=True)

    def check(self, prefix: str) -> None:
        if self.time_dim % 2:
            raise UserError(f"{prefix}time_dim must be even, but is {self.time_dim}.")


@dataclass(frozen=True)
class MLPSettings(NetworkSettings):
    width: int = key(512, "Units per hidden layer.", low=1, high=16384, fixed=True)
    depth: int = key(3, "Hidden layers; odd if residual.", low=1, high=99, fixed=True)
    widths: list[int] = key([], _WIDTHS, low=1, high=16384, fixed=True)
    residual: bool = key(True, "Pre-activation residual blocks, or a plain stack.", fixed=True)
    activation: Activation = key("relu", "The nonlinearity.", fixed=True)
    layer_norm: bool = key(False, "LayerNorm before each nonlinearity.", fixed=True)
    cond_dims: list[int] = key(
        [], "Layers a denoiser first passes the observation through.", low=1, fixed=True
    )

    def check(self, prefix: str) -> None:
        super().check(prefix)
        _check_layers(self, prefix)


@dataclass(frozen=True)
class UNetSettings(NetworkSettings):
    channels: list[int] = key([32, 64], "Channels at each level.", low=1, high=16384, fixed=True)
    kernel_size: int = key(3, "Width of the convolutions; odd.", low=1, fixed=True)
    n_groups: int | None = key(8, "GroupNorm groups; null: no norm.", low=1, fixed=True)
    norm_eps: float = key(1e-5, "GroupNorm's epsilon.", above=0, fixed=True)
    activation: Activation = key("mish", "The nonlinearity.", fixed=True)
    film_scale: bool = key(True, "The condition scales channels as well as shifting.", fixed=True)
    film_depth: int = key(
        1, "Layers that compute each block's scale and shift.", low=1, high=9, fixed=True
    )
    cond_dims: list[int] = key(
        [], "A residual MLP for the observation: its widths, then its output.", low=1, fixed=True
    )

    def check(self, prefix: str) -> None:
        super().check(prefix)
        if self.kernel_size % 2 == 0:
            raise UserError(f"{prefix}kernel_size must be odd, but is {self.kernel_size}.")
        if not self.channels or any(count % (self.n_groups or 1) for count in self.channels):
            raise UserError(
                f"{prefix}channels={self.channels} must list multiples of "
                f"{prefix}n_groups={self.n_groups}."
            )
        if len(self.cond_dims) % 2 or len(set(self.cond_dims[:-1])) > 1:
            raise UserError(
                f"{prefix}cond_dims={self.cond_dims} must be an odd number of equal widths, "
                "then the output's size."
            )


@dataclass(frozen=True)
class TransformerSettings(NetworkSettings):
    width: int = key(64, "Numbers per token.", low=1, high=16384, fixed=True)
    depth: int = key(2, "Blocks of attention and MLP.", low=1, high=99, fixed=True)
    n_heads: int = key(4, "Attention heads; they must divide `width`.", low=1, fixed=True)

    def check(self, prefix: str) -> None:
        super().check(prefix)
        if self.width % self.n_heads:
            raise UserError(
                f"{prefix}width={self.width} must be a multiple of {prefix}n_heads={self.n_heads}."
            )


NETWORK_SETTINGS: dict[str, type[NetworkSettings]] = {
    "mlp": MLPSettings,
    "unet": UNetSettings,
    "transformer": TransformerSettings,
}


@dataclass(frozen=True)
class EncoderSettings:
    name: str = key("cnn", "`cnn`, or a Hugging Face vision model's name or folder.", fixed=True)
    features: int = key(64, "Numbers that each image is encoded to.", low=1, fixed=True)
    shift: int = key(2, "Random shift in pretraining, in pixels.", low=0)
    freeze: bool = key(True, "Keep the image encoder as it is during PPO.")


@dataclass(frozen=True)
class CriticSettings:
    width: int = key(256, "Units per hidden layer.", low=1, high=16384)
    depth: int = key(3, "Hidden layers; odd if residual.", low=1, high=99)
    widths: list[int] = key([], _WIDTHS, low=1, high=16384)
    residual: bool = key(True, "Pre-activation residual blocks, or a plain stack.")
    activation: Activation = key("relu", "The nonlinearity.")
    obs_keys: list[str] = key([], "Simulator state for the critic, beside the actor's features.")

    def check(self, prefix: str) -> None:
        _check_layers(self, prefix)


def _check_layers(mlp: MLPSettings | CriticSettings, prefix: str) -> None:
    depth, residual = mlp.depth, mlp.residual
    if residual and mlp.widths:
        raise UserError(
            f"{prefix}widths={mlp.widths} is for a plain stack, since residual blocks share one "
            f"width. Add {prefix}residual=false, or use {prefix}width."
        )
    if residual and (depth < 3 or depth % 2 == 0):
        raise UserError(
            f"{prefix}depth={depth} cannot be residual: that takes one layer and two per block. "
            f"Use 3, 5, ... or {prefix}residual=false."
        )


def network_schema(raw: Any) -> type[NetworkSettings]:
    kind = str(raw.get("kind", "mlp")) if isinstance(raw, dict) else "mlp"
    if kind in NETWORK_SETTINGS:
        return NETWORK_SETTINGS[kind]
    if "." not in kind:
        raise UserError(
            f"network.kind cannot be {kind!r}. {suggest(kind, NETWORK_SETTINGS)} "
            "Name your own as module.Class."
        )
    from .denoiser import Denoiser

    return import_class(kind, Denoiser, "network.kind").Settings


def schema_from(declared: type, parent: type[NetworkSettings]) -> type[NetworkSettings]:
    """`parent` with a key for each annotated attribute of a user's `Settings` class.

    Any of them may shape the weights, so all are fixed.
    """
    defaults, keys = declared(), []
    for name, hint in get_type_hints(declared).items():
        default = getattr(defaults, name, ...)
        if not isinstance(default, int | float | str | list | NoneType):
            raise UserError(
                f"{declared.__qualname__}.{name} needs a default that a config can hold: a "
                "number, true or false, text, a list or None."
            )
        keys.append((name, hint, key(default, "", fixed=True)))
    schema = make_dataclass(declared.__name__, keys, bases=(parent,), frozen=True)
    # It takes the declared class's place, where pickle looks for it.
    schema.__module__, schema.__qualname__ = declared.__module__, declared.__qualname__
    return schema
