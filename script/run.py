"""The entry point: compose the config, run the job, and turn a mistake into one line."""

import os
import re
import sys
from pathlib import Path

try:
    import hydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.types import RunMode
    from omegaconf import DictConfig, OmegaConf

    from policytune.agent import launch
    from policytune.agent.config import compose
    from policytune.agent.config.schema import SCHEMAS
    from policytune.agent.run_folder import check_unused
    from policytune.util.errors import UserError
except ModuleNotFoundError as missing:
    sys.exit(f"error: {missing}. Run `make install`, then `source .venv/bin/activate`.")

USER_MISTAKE, INTERRUPTED = 2, 130


def _run_job(composed: DictConfig) -> float | None:
    """One job, alone or in a sweep. Its final return is what a sweeper optimises."""
    runtime = HydraConfig.get()
    name, sweeping = str(runtime.job.config_name), runtime.mode == RunMode.MULTIRUN
    try:
        raw = compose.to_plain(composed)
        if sweeping:
            raw["logdir"] = runtime.runtime.output_dir
        result = launch.run_checked(launch.check(raw, name, list(runtime.overrides.task)))
    except (UserError, *compose.CONFIG_ERRORS) as error:
        if sweeping:  # Hydra runs the other jobs, then raises this again
            raise
        _refuse(error, name)
    score = result.get("final") or result
    return score.get("return")


def _refuse(error: Exception, job: str) -> None:
    print(
        f"error: {error if isinstance(error, UserError) else compose.explain(error, job)}",
        file=sys.stderr,
    )
    sys.exit(USER_MISTAKE)


def _job_name(arguments: list[str]) -> str:
    """The job that was named, else the named experiment's own, else the quickstart."""
    line = " ".join(arguments)
    if named := re.search(r"(?:^| )(?:--config-name|-cn)[= ](\S+)", line):
        return Path(named[1]).stem
    for name in compose.shipped_options("experiment"):
        if f"experiment={name}" in arguments:
            recipe = OmegaConf.load(compose.CONFIG_FOLDER / "experiment" / f"{name}.yaml")
            return str(OmegaConf.select(recipe, "job", default="quickstart"))
    return "quickstart"


def _check_sweep_folder(arguments: list[str]) -> None:
    """Hydra writes there before any job has been checked."""
    if {"--multirun", "-m"} & set(arguments):
        for argument in arguments:
            if plain := re.fullmatch(r"logdir=([^,$'\"]+)", argument):
                check_unused(Path(plain[1]))


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # let errors out of Hydra, to be sorted below
    compose.register()
    job = _job_name(sys.argv[1:])
    if {"--help", "-h"} & set(sys.argv) and job in SCHEMAS:
        print(compose.help_text(job), end="")
        return
    if "--cfg" in sys.argv and job in ("finetune", "eval", "collect", "ppo"):
        print("note: what the checkpoint or the task decides is added later.", file=sys.stderr)
    try:
        _check_sweep_folder(sys.argv[1:])
        sys.argv[1:] = [compose.open_override(argument) for argument in sys.argv[1:]]
        hydra.main("pkg://policytune.cfg", job, version_base="1.3")(_run_job)()
    except (UserError, *compose.CONFIG_ERRORS) as error:
        _refuse(error, job)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    main()
