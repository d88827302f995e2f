"""The config keys of policies. Imports no torch, to fail fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ...util.errors import UserError, suggest
from ...util.imports import import_class
from ...util.schema import AUTO, key


@dataclass
class PolicySettings:
    """The keys every policy has, and what the kind can do."""

    discrete: ClassVar[bool] = False
    denoises: ClassVar[bool] = False  # refines a noisy chunk, so it can use any Denoiser
    has_kl: ClassVar[bool] = True  # has an exact KL, for the penalty
    # For any of clip_range, batch_size, decisions_per_chunk, target_kl and ent_coef.
    finetuning_defaults: ClassVar[dict[str, float]] = {}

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
    def exploration_std(self) -> float | None:
        """`noise_std`, for the kinds that have that key."""
        return getattr(self, "noise_std", None)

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
    entropy_learns = False
    # Its ratio averages over dimensions, so it moves far less than other policies' do.
    finetuning_defaults: ClassVar[dict[str, float]] = {
        "clip_range": AUTO,
        "batch_size": AUTO,
        "decisions_per_chunk": 2,
    }

    denoising_steps: int = key(20, "Steps of the noise schedule.", low=1, high=10000, fixed=True)
    predict: Literal["noise", "x0"] = key("noise", "What the network regresses.", fixed=True)
    ddim_steps: int | None = key(None, "Sample with this many DDIM steps; null: DDPM.", low=1)
    ddim_spacing: Literal["trailing", "leading"] = key(
        "trailing", "DDIM's times count back from pure noise, or up from 0 as DPPO's do."
    )
    ddim_eta: float = key(1.0, "DDIM's eta while training. Evaluation uses 0.", low=0, high=1)
    ft_denoising_steps: int | None = key(
        None, "Last steps that PPO trains (K); null: 1 for x0 with DDPM, and else up to 10.", low=1
    )
    noise_std: float = key(
        0.1, "The noise floor: least spread of a step in training.", above=0, auto=True
    )
    final_noise_std: float | None = key(
        None, "Move the floor linearly to this; null: a third of an `auto` one.", above=0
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


# One ratio covers a whole chunk, so a batch counts chunks.
_ONE_RATIO = {"batch_size": 320, "target_kl": 0.1}


@dataclass
class FlowSettings(PolicySettings):
    denoises: ClassVar[bool] = True
    finetuning_defaults: ClassVar[dict[str, float]] = _ONE_RATIO

    flow_steps: int = key(4, "Euler steps per action.", low=1, high=1000)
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
        low, high = self.min_noise_std, self.max_noise_std
        fits = low < high if self.noise_std == AUTO else low < self.noise_std < high
        if self.learn_noise and not fits:
            raise _out_of_bounds(self, prefix)


def _out_of_bounds(bounds: Any, prefix: str) -> UserError:
    return UserError(
        f"{prefix}noise_std={bounds.noise_std} must lie between {prefix}min_noise_std="
        f"{bounds.min_noise_std} and {prefix}max_noise_std={bounds.max_noise_std}."
    )


def _learnable(levels: Sequence[float], bounds: Any) -> list[float]:
    low, high = bounds.min_noise_std, bounds.max_noise_std
    return [level for level in levels if low < level < high] or [(low + high) / 2]


# Demonstrations with a constant action would otherwise drive a deviation to zero.
MIN_STD = 0.005
_START_STD = "The deviation PPO starts from; null: as pretrained, or from scratch"


@dataclass
class GaussianSettings(PolicySettings):
    finetuning_defaults: ClassVar[dict[str, float]] = _ONE_RATIO

    covariance: Literal["learned", "fixed", "state", "full"] = key(
        "learned", "Diagonal and learned, fixed, a function of the state, or full.", fixed=True
    )
    noise_std: float | None = key(None, f"{_START_STD} 1 (0.2 if fixed).", low=MIN_STD, auto=True)

    @property
    def entropy_learns(self) -> bool:
        return self.covariance != "fixed"


@dataclass
class BoundedGaussianSettings(PolicySettings):
    # Its ratio averages over dimensions, so it moves far less than a Gaussian's does.
    finetuning_defaults: ClassVar[dict[str, float]] = {"clip_range": 0.02, "batch_size": 320}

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
            raise _out_of_bounds(self, prefix)


@dataclass
class MixtureSettings(PolicySettings):
    has_kl: ClassVar[bool] = False
    entropy_learns = False
    finetuning_defaults: ClassVar[dict[str, float]] = _ONE_RATIO

    n_modes: int = key(5, "Gaussian components.", low=1, fixed=True)
    noise_std: float | None = key(None, f"{_START_STD} 0.25.", low=MIN_STD, auto=True)


@dataclass
class CategoricalSettings(PolicySettings):
    discrete: ClassVar[bool] = True

    horizon_steps: int = key(1, "Actions in a chunk (Ta).", low=1, fixed=True)


@dataclass
class ImportedSettings(PolicySettings):
    finetuning_defaults: ClassVar[dict[str, float]] = _ONE_RATIO

    knot_spacing: int = key(
        1, "PPO corrects every so many steps of a chunk, and interpolates.", low=1, fixed=True
    )
    noise_std: float | None = key(
        None, "The deviation of PPO's correction at first; null: as it is.", low=MIN_STD, auto=True
    )


@dataclass
class ImportedDiscreteSettings(ImportedSettings):
    discrete: ClassVar[bool] = True


# Only import_policy makes these.
IMPORTED_SETTINGS: dict[str, type[PolicySettings]] = {
    "imported": ImportedSettings,
    "imported_discrete": ImportedDiscreteSettings,
}
POLICY_SETTINGS: dict[str, type[PolicySettings]] = {
    "diffusion": DiffusionSettings,
    "flow": FlowSettings,
    "gaussian": GaussianSettings,
    "bounded_gaussian": BoundedGaussianSettings,
    "gmm": MixtureSettings,
    "categorical": CategoricalSettings,
}


def policy_schema(raw: Any) -> type[PolicySettings]:
    kind = str(raw.get("kind", "diffusion")) if isinstance(raw, dict) else "diffusion"
    if schema := POLICY_SETTINGS.get(kind) or IMPORTED_SETTINGS.get(kind):
        return schema
    if "." not in kind:
        raise UserError(f"policy.kind cannot be {kind!r}. {suggest(kind, POLICY_SETTINGS)}")
    from .base import Policy

    return import_class(kind, Policy, "policy.kind").Settings


def as_stored(policy: dict[str, Any]) -> dict[str, Any]:
    """The `policy` section of a checkpoint or a run. The first release knew one DDIM spacing."""
    if policy.get("ddim_steps") and issubclass(policy_schema(policy), DiffusionSettings):
        return {"ddim_spacing": "leading", **policy}
    return policy
