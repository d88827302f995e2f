"""A sweep, from the process that starts it: its folder, its cores and its summary."""

import json
import secrets
import shlex
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from ...agent.run.folder import RunFolder, check_unused
from ...agent.run.job import command
from ...agent.run.overrides import as_override
from ...util.console import say
from ...util.cpu import usable_cores
from ...util.environ import environment_variables
from ...util.errors import RunError, Stopped, UserError, first_line
from .job import SweepJob
from .stopping import JoblibWorkers

Outcomes = dict[int, dict[str, Any]]
# Runs Hydra with a task function and further overrides.
Start = Callable[[Callable[[DictConfig], Any], list[str]], None]

_AGAIN = "To continue, repeat the command with resume=auto and logdir={}."


class Sweep:
    """`config` is what Hydra composes from the overrides that all jobs share."""

    def __init__(self, config: DictConfig, overrides: Sequence[str], folder: str) -> None:
        self.folder = Path(folder).expanduser()
        self._launcher, self._sweeper = config.hydra.launcher, config.hydra.sweeper
        self._searches = "optuna" in self._sweeper._target_
        self._advice = "" if self._searches else " " + _AGAIN.format(shlex.quote(str(self.folder)))
        parsed = _parse(self._sweeper.get("params"), overrides)
        self._swept = {item.key_or_group: item for item in parsed if item.is_sweep_override()}
        self._grid = [] if self._searches else _grid(parsed)
        self._typed = {item.key_or_group for item in parsed}
        self._n_threads = config.get("n_threads")
        if "logdir" in self._swept:
            raise UserError("A sweep takes one logdir, and its job N writes to logdir/N.")
        if (resume := config.get("resume")) not in (None, "auto") or "resume" in self._swept:
            raise UserError(f"A sweep cannot resume a single run. {_AGAIN.format('FOLDER')}")
        if resume and self._searches:
            raise UserError(
                "A search draws new settings, so it cannot resume its jobs. To add trials, "
                "use the same hydra.sweeper.storage and study_name with a new logdir."
            )
        if not resume or RunFolder(self.folder).config.exists():
            check_unused(self.folder)
            check_unused(self.folder / "0")  # a search writes nothing of its own until it ends
        elif (record := self.folder / "multirun.yaml").exists():
            self._check_numbering(record)

    def _check_numbering(self, record: Path) -> None:
        """A folder that holds a run must get the same swept values as before."""
        first = yaml.safe_load(record.read_bytes())["hydra"]
        before = _grid(_parse(first["sweeper"].get("params"), first["overrides"]["task"]))
        for number, (old, new) in enumerate(zip(before, self._grid, strict=False)):
            if old != new and RunFolder(self.folder / str(number)).config.exists():
                raise UserError(
                    f"Job {number} of {self.folder} was started with {old}, and would now get "
                    f"{new}. Add values only at the end of the first list, or use another logdir."
                )

    def run(self, start: Start) -> None:
        ledger = self.folder.absolute() / f".outcomes-{secrets.token_hex(4)}"
        new_folders = [path for path in (self.folder, *self.folder.parents) if not path.exists()]
        launcher, crash = self._launcher._target_, None
        overrides = [f"hydra.sweep.dir={as_override(str(self.folder))}", *self._search_defaults()]
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, ledger, ignore_errors=True)
            n_parallel = self._n_parallel()
            if "joblib" in launcher:
                overrides += [f"hydra.launcher.n_jobs={n_parallel}", "hydra.launcher.batch_size=1"]
            if n_parallel > 1:  # jobs size their threads and simulator processes by this variable
                share = max(1, usable_cores() // n_parallel)
                stack.enter_context(environment_variables({"OMP_NUM_THREADS": str(share)}))
            pool = stack.enter_context(JoblibWorkers.opened()) if "joblib" in launcher else None
            group = "/".join(self.folder.absolute().parts[-2:])
            try:
                start(
                    SweepJob(ledger, group, pool, "submitit" in launcher, self._searches), overrides
                )
            except Stopped as stop:
                message = f"The sweep in {self.folder} stopped.{self._advice}"
                raise Stopped(message, stop.signal) from None
            except Exception as error:
                crash = error
            outcomes = {int(f.stem): json.loads(f.read_bytes()) for f in ledger.glob("*.json")}
        self._conclude(dict(sorted(outcomes.items())), crash, new_folders)

    def _search_defaults(self) -> list[str]:
        """Optuna's own are to minimise, and to end at the first failure."""
        defaults = {"direction": "maximize", "max_failure_rate": 1}
        return [
            f"hydra.sweeper.{name}={value}"
            for name, value in defaults.items()
            if self._searches and f"hydra.sweeper.{name}" not in self._typed
        ]

    def _n_parallel(self) -> int:
        """How many jobs will run at once on this machine."""
        n_jobs = len(self._grid) or min(self._sweeper.n_jobs, self._sweeper.n_trials)
        if "joblib" in self._launcher._target_:
            if (asked := self._launcher.n_jobs) <= 0:  # -1 is every core, -2 all but one
                each = self._n_threads if isinstance(self._n_threads, int) else 1
                asked = (usable_cores() + 1 + asked) // max(1, each)
            return max(1, min(asked, n_jobs))
        return n_jobs if self._launcher._target_.endswith(".LocalLauncher") else 1

    def _conclude(
        self, outcomes: Outcomes, crash: Exception | None, new_folders: list[Path]
    ) -> None:
        failed = {number: entry for number, entry in outcomes.items() if "error" in entry}
        none_ran = len(failed) == len(outcomes)
        # A search in which every trial failed has no best one, and Optuna raises over that.
        if crash and not (failed and none_ran and isinstance(crash, ValueError)):
            if type(crash).__module__.startswith(("joblib", "submitit")):
                cause = first_line(crash).partition(". ")[0]
                raise RunError(f"A job's process died ({cause}).{self._advice}") from crash
            if not outcomes:
                self._clear(new_folders)
            raise crash
        mistakes = all(entry["mistake"] for entry in failed.values())
        if not none_ran:
            self._print_scores(outcomes)
        elif mistakes:
            self._clear(new_folders)
        if failed:
            number, first = next(iter(failed.items()))
            raise (UserError if mistakes else RunError)(
                f"{len(failed)} of {len(outcomes)} jobs failed. Job {number}: {first['error']}"
            )

    def _print_scores(self, outcomes: Outcomes) -> None:
        say(f"{'job':>3}  {'score':>10}  settings")
        for number, entry in outcomes.items():
            score = "" if entry.get("score") is None else f"{entry['score']:.5g}"
            varied = [
                o for o in entry["overrides"] if o.partition("=")[0].lstrip("+") in self._swept
            ]
            say(f"{number:>3}  {'failed' if 'error' in entry else score:>10}  {' '.join(varied)}")
        say(f"Next: {command('report', runs=self.folder)}")

    def _clear(self, new_folders: list[Path]) -> None:
        """No job started, so leave the folder free for the corrected command."""
        if any(self.folder.glob("*/config.yaml")):
            return
        records = list(self.folder.glob("*/failure.json"))
        for file in (*records, self.folder / "multirun.yaml"):
            file.unlink(missing_ok=True)
        for folder in (*(file.parent for file in records), *new_folders):
            with suppress(OSError):
                folder.rmdir()


def _parse(params: Any, overrides: Sequence[str]) -> list[Override]:
    """`params` are the overrides that a config file gives the sweeper."""
    from_file = [f"{key}={value}" for key, value in (params or {}).items()]
    return OverridesParser.create().parse_overrides([*from_file, *overrides])


def _grid(parsed: list[Override]) -> list[dict[str, str]]:
    """Each job's swept values, in the order that Hydra numbers the jobs."""
    last = {item.key_or_group: item for item in parsed}
    lists = {k: list(v.sweep_string_iterator()) for k, v in last.items() if v.is_discrete_sweep()}
    return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
