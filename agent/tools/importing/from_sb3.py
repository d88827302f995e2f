"""A Stable-Baselines3 zip, with the statistics of its `VecNormalize`."""

import importlib
import math
import zipfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces as gym_spaces
from torch import Tensor

from ....model.network.encoder import Observations
from ....model.spaces import Spaces
from ....util.console import say
from ....util.errors import UserError, first_line
from ...jobs.tool_configs import ImportPolicyConfig
from .found import Found, Sampling, match_keys, wrong_shape
from .sb3_file import WAY_OUT, SB3File, Space, class_name, read_zip

_USUAL_SPREAD = 5  # deviations from the mean, within which its training observations lay


class Family(NamedTuple):
    """Algorithms whose policies act alike."""

    parts: tuple[str, ...]  # the modules that an observation passes, in order
    activation: str  # unless `policy_kwargs` names another
    squashes: bool
    library_class: str


_SAC = Family(("actor.latent_pi", "actor.mu"), "ReLU", True, "sac.policies.SACPolicy")
_ACTOR_CRITIC = Family(
    ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"),
    "Tanh",
    False,
    "common.policies.ActorCriticPolicy",
)
_FAMILIES = {
    "stable_baselines3.common.policies": _ACTOR_CRITIC,
    "stable_baselines3.sac.policies": _SAC,
    "sb3_contrib.tqc.policies": _SAC,
    "stable_baselines3.td3.policies": Family(("actor.mu",), "ReLU", True, "td3.policies.TD3Policy"),
    "stable_baselines3.dqn.policies": Family(
        ("q_net.q_net",), "ReLU", False, "dqn.policies.DQNPolicy"
    ),
}

Statistics = tuple[np.ndarray, np.ndarray, np.ndarray]  # the mean, deviation and clip, each [Do]


def read_sb3(path: Path, cfg: ImportPolicyConfig, task: Spaces | None) -> Found:
    file = read_zip(path)
    family, activation = _family(file, path)
    if cfg.policy.cond_steps not in (None, 1):
        raise UserError(f"{path} sees one observation at a time. Leave policy.cond_steps out.")
    layers = [
        name.removesuffix(".weight")
        for part in family.parts
        for name in file.weights
        if name.startswith(f"{part}.") and name.endswith(".weight")
    ]
    n_inputs, actions = sum(space.size for space in file.obs.values()), file.actions
    if not layers or any(file.weights[f"{name}.weight"].ndim != 2 for name in layers):
        raise UserError(f"The network in {path} is not a plain MLP. {WAY_OUT}")
    if (takes := file.weights[f"{layers[0]}.weight"].shape[1]) != n_inputs:
        raise UserError(f"{path} observes {n_inputs} numbers, and its MLP takes {takes}. {WAY_OUT}")
    spaces, keys = _spaces(file, cfg, task)
    statistics = _statistics(file, cfg, path)
    joined = [np.concatenate(column) for column in zip(*statistics.values(), strict=True)]
    bounds = [np.zeros(0) if bound is None else bound for bound in (actions.low, actions.high)]
    arrays = zip(("mean", "std", "limit", "low", "high"), joined + bounds, strict=True)
    weights = {name: torch.from_numpy(array).float() for name, array in arrays}
    for index, name in enumerate(layers):
        weights |= {f"layers.{index}.{x}": file.weights[f"{name}.{x}"] for x in ("weight", "bias")}
    clips_mean = family is _SAC and file.use_sde
    about = {
        "keys": list(keys.values()),
        "n_layers": len(layers),
        "activation": activation,
        "n_choices": actions.n_choices,
        "clip_mean": max(float(file.options.get("clip_mean", 2.0)), 0.0) if clips_mean else 0.0,
        "squash": family.squashes or bool(file.options.get("squash_output")),
    }

    def original(obs: Observations, sampling: Sampling) -> Tensor:
        seen = {name: obs[key][:, -1].flatten(1).cpu().numpy() for name, key in keys.items()}
        return _predict(file, family, about, layers, statistics, seen)

    ranges = {
        keys[name]: (mean - _USUAL_SPREAD * std, mean + _USUAL_SPREAD * std)
        for name, (mean, std, limit) in statistics.items()
        if np.isfinite(limit).all()
    }
    has_library = find_spec("stable_baselines3") is not None
    name = "Stable-Baselines3's predict" + ("" if has_library else ' (pip install ".[sb3]")')
    reference = original if has_library else None
    return Found(path.name, about, weights, spaces, 1, reference, name, ranges=ranges)


def _family(file: SB3File, path: Path) -> tuple[Family, str]:
    """Also the name of its activation in `torch.nn`."""
    if (family := _FAMILIES.get(file.module)) is None:
        raise UserError(
            f"The policy in {path} comes from {file.module}, and only those of PPO, A2C, TRPO, "
            f"SAC, TQC, TD3, DDPG and DQN can be read. {WAY_OUT}"
        )
    extractor = class_name(file.options.get("features_extractor_class", ""))
    flattens = not extractor or extractor.startswith("stable_baselines3.")
    if not flattens or any("features_extractor" in name for name in file.weights):
        raise UserError(f"The policy in {path} has a CNN, or an extractor of its own. {WAY_OUT}")
    activation = class_name(file.options.get("activation_fn", ""))
    if activation and not activation.startswith("torch.nn.modules.activation."):
        raise UserError(f"The activation of {path}, {activation}, is not torch's. {WAY_OUT}")
    return family, activation.rpartition(".")[2] or family.activation


