"""Fitting a policy's scaling to its demonstrations, a few dimensions at a time."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...model.network.encoder import Observations
from ...model.policy.base import Policy
from ...util.console import warn
from ..dataset.cleaning.kept import Kept
from ..dataset.episodes import Episodes
from .data_range import Range, find_range, is_still, stride

_BLOCK = 2**16  # numbers
_PASSES = 8  # over the data, each of which copies that share of the dimensions
_KNEE = 1.0  # the edge of the demonstrations' range
_MOST_NAMED = 5


def scale_observations(policy: Policy, episodes: Episodes, kept: Kept) -> None:
    """Map each dimension's range to [-1, 1], but for glitches and dimensions that are still."""
    encoder, ends = policy.encoder, kept.lengths.cumsum()
    names, scaler = encoder.transforms.names, encoder.scaler

    def state(steps: np.ndarray) -> Tensor:
        return encoder.state(_observations(policy, episodes, kept.source(steps)))[:, 0]

    columns = partial(_columns, state, kept.n_steps, len(names))
    spans, found = [], []
    for name, values in zip(names, columns(), strict=True):
        spans.append(span := find_range(values, ends, is_action=False))
        if len(span.glitches):
            found.append(_describe(name, values, span, episodes, kept))
    unit = min(1.0, max(span.high - span.low for span in spans) / 2)
    actions = episodes.actions[kept.source(np.arange(0, kept.n_steps, stride(kept.n_steps)))]
    for index, (span, values) in enumerate(zip(spans, columns(), strict=True)):
        radius = (span.high - span.low) / 2
        if is_still(values, span, actions, len(ends), unit):
            radius = max(1.0, 100 * radius)  # it must not explode when it moves a little
        if len(span.glitches) or radius < 1e-3 * unit:
            scaler.knee[index] = _KNEE
        scaler.centre[index], scaler.radius[index] = (span.high + span.low) / 2, radius
    _report(found, "compressed")


def scale_actions(policy: Policy, episodes: Episodes, kept: Kept, fit: bool) -> None:
    """Clip glitches and, with `fit`, map the range of every chunk as it is learned to [-1, 1]."""
    spaces, scaler, ends = policy.spaces, policy.action_scaler, kept.lengths.cumsum()
    transforms = policy.encoder.transforms
    relative, form, size = transforms.relative, transforms.action_form, policy.chunk_shape[1]
    lows, highs, found = np.full(size, np.inf), np.full(size, -np.inf), {}
    for ahead in range(policy.settings.horizon_steps if any(relative) else 1):
        targets = partial(_targets, policy, episodes, kept, ends, ahead)
        for index, values in enumerate(_columns(targets, kept.n_steps, size)):
            bounds, dim = (-np.inf, np.inf), form.sources[index]
            is_plain = not (relative[dim] or form.reaches[index])
            if spaces.action_low and spaces.action_high and is_plain:
                bounds = spaces.action_low[dim], spaces.action_high[dim]
            span = find_range(values, ends, is_action=True, bounds=bounds)
            lows[index], highs[index] = min(lows[index], span.low), max(highs[index], span.high)
            if len(span.glitches) and index not in found:
                name = transforms.action_names[index]
                found[index] = _describe(name, values, span, episodes, kept)
    if fit:  # an action that was constant stays where it was
        scaler.centre.copy_(torch.from_numpy((highs + lows) / 2))
        scaler.radius.copy_(torch.from_numpy(np.where(highs > lows, (highs - lows) / 2, 1e-6)))
    if found:
        scaler.limit.fill_(scaler(torch.from_numpy(np.stack([lows, highs]))).abs().max())
    _report(list(found.values()), "clipped")


def _observations(policy: Policy, episodes: Episodes, rows: np.ndarray) -> Observations:
    keys = policy.encoder.state_keys
    return {key: torch.from_numpy(episodes.obs[key].take(rows, 0))[:, None] for key in keys}


def _targets(
    policy: Policy, episodes: Episodes, kept: Kept, ends: np.ndarray, ahead: int, starts: np.ndarray
) -> Tensor:
    """[B, Da]: the actions `ahead` steps into the chunks at `starts`, as learned but not scaled."""
    later = np.minimum(starts + ahead, ends[ends.searchsorted(starts, "right")] - 1)
    actions = torch.from_numpy(episodes.actions[kept.source(later)]).float()[:, None]
    transforms = policy.encoder.transforms
    origin = transforms.origin(_observations(policy, episodes, kept.source(starts)))
    return transforms.action_form.encode(actions, origin)[:, 0]


def _columns(read: Callable[[np.ndarray], Tensor], n_rows: int, size: int) -> Iterator[np.ndarray]:
    """Each column [N] of what `read` gives in rows [B, size]. It is overwritten by later ones."""
    width, block = math.ceil(size / _PASSES), max(1, _BLOCK // size)
    held = np.empty((width, n_rows), np.float32)
    for first in range(0, size, width):
        group = held[: size - first]
        for start in range(0, n_rows, block):
            stop = min(start + block, n_rows)
            group[:, start:stop] = read(np.arange(start, stop))[:, first : first + width].numpy().T
        yield from group


def _describe(name: str, values: np.ndarray, span: Range, episodes: Episodes, kept: Kept) -> str:
    row, ends = kept.source(span.glitches)[0], episodes.lengths.cumsum()
    index = int(ends.searchsorted(row, "right"))
    step = row - ends[index] + episodes.lengths[index]
    episode = episodes.numbers[index] if episodes.numbers else index
    value = values[span.glitches[0]]
    more = f", and {len(span.glitches) - 1} more are as far" if len(span.glitches) > 1 else ""
    return (
        f"{name} is {value:.3g} at step {step} of episode {episode} (counting from 0), far "
        f"outside its usual {span.low:.3g} to {span.high:.3g}{more}."
    )


def _report(findings: list[str], treatment: str) -> None:
    if findings:
        rest = len(findings) - _MOST_NAMED
        more = f" The same holds in {rest} more dimensions." if rest > 0 else ""
        warn(
            f"{' '.join(findings[:_MOST_NAMED])}{more} Such values are {treatment}, and are "
            "ignored when the scaling is computed. If they are recording errors, repair them, or "
            "leave their episodes out with dataset.episodes."
        )
