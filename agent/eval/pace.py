"""Spacing evaluations by what they cost, which grows as a policy learns to last longer."""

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
