"""Trial calls, which tell how an imported model samples, what it reads and what it returns."""

import math
from collections import UserDict
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....model.imported.frozen import Frozen
from ....model.imported.noise import find_noise_use
from ....model.imported.policy import ImportedPolicy
from ....model.network.encoder import Observations
from ....model.settings import Architecture
from ....model.spaces import Spaces
from ....model.transforms import Transforms, transforms_for
from ....util.errors import UserError
from ....util.schema import parse
from ...env.base import View
from ...jobs.tool_configs import ImportPolicyConfig
from ...policies.imported_scaling import open_envs
from .found import Found

_N_ROWS = 4
_MOST_KNOTS = 8  # in the executed part of a chunk
_CORRECTION = {"width": 128, "depth": 2, "residual": False}


def example_observations(found: Found, cfg: ImportPolicyConfig) -> Observations:
    """The starts of the task's episodes, or without a task random ones: [4, To, ...]."""
    spaces, history = found.spaces, found.cond_steps
    if cfg.env.name:
        envs, _ = open_envs(replace(cfg.env, n_envs=1), View(list(spaces.obs), history), 1)
        with closing(envs):
            starts = [envs.reset(np.arange(1), [seed]) for seed in range(_N_ROWS)]
        joined = {key: np.concatenate([start[key] for start in starts]) for key in spaces.obs}
        return {key: torch.from_numpy(x).nan_to_num(0, 0, 0) for key, x in joined.items()}
    rng, arrays = np.random.default_rng(cfg.seed), {}
    for key, shape in spaces.obs.items():
        low, high = found.ranges.get(key, (0, 256) if key in spaces.images else (-1, 1))
        values = rng.uniform(low, high, (_N_ROWS, history, math.prod(shape)))
        arrays[key] = values.astype(np.uint8 if key in spaces.images else np.float32)
    return {key: torch.from_numpy(x).unflatten(2, spaces.obs[key]) for key, x in arrays.items()}


@torch.no_grad()
def watch_sampling(frozen: Frozen, obs: Observations) -> None:
    """Set `frozen.noise`."""
    stated = getattr(frozen.model, "noise_shape", None)
    try:
        shape = None if stated is None else [int(size) for size in stated]
    except (TypeError, ValueError):
        raise UserError(
            f"The noise_shape of {frozen.name} must be one row's shape, such as (4, 2), but is "
            f"{stated!r}."
        ) from None

    def call(rows: int) -> None:
        noise = () if shape is None else (torch.ones(rows, *shape, device=frozen.device),)
        frozen.run(frozen.model, {key: x[:rows] for key, x in obs.items()}, *noise)

    frozen.noise = find_noise_use(call, shape, frozen.device)


def some_noise(frozen: Frozen, rows: int) -> Tensor | None:
    size = frozen.noise.size
    return torch.randn(rows, size, generator=torch.Generator().manual_seed(0)) if size else None


def keys_read(frozen: Frozen, obs: Observations) -> list[str]:
    """So that no camera is rendered, and no key asked of a robot, that the model never looks at."""
    read, noise = set(), some_noise(frozen, _N_ROWS)

    class Watched(UserDict[str, Tensor]):
        def __getitem__(self, key: str) -> Tensor:
            read.add(key)
            return self.data[key]

    def model(inputs: Observations, *arguments: Any) -> Any:
        return frozen.model(Watched(inputs), *arguments)

    with suppress(UserError), torch.no_grad():  # it may need a true dict, or a key's mere presence
        with frozen.noise.sampling(noise if noise is None else noise.to(frozen.device)) as rest:
            frozen.run(model, obs, *rest)
        fewer = {key: x for key, x in obs.items() if key in read}
        if fewer and frozen(fewer, noise).equal(frozen(obs, noise)):
            return list(fewer)
    return list(obs)


def new_policy(
    frozen: Frozen, found: Found, chunks: Tensor, cfg: ImportPolicyConfig, task: Spaces | None
) -> ImportedPolicy:
    """`chunks` [B, Ta, Da] came from a trial call."""
    (_, horizon, action_dim), asked = chunks.shape, cfg.policy
    spaces = _with_actions(found.spaces, chunks, frozen.name, cfg, task)
    act_steps = asked.act_steps or min(found.act_steps or horizon, horizon)
    if act_steps > horizon or asked.horizon_steps not in (None, horizon):
        name = "act_steps" if act_steps > horizon else "horizon_steps"
        raise UserError(
            f"policy.{name}={getattr(asked, name)}, but {frozen.name} gives chunks of {horizon} "
            f"actions, each of size {action_dim}. Leave it out."
        )
    if task:
        Transforms(replace(task, transforms=cfg.env.transforms))  # refuses a mistyped key
        spaces = replace(spaces, transforms=transforms_for(cfg.env.transforms, spaces))
    settings = {
        "kind": "imported_discrete" if spaces.n_choices else "imported",
        "cond_steps": found.cond_steps,
        "horizon_steps": horizon,
        "act_steps": act_steps,
        "obs_keys": list(spaces.obs),
        "knot_spacing": max(1, math.ceil((act_steps - 1) / (_MOST_KNOTS - 1))),
    }
    architecture = parse(Architecture, {"policy": settings, "network": _CORRECTION})
    return ImportedPolicy(spaces, architecture, frozen).eval()


def _with_actions(
    spaces: Spaces, chunks: Tensor, name: str, cfg: ImportPolicyConfig, task: Spaces | None
) -> Spaces:
    discrete, size = not chunks.is_floating_point(), chunks.shape[2]
    if task is None:
        if discrete and not spaces.n_choices:
            raise UserError(f"{name} gives whole numbers. Add a task, which says what they choose.")
        return spaces if discrete else replace(spaces, action_shape=spaces.action_shape or [size])
    if discrete != (task.n_choices is not None):
        kinds = "continuous", "discrete"
        problem = f"its actions are {kinds[discrete]}, and the task's are {kinds[not discrete]}"
    elif size != task.action_dim:
        problem = (
            f"it returns chunks [Ta, Da] of shape {list(chunks.shape[1:])}, so its actions have "
            f"size {size}, and the task's have size {task.action_dim}"
        )
    elif not (problem := spaces.mismatch(task) or ""):
        return replace(spaces, n_choices=task.n_choices)
    raise UserError(
        f"{name} does not fit {cfg.env.name}: {problem}. Choose the task that it was trained for, "
        "or adapt the task's actions with env.wrappers."
    )
