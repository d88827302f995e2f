"""The npz dataset: DPPO's layout, which `collect` also writes, in raw units."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...model.spaces import is_image
from ...util.atomic import atomic_write
from ...util.errors import UserError, first_line
from .episodes import Episodes, check_size, checked

FORMAT_VERSION = 1

_OBS_NAMES = {"states": "state", "images": "image"}
_OTHER_NAMES = ("actions", "rewards", "traj_lengths", "format_version")
_RANGE_NAMES = ("obs_min", "obs_max", "action_min", "action_max")


def write_npz(path: Path, episodes: Episodes) -> None:
    stored_as = {ours: theirs for theirs, ours in _OBS_NAMES.items()}
    arrays: dict[str, Any] = {
        stored_as.get(name, f"obs/{name}"): array for name, array in episodes.obs.items()
    }
    arrays.update(actions=episodes.actions, traj_lengths=episodes.lengths)
    if episodes.rewards is not None:
        arrays["rewards"] = episodes.rewards
    with atomic_write(path) as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)


def read_npz(path: Path, normalization_path: Path | None) -> Episodes:
    arrays, names = _load(path, lambda name: name in _OTHER_NAMES or _obs_name(name) is not None)
    obs = {key: array for name, array in arrays.items() if (key := _obs_name(name))}
    if not obs or not {"actions", "traj_lengths"} <= arrays.keys():
        raise UserError(
            f"{path} is not a dataset: it holds {names}, and needs states (or obs/NAME), "
            "actions and traj_lengths."
        )
    if (version := arrays.get("format_version", np.array(0)).tolist()) not in (0, FORMAT_VERSION):
        raise UserError(
            f"{path} has format version {version}, and this policytune reads version "
            f"{FORMAT_VERSION}. Upgrade policytune."
        )
    if "images" in arrays and not is_image(arrays["images"].shape[1:], arrays["images"].dtype):
        raise UserError(
            f"{path}: images must be uint8 and of shape [steps, height, width, colours]."
        )
    raw = Episodes(obs, arrays["actions"], arrays["traj_lengths"], arrays.get("rewards"))
    episodes = checked(raw, path)
    if version and normalization_path:
        raise UserError(f"{path} is in raw units already. Leave out normalization_path.")
    if not version and "states" in arrays:
        _undo_dppo_scaling(episodes, path, normalization_path)
    return episodes


def _obs_name(stored: str) -> str | None:
    return stored.removeprefix("obs/") if stored.startswith("obs/") else _OBS_NAMES.get(stored)


def _undo_dppo_scaling(episodes: Episodes, path: Path, given: Path | None) -> None:
    states, units = episodes.obs["state"], given or path.with_name("normalization.npz")
    if not given and not units.exists():
        moving = states[:, states.min(0) < states.max(0)]
        ends = np.concatenate([-moving.min(0), moving.max(0)])
        if ends.size and np.abs(ends - 1).max() < 1e-3:
            raise UserError(
                f"Every state in {path} spans exactly -1 to 1, so DPPO has scaled it. Give its "
                "units with normalization_path=. If these are raw units, add format_version=1 "
                "to the file."
            )
        return
    if not given and np.quantile(np.abs(states).max(-1), 0.5) > 1.01:
        raise UserError(
            f"{units} says that {path} is scaled to [-1, 1], but most of its states lie outside. "
            "If they are raw units, move the file away from it, or add format_version=1 to it."
        )
    ranges = read_ranges(units, states.shape[-1], episodes.actions.shape[1], path)
    obs_min, obs_max, action_min, action_max = ranges
    episodes.obs["state"] = (states + 1) / 2 * (obs_max - obs_min + 1e-6) + obs_min
    episodes.actions = ((episodes.actions + 1) / 2 * (action_max - action_min) + action_min).astype(
        np.float32
    )


def read_ranges(path: Path, obs_dim: int, action_dim: int, partner: object) -> list[np.ndarray]:
    """DPPO's normalization.npz: the observations' minimum and maximum, then the actions'."""
    arrays, names = _load(path, lambda name: name in _RANGE_NAMES)
    if len(arrays) < len(_RANGE_NAMES):
        raise UserError(f"{path} holds {names}, but a normalization file has {_RANGE_NAMES}.")
    for name, size in zip(_RANGE_NAMES, (obs_dim, obs_dim, action_dim, action_dim), strict=True):
        array = arrays[name]
        if array.size != size:
            raise UserError(
                f"{path}: {name} has size {array.size}, but {partner} needs {size}. "
                "Set normalization_path to the file that was made with it."
            )
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise UserError(f"{path}: {name} must hold finite numbers.")
    return [arrays[name].astype(np.float32).ravel() for name in _RANGE_NAMES]


def _load(path: Path, wanted: Callable[[str], bool]) -> tuple[dict[str, np.ndarray], list[str]]:
    """The wanted arrays and all names. Others are left unread, since they may be pickles."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
            chosen = {name: item for name, item in members.items() if wanted(name)}
            check_size(sum(item.file_size for item in chosen.values()), path)
            arrays = {
                name: np.lib.format.read_array(archive.open(item), allow_pickle=False)
                for name, item in chosen.items()
            }
            return arrays, list(members)
    except UserError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"Cannot read {path}: {first_line(error)}. It must be a whole npz file of plain "
            "numeric arrays; pickled ones are never loaded."
        ) from error
