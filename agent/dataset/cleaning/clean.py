"""What to leave out of demonstrations, and what to learn in another form."""

from dataclasses import dataclass, field, replace

import numpy as np

from ....model.expressions import ACTION, parse_transform
from ....model.spaces import Rotation, Spaces
from ..episodes import Episodes
from .config import CleaningConfig
from .idle import find_idle
from .jumps import find_rotations
from .kept import Kept

_ENOUGH_SUCCESSES = 10  # or half of the episodes
_MOST_NAMED = 6


@dataclass(frozen=True)
class Cleaning:
    kept: Kept
    rotations: list[Rotation] = field(default_factory=list)
    clock: str | None = None  # the observation whose first number is the simulator's time
    notes: list[str] = field(default_factory=list)  # what is left out or kept, and why

    def without_clock(self, spaces: Spaces) -> Spaces:
        """With a transform that skips the clock, unless the user's own choose from that key."""
        parsed = map(parse_transform, spaces.transforms)
        chosen = {name for each in parsed if each.part.key != ACTION for name in each.keys}
        if self.clock not in spaces.obs.keys() - chosen:
            return spaces
        return replace(spaces, transforms=[*spaces.transforms, f"{self.clock}[1:]"])

    def describe(self, spaces: Spaces | None) -> list[str]:
        """A sentence for each kind of cleaning. A policy's `spaces` say what it took up."""
        said = list(self.notes)
        if self.clock and (not spaces or f"{self.clock}[1:]" in spaces.transforms):
            said.append(
                f"{self.clock}[0] is the simulator's clock, and is hidden from the policy "
                "(dataset.clean.clock)."
            )
        if learned := [Rotation(**each) for each in spaces.rotations] if spaces else self.rotations:
            names = [f"{rotation.name} ({rotation.kind})" for rotation in learned[:_MOST_NAMED]]
            more = f" and {len(learned) - _MOST_NAMED} more" if learned[_MOST_NAMED:] else ""
            said.append(
                f"Rotations that jump are learned in a continuous form: {', '.join(names)}{more}. "
                "The policy takes and gives them as the data does (dataset.clean.rotations)."
            )
        return said


def clean(episodes: Episodes, cfg: CleaningConfig) -> Cleaning:
    """`episodes` stay as they are. Their source must still be open, if they have images."""
    wanted, notes = np.ones(len(episodes.lengths), bool), []
    if cfg.failures and episodes.failed is not None and episodes.failed.any():
        wanted, note = _without_failures(episodes.failed.astype(bool), episodes.groups)
        notes.append(note)
    mask = wanted.repeat(episodes.lengths)
    rotations = find_rotations(episodes, mask) if cfg.rotations or cfg.idle else []
    if cfg.idle:
        n_steps, (idle, wait) = mask.sum(), find_idle(episodes, mask, rotations)
        for pause in idle:
            mask[pause.start : pause.stop] = False
        if idle:
            n_trimmed, n_episodes = n_steps - mask.sum(), len({pause.episode for pause in idle})
            notes.append(
                f"{n_trimmed:,} idle steps ({n_trimmed / n_steps:.0%}) are trimmed from "
                f"{n_episodes:,} of {wanted.sum():,} episodes (dataset.clean.idle)."
            )
        if wait:
            notes.append(
                f"Pauses in the middle of an episode are kept, but cut to {wait} steps. At least "
                "half of the episodes make a similar pause, so the task may need it."
            )
    kept = Kept.where(mask, episodes.lengths)
    return Cleaning(kept, rotations if cfg.rotations else [], episodes.clock, notes)


def _without_failures(failed: np.ndarray, groups: np.ndarray | None) -> tuple[np.ndarray, str]:
    groups = np.zeros(len(failed), int) if groups is None else groups
    enough = np.bincount(groups, ~failed) >= np.minimum(_ENOUGH_SUCCESSES, np.bincount(groups) / 2)
    dropped = failed & enough[groups]
    fact = f"{failed.sum():,} of {len(failed):,} episodes are flagged as failures in the dataset"
    if not dropped.any():
        return ~dropped, f"{fact}. They are kept, since dropping them would leave too few."
    if (dropped != failed).any():
        return ~dropped, (
            f"{fact}, and {dropped.sum():,} are left out (dataset.clean.failures). The others are "
            "kept, since too few of their task or dataset would remain."
        )
    return ~failed, f"{fact}, and are left out. To keep them, set dataset.clean.failures=false."
