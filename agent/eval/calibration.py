"""Choosing the exploration noise: the highest at which the base keeps enough of its score."""

from collections.abc import Callable
from typing import NamedTuple

from ...util.console import say, warn
from .comparison import Results, compare
from .score import number_format

LEVELS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_LITTLE = 0.02  # the most noise that is taken without evidence that the base bears it
_BOLD, _CLEARLY = 0.1, 0.05  # the same for a bold search, and the p-value that refuses a level
SHARE_KEPT = 0.6
# Counts of successes. Up to the first they show nothing, and from the second they are enough.
_RARE, _ENOUGH = 3, 8


class Calibration(NamedTuple):
    chosen: float
    tried: dict[float, Results]
    finished: bool  # and not cut short by the budget


class Calibrator:
    """`base` is without noise. `random_return` is that of random actions, and is seldom needed.

    A base that rarely succeeds cannot show a loss, and gets little noise. In a `bold` search it is
    taken to have little to lose, and gets more unless its return clearly falls.
    """

    def __init__(
        self,
        base: Results,
        random_return: Callable[[], float],
        bold: bool = False,
        kept: float = SHARE_KEPT,
    ) -> None:
        self._base, self._random_return, self._bold = base, random_return, bold
        self._kept = kept
        self._n_successes = 0 if base.successes is None else int(base.successes.sum())

    def search(
        self,
        levels: list[float],
        play_at: Callable[[float], Results],
        has_time: Callable[[], bool] = lambda: True,
        starts_high: bool = False,
    ) -> Calibration:
        """Bisect the rising `levels`, since more noise rarely helps. The lowest is the last resort.

        `play_at` plays the base's episodes with that noise. `starts_high` tries the top first.
        """
        little = max(1, sum(level <= _LITTLE for level in levels))
        tried: dict[float, Results] = {}
        low, high = 0, len(levels)
        if self.rarely_succeeds():
            high = sum(level <= _BOLD for level in levels) if self._bold else little
        while low < high and has_time():
            middle = high - 1 if starts_high and not tried else (low + high) // 2
            tried[levels[middle]] = play_at(levels[middle])
            if self.keeps_most(tried[levels[middle]]):
                low = middle + 1
            else:
                high = middle
        return Calibration(levels[max(1, low, min(little, high)) - 1], tried, low == high)

    def rarely_succeeds(self) -> bool:
        """Then no loss could be seen. Without a success signal, a sparse reward tells the same."""
        returns, count = self._base.returns, self._n_successes
        if self._base.successes is None:
            count = int((returns > returns.min()).sum())
            if count == 0:  # every episode fails, or every one succeeds
                return bool(returns[0] <= self._random_return())
        return count <= _RARE and 2 * count < len(returns)

    def keeps_most(self, noisy: Results) -> bool:
        """A return counts from that of random actions, so that the reward's units cancel."""
        returns, success, _ = compare([noisy], [self._base])
        score, allowed = self._base.score, 1 - self._kept
        if self._n_successes > _RARE and -success.mean > allowed * score["success"]:
            return False
        if self._bold and returns.p_lower >= _CLEARLY and self.rarely_succeeds():
            return True
        if self._n_successes >= _ENOUGH:
            return True
        return bool(-returns.mean <= allowed * abs(score["return"] - self._random_return()))

    def explain(self, calibration: Calibration, choice: str, key: str) -> None:
        """Say the `choice`, and why. `key` is the setting that the chosen noise decides."""
        chosen, tried, finished = calibration
        name = "success" if self._n_successes > _RARE else "return"
        form = number_format(self._base.score, name)
        tolerated = {level: self.keeps_most(tried[level]) for level in sorted(tried)}
        hurts = not tolerated.get(chosen, True)
        if not finished:
            reason = "It is a cautious guess: testing more levels would use too much of the budget."
        elif self.rarely_succeeds() and self._bold:
            reason = "The base policy rarely succeeds, and this much does not clearly hurt it."
        elif self.rarely_succeeds():
            reason = "It is kept low, since the base policy rarely succeeds."
        elif hurts:
            reason = "This is the lowest level."
        else:
            reason = "More noise explores better, so the highest tolerated level is used."
        say(
            "Testing how much action noise the base policy tolerates, on "
            f"{len(self._base.returns)} validation episodes:\n"
            f"  no noise: {name} {self._base.score[name]:{form}}"
        )
        for level, passed in tolerated.items():
            verdict = "tolerated" if passed else "not tolerated"
            say(f"  noise {level:g}: {name} {tried[level].score[name]:{form}}, {verdict}")
        if not self.rarely_succeeds():
            what = "success rate" if name == "success" else "lead over random actions"
            say(f"  Tolerated means that the policy keeps at least {self._kept:.0%} of its {what}.")
        say(f"auto: {choice}. {reason}")
        if hurts:
            warn(
                f"Even the lowest exploration noise, {chosen:g}, greatly lowers the {name}, so the "
                "policy may learn slowly. Pretrain it on more varied demonstrations, or set a "
                f"lower {key}."
            )
