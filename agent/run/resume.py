"""The config of a run that is continued: what it had, and what may change."""

import copy
from collections.abc import Iterable
from dataclasses import asdict, fields
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ...model.policy.settings import as_stored
from ...util.errors import UserError
from ...util.schema import Raw, flatten, parse
from .config import JobConfig
from .default_limits import limits, settle_budgets
from .folder import RunFolder

# Where a run is carried out and where its files are, as opposed to what it learns.
_MACHINE = [
    "device",
    "base_device",
    "n_threads",
    "kernel",
    "env.n_workers",
    "env.step_timeout",
    "ray.*",
]
_INPUTS = ["dataset.path", "normalization_path", "prompts.path", "pretrain.path"]
_INCIDENTAL = [*_MACHINE, *_INPUTS, "dataset.cache_dir", "keep_checkpoints", "wandb", "wandb.*"]
_ADJUSTABLE = [
    "train.*",
    "objective.*",
    "agent.*",
    "kl.target",
    "kl.horizon",
    "n_episodes",
    "n_videos",
]
# The keys that `task=NAME` and its kin stand for.
_GROUPS = {
    "task": ["env.task"],
    "policy": ["policy.kind"],
    "network": ["network.kind"],
    "objective": ["objective.clip", "objective.kl_penalty"],
}


def run_to_resume(raw: Raw, typed: set[str]) -> RunFolder | None:
    """The folder that `resume` names, or None if the run starts afresh."""
    if (resume := raw.get("resume")) is None:
        return None
    logdir = Path(str(raw["logdir"])).expanduser()
    if resume == "auto":
        return RunFolder(logdir) if RunFolder(logdir).config.exists() else None
    path = Path(str(resume)).expanduser()
    if "logdir" in typed and logdir.resolve() != path.resolve():
        raise UserError(
            f"resume={resume} continues in that folder, so leave out logdir={logdir}. "
            "To branch off, copy the folder and resume the copy."
        )
    return RunFolder(path)


def stored_config(record: Raw, job: str, schema: type[JobConfig]) -> Raw:
    """The keys of a config.yaml, with the machine's own choices open again."""
    if record["job"] != job:
        raise UserError(f"That run's job is {record['job']}. Use `policytune {record['job']}`.")
    names = {field.name for field in fields(schema)}
    names -= {*record.get("automatic", ()), *schema.derived_keys}
    stored = {name: copy.deepcopy(value) for name, value in record.items() if name in names}
    if "policy" in stored:
        stored["policy"] = as_stored(stored["policy"])
    return stored


def with_typed_keys(stored: Raw, asked: Raw, typed: set[str]) -> Raw:
    """`stored`, changed only where the command line says so."""
    before = limits(stored)
    for name in sorted(name for key in typed for name in _GROUPS.get(key, [key])):
        *sections, leaf = name.split(".")
        source, target = asked, stored
        for part in sections:
            source = source.get(part) or {}
            target[part] = target.get(part) or {}
            target = target[part]
        if leaf in source:
            target[leaf] = source[leaf]
    untouched = {name for name, value in limits(stored).items() if value == before.get(name)}
    defaults = [name for name in stored["default_limits"] if name in untouched - typed]
    return settle_budgets(stored, defaults)


def changes(record: Raw, cfg: JobConfig) -> dict[str, list[Any]]:
    """Each key that differs from the run's config.yaml, with its old and new values."""
    stored = parse(type(cfg), stored_config(record, cfg.job, type(cfg)))
    old, new = (dict(flatten(asdict(config))) for config in (stored, cfg))
    ignored = {"logdir", "resume", "default_limits", "left_open", "overrides", *cfg.derived_keys}
    names = [name for name in {**old, **new} if name not in ignored]
    return {
        name: [old.get(name), new.get(name)] for name in names if old.get(name) != new.get(name)
    }


def refuse_what_cannot_change(record: Raw, cfg: JobConfig) -> None:
    refused = {
        name: values
        for name, values in changes(record, cfg).items()
        if name in cfg.fixed_on_resume or not _matches(name, _INCIDENTAL + _ADJUSTABLE)
    }
    if refused:
        raise UserError(
            f"The run in {cfg.logdir} cannot continue with {describe_changes(refused)}. "
            "Keep the old settings, or start a new run in another logdir."
        )


def is_incidental(name: str) -> bool:
    return _matches(name, _INCIDENTAL)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def describe_changes(changed: dict[str, list[Any]]) -> str:
    return ", ".join(f"{name}={new} (was {old})" for name, (old, new) in changed.items())
