"""The files that a run leaves in its `logdir`."""

import json
import math
import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from ..util.atomic import atomic_write
from ..util.errors import UserError

FORMAT_VERSION = 1

_SIGNS_OF_A_RUN = (
    "config.yaml",
    "metrics.jsonl",
    "result.json",
    "checkpoint",
    "dataset.npz",
    "multirun.yaml",
)
_PACKAGES = ("policytune", "torch", "numpy", "gymnasium", "mujoco", "hydra-core", "wandb")
_EXTRAS = ("gymnasium-robotics", "transformers")


def check_unused(path: Path) -> None:
    try:
        used = [name for name in _SIGNS_OF_A_RUN if (path / name).exists()]
        nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    except OSError as error:
        raise UserError(f"Cannot use logdir={path}: {error.strerror}. Choose another.") from error
    if used:
        raise UserError(
            f"logdir={path} already holds a run (it has {used[0]}). "
            "Choose another logdir, or delete that one."
        )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(f"Cannot write logdir={path}: {nearest} is not a writable folder.")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best = path / "checkpoint" / "best.pt"
        self.last = path / "checkpoint" / "last.pt"

    def create(self, config: dict[str, Any]) -> dict[str, Any]:
        """Claim the folder by writing config.yaml, and return what was written."""
        check_unused(self.path)
        record = {"format_version": FORMAT_VERSION, **config, **_provenance()}
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / "config.yaml").open("x", encoding="utf-8") as file:
                yaml.safe_dump(record, file, sort_keys=False, allow_unicode=True)
        except OSError as error:
            raise UserError(f"Cannot write logdir={self.path}: {error.strerror}.") from error
        return record

    def append_metrics(self, row: dict[str, Any]) -> None:
        valid = {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in row.items()
        }
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(valid) + "\n")

    def read_metrics(self) -> list[dict[str, Any]]:
        lines = (self.path / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
        return [json.loads(line) for line in lines]

    def write_result(self, result: dict[str, Any]) -> None:
        with atomic_write(self.path / "result.json") as file:
            file.write(json.dumps(result, indent=2).encode() + b"\n")


def _provenance() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES + _EXTRAS:
        if found := next(iter(metadata.distributions(name=name)), None):
            versions[name] = found.version
    return {"versions": versions, "git_commit": _git_commit()}


def _git_commit() -> str | None:
    """Our own commit: the checkout's, or the one that pip installed from a git URL."""
    root = Path(__file__).resolve().parent.parent
    try:
        if (root / ".git").exists():
            command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40"]
            return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
        origin = json.loads(
            metadata.distribution("policytune").read_text("direct_url.json") or "{}"
        )
        return origin.get("vcs_info", {}).get("commit_id")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None
