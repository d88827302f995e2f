"""Hydra's side of the config: what it must know of us, and its errors in plain words."""

import json
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import (
    ConfigCompositionException,
    HydraException,
    MissingConfigException,
    OverrideParseException,
)
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..agent.finetune.config import PPOTrainConfig
from ..agent.jobs.table import JOBS
from ..agent.run.default_limits import limits, settle_budgets
from ..agent.run.inherit import ARCHITECTURE_SECTIONS
from ..agent.run.open_keys import MARKED
from ..agent.run.policy_defaults import POLICY_DEFAULTS
from ..cfg import CONFIG_FOLDER, shipped_options
from ..util.errors import UserError, first_line, suggest
from ..util.schema import Raw, flatten
from .config_files import reading_our_way
from .text_values import quote_text

CONFIG_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError)

_PLUGINS = (
    "hydra/launcher=joblib",
    "hydra/launcher=submitit_local",
    "hydra/launcher=submitit_slurm",
    "hydra/sweeper=optuna",
)


def register(config_name: str) -> None:
    """Give Hydra the job's defaults, which live in its schema, and our resolvers.

    Hydra copies all that it holds each time that it composes, so it gets the other jobs' only for
    a user's own config, which may build on any.
    """
    for job in [config_name] if config_name in JOBS else JOBS:
        defaults = asdict(usual := JOBS[job].schema())
        defaults.update({name: {} for name in ARCHITECTURE_SECTIONS if name in defaults}, job=job)
        del defaults["default_limits"], defaults["overrides"]
        defaults.pop("left_open", None)
        if section := usual.pretraining_section:
            _mark(defaults, "by_data", [f"{section}.{name}" for name in MARKED])
        _mark(defaults, "default", limits(defaults))
        if isinstance(getattr(usual, "train", None), PPOTrainConfig):
            _mark(defaults, "by_policy", [f"{at}.{name}" for name, at in POLICY_DEFAULTS.items()])
        ConfigStore.instance().store(job, defaults, group="schema", package="_global_")
    for mark in ("default", "by_policy", "by_data"):
        OmegaConf.register_new_resolver(mark, lambda value: value, replace=True)
    OmegaConf.register_new_resolver("new_logdir", _new_logdir, replace=True, use_cache=True)
    OmegaConf.register_new_resolver(
        "shipped", lambda name: str(CONFIG_FOLDER / "data" / name), replace=True
    )


def _mark(config: Raw, mark: str, names: Iterable[str]) -> None:
    """Write these keys as `${mark:value}`, so that any value laid over one counts as given."""
    for section, leaf in (name.split(".") for name in names):
        config[section][leaf] = f"${{{mark}:{json.dumps(config[section][leaf])}}}"


def _new_logdir(job: str) -> str:
    return f"runs/{job}/{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}"


def help_text(job: str) -> str:
    """What Hydra's --help would print, without the seconds it takes to list every group."""
    own, common = (
        yaml.safe_load((CONFIG_FOLDER / f"{name}.yaml").read_text())["hydra"]["help"]
        for name in (job, "common")
    )
    body = str(common["template"]).replace("${hydra.help.header}", own["header"])
    return f"policytune {job}: {JOBS[job].summary}.\n\n{body}"


def overview() -> str:
    """The --help of no job in particular."""
    jobs = "".join(f"  {job:<15}{spec.summary}\n" for job, spec in JOBS.items())
    return (
        "policytune improves robot policies with reinforcement learning.\n\n"
        f"Usage: policytune JOB key=value ...\n\n{jobs}\n"
        "With no job, it runs quickstart. For a job's main keys: policytune JOB --help\n"
    )


