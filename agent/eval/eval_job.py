"""The eval job: score a checkpoint."""

from contextlib import closing
from typing import Any

from ...util.console import say
from ..config.evaluate import EvalConfig
from ..env.make import describe_env
from ..job import Job
from ..policy_file import read_policy_for_task
from .evaluate import Evaluator
from .score import describe_score


class EvalJob(Job):
    cfg: EvalConfig

    def __init__(self, cfg: EvalConfig) -> None:
        super().__init__(cfg)
        self.task = describe_env(cfg.env)
        self.policy = read_policy_for_task(str(cfg.checkpoint), cfg, self.task)
        self.place(self.policy)
        self.fit_threads_to(self.policy)

    def run(self) -> dict[str, Any]:
        cfg = self.cfg
        with closing(Evaluator(cfg.env, self.policy, cfg.seed, self.n_cores)) as evaluator:
            score = evaluator.score(self.policy, "report", cfg.n_episodes)
        self.create_folder()
        self.folder.write_result(score)
        say(f"{cfg.env.name}: {describe_score(score)}")
        say(f"Wrote {self.folder.path / 'result.json'}")
        return score
