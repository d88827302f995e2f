"""Arrays that hold one episode, or one after another, whether in an npz, HDF5 or zarr file."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from ...util.errors import UserError
from .boundaries import episode_lengths, find_marks, readable, rows_of
from .images import EncodedColumn, looks_encoded
from .names import action_names, counted_name, may_be_more, plain_obs, usual_obs
from .outcomes import failures, has_failed, is_flag
from .source import Column, Source, check_size

_EPISODE_FILE = re.compile(r"(.*[_-])?(episode|ep|traj|trajectory|demo|rollout)[_-]?\d+.*|\d+")


def flat_source(
    path: Path,
    kind: str,
    arrays: dict[str, Any],
    obs_names: dict[str, str] | None = None,
    one_episode: bool = False,
) -> Source:
    """`obs_names` gives each observation's array. Without it, the names are interpreted.

    `one_episode` says that the file is likely to be one episode, and so needs no marks.
    """
    marks = find_marks(arrays)
    one_episode = one_episode or bool(_EPISODE_FILE.fullmatch(path.stem.lower()))
    known = usual_obs(arrays) if obs_names is None else obs_names
    lengths = _lengths(path, arrays, known, marks, one_episode)
    firsts, total = lengths.cumsum() - lengths, int(lengths.sum())
    is_episode = one_episode and len(lengths) == 1
    if obs_names is None and (not known or (is_episode and may_be_more(known))):
        taken = {*known.values(), *(marks[1] if marks else [])}
        # One that is only a little short is an observation, and is refused as such.
        steps = [name for name in arrays if name not in taken and _is_long(arrays[name], total)]
        known = known | {key: name for key, name in plain_obs(steps).items() if key not in known}

    def column(name: str, is_obs: bool) -> Column:
        array = arrays[name]
        if isinstance(array, Column):
            return array
        # An observation may follow each episode's last action.
        has_finals = is_obs and rows_of(array) == total + len(lengths)

        def locate(episode: int) -> tuple[Any, int]:
            if not has_finals and rows_of(array) != total:
                raise UserError(
                    f"{path}: {name} has shape {list(array.shape)}, but the episodes add up to "
                    f"{total} steps. Give each step one row."
                )
            return array, int(firsts[episode]) + (episode if has_finals else 0)

        if rows_of(array) >= total and looks_encoded(array):
            return EncodedColumn(array[:1][0], locate)
        return Column(array.shape[1:], array.dtype, locate)

    obs = {key: column(name, is_obs=True) for key, name in known.items()}
    actions = action_names(arrays)
    others = {
        name: column(name, is_obs=name not in actions)
        for name in arrays
        if name not in known.values()
    }
    source = Source(path, kind, lengths, obs, others, failed=_failures(path, arrays, lengths))
    source.stored_as = {name: key for key, name in known.items()}
    source.start = lambda episode: _reset_seed(arrays, len(lengths), episode)
    return source


def _reset_seed(arrays: dict[str, Any], n_episodes: int, episode: int) -> dict[str, Any]:
    """From an array `seed` or `seeds`, if it has a whole number for each episode."""
    seeds = arrays.get("seed", arrays.get("seeds"))
    if seeds is None or isinstance(seeds, Column) or math.prod(seeds.shape) != n_episodes:
        return {}
    seed = np.ravel(seeds[...])[episode]
    return {"seed": int(seed)} if seeds.dtype.kind in "iu" and seed >= 0 else {}


def _is_single(array: Any) -> bool:
    return not isinstance(array, Column) and math.prod(array.shape) == 1


def _is_long(array: Any, n_steps: int) -> bool:
    return isinstance(array, Column) or n_steps / 2 < rows_of(array) <= 2 * n_steps


def _lengths(
    path: Path,
    arrays: dict[str, Any],
    obs_names: dict[str, str],
    marks: tuple[str, list[str]] | None,
    one_episode: bool,
) -> np.ndarray:
    kind, names = marks or ("", [])
    rows = {name: rows_of(array) for name, array in arrays.items()}
    if kind in ("numbers", "starts", "end flags") and all(_is_single(arrays[n]) for n in names):
        kind, marks, one_episode = "", None, True  # said once, of the whole file
    counted = counted_name({name: n for name, n in rows.items() if name not in names})
    # Without an action to count, the longest arrays may have a last observation in each episode.
    if kind in ("numbers", "starts", "end flags") and not action_names(arrays):
        n_rows, n_marks = rows.get(counted or "", 0), rows[names[0]]
        shorter = (name for name, n in rows.items() if n == n_rows - n_marks and name not in names)
        counted = next(shorter, counted) if kind == "starts" and 2 * n_marks < n_rows else names[0]
    counted = counted or next(iter(obs_names.values()), None)
    n_steps = rows_of(readable(arrays, counted, path)) if counted else 0
    if one_episode and not (marks and n_steps):
        return np.array([n_steps])
    if not marks:
        raise UserError(
            f"{path} does not say where its episodes end: it holds {list(arrays)[:12]}. Add "
            "traj_lengths, episode_ends, or an episode_index or dones for each step. If it is "
            "one episode, name it as one, such as episode_0."
        )
    lengths = episode_lengths(arrays, kind, names, n_steps, path)
    # Some recorders keep `done` raised from the success until they stop.
    if one_episode and kind == "end flags" and (lengths[1:] == 1).all():
        return np.array([n_steps])
    return lengths


def _failures(path: Path, arrays: dict[str, Any], lengths: np.ndarray) -> np.ndarray | None:
    """A flag has a row for each episode, or for each step or observation."""
    flags = {}
    for name in filter(is_flag, arrays):
        if isinstance(array := arrays[name], Column):
            continue
        for counts in (np.ones_like(lengths), lengths, lengths + 1):
            if max(1, rows_of(array)) == counts.sum():
                check_size(8 * math.prod(array.shape), f"{path}: {name}")
                flags[name] = np.split(np.atleast_1d(array[...]), counts.cumsum()[:-1])
                break
    episodes = zip(*flags.values(), strict=True)
    return failures(has_failed(dict(zip(flags, values, strict=True))) for values in episodes)
