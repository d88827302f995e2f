"""From an opened dataset to checked episodes: which episodes, which keys, and their values."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from ...model.spaces import Spaces
from ...util.errors import UserError
from ..env.observations import one_hot
from .cache import cache_folder
from .choose import choose_episodes, episode_weights
from .config import DatasetConfig
from .damage import reading
from .episodes import Episodes
from .images import LazyImages, image_shape
from .names import action_names
from .source import REWARD_NAMES, Column, Source, Span, check_size, row_blocks
from .tasks import TASK_KEY, distinct_tasks, task_observation

NOT_IN_TASK = "the environment does not give"
DEPTH_MAP = "is a depth map"

_ACTION_LIKE = re.compile(r"(^|[/._])(actions?|acts?)($|[/._])", re.IGNORECASE)
# Isaac Lab Mimic's `datagen_info` holds the target pose, which is the action in another form.
# UMI repeats where the episode will end, and ManiSkill and RoboTwin each camera's calibration.
_BOOKKEEPING = re.compile(
    r"next[/._].*|(.*[/._])?timestamps?|((frame|episode|task)_)?index|rewards?|dones?|success"
    r"|terminals?|timeouts?|terminated|truncated|is_(first|last|terminal)|stage|datagen_info/.*"
    r"|robot\d+_demo_(start|end)_pose|.*/(intrinsic_cv|extrinsic_cv|cam2world_gl)"
)
_MOST_NUMBERS = 4096  # in a step of a default key; more is a depth map or a point cloud
_SHORT_SIDE = 128  # larger images shrink to this, unless a task or the user gives a size


def load(
    source: Source, cfg: DatasetConfig, keys: list[str] | None = None, task: Spaces | None = None
) -> Episodes:
    """The observations `keys`, or the default ones. Images are left for `decode_images`."""
    places = choose_episodes(source, cfg)
    spans = [Span(place, 0, int(source.lengths[place])) for place in places]
    lengths = np.array([span.stop for span in spans])
    parts = _action_columns(source, cfg.action_keys, places)
    n_steps = sum(span.stop for span in spans)
    n_bytes = sum(_bytes(column, n_steps) for column in parts.values())
    check_size(n_bytes, f"{source.path}: {next(iter(parts))}")
    told = task_observation(source, places, cfg.task, keys, task)

    left_out = {} if keys else _left_out(source, list(parts), places, task)
    obs: dict[str, Any] = {}
    for name in keys or [name for name in source.obs if name not in left_out]:
        if name == TASK_KEY and told is not None:
            obs[name] = told
            continue
        column = obs[name] = _find(source.columns(), name, "policy.obs_keys", source, places)
        with reading(source.path):
            shape = _image_target(column, name, cfg, task)
        if shape:
            obs[name] = LazyImages(source, name, column, spans, shape)
            continue
        n_bytes += _bytes(column, n_steps)
        check_size(n_bytes, f"{source.path}: the observation {name!r}")

    labels = {name: f"the observation {name!r}" for name in obs if isinstance(obs[name], Column)}
    paid = _reward_column(source, places)
    wanted = {**parts, **{label: obs[name] for name, label in labels.items()}, **paid}
    read = _read(source, wanted, spans)
    rewards = next((read[name].ravel() for name in paid), None)
    actions = _as_actions(source, parts, [read.pop(name) for name in parts], task)
    for name, label in labels.items():
        obs[name] = _as_in_task(read.pop(label), task.one_hot.get(name) if task else None)
    copies = [] if keys else [name for name, values in obs.items() if _is_copy(values, actions)]
    if len(copies) < len(obs):
        left_out |= dict.fromkeys(copies, "is a copy of the action")
    obs = {name: values for name, values in obs.items() if name not in left_out}
    if not obs:
        reasons = "".join(f" {name!r} {reason}." for name, reason in left_out.items())
        raise UserError(
            f"{source.path} has no observation to learn from.{reasons} Name one in "
            f"policy.obs_keys, from {[*source.obs, *source.others]}."
        )
    if told is not None:
        obs[TASK_KEY] = told
        left_out.pop(TASK_KEY, None)
    episodes = Episodes(obs, actions, lengths, rewards, places, left_out)
    episodes.failed = None if source.failed is None else source.failed[places]
    episodes.weights = episode_weights(source, places, cfg.weights)
    episodes.numbers = [source.numbers[place] for place in places]
    if told is not None:
        episodes.tasks = distinct_tasks(source)
        episodes.groups = told[lengths.cumsum() - 1].argmax(1)
    elif cfg.weights and source.entries is not None:
        episodes.groups = source.entries[places]
    episodes.clock = source.clock if cfg.clean.clock and source.clock in obs else None
    return episodes


def decode_images(episodes: Episodes, cache_dir: str | None) -> Episodes:
    """The source must still be open."""
    obs = {
        name: values.decode(cache_folder(cache_dir)) if isinstance(values, LazyImages) else values
        for name, values in episodes.obs.items()
    }
    return replace(episodes, obs=obs)


def _find(
    columns: dict[str, Column], name: str, key: str, source: Source, places: list[int]
) -> Column:
    if name not in columns:
        raise UserError(f"{key} names {name!r}, but {source.path} has {list(columns)}.")
    if reason := columns[name].conflict(places):
        raise UserError(
            f"The files disagree: {name!r} {reason}. Leave that file out of dataset.path or "
            f"dataset.episodes, or name arrays that all have alike in {key}."
        )
    if reason := columns[name].unusable(places):
        raise UserError(f"{source.path}: {name!r} {reason}. Repair it, or change {key}.")
    return columns[name]


def _action_columns(
    source: Source, names: list[str] | None, places: list[int]
) -> dict[str, Column]:
    if not names and "base_action" in source.others:
        source.note(
            "base_action, which moves Mobile ALOHA's base, is not learned. To learn it, set "
            "dataset.action_keys=[action,base_action]."
        )
    if not (names := names or action_names(source.others) or action_names(source.obs)):
        raise UserError(
            f"{source.path} has no actions array: it holds {[*source.others, *source.obs][:16]}. "
            "If some of those make up the action, name them in dataset.action_keys."
        )
    columns = source.columns() | source.others
    return {name: _find(columns, name, "dataset.action_keys", source, places) for name in names}


def _as_actions(
    source: Source, parts: dict[str, Column], arrays: list[np.ndarray], task: Spaces | None
) -> np.ndarray:
    arrays = [array.reshape(len(array), -1) for array in arrays]
    actions = np.concatenate(arrays, 1) if arrays[1:] else arrays[0]
    integers = all(column.dtype.kind != "f" for column in parts.values())
    choices = source.discrete or (task is not None and task.n_choices is not None)
    whole = (integers or choices) and not any((block % 1).any() for block in row_blocks(actions))
    return actions.astype(np.int64) if whole else actions


def _left_out(
    source: Source, actions: list[str], places: list[int], task: Spaces | None
) -> dict[str, str]:
    """The observations that are not used unless they are asked for, and why not."""
    reasons, actions = {}, [source.stored_as.get(name, name) for name in actions]
    for name, column in source.obs.items():
        offered = task is not None and name in task.obs
        if column.depth:
            reasons[name] = DEPTH_MAP
        elif not column.is_damaged(places) and (reason := column.unusable(places)):
            reasons[name] = reason
        elif name in actions or _ACTION_LIKE.search(name):
            reasons[name] = "would feed the action back in"
        elif _BOOKKEEPING.fullmatch(name) and not offered:
            reasons[name] = "is bookkeeping"
        elif not offered and math.prod(column.shape) > _MOST_NUMBERS and not image_shape(column):
            reasons[name] = f"has the size {list(column.shape)}, and is not a colour image"
    usable = [name for name in source.obs if name not in reasons]
    # With no key in common, all stay, and the mismatch with the task is what gets reported.
    if task and any(name in task.obs for name in usable):
        reasons |= {name: NOT_IN_TASK for name in usable if name not in task.obs}
    return reasons


def _image_target(
    column: Column, name: str, cfg: DatasetConfig, task: Spaces | None
) -> list[int] | None:
    """The shape that a camera's frames are to have, or None if they are just numbers."""
    own = image_shape(column)
    if own is None:
        return None
    if task and name in task.obs:
        if name not in task.images and list(column.shape) == task.obs[name]:
            return None
        if name in task.images and not cfg.image_size:
            return task.obs[name]
    shrink = min(1.0, _SHORT_SIDE / min(own[:2]))
    return [*(cfg.image_size or [round(side * shrink) for side in own[:2]]), own[2]]


