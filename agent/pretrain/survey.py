"""What demonstrations are like: the few measurements that pretraining's choices rest on.

Shapes: n sampled steps, S numbers of state, and Da of an action.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...model.expressions import ACTION, parse_transform
from ...model.network.mlp import PlainMLP
from ...model.spaces import Rotation, Spaces
from ...model.transforms import Transforms
from ...util.optimizer import AdamW
from ...util.seeding import generator, seeded_init
from ..dataset.cleaning.kept import Kept
from ..dataset.episodes import Episodes

_MOST_STEPS = 4096
# A position target stays this near its position, as a share of its own deviation. In public data
# the gap is 0.2 or less for such actions, and 0.6 or more for any other.
_NEAR = 0.35
_FEW_VALUES = 16
_PROBE_WIDTH, _PROBE_BATCHES, _PROBE_BATCH_SIZE, _PROBE_LR = 64, 300, 256, 1e-2
_FARTHEST = 5.0  # deviations, so that a glitch weighs little


class Survey(NamedTuple):
    n_steps: int
    targets: list[str]  # transforms that measure position targets from their positions
    unexplained: float | None  # the share of the actions' variance; None where images may tell
    roughness: float  # 0 for smooth actions, 1 for independent ones, and 2 for ones that alternate


def survey(episodes: Episodes, kept: Kept, spaces: Spaces) -> Survey:
    """`spaces` are the policy's. The result depends on the data alone, and on no seed."""
    n_sampled = min(kept.n_steps, _MOST_STEPS)
    steps = np.sort(np.random.default_rng(0).choice(kept.n_steps, n_sampled, replace=False))
    rows, keys = kept.source(steps), [name for name in spaces.obs if name not in spaces.images]
    state = {name: episodes.obs[name][rows].reshape(len(rows), -1) for name in keys}
    actions = episodes.actions[rows].astype(np.float32)
    targets = _position_targets(state, actions, spaces)
    later = steps[~np.isin(steps, kept.lengths.cumsum() - kept.lengths)]
    changes = episodes.actions[kept.source(later)] - episodes.actions[kept.source(later - 1)]
    unexplained = None
    if not spaces.images:
        transforms = Transforms(replace(spaces, transforms=_with(spaces, targets)))
        obs = {name: torch.from_numpy(x).float()[:, None] for name, x in state.items()}
        chunks, origin = torch.from_numpy(actions)[:, None], transforms.origin(obs)
        learned = transforms.action_form.encode(chunks if origin is None else chunks - origin)
        unexplained = _unexplained(transforms.state(obs)[:, 0], learned[:, 0])
    return Survey(kept.n_steps, targets, unexplained, _roughness(actions, changes))


def has_relative_actions(spaces: Spaces) -> bool:
    return any(parse_transform(text).part.key == ACTION for text in spaces.transforms)


def _with(spaces: Spaces, targets: list[str]) -> list[str]:
    return spaces.transforms if has_relative_actions(spaces) else [*spaces.transforms, *targets]


def _position_targets(
    state: dict[str, np.ndarray], actions: np.ndarray, spaces: Spaces
) -> list[str]:
    """Empty unless at least half of the action's moving numbers follow a number of the state."""
    deviation = actions.std(0)
    # A switch, such as a gripper's, takes few values and is no position.
    moving = np.array([len(np.unique(column)) > _FEW_VALUES for column in actions.T])
    moving &= deviation > 1e-6
    for rotation in (Rotation(**each) for each in spaces.rotations):
        if rotation.key is None:  # a difference of these numbers would jump
            moving[rotation.start : rotation.stop] = False
    followed: dict[int, tuple[str, int]] = {}
    for dim in np.flatnonzero(moving).tolist():
        nearest = _NEAR * deviation[dim]
        for name, values in state.items():
            gaps = np.sqrt(np.square(values - actions[:, dim, None], dtype=np.float64).mean(0))
            # An observed copy of the last action is no position, and a transform must name the key.
            if gaps.min() < nearest and ACTION not in name and not set(name) & set("[]() "):
                nearest, followed[dim] = gaps.min(), (name, int(gaps.argmin()))
    return _as_transforms(followed) if 2 * len(followed) >= moving.sum() else []


def _as_transforms(followed: dict[int, tuple[str, int]]) -> list[str]:
    """Neighbouring numbers that follow neighbouring numbers share one."""
    runs: list[tuple[int, str, int, int]] = []
    for dim, (name, index) in followed.items():
        if (
            runs
            and (size := dim - runs[-1][0]) == runs[-1][3]
            and (name, index - size) == runs[-1][1:3]
        ):
            runs[-1] = (*runs[-1][:3], size + 1)
        else:
            runs.append((dim, name, index, 1))
    return [f"{ACTION}[{a}:{a + n}] - {name}[{b}:{b + n}]" for a, name, b, n in runs]


def _roughness(actions: np.ndarray, changes: np.ndarray) -> float:
    """The median over moving numbers of mean((a_t - a_t-1)^2) / (2 var a)."""
    variance = actions.var(0)
    if not (len(changes) and (moving := variance > 1e-12).any()):
        return 0.0
    return float(np.median(np.square(changes).mean(0)[moving] / (2 * variance[moving])))


def _unexplained(state: Tensor, actions: Tensor) -> float:
    """What a second of regression from `state` [n, S] leaves of `actions` [n, Da].

    A controller or a script leaves 0.02 or less, and people from 0.07 to 0.7.
    """
    inputs, outputs = _standardised(state), _standardised(actions)
    if not (inputs.shape[1] and outputs.shape[1]):
        return float(outputs.shape[1] > 0)
    with seeded_init(0, "survey"):
        probe = PlainMLP([inputs.shape[1], _PROBE_WIDTH, _PROBE_WIDTH, outputs.shape[1]], "relu")
    optimizer, lots = (
        AdamW(probe.parameters(), _PROBE_LR, 0.0),
        generator(0, "survey", state.device),
    )
    for rows in torch.randint(len(inputs), (_PROBE_BATCHES, _PROBE_BATCH_SIZE), generator=lots):
        optimizer.zero_grad()
        (probe(inputs[rows]) - outputs[rows]).square().mean().backward()
        optimizer.step()
    left = (probe(inputs).detach() - outputs).square().mean().item()
    return min(left, 1.0) if math.isfinite(left) else 1.0


def _standardised(columns: Tensor) -> Tensor:
    """[n, S] -> [n, moving ones of S]."""
    wide = columns.double()
    deviation = wide.std(0, correction=0)
    scaled = ((wide - wide.mean(0)) / deviation)[:, deviation > 1e-6]
    return scaled.clamp(-_FARTHEST, _FARTHEST).float()
