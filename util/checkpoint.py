"""The checkpoint file: tensors and plain values only, with a format version."""

import warnings
from pathlib import Path
from typing import Any

from .atomic import atomic_write
from .errors import UserError, raise_if_out_of_memory

FORMAT_VERSION = 2


def find_checkpoint(path: str | Path) -> Path:
    """A file, or a run folder's best.pt, or its last.pt where there is none."""
    path = Path(path).expanduser()
    if path.is_file():
        return path
    if not path.is_dir():
        raise UserError(f"There is no checkpoint at {path}. Give a .pt file or a run folder.")
    for name in ("checkpoint/best.pt", "checkpoint/last.pt", "best.pt", "last.pt"):
        if (path / name).is_file():
            return path / name
    raise UserError(
        f"{path} holds no checkpoint/best.pt or last.pt. Give a run folder or a file. A policy "
        "from elsewhere goes through `policytune import_policy` first."
    )


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    import torch

    with atomic_write(path) as file:
        try:
            torch.save({"format": "policytune", "format_version": FORMAT_VERSION, **content}, file)
        except RuntimeError as error:  # torch reports a failed write as a fault of its own
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    file = find_checkpoint(path)
    content = read_tensors(file)
    if content.get("format") != "policytune":
        raise UserError(
            f"{file} is not a policytune checkpoint. "
            "Convert it with `policytune import_policy`, or with import_dppo if DPPO wrote it."
        )
    if content.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{file} has format version {content.get('format_version')}, and this policytune "
            f"reads up to version {FORMAT_VERSION}. Upgrade policytune."
        )
    return content


def read_robot_checkpoint(path: str | Path) -> dict[str, Any]:
    content = read_checkpoint(path)
    if "language_model" in content:
        raise UserError(
            f"{path} holds a language model, not a robot policy. "
            "Load the run's model/ folder with transformers' from_pretrained."
        )
    if not isinstance(content.get("policy"), dict):
        raise UserError(f"{path} holds no policy. Copy it again or choose another file.")
    return content


def read_tensors(file: Path, mmap: bool = False) -> dict[str, Any]:
    """Any torch file that holds a dict, read without running code from it.

    With `mmap`, its tensors stay on the disk until they are used.
    """
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)
    except Exception as error:  # torch raises a different type for each kind of damage
        raise_if_out_of_memory(error, file)
        if isinstance(error, PermissionError):
            raise UserError(f"Cannot read {file}: {error.strerror}. Change its mode.") from error
        raise UserError(
            f"Cannot read {file}: it is damaged, is not a checkpoint, or holds pickled "
            "objects, which are never loaded. Copy it again or choose another file."
        ) from error
    if not isinstance(content, dict):
        raise UserError(f"{file} holds a {type(content).__name__}, not a checkpoint.")
    return content
