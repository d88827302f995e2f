"""Deciding whether one policy is better than another, on episodes that chose neither."""

from collections.abc import Callable
from typing import NamedTuple

from .comparison import Comparison, Results, compare

# Of each one-sided test. Four stages that test success and return make eight of them.
LEVEL = 0.004
_FEWEST_EPISODES = 8  # with fewer, even a clean sweep of successes could be luck
# Each stage's episodes as a multiple of the first's, and the z below which more are not worth it.
_STAGES = ((1, -1.0), (1, 0.0), (2, 0.8), (4, 0.0))
_SUCCESS_MARGIN = 0.02  # that a gain in return may cost, at 95% confidence

# Plays n episodes of the list that the string names.
Player = Callable[[str, int], Results]


class Verdict(NamedTuple):
    better: bool
    comparison: Comparison
    paired: bool = True

    def describe(self, has_success: bool) -> str:
        returns, success, episodes = self.comparison
        text = f"return {returns.mean:+,.4g} ± {returns.error:,.3g}"
        if has_success:
            text += f", success {100 * success.mean:+.1f} ± {100 * success.error:.1f} points"
        kind = "the same for both policies" if self.paired else "unpaired"
        return (
            f"Difference on {episodes} confirmation episodes ({kind}): {text} "
            "(± one standard error)."
        )


def is_gain(comparison: Comparison, level: float, last_look: bool = False) -> bool:
    """Whether success is clearly higher, or the return is and success is no lower."""
    returns, success, _ = comparison
    keeps_success = success.mean - 1.645 * success.error >= -_SUCCESS_MARGIN
    keeps_success = keeps_success or (last_look and success.mean >= 0)
    return success.p_higher < level or (returns.p_higher < level and keeps_success)


def confirm(
    candidate: Player,
    incumbent: Player,
    stream: str,
    n_episodes: int,
    level: float = LEVEL,
    most_episodes: int | None = None,
) -> Verdict:
    """Play both on `n_episodes`, then on up to 8 times as many in all while it stays unclear.

    Neither plays more than `most_episodes`.
    """
    first = max(n_episodes, _FEWEST_EPISODES)
    in_all = first * sum(multiple for multiple, _ in _STAGES)
    left = min(most_episodes or in_all, in_all)
    new: list[Results] = []
    old: list[Results] = []
    for stage, (multiple, hopeless) in enumerate(_STAGES):
        episodes = f"{stream}, stage {stage}", min(multiple * first, left)
        left -= episodes[1]
        new.append(candidate(*episodes))
        old.append(incumbent(*episodes))
        comparison, paired = compare(new, old), old[-1].paired
        if is_gain(comparison, level, last_look=not left):
            return Verdict(True, comparison, paired)
        returns, success, _ = comparison
        if not left or max(returns.z, success.z) < hopeless or success.p_lower < level:
            break
        if paired and not (returns.z or success.z):  # the two act alike
            break
    return Verdict(False, comparison, paired)
