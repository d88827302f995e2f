"""What a dataset holds, and what is amiss in it whatever the task."""

from typing import Any

import numpy as np

from ....model.policy.settings import PolicySettings
from ....util.console import say
from ...dataset.dppo_scaling import unit_range_mark
from ...dataset.episodes import Episodes
from ...dataset.load import DEPTH_MAP
from ...dataset.source import Source, row_blocks
from .states import States, sample, span

# A range this many times that of nearly all the values comes from a glitch.
_SPIKE = 50


def summarise(source: Source, episodes: Episodes) -> dict[str, Any]:
    """Say what the dataset holds, and return it for result.json."""
    actions, lengths = episodes.actions, episodes.lengths
    mean = actions.mean(0, dtype=np.float64)
    say(f"{source.path}: {source.format}")
    say(
        f"  {len(lengths):,} episodes of {lengths.min():,} to {lengths.max():,} steps, "
        f"{len(actions):,} in all"
        + ("" if episodes.mean_return is None else f"; mean return {episodes.mean_return:,.1f}")
    )
    say(f"  actions [{actions.shape[1]}]: {span(actions)}, mean {_short(mean)}")
    for name, values in episodes.obs.items():
        camera = values.dtype == np.uint8
        holds = f"a camera, stored as {list(values.own_shape)}" if camera else span(values)
        say(f"  {name} {list(values.shape[1:])}: {holds}")
    for name, reason in episodes.left_out.items():
        say(f"  left out: {name}, which {reason}")
    if source.masks:
        subsets = (f"{name} ({len(x)} episodes)" for name, x in source.masks.items())
        say(f"  subsets (masks): {', '.join(subsets)}")
    if source.env_name:
        say(f"  recorded in {source.env_name}")
    return {
        "format": source.format,
        "episodes": len(lengths),
        "steps": len(actions),
        "action_dim": actions.shape[1],
        "action_mean": mean.tolist(),
        "observations": {name: list(values.shape[1:]) for name, values in episodes.obs.items()},
    }


def _short(values: np.ndarray) -> str:
    return "[" + ", ".join(f"{x:.3g}" for x in values[:8]) + (", ...]" if len(values) > 8 else "]")


def check_contents(
    source: Source, episodes: Episodes, states: States, policy: PolicySettings
) -> list[str]:
    findings, actions = list(source.notes), episodes.actions
    for name, why in episodes.left_out.items():
        if why != DEPTH_MAP and (reason := source.obs[name].unusable(episodes.places)):
            findings.append(
                f"The observation {name!r} is left out, since it {reason}. If the policy needs "
                "it, supply it, or choose the dataset.episodes that have it."
            )
    if (short := (episodes.lengths < policy.horizon_steps).sum()) > 0.1 * len(episodes.lengths):
        findings.append(
            f"{short} of {len(episodes.lengths)} episodes are shorter than a chunk of "
            f"{policy.horizon_steps} actions, and are padded with their last. Check what marks "
            "their ends, or lower policy.horizon_steps."
        )
    if constant := np.flatnonzero(np.ptp(actions, axis=0) == 0).tolist():
        findings.append(
            f"The action is constant in dimensions {constant} (counting from 0), so a policy will "
            "never move them. If fine-tuning should, pretrain with dataset.action_scaling=bounds."
        )
    spiked = [states.name(_spikes(sample(states), states.high - states.low))]
    spiked += [f"action[{i}]" for i in _spikes(sample(actions), np.ptp(actions, axis=0))]
    if names := ", ".join(filter(None, spiked)):
        findings.append(
            f"A few values of {names} lie over {_SPIKE} times further out than the rest. If "
            "they are faults, repair them or leave their episodes out with dataset.episodes."
        )
    return findings


def _spikes(some: np.ndarray, whole: np.ndarray) -> list[int]:
    if len(some) < 400 or not some.shape[1]:
        return []
    usual = np.ptp(np.quantile(some, [0.005, 0.995], axis=0), axis=0)
    # A quantity that is usually at rest, as a contact force is, has no usual range.
    return np.flatnonzero((whole > _SPIKE * usual) & (usual > 1e-2)).tolist()


def scaling_of(states: States) -> str | None:
    """How the states were normalised, if every dimension bears the marks of it."""
    low, high = states.low, states.high
    at_ends = np.zeros((2, len(low)), int)
    for block in row_blocks(states):
        at_ends += [(block == low).sum(0), (block == high).sum(0)]
    graded = at_ends.sum(0) < states.shape[0]  # flags span 0 to 1 by nature
    # Walls also give round limits, but there the values pile up.
    if graded.sum() < 2 or at_ends[:, graded].min() > 2:
        return None
    marks = {
        "spans exactly 0 to 1": (low, high - 1),
        "has mean 0 and deviation 1": (states.mean, states.deviation - 1),
    }
    found = (mark for mark, errors in marks.items() if np.abs(errors)[:, graded].max() < 5e-3)
    return next(found, None) or unit_range_mark(states, graded)
