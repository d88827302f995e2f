"""The rules that give each open key of pretrain a value, from a survey of the data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ...model.network.settings import MLPSettings, NetworkSettings
from ...model.policy.settings import DiffusionSettings
from ...model.spaces import Spaces
from ..run.open_keys import LONG_CHUNK
from .config import PretrainConfig
from .survey import Survey, has_relative_actions

# Shares of the actions' variance that the state leaves unexplained.
_VARIED, _AMBIGUOUS = 0.05, 0.35
_SWINGING = 1.25  # a roughness that independent actions do not reach
_WIDE_CHUNK, _VERY_WIDE_CHUNK = 32, 128  # numbers
_EPOCHS, _EPOCHS_IF_AMBIGUOUS, _FEWEST_BATCHES = 300, 400, 2000
_MOST_BATCHES, _MOST_BATCHES_IF_VARIED, _MOST_BATCHES_OF_IMAGES = 6000, 40_000, 8000


class Choice(NamedTuple):
    values: dict[str, Any]  # by config key
    reason: str


def choose(
    cfg: PretrainConfig, found: Survey, spaces: Spaces
) -> tuple[PretrainConfig, list[Choice]]:
    """Each rule sees what the earlier ones chose, and what the user gave."""
    choices = []
    for rule in (_chunk, _sampler, _size, _training):
        for values, reason in list(rule(cfg, found, spaces)):
            if taken := {name: x for name, x in values.items() if name in cfg.left_open}:
                cfg = with_values(cfg, taken)
                choices.append(Choice(taken, reason))
    return cfg, choices


def with_values(cfg: PretrainConfig, values: dict[str, Any]) -> PretrainConfig:
    for name, value in values.items():
        section, leaf = name.split(".")
        cfg = replace(cfg, **{section: replace(getattr(cfg, section), **{leaf: value})})
    return cfg


def _chunk(cfg: PretrainConfig, found: Survey, spaces: Spaces) -> Iterator[Choice]:
    given = has_relative_actions(spaces)
    if found.targets and not given:
        reason = "the actions are position commands, which are easier to learn as offsets"
        yield Choice({"dataset.relative_actions": found.targets}, reason)
    if found.targets or given:
        reason = (
            "the actions are position commands, which suit a long chunk. The policy sees two "
            "observations, so that it can infer velocities"
        )
        yield Choice({"policy.horizon_steps": LONG_CHUNK, "policy.cond_steps": 2}, reason)
    elif found.roughness > _SWINGING:
        reason = "the actions swing from each step to the next, as they do to keep a balance"
        yield Choice({"policy.horizon_steps": cfg.policy.act_steps or 1}, reason)


def _sampler(cfg: PretrainConfig, found: Survey, spaces: Spaces) -> Iterator[Choice]:
    policy, numbers = cfg.policy, cfg.policy.horizon_steps * spaces.action_dim
    if not isinstance(policy, DiffusionSettings):
        return
    is_mlp, left = isinstance(cfg.network, MLPSettings), found.unexplained
    if is_mlp and left is not None and left < _AMBIGUOUS:
        values: dict[str, Any] = {"policy.predict": "x0"}
        predicts_x0 = "policy.predict" in cfg.left_open or policy.predict == "x0"
        if predicts_x0 and not policy.ddim_steps and (policy.ft_denoising_steps or 0) <= 5:
            values["policy.denoising_steps"] = 5
        yield Choice(values, f"the actions look nearly unimodal ({_explains(left)})")
    elif numbers > _WIDE_CHUNK or (is_mlp and left is None):
        reason = f"for a chunk of {numbers} values, the noise is harder to learn than the chunk"
        yield Choice({"policy.predict": "x0"}, reason)
    elif is_mlp and left is not None:
        values = {"policy.predict": "noise", "policy.denoising_steps": 20}
        yield Choice(
            values, f"these suit actions that are hard to predict ({_explains(left, 'only ')})"
        )


def _size(cfg: PretrainConfig, found: Survey, spaces: Spaces) -> Iterator[Choice]:
    if not isinstance(cfg.network, MLPSettings) or cfg.network.widths:
        return
    numbers = cfg.policy.horizon_steps * spaces.action_dim
    if numbers > _VERY_WIDE_CHUNK:
        yield Choice({"network.width": 512, "network.depth": 3}, f"a chunk has {numbers} values")
    elif _is_varied(found):
        reason = "the actions are not a simple function of the observation, and need a deep MLP"
        yield Choice({"network.width": 256, "network.depth": 5}, reason)
    else:
        reason = "the actions are easy to predict, so a small network is enough"
        yield Choice({"network.width": 256, "network.depth": 3}, reason)


def _training(cfg: PretrainConfig, found: Survey, spaces: Spaces) -> Iterator[Choice]:
    size, most = (
        cfg.train.batch_size,
        _MOST_BATCHES_IF_VARIED if _is_varied(found) else _MOST_BATCHES,
    )
    if spaces.images:
        size = 64 if "train.batch_size" in cfg.left_open else size
        most = _MOST_BATCHES_OF_IMAGES
        yield Choice({"train.batch_size": size}, "images are costly")
    elif _is_small(cfg.network) and not cfg.train.lr_scheduler:
        yield Choice({"train.learning_rate": 2e-3}, "the usual rate for an MLP of this width")
    epochs = _EPOCHS_IF_AMBIGUOUS if (found.unexplained or 0) >= _AMBIGUOUS else _EPOCHS
    wanted = round(epochs * found.n_steps / size, -2)
    batches = min(max(wanted, _FEWEST_BATCHES), most)
    reason = f"about {batches * min(1, size / found.n_steps):,.0f} epochs"
    if batches != wanted:
        reason += f". This is the default {'maximum' if batches < wanted else 'minimum'} of batches"
    yield Choice({"train.n_batches": int(batches)}, reason)


def _is_small(network: NetworkSettings) -> bool:
    return isinstance(network, MLPSettings) and max(network.widths or [network.width]) <= 256


def _is_varied(found: Survey) -> bool:
    return found.unexplained is None or found.unexplained >= _VARIED


def _explains(left: float, only: str = "") -> str:
    return f"a quick regression on the state explains {only}{1 - left:.0%} of their variance"
