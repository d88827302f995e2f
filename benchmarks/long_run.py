"""Memory over 500 iterations on Hopper: python benchmarks/long_run.py HOPPER_RUN"""

import sys
import tempfile
from typing import Any

import psutil

import policytune


class Watched(policytune.TrainPPOAgent):
    def run_iteration(self) -> dict[str, Any]:
        metrics = super().run_iteration()
        if (self.itr + 1) % 100 == 0:
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            megabytes = sum(member.memory_info().rss for member in family) / 1e6
            print(f"memory after {self.itr + 1} iterations: {megabytes:.0f} MB")
        return metrics


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        keys = [f"base_policy_path='{sys.argv[1]}'", f"logdir={folder}", "wandb.mode=offline"]
        keys += [
            "train.n_train_itr=500",
            "env.n_envs=8",
            "train.n_steps=8",
            "train.update_epochs=1",
        ]
        Watched(
            policytune.load_config("finetune", [*keys, "train.val_episodes=2", "n_episodes=2"])
        ).run()
