"""What `dataset.path` names: a path, a glob, or a list of them."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...util.errors import UserError

Paths = str | Path | Sequence[str | Path]


def entries(path: Paths) -> list[Path]:
    listed = [path] if isinstance(path, str | Path) else path
    return [Path(entry).expanduser() for entry in listed]


def is_glob(entry: Path) -> bool:
    """A file that has such characters in its name is just that file."""
    return bool({*"*?["} & {*str(entry)}) and not os.path.exists(entry)


def matches(entry: Path) -> list[Path]:
    if not is_glob(entry):
        return [entry]
    folder = next(filter(os.path.isdir, entry.parents))  # its name may hold brackets too
    pattern = Path(glob.escape(str(folder))) / entry.relative_to(folder)
    found = sorted(map(Path, glob.glob(str(pattern), recursive=True)), key=natural_order)
    if not found:
        raise UserError(f"dataset.path={entry} matches no file. Check it, from {Path.cwd()}.")
    return found


def check_exist(path: Paths) -> None:
    for entry in entries(path):
        if not matches(entry)[0].exists():
            raise UserError(
                f"dataset.path={entry} does not exist. Check the path, from {Path.cwd()}."
            )


def natural_order(path: Path | str) -> tuple[list[list[int | str]], str]:
    """A key that sorts episode_2 before episode_10."""
    pieces = [re.split(r"(\d+)", part) for part in Path(path).parts]
    return [[int(x) if i % 2 else x for i, x in enumerate(part)] for part in pieces], str(path)