def _spaces(
    file: SB3File, cfg: ImportPolicyConfig, task: Spaces | None
) -> tuple[Spaces, dict[str, str]]:
    """What it sees and does, and the key of each of its observations."""
    names = {name: name or "state" for name in file.obs}
    shapes = {name: [x.size] if x.n_choices else x.shape or [1] for name, x in file.obs.items()}
    if task is None:
        actions = file.actions
        low, high = (None if x is None else x.tolist() for x in (actions.low, actions.high))
        one_hot = {
            names[name]: [[0, count] for count in space.n_choices]
            for name, space in file.obs.items()
            if space.n_choices
        }
        obs = {names[name]: shape for name, shape in shapes.items()}
        return Spaces(obs, actions.shape, [], one_hot, actions.n_choices, low, high), names
    matched = match_keys(list(names.values()), cfg, task)
    keys = {name: matched[own] for name, own in names.items()}
    for name, key in keys.items():
        if key in task.images:
            raise UserError(f"{cfg.checkpoint} takes the image {key!r}. {WAY_OUT}")
        if shapes[name] != task.obs[key]:
            raise wrong_shape(cfg, names[name], shapes[name], key, task)
    return replace(task.select(list(keys.values()), ""), n_choices=file.actions.n_choices), keys


def _statistics(file: SB3File, cfg: ImportPolicyConfig, path: Path) -> dict[str, Statistics]:
    """For each observation. One that was not normalised gets those that change nothing."""
    statistics: dict[str, Statistics] = {
        name: (np.zeros(space.size), np.ones(space.size), np.full(space.size, np.inf))
        for name, space in file.obs.items()
    }
    prefixes = {name: f"{name}/" if name else "" for name in file.obs}
    how = (
        "That is a pickle, which is never loaded here, since it can run code. Where you trust it, "
        "save its numbers with np.savez, as docs/import.md shows, and add "
        "normalization_path=stats.npz."
    )
    if (given := cfg.normalization_path) is None:
        beside = [*path.parent.glob("vec*normalize.pkl"), *path.with_suffix("").glob("vec*.pkl")]
        if file.normalized or beside:
            raise UserError(
                f"{path} was trained behind a VecNormalize, whose statistics are in "
                f"{beside[0] if beside else 'a file of its own'}. {how} If it left the "
                "observations alone, add normalization_path=none."
            )
        if file.normalized is None:
            say(
                f"{path} does not record whether the policy was trained with VecNormalize. "
                "If it was, set normalization_path to the saved statistics."
            )
    if given in (None, "none"):
        return statistics
    source = Path(str(given)).expanduser()
    if not source.is_file():
        raise UserError(f"normalization_path={given} is not a file. Check it, from {Path.cwd()}.")
    if not zipfile.is_zipfile(source):
        raise UserError(
            f"normalization_path={given} is not an npz. Is it VecNormalize's own? {how}"
        )
    try:
        with np.load(source, allow_pickle=False) as stored:
            arrays = {name: stored[name].astype(np.float64) for name in stored.files}
        epsilon, clip = float(arrays.get("epsilon", 1e-8)), float(arrays.get("clip_obs", 10))
    except (ValueError, TypeError, AttributeError, zipfile.BadZipFile) as error:
        raise UserError(f"{given} must hold only numbers: {first_line(error)}.") from error
    known = [name for name, prefix in prefixes.items() if f"{prefix}mean" in arrays]
    for name in known or file.obs:
        size, wanted = file.obs[name].size, [prefixes[name] + part for part in ("mean", "var")]
        if any(part not in arrays or arrays[part].size != size for part in wanted):
            has = {part: list(x.shape) for part, x in arrays.items()}
            raise UserError(f"{given} must hold {wanted}, of {size} numbers each, but has {has}.")
        mean, variance = (arrays[part].ravel() for part in wanted)
        statistics[name] = mean, np.sqrt(variance + epsilon), np.full(size, clip)
    return statistics


def _predict(
    file: SB3File,
    family: Family,
    about: dict[str, Any],
    layers: list[str],
    statistics: dict[str, Statistics],
    seen: dict[str, np.ndarray],
) -> Tensor:
    """The actions [B, Da] of Stable-Baselines3's own class, built as the file describes it."""
    module, _, name = f"stable_baselines3.{family.library_class}".rpartition(".")
    passed = ("squash_output", "clip_mean", "full_std")
    options = {option: file.options[option] for option in passed if option in file.options}
    inputs = [
        ((seen[key] - mean) / std).clip(-limit, limit)
        for key, (mean, std, limit) in statistics.items()
    ]
    flat = np.concatenate(inputs, 1).astype(np.float32)
    policy = getattr(importlib.import_module(module), name)(
        gym_spaces.Box(-math.inf, math.inf, flat.shape[1:]),
        _gym_space(file.actions),
        lambda progress: 0.0,
        net_arch=[len(file.weights[f"{layer}.bias"]) for layer in layers[:-1]],
        activation_fn=getattr(torch.nn, about["activation"]),
        **options,
        **({"use_sde": True} if file.use_sde else {}),
    )
    # By order, since older versions named the layers differently.
    own = [x for name, x in policy.state_dict().items() if name.startswith(family.parts)]
    stored = [file.weights[f"{layer}.{part}"] for layer in layers for part in ("weight", "bias")]
    for target, value in zip(own, stored, strict=True):
        target.copy_(value)
    return torch.from_numpy(policy.predict(flat, deterministic=True)[0]).reshape(len(flat), -1)


def _gym_space(space: Space) -> gym_spaces.Space[Any]:
    if space.low is not None and space.high is not None:
        return gym_spaces.Box(space.low, space.high)
    counts: Any = space.n_choices
    return gym_spaces.MultiDiscrete(counts) if space.shape else gym_spaces.Discrete(counts[0])
