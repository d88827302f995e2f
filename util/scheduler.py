"""Learning-rate schedules."""

import math
from typing import Any

import numpy as np
from torch.optim import Optimizer


class Schedule:
    """Sets an optimiser's rate from the iteration count or the share of the budget used."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.steps = 0
        self.progress = 0.0
        self.scale = 1.0
        self._apply()

    def get_lr(self) -> float:
        raise NotImplementedError

    def step(self, progress: float = 0.0) -> None:
        """Move on one iteration, with `progress` of the budget used."""
        self.steps += 1
        self.progress = progress
        self._apply()

    def rescale(self, scale: float) -> None:
        """From now on, multiply the schedule's rates by `scale`."""
        self.scale = scale
        self._apply()

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "progress": self.progress}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.progress = state["steps"], state["progress"]
        self._apply()

    def _apply(self) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.get_lr() * self.scale


class CosineAnnealingWarmupRestarts(Schedule):
    """A linear rise from `min_lr`, half a cosine back down, then a restart.

    Each restart stretches the cosine part by `cycle_mult` and scales the peak by `gamma`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        first_cycle_steps: int,
        max_lr: float,
        min_lr: float,
        warmup_steps: int = 0,
        cycle_mult: float = 1.0,
        gamma: float = 1.0,
    ) -> None:
        if warmup_steps >= first_cycle_steps:
            raise ValueError("warmup_steps must be less than first_cycle_steps")
        self.first_cycle_steps, self.warmup_steps = first_cycle_steps, warmup_steps
        self.max_lr, self.min_lr = max_lr, min_lr
        self.cycle_mult, self.gamma = cycle_mult, gamma
        super().__init__(optimizer)

    def get_lr(self) -> float:
        warmup = self.warmup_steps
        step, descent, peak = self.steps, self.first_cycle_steps - warmup, self.max_lr
        while step >= warmup + descent:
            step -= warmup + descent
            descent = max(1, int(descent * self.cycle_mult))
            peak *= self.gamma
        height = step / warmup if step < warmup else half_cosine((step - warmup) / descent)
        return self.min_lr + (peak - self.min_lr) * height


class LinearDecay(Schedule):
    """Falls in a line from `max_lr` to `min_lr` as the run's budget is used."""

    def __init__(self, optimizer: Optimizer, max_lr: float, min_lr: float) -> None:
        self.max_lr, self.min_lr = max_lr, min_lr
        super().__init__(optimizer)

    def get_lr(self) -> float:
        return interpolate(self.max_lr, self.min_lr, self.progress)


class CosineDecay(Schedule):
    """Falls on half a cosine as the run's budget is used."""

    def __init__(self, optimizer: Optimizer, peak: float, final_factor: float) -> None:
        self.peak, self.least = peak, peak * final_factor
        super().__init__(optimizer)

    def get_lr(self) -> float:
        return self.least + (self.peak - self.least) * half_cosine(min(self.progress, 1))


def half_cosine(share: float) -> float:
    """1 at share 0, falling to 0 at share 1."""
    return 0.5 * (1 + math.cos(math.pi * share))


def interpolate(start: float, end: float | None, share: float) -> float:
    """`start`, moved linearly towards `end` if there is one."""
    return start if end is None else start + (end - start) * min(share, 1.0)


def piecewise_linear(points: list[list[float]], x: float) -> float:
    """The line through `points` [[x, y], ...] at `x`. Beyond them, it is flat."""
    return float(np.interp(x, *np.transpose(points)))
