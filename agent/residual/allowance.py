"""How many episodes a run may spend on evaluation, where every step is costly."""

from dataclasses import dataclass

from ...util.state import PlainState


@dataclass
class Allowance(PlainState):
    """Evaluation earns a step for each two of training, so it takes at most a third of all.

    An episode is priced at the longest that it can be, and paid for by the steps that it took.
    """

    limit: int | None  # the task's time limit
    longest: int = 1  # of the episodes so far

    def episodes(self, env_steps: int, eval_steps: int) -> int:
        return max(0, (env_steps // 2 - eval_steps) // (self.limit or self.longest))
