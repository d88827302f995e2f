"""npz files: ours and DPPO's, `imitation`'s rollouts, and any flat arrays with end flags."""

import math
import zipfile
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...util.atomic import atomic_write
from ...util.errors import UserError
from .episodes import Episodes
from .flat import flat_source
from .source import Source, Unreadable, check_size, reading

FORMAT_VERSION = 1

_STORED_AS = {"state": "states", "image": "images"}
_RANGE_NAMES = ("obs_min", "obs_max", "action_min", "action_max")


def write_npz(path: Path, episodes: Episodes) -> None:
    arrays: dict[str, Any] = {
        _STORED_AS.get(name, f"obs/{name}"): array for name, array in episodes.obs.items()
    }
    arrays.update(actions=episodes.actions, traj_lengths=episodes.lengths)
    if episodes.rewards is not None:
        arrays["rewards"] = episodes.rewards
    with atomic_write(path) as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)


def open_npz(archive: zipfile.ZipFile, path: Path, normalization_path: Path | None) -> Source:
    arrays = _members(archive, path)
    if arrays.keys() >= {*_RANGE_NAMES} and "actions" not in arrays:
        raise UserError(
            f"{path} holds normalization statistics only, and no episodes. Set dataset.path to "
            "DPPO's train.npz, and give this file as normalization_path."
        )
    if arrays and all(isinstance(array, Unreadable) for array in arrays.values()):
        raise UserError(
            f"{path} holds only pickled objects, and pickles are never loaded. Save each array "
            "under a name of its own (see docs/data.md)."
        )
    version = arrays["format_version"][...].tolist() if "format_version" in arrays else 0
    if version not in (0, FORMAT_VERSION):
        raise UserError(
            f"{path} has format version {version}, and this policytune reads version "
            f"{FORMAT_VERSION}. Upgrade policytune."
        )
    if version or not arrays.keys() >= {"states", "actions", "traj_lengths"}:
        return flat_source(path, "imitation_npz" if "indices" in arrays else "npz", arrays)
    objection = _undo_dppo_scaling(arrays, path, normalization_path)
    source = flat_source(path, "dppo_npz", arrays)
    source.objection = objection
    return source


def _undo_dppo_scaling(arrays: dict[str, Any], path: Path, given: Path | None) -> str | None:
    """Replace scaled arrays by raw ones, or say why their units are in doubt."""
    pair = [arrays["states"], arrays["actions"]]
    if any(a.dtype.kind not in "iuf" or len(a.shape) not in (1, 2) or 0 in a.shape for a in pair):
        return None  # not DPPO's after all. Whatever is wrong is named when it is read
    states, actions = (array[...].reshape(array.shape[0], -1) for array in pair)
    units = given or path.with_name("normalization.npz")
    if not given and not units.exists():
        if mark := unit_range_mark(states):
            return (
                f"Every state in {path} {mark}, so it is already scaled, as "
                "DPPO's data is. Give its units with normalization_path=. If these are raw "
                "units, add format_version=1 to the file."
            )
        return None
    if not given and np.quantile(np.abs(states).max(-1), 0.5) > 1.01:
        return (
            f"{units} says that {path} is scaled to [-1, 1], but most of its states lie outside. "
            "If they are raw units, move the file away from it, or add format_version=1 to it."
        )
    ranges = read_ranges(units, states.shape[1], actions.shape[1], path)
    obs_min, obs_max, action_min, action_max = ranges
    arrays["states"] = (states + 1) / 2 * (obs_max - obs_min + 1e-6) + obs_min
    arrays["actions"] = (actions + 1) / 2 * (action_max - action_min) + action_min
    return None


def unit_range_mark(values: np.ndarray) -> str | None:
    """What shows that [N, D] were scaled to [-1, 1], by their own range or a larger set's."""
    moving = values[:, values.min(0) < values.max(0)].astype(float)
    if not moving.size or not np.abs(moving).max() <= 1.001:
        return None
    at_ends = np.concatenate([(moving < -0.999).sum(0), (moving > 0.999).sum(0)])
    if at_ends.all():
        return "spans exactly -1 to 1"
    # A scaled range is touched once or twice. At a wall, or a cosine's peak, values pile up.
    touched = (at_ends > 0) & (at_ends <= max(2, len(moving) / 1000))
    if touched.sum() >= max(2, len(touched) / 5):
        return "lies within -1 to 1, and many just touch those ends"
    return None


def read_ranges(path: Path, obs_dim: int, action_dim: int, partner: object) -> list[np.ndarray]:
    """DPPO's normalization.npz: the observations' minimum and maximum, then the actions'."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"Cannot read {path} as an npz file. Check normalization_path.")
    with reading(path), zipfile.ZipFile(path) as archive:
        arrays, ranges = _members(archive, path), []
        if not arrays.keys() >= {*_RANGE_NAMES}:
            raise UserError(
                f"{path} holds {list(arrays)}, but a normalization file has {_RANGE_NAMES}."
            )
        sizes = (obs_dim, obs_dim, action_dim, action_dim)
        for name, size in zip(_RANGE_NAMES, sizes, strict=True):
            array = arrays[name]
            if math.prod(array.shape) != size:
                raise UserError(
                    f"{path}: {name} has size {math.prod(array.shape)}, but {partner} needs "
                    f"{size}. Set normalization_path to the file that was made with it."
                )
            if isinstance(array, Unreadable) or not (
                array.dtype.kind in "iuf" and np.isfinite(array[...]).all()
            ):
                raise UserError(f"{path}: {name} must hold finite numbers.")
            ranges.append(array[...].astype(np.float32).ravel())
        return ranges


def _members(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for item in archive.infolist():
        if item.filename.endswith(".npy") and not item.filename.startswith("__MACOSX"):
            name = item.filename.removesuffix(".npy")
            member = _Member(archive.open(item), item.file_size, f"{path}: {name}")
            pickled = Unreadable("is pickled, and pickles are never loaded")
            members[name] = pickled if member.dtype.hasobject else member
    return members


class _Member:
    """An array in the archive. Pictures are streamed, and anything else is read whole."""

    def __init__(self, stream: IO[bytes], stored_bytes: int, label: str) -> None:
        npy = np.lib.format
        old = npy.read_magic(stream) == (1, 0)
        header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
        self.shape, self._fortran, self.dtype = header
        self._stream, self._offset, self._label = stream, stream.tell(), label
        self._bytes = math.prod(self.shape) * self.dtype.itemsize
        if not self.dtype.hasobject and self._bytes > stored_bytes - self._offset:
            raise UserError(
                f"{label} declares the size {list(self.shape)}, and holds only "
                f"{stored_bytes - self._offset:,} bytes. It is truncated or damaged: save it again."
            )

    def __getitem__(self, rows: Any) -> np.ndarray:
        if len(self.shape) < 4 or self._fortran or rows is ...:
            return self._whole[rows]
        start, stop, _ = rows.indices(self.shape[0])
        row_bytes = self._bytes // self.shape[0]
        self._stream.seek(self._offset + start * row_bytes)
        data = self._stream.read((stop - start) * row_bytes)
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])

    @cached_property
    def _whole(self) -> np.ndarray:
        check_size(self._bytes, self._label)
        self._stream.seek(0)
        return np.lib.format.read_array(self._stream, allow_pickle=False)
