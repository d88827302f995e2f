"""Benchmark 2's agent: `finetune`, stopped once fresh episodes confirm its target."""

from typing import Any

import policytune


class UntilConfirmed(policytune.TrainPPOAgent):
    confirmed: float | None = None

    def reached_target(self) -> bool:
        if super().reached_target():
            score = self.evaluator.score(self.policy, f"confirmation {self.itr}", 100)
            if score["return"] >= self.cfg.train.target_return:
                self.confirmed = score["return"]
        return self.confirmed is not None

    def finish(self) -> dict[str, Any]:
        counters = {"env_steps": self.env_steps, "train_seconds": self.train_seconds}
        return {"confirmed": self.confirmed, **counters}
