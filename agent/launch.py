"""Starting a job, from Python or from the command line."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..util.cpu import shorten_openmp_spin
from ..util.errors import UserError
from ..util.imports import import_class
from .config.common import JobConfig
from .config.compose import CONFIG_ERRORS, compose, explain, own_hydra
from .config.resolve import resolve
from .config.schema import JOBS, SCHEMAS


def run(job: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Run a job with command-line style overrides, and return its result.json's content."""
    return run_checked(load_config(job, overrides))


def load_config(job: str, overrides: Sequence[str] = ()) -> Any:
    """The checked config that `run` would hand to the job's agent."""
    with own_hydra():
        try:
            return check(compose(job, overrides), job, overrides)
        except CONFIG_ERRORS as error:
            raise explain(error, job) from error


def check(raw: dict[str, Any], config_name: str, overrides: Sequence[str]) -> JobConfig:
    """Check what Hydra composed from `config_name` and `overrides`."""
    shorten_openmp_spin()
    # Last, so that a user's environment or policy is found and yet shadows no library.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    if config_name in SCHEMAS and raw["job"] != config_name:
        raise UserError(f"That experiment is a recipe for --config-name={raw['job']}.")
    typed = {item.lstrip("+").partition("=")[0] for item in overrides}
    return resolve(raw, lambda groups: compose(config_name, [*groups, *overrides]), typed)


def run_checked(cfg: JobConfig) -> dict[str, Any]:
    from .job import Job

    runner = import_class(JOBS[cfg.job].runner or cfg._target_, Job, "_target_")
    result: dict[str, Any] = runner(cfg).run()
    return result