def _bytes(column: Column, n_steps: int) -> int:
    return 4 * n_steps * math.prod(column.shape)


def _read(source: Source, columns: dict[str, Column], spans: list[Span]) -> dict[str, np.ndarray]:
    """Each as [N, ...], under the label that messages give it. All are read in one pass."""
    n_steps, first = sum(span.stop for span in spans), 0
    with reading(source.path), np.errstate(over="ignore", invalid="ignore"):
        read = {name: np.empty((n_steps, *c.shape), np.float32) for name, c in columns.items()}
        for run in source.by_file(spans):
            for label, column in columns.items():
                row = first
                for block in column.blocks(run):
                    read[label][row : row + len(block)] = block
                    row += len(block)
            first = row
    return {label: _checked(source, label, values, spans) for label, values in read.items()}


def _checked(source: Source, label: str, values: np.ndarray, spans: list[Span]) -> np.ndarray:
    """With at least one dimension a step, and all finite."""
    ends = np.cumsum([span.stop for span in spans])
    finite = np.concatenate([np.isfinite(b).reshape(len(b), -1).all(1) for b in row_blocks(values)])
    if not finite.all():
        row = int(finite.argmin())
        index = int(ends.searchsorted(row, "right"))
        raise UserError(
            f"{source.file_of(spans[index].episode)}: {label} holds NaN or infinity, first at step "
            f"{row - ends[index] + spans[index].stop} of episode "
            f"{source.numbers[spans[index].episode]} (counting from 0). Repair that episode, or "
            "leave it out with dataset.episodes."
        )
    return values[:, None] if values.ndim == 1 else values


def _reward_column(source: Source, places: list[int]) -> dict[str, Column]:
    """Empty, unless every episode has one number a step."""
    columns = {**source.obs, **source.others}
    name = next((name for name in REWARD_NAMES if name in columns), None)
    if name is None or columns[name].unusable(places) or columns[name].conflict(places):
        return {}
    return {name: columns[name]} if math.prod(columns[name].shape) == 1 else {}


def _is_copy(values: Any, actions: np.ndarray) -> bool:
    """Choices and constants can equal an observation by chance, and so do not count."""
    if not isinstance(values, np.ndarray) or values.shape != actions.shape:
        return False
    moves = actions.dtype.kind == "f" and bool(np.ptp(actions, axis=0).any())
    return moves and all(map(np.array_equal, row_blocks(values), row_blocks(actions)))


def _as_in_task(values: np.ndarray, parts: list[list[int]] | None) -> np.ndarray:
    """A discrete observation is one-hot in the task. The file may have it so, or as numbers."""
    hot = one_hot(values.reshape(len(values), -1), parts) if parts else None
    return values if hot is None else hot
