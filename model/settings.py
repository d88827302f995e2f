"""The config keys of policies, networks and critics. Imports no torch, to fail fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..util.errors import UserError, suggest
from ..util.imports import import_class
from ..util.schema import AUTO, key, section

Activation = Literal["relu", "mish", "tanh", "silu", "gelu", "elu"]


@dataclass
class PolicySettings:
    """The keys every policy has, and what the kind can do."""

    discrete: ClassVar[bool] = False
    denoises: ClassVar[bool] = False  # refines a noisy chunk, so it can use the UNet
    has_kl: ClassVar[bool] = True  # has an exact KL, for the penalty

    kind: str = key("diffusion", "A built-in kind, or your own as `module.Class`.", fixed=True)
    cond_steps: int = key(1, "Observations of history (To).", low=1, fixed=True)
    horizon_steps: int = key(4, "Actions in a chunk (Ta).", low=1, fixed=True)
    act_steps: int | None = key(None, "Actions executed from each chunk; null: all.", low=1)
    obs_keys: list[str] | None = key(
        None, "Observation keys the actor sees; null: all but `critic.obs_keys`.", fixed=True
    )

    @property
    def executed(self) -> int:
        return self.act_steps or self.horizon_steps

    @property
    def entropy_learns(self) -> bool:
        """Whether an entropy bonus has a gradient."""
        return True

    def noise_levels(self, levels: Sequence[float]) -> list[float]:
        """Those of the rising `levels` that `noise_std` may take, with the other keys as set."""
        return list(levels)

    def check(self, prefix: str) -> None:
        if self.executed > self.horizon_steps:
            raise UserError(
                f"{prefix}act_steps={self.act_steps} is above {prefix}horizon_steps="
                f"{self.horizon_steps}. Execute at most the chunk that the policy predicts."
            )
        if self.obs_keys == []:
            raise UserError(f"{prefix}obs_keys is empty. Name a key, or use null for all.")


@dataclass
class DiffusionSettings(PolicySettings):
    denoises: ClassVar[bool] = True

    denoising_steps: int = key(20, "Steps of the noise schedule.", low=1, high=10000, fixed=True)
    predict: Literal["noise", "x0"] = key("noise", "What the network regresses.", fixed=True)
    ddim_steps: int | None = key(None, "Sample with this many DDIM steps; null: DDPM.", low=1)
    ddim_eta: float = key(1.0, "DDIM's eta while training. Evaluation uses 0.", low=0, high=1)
    ft_denoising_steps: int | None = key(
        None, "Last steps that PPO trains (K); null: 10, or all if fewer.", low=1
    )
    noise_std: float = key(
        0.1, "The noise floor: least spread of a step in training.", above=0, auto=True
    )
    final_noise_std: float | None = key(
        None, "Move the floor linearly to this over the run.", above=0
    )
    logprob_std: float | None = key(
        None, "The floor in log-probabilities; null: the sampling floor.", above=0
    )
    noise_clip: float = key(3.0, "Each step's noise is clipped at this many deviations.", above=0)
    shift_clamp: bool = key(True, "Raise the log-probability clamp for floors under 0.1.")
    gamma_denoising: float = key(0.99, "Advantage discount per earlier step.", low=0, high=1)
    clip_range_base: float | None = key(
        None, "Clip range of the noisiest step; null: `objective.clip_range`.", above=0
    )
    clip_range_rate: float = key(3.0, "How late the clip range rises along the chain.", above=0)

    @property
    def sampling_steps(self) -> int:
        return self.ddim_steps or self.denoising_steps

    @property
    def tuned_steps(self) -> int:
        return self.ft_denoising_steps or min(10, self.sampling_steps)

    @property
    def entropy_learns(self) -> bool:
        return False

    def check(self, prefix: str) -> None:
        super().check(prefix)
        if self.sampling_steps > self.denoising_steps:
            raise UserError(
                f"{prefix}ddim_steps must be at most {prefix}denoising_steps="
                f"{self.denoising_steps}, but is {self.ddim_steps}."
            )
        if self.tuned_steps > self.sampling_steps:
            raise UserError(
                f"{prefix}ft_denoising_steps must be at most the {self.sampling_steps} "
                f"sampling steps, but is {self.tuned_steps}."
            )


@dataclass
class FlowSettings(PolicySettings):
    denoises: ClassVar[bool] = True

    flow_steps: int = key(4, "Euler steps per action.", low=1, high=4)
    noise_std: float = key(0.1, "Noise added after each step in training.", above=0, auto=True)
    learn_noise: bool = key(False, "Learn that noise per state and step, from `noise_std`.")
    min_noise_std: float = key(0.01, "Lower bound of learned noise.", above=0)
    max_noise_std: float = key(0.3, "Upper bound of learned noise.", above=0)

    @property
    def entropy_learns(self) -> bool:
        return self.learn_noise

    def noise_levels(self, levels: Sequence[float]) -> list[float]:
        return _learnable(levels, self) if self.learn_noise else list(levels)

    def check(self, prefix: str) -> None:
        super().check(prefix)
        noise = self.noise_levels([])[:1] if self.noise_std == AUTO else [self.noise_std]
        if self.learn_noise and not self.min_noise_std < noise[0] < self.max_noise_std:
            raise UserError(
                f"{prefix}noise_std={self.noise_std} must lie between {prefix}min_noise_std="
                f"{self.min_noise_std} and {prefix}max_noise_std={self.max_noise_std}."
            )


def _learnable(levels: Sequence[float], bounds: Any) -> list[float]:
    low, high = bounds.min_noise_std, bounds.max_noise_std
    return [level for level in levels if low < level < high] or [(low + high) / 2]


# Demonstrations with a constant action would otherwise drive a deviation to zero.
MIN_STD = 0.005
_START_STD = "The deviation PPO starts from; null: as pretrained, or from scratch"


@dataclass
class GaussianSettings(PolicySettings):
    covariance: Literal["learned", "fixed", "state", "full"] = key(
        "learned", "Diagonal and learned, fixed, a function of the state, or full.", fixed=True
    )
    noise_std: float | None = key(None, f"{_START_STD} 1 (0.2 if fixed).", low=MIN_STD, auto=True)

    @property
    def entropy_learns(self) -> bool:
        return self.covariance != "fixed"


@dataclass
class BoundedGaussianSettings(PolicySettings):
    noise_std: float | None = key(None, f"{_START_STD} 0.1.", above=0, auto=True)
    learn_noise: bool = key(False, "Learn a deviation per action dimension, from `noise_std`.")
    state_noise: bool = key(False, "Learn it as a function of the state instead.", fixed=True)
    min_noise_std: float = key(0.01, "Lower bound of learned noise.", above=0)
    max_noise_std: float = key(1.0, "Upper bound of learned noise.", above=0)
    noise_clip: float = key(3.0, "The noise is clipped at this many deviations.", above=0)

    @property
    def entropy_learns(self) -> bool:
        return self.learn_noise

    def noise_levels(self, levels: Sequence[float]) -> list[float]:
        if self.state_noise:
            return []
        levels = [level for level in levels if level > 0.03]  # or the clamp takes the gradient
        return _learnable(levels, self) if self.learn_noise else levels

    def check(self, prefix: str) -> None:
        super().check(prefix)
        noise = None if self.noise_std == AUTO else self.noise_std
        if self.state_noise and (noise or not self.learn_noise):
            raise UserError(
                f"{prefix}state_noise needs {prefix}learn_noise=true and {prefix}noise_std=null."
            )
        low, high = self.min_noise_std, self.max_noise_std
        if self.learn_noise and not low <= (noise or low) <= high:
            raise UserError(
                f"{prefix}noise_std={self.noise_std} must lie between {prefix}min_noise_std="
                f"{low} and {prefix}max_noise_std={high}."
            )


@dataclass
class MixtureSettings(PolicySettings):
    has_kl: ClassVar[bool] = False

    n_modes: int = key(5, "Gaussian components.", low=1, fixed=True)
    noise_std: float | None = key(None, f"{_START_STD} 0.25.", low=MIN_STD, auto=True)

    @property
    def entropy_learns(self) -> bool:
        return False


@dataclass
class CategoricalSettings(PolicySettings):
    discrete: ClassVar[bool] = True

    horizon_steps: int = key(1, "Actions in a chunk (Ta).", low=1, fixed=True)


POLICY_SETTINGS: dict[str, type[PolicySettings]] = {
    "diffusion": DiffusionSettings,
    "flow": FlowSettings,
    "gaussian": GaussianSettings,
    "bounded_gaussian": BoundedGaussianSettings,
    "gmm": MixtureSettings,
    "categorical": CategoricalSettings,
}


@dataclass
class NetworkSettings:
    kind: str = key("mlp", "`mlp` or `unet`.", fixed=True)
    time_dim: int = key(16, "Size of a denoiser's time embedding.", low=4, fixed=True)

    def check(self, prefix: str) -> None:
        if self.time_dim % 2:
            raise UserError(f"{prefix}time_dim must be even, but is {self.time_dim}.")


@dataclass
class MLPSettings(NetworkSettings):
    width: int = key(512, "Units per hidden layer.", low=1, high=16384, fixed=True)
    depth: int = key(3, "Hidden layers; odd if residual.", low=1, high=99, fixed=True)
    residual: bool = key(True, "Pre-activation residual blocks, or a plain stack.", fixed=True)
    activation: Activation = key("relu", "The nonlinearity.", fixed=True)
    layer_norm: bool = key(False, "LayerNorm before each nonlinearity.", fixed=True)
    cond_dims: list[int] = key(
        [], "Layers a denoiser first passes the observation through.", low=1, fixed=True
    )

    def check(self, prefix: str) -> None:
        super().check(prefix)
        _check_depth(self.depth, self.residual, prefix)


@dataclass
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


NETWORK_SETTINGS: dict[str, type[NetworkSettings]] = {"mlp": MLPSettings, "unet": UNetSettings}


@dataclass
class EncoderSettings:
    name: str = key("cnn", "`cnn`, or a Hugging Face vision model's name or folder.", fixed=True)
    features: int = key(64, "Numbers that each picture is encoded to.", low=1, fixed=True)
    shift: int = key(2, "Random shift in pretraining, in pixels.", low=0)
    freeze: bool = key(True, "Keep the image encoder as it is during PPO.")


@dataclass
class CriticSettings:
    width: int = key(256, "Units per hidden layer.", low=1, high=16384)
    depth: int = key(3, "Hidden layers; odd if residual.", low=1, high=99)
    residual: bool = key(True, "Pre-activation residual blocks, or a plain stack.")
    activation: Activation = key("relu", "The nonlinearity.")
    obs_keys: list[str] = key([], "Simulator state for the critic, beside the actor's features.")

    def check(self, prefix: str) -> None:
        _check_depth(self.depth, self.residual, prefix)


def _check_depth(depth: int, residual: bool, prefix: str) -> None:
    if residual and (depth < 3 or depth % 2 == 0):
        raise UserError(
            f"{prefix}depth={depth} cannot be residual: that takes one layer and two per block. "
            f"Use 3, 5, ... or {prefix}residual=false."
        )


def policy_schema(raw: Any) -> type[PolicySettings]:
    kind = str(raw.get("kind", "diffusion")) if isinstance(raw, dict) else "diffusion"
    if kind in POLICY_SETTINGS:
        return POLICY_SETTINGS[kind]
    if "." not in kind:
        raise UserError(f"policy.kind cannot be {kind!r}. {suggest(kind, POLICY_SETTINGS)}")
    from .policy.base import Policy

    return import_class(kind, Policy, "policy.kind").Settings


def network_schema(raw: Any) -> type[NetworkSettings]:
    kind = str(raw.get("kind", "mlp")) if isinstance(raw, dict) else "mlp"
    if kind not in NETWORK_SETTINGS:
        raise UserError(f"network.kind cannot be {kind!r}. {suggest(kind, NETWORK_SETTINGS)}")
    return NETWORK_SETTINGS[kind]


@dataclass
class Architecture:
    """With its spaces, all it takes to rebuild a policy."""

    policy: PolicySettings = section(DiffusionSettings, policy_schema)
    network: NetworkSettings = section(MLPSettings, network_schema)
    encoder: EncoderSettings = section(EncoderSettings)

    def check(self, prefix: str) -> None:
        policy, network = self.policy, self.network
        if isinstance(network, UNetSettings):
            if not policy.denoises:
                raise UserError(
                    f"network=unet denoises a chunk, which policy={policy.kind} does not do. "
                    "Use network=mlp, or a diffusion or flow policy."
                )
            if policy.horizon_steps % (factor := 2 ** (len(network.channels) - 1)):
                raise UserError(
                    f"network.channels={network.channels} halves the chunk at each level, so "
                    f"policy.horizon_steps={policy.horizon_steps} must be a multiple of {factor}."
                )
        elif isinstance(network, MLPSettings) and network.cond_dims and not policy.denoises:
            raise UserError(f"network.cond_dims is for denoisers, not policy={policy.kind}.")
