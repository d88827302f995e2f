"""Starting a job, from Python or from the command line."""

import copy
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from ..agent.jobs.table import JOBS, make_job
from ..agent.run.config import JobConfig
from ..agent.run.resolve import resolve
from ..util.cpu import shorten_openmp_spin
from ..util.errors import UserError, suggest
from . import dppo_run
from .compose import CONFIG_ERRORS, compose, explain, own_hydra, to_plain


def run(job: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Run a job with command-line style overrides, and return its result.json's content."""
    return make_job(load_config(job, overrides)).run()


def load_config(job: str, overrides: Sequence[str] = ()) -> Any:
    """The checked config that `run` would hand to the job's agent."""
    with own_hydra(job):
        try:
            return check(compose(job, overrides), job, overrides)
        except CONFIG_ERRORS as error:
            raise explain(error, job) from error


def run_composed(
    composed: DictConfig, config_name: str, overrides: Sequence[str], group: str | None = None
) -> dict[str, Any]:
    """Run what Hydra composed from one of our configs or one of DPPO's. `group` is wandb's."""
    with ExitStack() as stack:
        if dppo_run.is_dppo(composed):
            _prepare_process()
            raw = stack.enter_context(dppo_run.translated(composed, config_name))
            cfg = resolve(JOBS[raw["job"]], raw, lambda groups: copy.deepcopy(raw), typed=set())
        else:
            cfg = check(to_plain(composed), config_name, overrides)
        if cfg.wandb and cfg.wandb.group is None:
            cfg = replace(cfg, wandb=replace(cfg.wandb, group=group))
        return make_job(cfg).run()


def _prepare_process() -> None:
    shorten_openmp_spin()
    # Last, so that a user's environment or policy is found and yet shadows no library.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def check(raw: dict[str, Any], config_name: str, overrides: Sequence[str]) -> JobConfig:
    """Check what Hydra composed from `config_name` and `overrides`."""
    _prepare_process()
    if config_name in JOBS and raw["job"] != config_name:
        raise UserError(f"That experiment is a recipe for `policytune {raw['job']}`.")
    if (job := str(raw.get("job"))) not in JOBS:
        raise UserError(f"The config's job cannot be {job!r}. {suggest(job, JOBS)}")
    typed = {item.lstrip("+").partition("=")[0] for item in overrides}
    cfg = resolve(JOBS[job], raw, lambda groups: compose(config_name, [*groups, *overrides]), typed)
    given = [f"--config-name={config_name}", *(item.lstrip("+") for item in overrides)]
    return replace(cfg, overrides=given)
