"""What the command line asks for, learned before Hydra acts on it.

Hydra has no public way to parse its own options, or to compose with a `--config-dir`, so this
module uses its internals.
"""

import re
from argparse import Namespace
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ..agent.jobs.table import JOBS
from ..agent.run.folder import RunFolder
from ..cfg import CONFIG_FOLDER, shipped_options
from ..util.errors import UserError
from .text_values import quote_text


def parse(arguments: list[str]) -> Namespace:
    """Hydra's own options, with `flags`: the arguments that are not overrides.

    A first word that is no `key=value` names the job, as `--config-name` does.
    """
    parser = get_args_parser()
    args = parser.parse_intermixed_args(arguments)
    args.flags = list(arguments)
    for item in args.overrides:
        args.flags.remove(item)
    if args.overrides and not re.search(r"=|^[~+]", args.overrides[0]):
        if args.config_name is None:
            args.config_name = args.overrides.pop(0)
        elif args.overrides[0] in JOBS:
            raise UserError(
                f"{args.overrides[0]} and --config-name={args.config_name} each name a job. "
                "Keep one."
            )
    if args.config_dir and not Path(args.config_dir).is_dir():
        raise UserError(f"--config-dir={args.config_dir} is not a folder. Check the path.")
    if args.config_path and not Path(args.config_path).is_absolute():
        raise UserError(f"Use --config-dir={args.config_path} in place of --config-path.")
    if args.config_dir:
        _refuse_hidden_task(Path(args.config_dir), args.overrides)
    return args


def _refuse_hidden_task(folder: Path, overrides: list[str]) -> None:
    """Hydra would take the shipped task of the same name, without a word."""
    for name in (name for name in shipped_options("task") if f"task={name}" in overrides):
        own, shipped = (root / "task" / f"{name}.yaml" for root in (folder, CONFIG_FOLDER))
        if own.is_file() and own.read_bytes() != shipped.read_bytes():
            raise UserError(f"{own} has the name of a shipped task. Rename it, as my_{name}.yaml.")


def config_name(args: Namespace) -> str:
    """The one given, else the resumed run's job, else the experiment's, else the quickstart."""
    if args.config_name:
        return str(args.config_name).removesuffix(".yaml")
    for item in args.overrides:
        if item.lstrip("+").startswith("resume=") and not args.multirun:
            (resume,) = OverridesParser.create().parse_overrides([quote_text(item)])
            if (path := resume.value()) not in (None, "auto"):
                return _job_in(Path(str(path)).expanduser())
    for name in shipped_options("experiment"):
        if f"experiment={name}" in args.overrides:
            recipe = OmegaConf.load(CONFIG_FOLDER / "experiment" / f"{name}.yaml")
            return str(OmegaConf.select(recipe, "job", default="quickstart"))
    return "quickstart"


def _job_in(logdir: Path) -> str:
    if (logdir / "multirun.yaml").exists():
        raise UserError(f"{logdir} holds a sweep. Repeat the sweep's command with resume=auto.")
    return str(RunFolder(logdir).read_config()["job"])


def preview(args: Namespace, name: str, overrides: list[str], shipped: bool = True) -> DictConfig:
    """The config with Hydra's own section, and without what is swept. Nothing is written."""
    setup_globals()
    path = create_config_search_path(
        args.config_path or ("pkg://policytune.cfg" if shipped else None)
    )
    if args.config_dir:
        folder = f"file://{Path(args.config_dir).absolute()}"
        path.prepend("command-line", folder, anchor=SearchPathQuery(provider="schema"))
    return ConfigLoaderImpl(path).load_configuration(name, overrides, RunMode.MULTIRUN)
