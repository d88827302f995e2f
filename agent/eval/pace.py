"""Spacing evaluations by what they cost, which grows as a policy learns to last longer."""

import math
import time
from dataclasses import dataclass

from ...util.state import PlainState


@dataclass
class Pace(PlainState):
    evaluation_steps: int = 0  # that the last evaluation took
    evaluated_at: int = 0  # the training steps by then

    def note_evaluation(self, steps: int, env_steps: int) -> None:
        self.evaluation_steps, self.evaluated_at = steps, env_steps

    def has_earned_evaluation(self, env_steps: int, ratio: int) -> bool:
        """Whether training has since taken `ratio` times the last evaluation's steps."""
        return env_steps - self.evaluated_at >= ratio * self.evaluation_steps


class TimedPace:
    """For a budget in seconds, where an evaluation of many steps may still be cheap.

    With evaluations of c seconds every t, a run of T seconds spends c T / t on them, and learns
    of a gain t / 2 late. The sum is least at t = sqrt(2 c T).
    """

    def __init__(self) -> None:
        self._cost, self._since = math.inf, 0.0

    def note_evaluation(self, seconds: float) -> None:
        self._cost = seconds
        self.restart()

    def restart(self) -> None:
        self._since = time.perf_counter()

    def is_due(self, run_seconds: float) -> bool:
        return (time.perf_counter() - self._since) ** 2 > 2 * self._cost * run_seconds > 0
