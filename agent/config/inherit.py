"""What a job's config takes from the checkpoint that it starts from."""

import difflib
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from ...model.network.settings import NETWORK_SETTINGS, EncoderSettings, network_schema
from ...model.policy.settings import POLICY_SETTINGS, policy_schema
from ...util.checkpoint import find_checkpoint, read_robot_checkpoint
from ...util.errors import UserError, suggest
from ...util.schema import Raw
from .compose import ARCHITECTURE_SECTIONS, shipped_options
from .task import inherit_task

# Composes the user's overrides again, on top of the given group choices.
Recompose = Callable[[list[str]], Raw]

# These say which steps the fine-tuned copies of a network serve.
_FIXED_ONCE_FINETUNED = {"ft_denoising_steps", "ddim_steps", "freeze"}


def inherit(asked: Raw, path: str, recompose: Recompose, typed: set[str]) -> Raw:
    """Take the policy, and the task unless one was given, from the checkpoint.

    Their names also bring their tuned defaults, as if the user had typed them.
    """
    file = find_checkpoint(path)
    _refuse_typos(asked)
    stored = read_robot_checkpoint(file)
    architecture, finetuned = stored["policy"]["architecture"], stored["policy"]["finetuned"]
    if finetuned and (floor := architecture["policy"].get("final_noise_std")):
        architecture["policy"].update(noise_std=floor, final_noise_std=None)  # a spent schedule
    env = inherit_task(stored["env"], asked["env"], typed)
    raw = recompose(_groups(asked["job"], env, architecture["policy"]["kind"]))
    if env:
        raw["env"].update(env)
    _refuse_misfits(raw, architecture, finetuned, file)
    return raw | {name: {**architecture[name], **raw[name]} for name in ARCHITECTURE_SECTIONS}


def _groups(job: str, env: Raw | None, kind: str) -> list[str]:
    """The shipped group choices that stand for the checkpoint's task and kind of policy."""
    groups, is_shipped = [], kind in shipped_options("policy")
    if env and env["task"] in shipped_options("task"):
        groups.append(f"task={env['task']}")
    if job in ("finetune", "appo", "inspect") and is_shipped:
        groups.append(f"policy={kind}")
    if job == "appo":
        groups.append(f"start={kind if is_shipped else 'other'}")
    return groups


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
