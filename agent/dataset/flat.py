"""Arrays that hold one episode after another, whether in an npz, HDF5 or zarr file."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from ...model.spaces import is_image
from ...util.errors import UserError
from .source import ACTION_NAMES, Column, Source, check_size

_LENGTHS = ("traj_lengths", "episode_lengths")
_ENDS = ("episode_ends", "indices")
_END_FLAGS = (
    *("terminals", "terminal", "terminations", "terminated", "episode_terminals"),
    *("timeouts", "timeout", "truncations", "truncated", "dones", "done", "is_last"),
)
_START_FLAGS = ("episode_starts", "is_first")
_NUMBERS = ("episode_index", "episode_ids", "episode_id")
_LONE_OBS = ("observations", "observation", "obs", "states", "state")
_LONE_IMAGES = ("images", "image", "pixels")


def flat_source(
    path: Path, kind: str, arrays: dict[str, Any], obs_names: dict[str, str] | None = None
) -> Source:
    """`obs_names` gives each observation's array. Without it, the usual names are looked for."""
    obs_names = _usual_obs(arrays) if obs_names is None else obs_names
    if not obs_names:
        raise UserError(
            f"{path} is not a dataset: it holds {list(arrays)[:12]}, and needs states (or "
            "observations, or obs/NAME), actions, and traj_lengths or end flags."
        )
    counted = next(name for name in (*ACTION_NAMES, *obs_names.values()) if name in arrays)
    n_steps = _rows(_readable(arrays, counted, path))
    lengths = _lengths(arrays, n_steps, path)
    firsts, total = lengths.cumsum() - lengths, int(lengths.sum())

    def column(name: str, is_obs: bool) -> Column:
        array = arrays[name]
        if isinstance(array, Column):
            return array
        # An observation may follow each episode's last action.
        has_finals = is_obs and _rows(array) == total + len(lengths)

        def locate(episode: int) -> tuple[Any, int]:
            if not has_finals and _rows(array) != total:
                raise UserError(
                    f"{path}: {name} has shape {list(array.shape)}, but the episodes add up to "
                    f"{total} steps. Give each step one row."
                )
            return array, int(firsts[episode]) + (episode if has_finals else 0)

        return Column(array.shape[1:], array.dtype, locate)

    obs = {key: column(name, is_obs=True) for key, name in obs_names.items()}
    others = {name: column(name, is_obs=False) for name in arrays if name not in obs_names.values()}
    return Source(path, kind, lengths, obs, others)


def lone_name(shape: tuple[int, ...], dtype: Any) -> str:
    """An observation without a name gets the one that a simulator's lone array has."""
    return "image" if is_image(shape, dtype) else "state"


def _usual_obs(arrays: dict[str, Any]) -> dict[str, str]:
    found = {}
    if name := next((name for name in _LONE_OBS if name in arrays), None):
        found[lone_name(arrays[name].shape[1:], arrays[name].dtype)] = name
    if name := next((name for name in _LONE_IMAGES if name in arrays), None):
        found.setdefault("image", name)
    for name in arrays:
        if nested := re.fullmatch(r"(?:obs|observations?)[/.](.+)", name):
            found[nested[1]] = name
    return found


def _readable(arrays: dict[str, Any], name: str, path: Path) -> Any:
    if isinstance(arrays[name], Column):
        raise UserError(f"{path}: {name} {arrays[name].unusable([])}. Write or copy it again.")
    return arrays[name]


def _rows(array: Any) -> int:
    return int(array.shape[0]) if array.shape else 0


def _lengths(arrays: dict[str, Any], n_steps: int, path: Path) -> np.ndarray:
    def whole_numbers(name: str, per_step: bool) -> np.ndarray:
        array = _readable(arrays, name, path)
        if array.dtype.kind not in "biuf":
            raise UserError(f"{path}: {name} must be plain numbers. Save it again as such.")
        check_size(math.prod(array.shape) * 8, f"{path}: {name}")
        values = np.asarray(array[...]).ravel()
        if per_step and len(values) != n_steps:
            raise UserError(
                f"{path}: {name} has shape {list(array.shape)}, but there are {n_steps} actions. "
                "Give each step one row."
            )
        whole = values.dtype.kind != "f" or (np.isfinite(values).all() and not (values % 1).any())
        if not whole or (values < 0).any():
            raise UserError(f"{path}: {name} must be whole numbers, not NaN and not negative.")
        if name not in _NUMBERS:  # an episode's number may be huge, but not a count of steps
            check_size(int(values.max(initial=0)), f"{path}: {name}")
        return values.astype(np.int64)

    def present(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if name in arrays]

    if names := present(_LENGTHS):
        return whole_numbers(names[0], per_step=False)
    if names := present(_ENDS):
        ends = whole_numbers(names[0], per_step=False)
        # `imitation` lists the points between episodes, and leaves out the last end.
        lengths = np.diff(np.append(ends, n_steps) if names[0] == "indices" else ends, prepend=0)
        if (lengths < 0).any():
            raise UserError(f"{path}: {names[0]} must ascend, up to the {n_steps} actions.")
        return lengths
    if names := present(_NUMBERS):
        ends = np.flatnonzero(np.diff(whole_numbers(names[0], per_step=True))) + 1
    elif names := present(_START_FLAGS):
        ends = np.flatnonzero(whole_numbers(names[0], per_step=True))
    elif names := present(_END_FLAGS):
        ends = np.flatnonzero(sum(whole_numbers(name, per_step=True) for name in names)) + 1
    else:
        raise UserError(
            f"{path} does not say where its episodes end: it holds {list(arrays)[:12]}. "
            "Add traj_lengths, or a flag per step such as terminals or dones."
        )
    return np.diff(np.unique([0, *ends.tolist(), n_steps]))
