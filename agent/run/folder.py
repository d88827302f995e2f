"""The files that a run leaves in its `logdir`."""

import contextlib
import fcntl
import hashlib
import json
import math
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ...util.atomic import atomic_write
from ...util.console import warn
from ...util.errors import RunError, UserError, first_line
from .provenance import provenance
from .upgrade import upgrade_config

FORMAT_VERSION = 2

_SIGNS_OF_A_RUN = (
    "config.yaml",
    "metrics.jsonl",
    "result.json",
    "checkpoint",
    "dataset.npz",
    "multirun.yaml",
)


def check_unused(path: Path, outputs: tuple[str, ...] = (), needed: str | None = None) -> None:
    """`outputs` are further names that the job would overwrite. `needed` is the policy it reads."""
    try:
        used = [name for name in _SIGNS_OF_A_RUN + outputs if (path / name).exists()]
        nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    except OSError as error:
        raise UserError(f"Cannot use logdir={path}: {error.strerror}. Choose another.") from error
    if used and needed and Path(needed).expanduser().resolve().is_relative_to(path.resolve()):
        raise UserError(f"logdir={path} holds the policy that this job reads. Choose another.")
    if used:
        again = " To continue it, add resume=auto." if "metrics.jsonl" in used else ""
        raise UserError(
            f"logdir={path} already holds a run (it has {used[0]}). "
            f"Choose another logdir, or delete that one.{again}"
        )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(f"Cannot write logdir={path}: {nearest} is not a writable folder.")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.result = path / "result.json"
        self.failure = path / "failure.json"
        self.best = path / "checkpoint" / "best.pt"
        self.last = path / "checkpoint" / "last.pt"
        self._locked = False

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system lets go when this process ends, however it ends."""
        if self._locked:
            yield
            return
        with contextlib.ExitStack() as held:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                file = held.enter_context((self.path / ".lock").open("a"))
            except OSError as error:
                raise UserError(f"Cannot write logdir={self.path}: {error.strerror}.") from error
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(
                    f"Another run is writing to {self.path}. Stop it, or choose another logdir."
                ) from None
            except OSError:
                warn(f"The file system of {self.path} has no locks. Start only one run there.")
            self._locked = True
            held.callback(setattr, self, "_locked", False)
            yield

    def create(self, config: dict[str, Any]) -> dict[str, Any]:
        """Claim the folder by writing config.yaml, and return what was written."""
        check_unused(self.path)
        with self.locked():
            check_unused(self.path)  # again: another run may have come and gone
            run_id = secrets.token_hex(8)
            ids = {"run_id": run_id, "wandb_id": run_id, "folder_id": self._folder_id()}
            return self.write_config({**config, **ids})

    def identity(self, record: dict[str, Any]) -> dict[str, Any]:
        """The ids with which the run of `record` continues here. A copy is a new run to wandb."""
        if "folder_id" in record:
            same_place = record["folder_id"] == self._folder_id()
        else:  # the first release noted only the logdir, which may be relative
            logdir = Path(record["logdir"])
            same_place = logdir.resolve() == self.path.resolve() or (
                not logdir.exists()
                and self.path.resolve().parts[-len(logdir.parts) :] == logdir.parts
            )
        run_id = record.get("run_id")
        wandb_id = record.get("wandb_id", run_id) if same_place else secrets.token_hex(8)
        return {"run_id": run_id, "wandb_id": wandb_id, "folder_id": self._folder_id()}

    def _folder_id(self) -> str:
        return hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:16]

    def write_config(self, config: dict[str, Any]) -> dict[str, Any]:
        record = {"format_version": FORMAT_VERSION, **config, **provenance()}
        with atomic_write(self.config) as file:
            file.write(yaml.safe_dump(record, sort_keys=False, allow_unicode=True).encode())
        return record

    def read_config(self) -> dict[str, Any]:
        try:
            record = yaml.safe_load(self.config.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise UserError(
                f"{self.path} is not a run folder: cannot read its config.yaml "
                f"({first_line(error)}). Give the logdir of a run."
            ) from error
        if not isinstance(record, dict) or not {"format_version", "job"} <= record.keys():
            raise UserError(f"{self.config} is not a policytune run's. Give the logdir of a run.")
        if record["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise UserError(
                f"{self.config} has format version {record['format_version']}, and this "
                f"policytune reads up to version {FORMAT_VERSION}. Upgrade policytune."
            )
        return upgrade_config(record) if record["format_version"] == 1 else record

    def append_metrics(self, row: dict[str, Any], sync: bool = False) -> None:
        """`sync` before a checkpoint, which must never be ahead of the rows."""
        valid = {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in row.items()
        }
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(valid) + "\n")
            if sync:
                file.flush()
                os.fsync(file.fileno())

    def read_metrics(self) -> list[dict[str, Any]]:
        lines = self.metrics.read_bytes().splitlines() if self.metrics.exists() else []
        return [json.loads(line) for line in lines]

    def rewind(self, itr: int) -> None:
        """Forget how the run ended, and all that came after `itr`, which it will now do again."""
        self.result.unlink(missing_ok=True)
        self.failure.unlink(missing_ok=True)
        for number, file in self.kept().items():
            if number > itr:
                file.unlink()
        keep_lines(self.metrics, itr)

    def keep_last(self, itr: int, n_kept: int) -> None:
        """Keep last.pt as itr_N.pt too, and prune all but the newest `n_kept` of those."""
        if n_kept:
            kept = self.last.with_name(f"itr_{itr}.pt")
            kept.unlink(missing_ok=True)
            try:
                kept.hardlink_to(self.last)
            except OSError:  # a file system without links
                with self.last.open("rb") as source, atomic_write(kept) as copy:
                    shutil.copyfileobj(source, copy)
        for _, file in sorted(self.kept().items(), reverse=True)[n_kept:]:
            file.unlink()

    def kept(self) -> dict[int, Path]:
        files = self.last.parent.glob("itr_*.pt")
        return {int(file.stem[4:]): file for file in files if file.stem[4:].isdecimal()}

    def read_result(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.result.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise UserError(
                f"Cannot read {self.result} ({first_line(error)}). "
                "Copy it again, or delete it and repeat the command."
            ) from error

    def write_result(self, result: dict[str, Any]) -> None:
        with atomic_write(self.result) as file:
            file.write(json.dumps(result, indent=2).encode() + b"\n")

    def write_failure(self, error: Exception) -> None:
        text = str(error) if isinstance(error, UserError | RunError) else repr(error)
        try_to_write(self.failure, {"error": text})


def keep_lines(path: Path, n: int) -> None:
    """Drop all but a log's first `n` lines, since a resumed run writes the later ones again."""
    if path.exists():
        os.truncate(path, sum(map(len, path.read_bytes().splitlines(keepends=True)[:n])))


def try_to_write(path: Path, content: dict[str, Any]) -> None:
    """For news of a failure, which may be that of the disk."""
    with contextlib.suppress(OSError), atomic_write(path) as file:
        file.write(json.dumps(content).encode() + b"\n")
