"""The entry point: compose the config, run the job, and turn a mistake into one line."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

if sys.platform == "win32":  # before our imports, which need POSIX's signals and file locks
    sys.exit(
        "error: policytune's jobs need Linux. On Windows, run `wsl --install`, and then install "
        "and run policytune inside WSL, which can use an NVIDIA GPU."
    )

try:
    import hydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.types import RunMode
    from omegaconf import DictConfig

    from policytune.agent.jobs.table import JOBS
    from policytune.script import command_line, compose, dppo_run, launch
    from policytune.script.config_files import reading_our_way
    from policytune.script.sweep.plan import Sweep
    from policytune.util.console import forgiving_output
    from policytune.util.errors import RunError, Stopped, UserError
except ModuleNotFoundError as missing:
    sys.exit(f"error: {missing}. Run `make install`, then `source .venv/bin/activate`.")

FAILURE, USER_MISTAKE, SIGNALLED = 1, 2, 128


def _run_job(composed: DictConfig) -> None:
    name = str(HydraConfig.get().job.config_name)
    with _explaining(name):  # here, before Hydra adds words of its own
        launch.run_composed(composed, name, compose.typed_overrides())


def _is_dppo(args: Namespace, name: str) -> bool:
    try:
        return dppo_run.is_dppo(command_line.preview(args, name, []))
    except compose.CONFIG_ERRORS:  # it may need its overrides; if not, it fails again later
        return False


def _run(args: Namespace, name: str) -> None:
    # DPPO's files have a key `task`, so they are composed without our groups.
    is_dppo = name not in JOBS and _is_dppo(args, name)
    path = None if is_dppo else "pkg://policytune.cfg"

    def overrides(sweeps: bool) -> list[str]:
        typed = [compose.open_override(item, is_dppo, sweeps) for item in args.overrides]
        return [*dppo_run.HYDRA_OVERRIDES, *typed] if is_dppo else typed

    def start(task: Callable[[DictConfig], Any], keys: list[str]) -> None:
        sys.argv[1:] = [*args.flags, *keys]  # the only input that hydra.main takes
        hydra.main(path, name, version_base="1.3")(lambda cfg: task(cfg))()  # it wants a function

    may_sweep = args.multirun or name not in JOBS or "hydra.mode=MULTIRUN" in args.overrides
    if may_sweep and not (args.cfg or args.info or args.help or args.hydra_help):
        swept = overrides(sweeps=True)
        config = command_line.preview(args, name, swept, shipped=not is_dppo)
        if args.multirun or config.hydra.mode == RunMode.MULTIRUN:
            placed = not is_dppo or any(item.startswith("hydra.sweep.dir=") for item in swept)
            folder = config.hydra.sweep.dir if placed else dppo_run.logdir_of(config, name)
            Sweep(config, swept, str(folder)).run(lambda task, more: start(task, [*swept, *more]))
            return
    start(_run_job, overrides(sweeps=False))


def _end(message: object, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


@contextmanager
def _explaining(job: str) -> Iterator[None]:
    """End with one line and the right status, for every error that is not a bug."""
    try:
        yield
    except UserError as error:
        _end(f"error: {error}", USER_MISTAKE)
    except compose.CONFIG_ERRORS as error:
        _end(f"error: {compose.explain(error, job)}", USER_MISTAKE)
    except RunError as error:
        _end(f"error: {error}", FAILURE)
    except Stopped as stop:
        _end(stop, SIGNALLED + stop.signal)
    except KeyboardInterrupt:
        _end("Interrupted.", SIGNALLED + signal.SIGINT)


@forgiving_output()
@reading_our_way()
def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # let errors out of Hydra, to be sorted here
    with _explaining(""):
        args = command_line.parse(sys.argv[1:])
        name = command_line.config_name(args)
    if args.help and name in JOBS:
        is_bare = name == "quickstart" and not args.config_name
        print(compose.overview() if is_bare else compose.help_text(name), end="")
        return
    if args.cfg and name in JOBS and (JOBS[name].inherits or JOBS[name].head_from_task):
        print("note: what the checkpoint or the task decides is added later.", file=sys.stderr)
    compose.register(name)
    with _explaining(name):
        _run(args, name)


if __name__ == "__main__":
    main()