def open_override(argument: str, any_key: bool = False, sweeps: bool = False) -> str:
    """Let `a.b=c` set a key that Hydra has not seen. The schemas then check it, more clearly.

    `any_key` opens top-level keys too, for a config that has no groups. `sweeps` is for
    --multirun, where commas separate values.
    """
    argument = quote_text(argument, sweeps)
    if any_key and re.match(r"\w+=", argument):
        return f"++{argument}"
    if group := re.fullmatch(
        r"(task|policy|network|objective|experiment)=(null|true|false|[\d.]*|\{.*)", argument
    ):
        raise UserError(f"There is no {argument}. {suggest('', shipped_options(group[1]))}")
    is_nested_key = re.match(r"(?!hydra\.)\w+(\.\w+)+=", argument)
    return f"++{argument}" if is_nested_key else argument


def typed_overrides() -> list[str]:
    """The running job's, as they were typed: reading them plainly would fill in each `${...}`."""
    return cast(list[str], OmegaConf.to_container(HydraConfig.get().overrides.task))


def to_plain(composed: DictConfig) -> dict[str, Any]:
    plain: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    unresolved: Any = OmegaConf.to_container(composed)
    marks = {name: str(value).partition(":")[0] for name, value in flatten(unresolved)}
    for name in (name for name, mark in marks.items() if mark in ("${by_policy", "${by_data")):
        section, leaf = name.split(".")
        del plain[section][leaf]
    return settle_budgets(plain, [name for name in limits(plain) if marks.get(name) == "${default"])


def compose(config_name: str, overrides: Sequence[str]) -> dict[str, Any]:
    return to_plain(hydra.compose(config_name, [open_override(item) for item in overrides]))


@contextmanager
def own_hydra(config_name: str) -> Iterator[None]:
    """Compose our configs, even inside a program that is a Hydra application itself."""
    stored = ConfigStore.instance().repo
    theirs, their_schemas = GlobalHydra.instance().hydra, stored.pop("schema", {})
    register(config_name)
    GlobalHydra.instance().clear()
    try:
        with (
            reading_our_way(),
            hydra.initialize_config_module("policytune.cfg", version_base="1.3"),
        ):
            yield
    finally:
        GlobalHydra.instance().hydra, stored["schema"] = theirs, their_schemas


def explain(error: Exception, job: str) -> UserError:
    """One of CONFIG_ERRORS, as a message that says what to type."""
    text = str(error)
    if isinstance(error, OverrideParseException):
        if (argument := error.override.removeprefix("++")) in JOBS:
            return UserError(f"Name one job, and put it first: policytune {argument} key=value ...")
        if "=" not in argument:
            return UserError(
                f"Cannot read the argument {argument!r}. Write key=value, with no space around "
                "the =, and put a value that has spaces in quotes."
            )
        return UserError(
            f"Cannot read the argument {argument!r}. Write key=value, "
            "and quote a value with unusual characters twice: \"key='a (b)'\"."
        )
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if not group:
            return UserError(f"There is no job {name!r}. {suggest(name, JOBS)}")
        if f"{group}={name}" in _PLUGINS:
            fix = 'In the policytune checkout, run: pip install ".[sweep]"'
            return UserError(f"{group}={name} is a plugin that is not installed. {fix}")
        if error.options:
            return UserError(f"There is no {group}={name}. {suggest(name, error.options)}")
    unknown = re.match(r"Could not override '(\w+)'", text)
    if isinstance(error, ConfigCompositionException) and unknown and job in JOBS:
        known = {field.name for field in fields(JOBS[job].schema)} - {"job", unknown[1]} | {"task"}
        return UserError(f"Unknown key {unknown[1]} for {job}. {suggest(unknown[1], known)}")
    if isinstance(error, yaml.YAMLError):
        return UserError(f"A config file is not valid YAML: {' '.join(text.split())}")
    if text.startswith("Ambiguous value"):
        return UserError(f"{first_line(error)}. Add --multirun to sweep, or write a list as [a,b].")
    where = f" (in {key})" if (key := getattr(error, "full_key", None)) else ""
    return UserError(f"Cannot build the config{where}: {first_line(error)}.")
