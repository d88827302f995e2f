"""Benchmark 2's agents: each method, stopped once fresh episodes confirm its target."""

import time
from typing import Any

from policytune.agent.finetune.ppo_agent import TrainPPOAgent
from policytune.agent.residual.residual_agent import TrainResidualAgent
from policytune.agent.train_agent import TrainAgent


class UntilConfirmed(TrainAgent):
    confirmed: float | None = None
    confirming = 0.0  # seconds, which are the benchmark's own and no part of training

    def reached_target(self) -> str | None:
        if self.confirmed is None and super().reached_target():
            began = time.perf_counter()
            score = self.score(f"target at iteration {self.itr}", 100)
            self.confirming += time.perf_counter() - began
            if score["return"] >= self.cfg.train.target_return:
                self.confirmed = score["return"]
        return None if self.confirmed is None else "train.target_return"

    def choose_best(self) -> None:
        """The policy is not kept."""

    def finish(self) -> dict[str, Any]:
        return {"confirmed": self.confirmed, "confirming": self.confirming, **self.counters()}


class Finetune(UntilConfirmed, TrainPPOAgent):
    pass


class Residual(UntilConfirmed, TrainResidualAgent):
    pass
