"""DPPO's data is stored scaled to [-1, 1]: recognising that, and getting raw units back."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ...util.errors import UserError
from .npz_arrays import arrays_in
from .source import Unreadable, reading

RANGE_NAMES = ("obs_min", "obs_max", "action_min", "action_max")


def undo_scaling(arrays: dict[str, Any], path: Path, given: Path | None) -> str | None:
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
        arrays, ranges = arrays_in(archive, path), []
        if not arrays.keys() >= {*RANGE_NAMES}:
            raise UserError(
                f"{path} holds {list(arrays)}, but a normalization file has {RANGE_NAMES}."
            )
        sizes = (obs_dim, obs_dim, action_dim, action_dim)
        for name, size in zip(RANGE_NAMES, sizes, strict=True):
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
