"""What a reader finds in a file, and how it matches that with the task."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....model.network.encoder import Observations
from ....model.spaces import Spaces
from ....util.errors import UserError
from ...jobs.tool_configs import ImportPolicyConfig

# Entered around the call that plans. It gives the arguments that follow `obs`.
Sampling = AbstractContextManager[tuple[Tensor, ...]]


@dataclass
class Found:
    name: str  # for messages
    about: dict[str, Any]  # with `weights`, all that rebuilds the model
    weights: dict[str, Any]
    spaces: Spaces  # what it sees. A trial call settles the actions
    cond_steps: int
    # The policy as it runs without us, and what to call that. None if it cannot be run here.
    original: Callable[[Observations, Sampling], Any] | None
    original_name: str
    act_steps: int | None = None
    # The lowest and highest numbers [Do] that it met in training, by key, where the file says.
    ranges: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)


def offered(cfg: ImportPolicyConfig, task: Spaces) -> Spaces:
    """The part of the task that the policy may see."""
    return task.select(cfg.policy.obs_keys or list(task.obs), "policy.obs_keys")


def match_keys(
    wanted: list[str],
    cfg: ImportPolicyConfig,
    task: Spaces,
    aliases: Callable[[str], list[str]] = lambda key: [key],
) -> dict[str, str]:
    """The task's key for each of a policy's inputs. `aliases` gives a key's other names."""
    keys = list(offered(cfg, task).obs)
    if len(wanted) == len(keys) == 1:
        return {wanted[0]: keys[0]}
    matched = {}
    for name in wanted:
        if candidates := [key for key in keys if name in aliases(key)]:
            matched[name] = min(candidates, key=lambda key: aliases(key).index(name))
    if missing := [name for name in wanted if name not in matched]:
        has = ", ".join(f"{key} {task.obs[key]}" for key in keys)
        rules = ", ".join(f"{name}: {matched.get(name, 'KEY')}" for name in wanted)
        raise UserError(
            f"{cfg.checkpoint} takes the observations {missing}, and {cfg.env.name} gives only "
            f'{has}. Say what each is made of: "++env.obs_map={{{rules}}}"'
        )
    return matched


def wrong_shape(
    cfg: ImportPolicyConfig, name: str, shape: object, key: str, task: Spaces, fix: str = ""
) -> UserError:
    how = "crop or resize the image" if key in task.images else "cut and join the task's numbers"
    return UserError(
        f"{cfg.checkpoint} takes {name!r} with shape {shape}, and {key!r} of {cfg.env.name} has "
        f"shape {task.obs[key]}. Choose the task that it was trained for, or {how} with "
        f"env.obs_map.{fix}"
    )


def as_tensor(content: bytes) -> Tensor:
    """A file's bytes, in a form that a checkpoint can hold."""
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())
