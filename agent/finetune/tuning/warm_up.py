"""The critic's warm-up: the actor waits until its advantages mean something."""

from dataclasses import dataclass

from ....util.console import say
from ....util.state import PlainState

_ENOUGH_EXPLAINED = 0.3
_MOST_UPDATES = 10


@dataclass
class WarmUp(PlainState):
    """For `train.n_critic_warmup_itr=auto`."""

    over: bool = False
    updates: int = 0

    def observe(self, explained: float | None, rewarded: bool) -> None:
        """Before each update. With no reward to tell actions apart, advantages are pure noise."""
        if self.over or not rewarded:
            return
        # The first look is at a critic that has learned nothing of these rewards.
        enough = self.updates > 0 and (explained or 0.0) >= _ENOUGH_EXPLAINED
        self.over = enough or self.updates == _MOST_UPDATES
        if self.over:
            share = f"{max(0.0, explained or 0.0):.0%}"
            say(f"auto: critic warm-up is over (explained variance {share}). Actor updates start.")
        self.updates += 1
