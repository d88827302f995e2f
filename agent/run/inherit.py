"""What a job's config takes from the checkpoint that it starts from."""

import difflib
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from ...cfg import shipped_options
from ...model.network.settings import NETWORK_SETTINGS, EncoderSettings, network_schema
from ...model.policy.settings import POLICY_SETTINGS, as_stored, policy_schema
from ...model.settings import Architecture
from ...util.checkpoint import find_checkpoint, read_robot_checkpoint
from ...util.errors import UserError, suggest
from ...util.schema import Raw, flatten, parse
from ..env.config import TASK_KEYS
from .config import JobSpec
from .task import inherit_task, names_task

# Composes the user's overrides again, on top of the given group choices.
Recompose = Callable[[list[str]], Raw]

# Their keys depend on a kind that a checkpoint may decide, so they hold only what was asked for.
ARCHITECTURE_SECTIONS = ("policy", "network", "encoder")
# These say which steps the fine-tuned copies of a network serve.
_FIXED_ONCE_FINETUNED = {"ft_denoising_steps", "ddim_steps", "ddim_spacing", "freeze"}
# Policies in one task may differ in these: they say how each sees it, or only name it.
_VIEW_KEYS = ("task", "obs_map", "transforms")


def inherit(spec: JobSpec, asked: Raw, path: str, recompose: Recompose, typed: set[str]) -> Raw:
    """Take the policy, and the task unless one was given, from the checkpoint.

    They also bring their tuned defaults, as if the user had typed their names.
    """
    file = find_checkpoint(path)
    _refuse_typos(asked)
    stored = read_robot_checkpoint(file)
    architecture, finetuned = stored["policy"]["architecture"], stored["policy"]["finetuned"]
    policy = architecture["policy"] = as_stored(architecture["policy"])
    if finetuned and (floor := policy.get("final_noise_std")):
        policy.update(noise_std=floor, final_noise_std=None)  # a spent schedule
    raw = _with_defaults(spec, asked, stored["env"], policy, recompose, typed)
    _refuse_misfits(raw, architecture, finetuned, file)
    if raw["policy"].get("ddim_steps", policy.get("ddim_steps")) != policy.get("ddim_steps"):
        policy.pop("ddim_spacing", None)  # it belonged to the stored number of steps
    return raw | {name: architecture[name] | raw[name] for name in ARCHITECTURE_SECTIONS}


def inherit_each(
    spec: JobSpec, asked: Raw, paths: list[str], recompose: Recompose, typed: set[str]
) -> Raw:
    """The first checkpoint's config, with what every one of them inherits under `listed`.

    One that was stored without a task takes that of the others.
    """
    each = [inherit(spec, asked, path, recompose, typed) for path in paths]
    tasks = {path: raw["env"] for path, raw in zip(paths, each, strict=True)}
    if tasks := {path: env for path, env in tasks.items() if names_task(env)}:
        _refuse_different_tasks(tasks)
        shared = next(iter(tasks.values()))
        each = [raw if names_task(raw["env"]) else raw | {"env": shared} for raw in each]
    listed = [{name: raw[name] for name in (*ARCHITECTURE_SECTIONS, "env")} for raw in each]
    for path, own in zip(paths, listed, strict=True):
        try:
            parse(Architecture, {name: own[name] for name in ARCHITECTURE_SECTIONS})
        except UserError as error:  # a typed key must suit them all
            raise UserError(f"{path}: {error}") from error
    return each[0] | {"listed": listed}


def _refuse_different_tasks(tasks: dict[str, Raw]) -> None:
    (first, ours), *others = (
        (path, dict(flatten({key: env[key] for key in TASK_KEYS if key not in _VIEW_KEYS})))
        for path, env in tasks.items()
    )
    for path, theirs in others:
        for key in ours | theirs:
            if ours.get(key) != theirs.get(key):
                fix = "task=NAME" if key in ("name", "_target_") else f"env.{key}=VALUE"
                raise UserError(
                    f"{first} and {path} were stored with different tasks: env.{key} is "
                    f"{ours.get(key)} in one and {theirs.get(key)} in the other. "
                    f"Say which to compare them in, with {fix}."
                )


def inherit_again(
    spec: JobSpec, asked: Raw, stored: Raw, recompose: Recompose, typed: set[str]
) -> Raw:
    """The same for a run that continues. Its `stored` config has all that its base gave it."""
    task = {name: value for name, value in stored["env"].items() if name in TASK_KEYS}
    raw = _with_defaults(spec, asked, task, stored["policy"], recompose, typed)
    return raw | {name: stored[name] | raw[name] for name in ARCHITECTURE_SECTIONS}


def _with_defaults(
    spec: JobSpec, asked: Raw, task: Raw | None, policy: Raw, recompose: Recompose, typed: set[str]
) -> Raw:
    env, groups = inherit_task(task, asked["env"], typed), list(spec.inherited_groups)
    if env and env["task"] in shipped_options("task"):
        groups.append(f"task={env['task']}")
    raw = recompose(groups)
    if env:
        raw["env"].update(env)
    return spec.schema.with_policy_defaults(raw, policy)


def _refuse_typos(asked: Raw) -> None:
    """Reading the checkpoint takes torch's seconds, and a near miss need not wait for them.

    Any other unknown key may belong to a user's own policy, and is judged afterwards.
    """
    families: list[Any] = [POLICY_SETTINGS.values(), NETWORK_SETTINGS.values(), [EncoderSettings]]
    for name, family in zip(ARCHITECTURE_SECTIONS, families, strict=True):
        if "kind" in asked[name]:
            continue
        known = {field.name for schema in family for field in fields(schema)}
        for key in asked[name].keys() - known:
            if difflib.get_close_matches(key, known, cutoff=0.85):
                raise UserError(f"Unknown key {name}.{key}. {suggest(key, known, f'{name}.')}")


def _refuse_misfits(raw: Raw, architecture: Raw, finetuned: bool, file: Path) -> None:
    """Refuse a change to a key that the checkpoint's weights depend on."""
    schemas: list[type] = [
        policy_schema(architecture["policy"]),
        network_schema(architecture["network"]),
        EncoderSettings,
    ]
    for name, schema in zip(ARCHITECTURE_SECTIONS, schemas, strict=True):
        fixed = {field.name for field in fields(schema) if field.metadata.get("fixed")}
        if finetuned:
            fixed |= _FIXED_ONCE_FINETUNED
        for key, value in raw[name].items():
            if key in fixed and (has := architecture[name].get(key, value)) != value:
                raise UserError(
                    f"{name}.{key}={value} does not fit {file}, which was trained with {has}. "
                    "Leave it out, or pretrain again with it."
                )
