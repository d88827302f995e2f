"""Minari's HDF5 datasets: one group per episode."""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...model.spaces import is_image
from ...util.errors import UserError, first_line
from .episodes import Episodes, check_size, checked


def read_minari(path: Path) -> Episodes:
    try:
        with h5py.File(path, "r") as file:
            names = [name for name in file if re.fullmatch(r"episode_\d+", name)]
            if not names:
                raise UserError(
                    f"{path} is not a Minari dataset: it holds {list(file)[:8]}, and no "
                    "episode_N groups. Give a Minari folder, or an npz file."
                )
            names.sort(key=lambda name: int(name.removeprefix("episode_")))
            episodes = [_columns(file[name], path) for name in names]
            check_size(sum(column.nbytes for each in episodes for column in each.values()), path)
            return checked(_stack(episodes, names, path), path)
    except UserError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError) as error:
        raise UserError(f"Cannot read {path}: {first_line(error)}. Copy it again.") from error


def _columns(group: Any, path: Path) -> dict[str, Any]:
    """An episode's arrays, unread. Observations are named "obs/KEY"."""
    if not isinstance(group.get("actions"), h5py.Dataset) or "observations" not in group:
        raise UserError(f"{path}: {group.name[1:]} needs observations and one array of actions.")
    columns = {name: group[name] for name in ("actions", "rewards") if name in group}
    seen = group["observations"]
    if isinstance(seen, h5py.Dataset):
        columns["obs/image" if is_image(seen.shape[1:], seen.dtype) else "obs/state"] = seen
    else:
        keys: list[str] = []
        seen.visit(keys.append)
        for key in keys:
            if isinstance(seen[key], h5py.Dataset):
                columns["obs/" + key.replace("_index_", "")] = seen[key]  # a tuple's items
    return columns


def _stack(episodes: list[dict[str, Any]], names: list[str], path: Path) -> Episodes:
    lengths = [len(episode["actions"]) for episode in episodes]
    stacked = {}
    for key, first in episodes[0].items():
        for name, episode, length in zip(names, episodes, lengths, strict=True):
            shape = list(episode[key].shape) if key in episode else None
            # Minari also stores the observation that follows the last action.
            if shape not in [[rows, *first.shape[1:]] for rows in (length, length + 1)]:
                raise UserError(
                    f"{path}: {key} of {name} has shape {shape}, where {length} rows of "
                    f"{list(first.shape[1:])} were expected. Repair or drop that episode."
                )
        stacked[key] = np.concatenate([e[key][:n] for e, n in zip(episodes, lengths, strict=True)])
    obs = {key[4:]: array for key, array in stacked.items() if key.startswith("obs/")}
    return Episodes(obs, stacked["actions"], np.array(lengths), stacked.get("rewards"))
