"""Finding the dataset that a folder stands for."""

import os
from itertools import islice
from pathlib import Path

from ...util.errors import UserError
from .replay_buffer import MARKERS

_SUFFIXES = (".npz", ".hdf5", ".h5", ".zip")  # only for searching a folder
_MOST_FOLDERS = 2000
FORMATS = "an npz, HDF5 or zarr file, or a LeRobot or Minari folder"


def find_dataset(path: Path) -> Path:
    """A folder stands for the one dataset at or below it."""
    if not path.is_dir():
        return path
    for name in ("dataset.npz", "train.npz"):
        if (path / name).is_file():
            return path / name
    found = []
    for top, folders, names in islice(os.walk(path, followlinks=True), _MOST_FOLDERS):
        folder = Path(top)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        minari = "metadata.json" in names and any(map(str.isdecimal, folders))
        if minari or is_zarr(folder) or is_lerobot(folder):
            found.append(folder)
            folders.clear()
        else:
            files = [name for name in sorted(names) if name.endswith(_SUFFIXES) and name[0] != "."]
            found += [folder / name for name in files]
    found = [each for each in found if each.name != "normalization.npz"] or found
    if not found:
        raise UserError(f"{path} holds no dataset. Set dataset.path to {FORMATS}.")
    if len(found) > 1:
        some = ", ".join(map(str, found[:5]))
        raise UserError(f"{path} holds {len(found)} datasets. Set dataset.path to one: {some}")
    return found[0]


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in MARKERS)


def is_lerobot(folder: Path) -> bool:
    return (folder / "meta" / "info.json").is_file()
