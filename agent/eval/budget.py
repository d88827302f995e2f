"""The budget that a run usually needs, by its method and the length of its episodes.

docs/outputs.md lists the runs that these rules were read from.
"""

from typing import NamedTuple


class UsualBudget(NamedTuple):
    """Each count is in episodes."""

    fewest: int  # for most of the gain
    most: int
    flat: int  # before a gain may show; 0 where that was not measured
    shortest: int = 1  # steps: shorter episodes count as this long

    def describe(self, episode_steps: float, allowed: int | None) -> str:
        """`allowed` is the run's own budget, if that is given in steps."""
        length = max(episode_steps, self.shortest)
        fewest, most, flat = (_rounded(n * length) for n in (self.fewest, self.most, self.flat))
        # Short episodes have been seen to need far fewer steps, so only the upper end is given.
        is_short = episode_steps < self.shortest
        span = f"up to {most:,}" if is_short else f"{fewest:,} to {most:,}"
        text = (
            f"What to expect: with episodes of about {_rounded(episode_steps):,} steps, this job "
            f"usually needs\n  {span} environment steps to get near its final score."
        )
        if flat:
            text += f"\n  It can take {flat:,} steps before the score starts to rise."
        if allowed and allowed < fewest:
            text += f"\n  This run stops at {allowed:,} steps."
            text += " Resume it with a larger train.max_env_steps to go on."
        return text


# PPO's iterations take thousands of steps however short the episodes are, hence `shortest`.
PPO_FROM_BASE = UsualBudget(fewest=1000, most=4000, flat=800, shortest=200)
PPO_FROM_SCRATCH = UsualBudget(fewest=100, most=1000, flat=0, shortest=500)
RESIDUAL = UsualBudget(fewest=100, most=1000, flat=100)


def _rounded(steps: float) -> int:
    """To two significant digits."""
    return round(float(f"{steps:.2g}"))
