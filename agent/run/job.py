"""What every job shares: its config, and its run folder."""

import shlex
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ...util.console import say
from ...util.schema import parse
from .config import JobConfig
from .folder import RunFolder


class Job:
    """The constructor checks the input and writes nothing. `run` does the work."""

    class Settings:
        """A subclass may have its own here, whose annotated attributes become `agent.*` keys."""

    def __init__(self, cfg: JobConfig, settings: type | None = None) -> None:
        schema = settings or self.Settings
        if "__dataclass_fields__" not in vars(schema):
            schema = dataclass(schema)
        self.settings: Any = parse(schema, cfg.agent, "agent.")
        # A job may go on to use a `cfg` in which `auto` keys are settled.
        self.cfg = self.asked = replace(cfg, agent=asdict(self.settings))
        self.folder = RunFolder(Path(cfg.logdir))

    def run(self) -> dict[str, Any]:
        """Do the job, and return what it wrote to result.json."""
        raise NotImplementedError

    def create_folder(self) -> dict[str, Any]:
        """Write config.yaml, with each automatic choice as it was made."""
        return self.folder.create(self.config_record())

    def config_record(self) -> dict[str, Any]:
        return asdict(self.asked)

    def resume_hint(self) -> str:
        return f"To continue: {command(self.cfg.job, resume=self.folder.path)}"

    def suggest_next(self, job: str, *extra: str, **paths: Path) -> None:
        say(f"Next: {command(job, *extra, **paths)}")


def command(job: str, *extra: str, **paths: Path) -> str:
    """What to type, in the way that this program was started."""
    script = sys.argv[0]
    program = ["python", script] if script.endswith("script/run.py") else ["policytune"]
    overrides = [f"{name}={_as_typed(path)}" for name, path in paths.items()]
    return shlex.join([*program, job, *overrides, *extra])


def _as_typed(path: Path) -> str:
    """A path that exists is read as it stands, unless it is a keyword or starts like `~`."""
    text = str(path)
    return f"./{text}" if text.lower() in ("null", "auto") or text.startswith("~") else text
