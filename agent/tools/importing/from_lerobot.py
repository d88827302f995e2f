"""A LeRobot `pretrained_model` folder, or its name on the hub."""

import importlib
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....model.imported.lerobot import (
    FILES,
    POLICY,
    Pipeline,
    import_lerobot,
    lerobot_names,
    read_config,
    read_processors,
)
from ....model.network.encoder import Observations
from ....model.spaces import Spaces, channels_first
from ....util.console import say
from ....util.errors import UserError, first_line, raise_if_out_of_memory
from ...jobs.tool_configs import ImportPolicyConfig
from ...policies.deploy import blank_observations
from .found import Found, Sampling, as_tensor, match_keys, wrong_shape

_PLACES = ("", "pretrained_model", "checkpoints/last/pretrained_model")
# The weights are taken from the loaded policy, and acting needs none of the rest.
_LEFT_OUT = ["model*.safetensors*", "train_config.json", ".*", "*.md", "*.mp4", "*.gif", "*.png"]


def download(name: str) -> Path:
    import_lerobot("configs")  # a missing package is told before any download
    say(f"Fetching {name} from the Hugging Face hub")
    try:
        hub = importlib.import_module("huggingface_hub")
        return Path(hub.snapshot_download(name, ignore_patterns=["*.mp4", "*.gif"]))
    except Exception as error:  # it has a type for each way of failing
        raise UserError(
            f"checkpoint={name} is not a path from {Path.cwd()}, and the hub did not give it: "
            f"{first_line(error)}. Check the name, your connection and `hf auth login`."
        ) from error


def read_lerobot(path: Path, cfg: ImportPolicyConfig, task: Spaces | None) -> Found:
    folder = _model_folder(path)
    factory = import_lerobot("policies.factory")
    try:
        config = read_config(folder)
        policy_class = factory.get_policy_class(config.type)
        policy = policy_class.from_pretrained(folder, config=config, strict=True)
        before, after = read_processors(config, folder, torch.device("cpu"))
    except Exception as error:
        raise_if_out_of_memory(error, folder)
        reason = " ".join(str(error).split())[:400].rstrip(". ")
        raise UserError(
            f"LeRobot cannot load {cfg.checkpoint}: {reason}. It must open in lerobot-eval, here, "
            "without trust_remote_code."
        ) from error
    if cfg.policy.cond_steps not in (None, config.n_obs_steps):
        raise UserError(
            f"policy.cond_steps={cfg.policy.cond_steps}, but {cfg.checkpoint} was trained with "
            f"n_obs_steps={config.n_obs_steps}. Leave it out."
        )
    spaces, names = _spaces(config, cfg, task)
    about: dict[str, Any] = {"names": names, "instruction": cfg.instruction or ""}
    about["by_steps"] = not _plans_at_once(Pipeline(before, policy, after, about), spaces)
    weights = {POLICY + name: x for name, x in policy.state_dict().items()}
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        name = file.relative_to(folder).as_posix()
        if not any(fnmatch(name, pattern) for pattern in _LEFT_OUT):
            weights[FILES + name] = as_tensor(file.read_bytes())
    act_steps = getattr(config, "n_action_steps", None)

    def original(obs: Observations, sampling: Sampling) -> Tensor:
        device = next(iter(obs.values())).device
        first, last = read_processors(config, folder, device)
        return _in_own_loop(Pipeline(first, policy.to(device), last, about), obs, sampling)

    return Found(
        f"LeRobot's {config.type} policy",
        about,
        weights,
        spaces,
        config.n_obs_steps,
        original,
        "LeRobot's select_action",
        act_steps,
        _ranges(before, names, spaces),
    )


def _model_folder(path: Path) -> Path:
    for folder in (path / place for place in _PLACES):
        if (folder / "policy_preprocessor.json").exists():
            return folder
        if (folder / "config.json").exists():
            raise UserError(
                f"{folder} has no policy_preprocessor.json. If LeRobot wrote it before version "
                "0.4, convert it with: python -m lerobot.processor.migrate_policy_normalization "
                f"--pretrained-path {folder}"
            )
    if (path / "checkpoint" / "last.pt").exists():
        raise UserError(f"{path} is a policytune run already. Give it to any job as it is.")
    raise UserError(
        f"{path} is a folder, and not LeRobot's pretrained_model: it has no config.json. Give that "
        "folder, or a file of weights, an ONNX file or a Stable-Baselines3 zip."
    )


def _spaces(
    config: Any, cfg: ImportPolicyConfig, task: Spaces | None
) -> tuple[Spaces, dict[str, str]]:
    """What it sees, and LeRobot's name for each key. Its images are [C, H, W]."""
    features = config.input_features.items()
    shapes = {name: list(x.shape) for name, x in features if ".empty_camera_" not in name}
    images = [name for name in shapes if name in config.image_features]
    if task is None:
        obs = {name: x[1:] + x[:1] if name in images else x for name, x in shapes.items()}
        return Spaces(obs, [], images), {name: name for name in shapes}
    keys = match_keys(list(shapes), cfg, task, lerobot_names)
    for name, key in keys.items():
        has = task.obs[key]
        if (name in images) != (key in task.images):
            kinds = "an image", "numbers"
            raise UserError(
                f"{cfg.checkpoint} takes {name!r} as {kinds[name not in images]}, and {key!r} of "
                f"{cfg.env.name} is {kinds[name in images]}. A task's images must be uint8, from 0 "
                "to 255. Convert it with env.wrappers, or choose another key with env.obs_map."
            )
        if name in images and not channels_first(has):
            has = has[2:] + has[:2]
        if has != shapes[name]:
            shape = f"{shapes[name]} (channels, height, width)" if name in images else shapes[name]
            raise wrong_shape(cfg, name, shape, key, task)
    return task.select(list(keys.values()), ""), {key: name for name, key in keys.items()}


def _ranges(
    preprocessor: Any, names: dict[str, str], spaces: Spaces
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    ranges = {}
    for step in preprocessor.steps:
        for key, name in names.items():
            stats = (getattr(step, "stats", None) or {}).get(name, {})
            if key not in spaces.images and {"min", "max"} <= stats.keys():
                ranges[key] = np.ravel(stats["min"]), np.ravel(stats["max"])
    return ranges


def _plans_at_once(pipeline: Pipeline, spaces: Spaces) -> bool:
    """Some policies plan only from the queues that `select_action` fills, which is slower."""
    obs = blank_observations(spaces, 2, pipeline.policy.config.n_obs_steps)
    try:
        pipeline.reset()
        pipeline.plan_at_once(obs)
    except Exception:
        return False
    return True


def _in_own_loop(pipeline: Pipeline, obs: Observations, sampling: Sampling) -> Tensor:
    """Another observation comes first, so that a policy that remembers its chunks shows it."""
    pipeline.reset()
    pipeline.show({key: x.roll(1, 0) for key, x in obs.items()}, [0])
    earlier, by_steps = range(pipeline.policy.config.n_obs_steps - 1), pipeline.about["by_steps"]
    pipeline.show(obs, () if by_steps else earlier)
    with sampling:  # around the same calls as in the import
        pipeline.show(obs, earlier if by_steps else ())
        return pipeline.plan_by_steps(obs)
