"""The parts of a task that a checkpoint or a dataset supplies."""

import math
from dataclasses import replace

from ...util.errors import UserError
from ...util.imports import import_name
from ...util.schema import Raw
from ..dataset.config import DatasetConfig
from ..env.config import TASK_KEYS, EnvConfig
from ..env.robosuite_task import ROBOSUITE, merge_kwargs, robosuite_limit, with_controller_for

# Each with the keyword that chooses one of its tasks.
_SUITES = {ROBOSUITE: "env_name"} | {
    f"policytune/{name}-v0": "task" for name in ("MetaWorld", "ManiSkill", "EnvPool", "IsaacLab")
}


def names_task(env: Raw) -> bool:
    return bool(env["name"] or env["_target_"])


def inherit_task(stored: Raw | None, asked: Raw, typed: set[str]) -> Raw | None:
    """A checkpoint's task under what the user asked for, or None if they named another."""
    if not stored:
        return None
    kwargs = merge_kwargs(stored["kwargs"], asked["kwargs"])
    if asked["name"] == stored["name"] and _is_open(asked["name"], asked["kwargs"]):
        return {**{name: asked[name] for name in TASK_KEYS}, "kwargs": kwargs}
    if asked["name"] or asked["_target_"] not in (None, stored.get("_target_")):
        return None
    refuse_function(stored.get("_target_"), trusted=bool(asked["_target_"]))
    given = {name: asked[name] for name in TASK_KEYS if asked[name] or f"env.{name}" in typed}
    kept = {name: stored[name] for name in TASK_KEYS if name in stored}
    return {**kept, **given, "task": stored["task"], "kwargs": kwargs}


def refuse_function(path: str | None, trusted: bool) -> None:
    """A checkpoint that could name any function and its arguments could run anything."""
    if path and not trusted and not isinstance(import_name(path, "env._target_"), type):
        raise UserError(
            f"The checkpoint's environment is made by the function {path}, and a checkpoint may "
            f"only name classes. If you trust it and its env.kwargs, add env._target_={path}"
        )


def _is_open(name: str | None, kwargs: Raw) -> bool:
    """Whether it names a suite, and not yet one of its tasks."""
    return name in _SUITES and _SUITES[name] not in kwargs


def complete_task(env: EnvConfig, dataset: DatasetConfig) -> EnvConfig:
    """Build robosuite as the dataset says. The arguments join `env.kwargs`, and so checkpoints."""
    if env.name != ROBOSUITE or not dataset.path:
        return env
    env = _follow_file(env, dataset.path)
    return replace(env, kwargs=with_controller_for(dataset.action_keys or (), env.kwargs))


def _follow_file(env: EnvConfig, path: str | list[str]) -> EnvConfig:
    from ..dataset.robomimic import read_env_args  # late, since h5py is slow to import

    recorded = read_env_args(path)
    if not recorded or not isinstance(recorded.get("env_kwargs"), dict):
        return env  # the simulator says what it lacks
    # Files from before robomimic stated the version are older than 1.5.
    made_by = {
        "env_name": recorded.get("env_name"),
        "env_version": recorded.get("env_version") or "1.4",
    }
    if _is_open(env.name, env.kwargs):
        env = replace(env, kwargs=merge_kwargs({**recorded["env_kwargs"], **made_by}, env.kwargs))
        limit = env.max_episode_steps or _limit_for_data(env.kwargs["env_name"], path)
        if limit != robosuite_limit(env.kwargs["env_name"]):
            return replace(env, max_episode_steps=limit)
    elif env.kwargs["env_name"] == made_by["env_name"]:  # the version says what `object` holds
        return replace(env, kwargs={**made_by, **env.kwargs})
    return env


def _limit_for_data(env_name: str, path: str | list[str]) -> int:
    """robomimic's limit, or else one within which nine demonstrations in ten end."""
    from ..dataset.read import open_dataset

    with open_dataset(path) as source:
        multi_human = any(name.startswith(("better", "okay", "worse")) for name in source.masks)
        lengths = sorted(source.lengths.tolist()) or [0]
    needed = lengths[math.ceil(0.9 * len(lengths)) - 1]
    return max(robosuite_limit(env_name, multi_human), 100 * math.ceil(needed / 100))
