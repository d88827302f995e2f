"""Whether training is still gaining, judged by its own episodes between two evaluations.

Under high noise a policy learns to act with that noise, and its score without noise can dip for a
while. A policy that is really getting worse does so in training too.
"""

import math
from dataclasses import dataclass

from ....util.state import PlainState

_PATIENCE = 3  # evaluations with no new best, for each halving of the learning rate
_LEAST_SHARE = 0.25


@dataclass
class Trend(PlainState):
    """A score is success where the task reports it, and else the return."""

    total: float = 0.0  # of the scores since the last evaluation
    count: int = 0
    at_leader: float | None = None  # the training score of the best policy so far
    best: float | None = None
    stalls: int = 0  # evaluations since `best` last rose

    def add(self, episodes: list[tuple[float, bool]], has_goal: bool) -> None:
        """Each is a return, which is NaN if the episode was lost, and a success."""
        for total, success in episodes:
            if has_goal or not math.isnan(total):
                self.total += float(success if has_goal else total)
                self.count += 1

    @property
    def outgrows_leader(self) -> bool:
        known = self.count and self.at_leader is not None
        return bool(known and self.total / self.count > self.at_leader)  # type: ignore[operator]

    def close_window(self, leads: bool) -> None:
        """After an evaluation. `leads`: its policy is now the best so far."""
        if not self.count:
            return
        score, self.total, self.count = self.total / self.count, 0.0, 0
        if leads:
            self.at_leader = score
        rises = self.best is None or score > self.best
        self.best, self.stalls = (score, 0) if rises else (self.best, self.stalls + 1)

    @property
    def share(self) -> float:
        """Of the learning rate: it settles once the gains stop."""
        return max(_LEAST_SHARE, 0.5 ** (self.stalls // _PATIENCE))
