"""The eval job: score checkpoints on one list of episodes, and compare them with the first."""

import json
from collections import Counter
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch

from ...util.console import say
from ...util.errors import UserError
from ...util.spreadsheet import write_csv
from ..env.base import Options
from ..env.vector import has_one_instance
from ..eval.evaluate import Evaluator
from ..eval.outcomes import Outcomes
from ..eval.score import describe_score
from ..jobs.tool_configs import EvalConfig
from ..run.torch_job import on_its_device
from .comparing import compare_with_first, describe_comparison
from .playing import PlayingJob
from .reset_options import fit_reset_options, read_reset_options


class EvalJob(PlayingJob):
    cfg: EvalConfig

    def __init__(self, cfg: EvalConfig) -> None:
        lines = {} if cfg.reset_options is None else read_reset_options(cfg.reset_options)
        self.options: Options = list(lines.values()) or None  # as the file has them
        super().__init__(cfg := replace(cfg, n_episodes=_count_episodes(cfg, self.options)))
        self.each, self.policies, self._threads = cfg.each_checkpoint(), [], []
        allowed = torch.get_num_threads()
        for own in self.each:
            torch.set_num_threads(allowed)  # a tiny policy lowers it, and only for itself
            self.policies.append(self.load(own))
            self._threads.append(torch.get_num_threads())
        self._given = fit_reset_options(lines, str(cfg.reset_options), cfg.env) if lines else None

    @on_its_device
    def run(self) -> dict[str, Any]:
        cfg, names = self.cfg, [own.checkpoint for own in self.each]
        played, paired = self._play()
        scores = [outcomes.score() for outcomes in played]
        result, rows = dict(scores[0]), [_rows(outcomes, self.options) for outcomes in played]
        if cfg.listed:
            comparisons = compare_with_first(names, played, paired)
            result |= {"scores": scores, "comparisons": comparisons}
            for comparison in comparisons:
                say(describe_comparison(comparison))
            rows = [
                [{"checkpoint": name, **row} for row in own]
                for name, own in zip(names, rows, strict=True)
            ]
        self.create_folder()
        write_csv(self.folder.path / "episodes.csv", [row for own in rows for row in own])
        self.folder.write_result(result)
        say(f"Wrote {self.folder.path / 'result.json'}, and episodes.csv beside it.")
        for index, (own, policy) in enumerate(zip(self.each, self.policies, strict=True)):
            name = f"eval_{index}" if cfg.listed else "eval"
            self.film(name, own, policy, "report", cfg.seeds, deepcopy(self._given))
        return result

    def _play(self) -> tuple[list[Outcomes], bool]:
        """Each checkpoint's episodes, and whether they were the very same ones."""
        played, paired = [], True
        view: tuple[Any, ...] = ()
        with ExitStack() as opened:
            for cfg, policy, threads in zip(self.each, self.policies, self._threads, strict=True):
                torch.set_num_threads(threads)
                # Each gets fresh environments, as it would alone. A task's only instance is kept.
                before, view = view, (cfg.env, list(policy.spaces.obs), policy.cond_steps)
                if view != before or not has_one_instance(cfg.env):
                    opened.close()
                    evaluator = Evaluator(cfg.env, policy, cfg.seed, self.n_cores)
                    opened.callback(evaluator.close)
                options = deepcopy(self._given)  # the task may change what it is given
                outcomes = evaluator.play(
                    policy, "report", cfg.n_episodes, seeds=cfg.seeds, options=options
                )
                played.append(outcomes)
                paired = paired and bool(evaluator.paired)
                name = cfg.checkpoint if self.cfg.listed else cfg.env.name
                say(f"{name}: {describe_score(outcomes.score())}")
        return played, paired


def _count_episodes(cfg: EvalConfig, options: Options) -> int:
    """Refuses keys that disagree about it, and an episode that would be counted twice."""
    counts = {}
    if cfg.seeds:
        counts[f"seeds lists {len(cfg.seeds)}"] = len(cfg.seeds)
    if options:
        counts[f"{cfg.reset_options} holds {len(options)}"] = len(options)
    if not counts or any(item.startswith("n_episodes=") for item in cfg.overrides):
        counts[f"n_episodes asks for {cfg.n_episodes}"] = cfg.n_episodes
    if len(set(counts.values())) > 1:
        raise UserError(
            f"The numbers of episodes disagree: {', and '.join(counts)}. "
            "Make them equal, or leave one key out."
        )
    if cfg.seeds:
        texts = [json.dumps(x, sort_keys=True) for x in options or [{}] * len(cfg.seeds)]
        (((seed, _), times),) = Counter(zip(cfg.seeds, texts, strict=True)).most_common(1)
        if times > 1:
            raise UserError(
                f"seeds lists {seed} {times} times, which would count one episode as {times} and "
                "narrow the intervals. List each seed once."
            )
    return next(iter(counts.values()))


def _rows(outcomes: Outcomes, options: Options) -> list[dict[str, Any]]:
    return [
        {
            "episode": number,
            "seed": int(seed),
            "return": float(outcomes.returns[number]),
            "success": None if outcomes.successes is None else int(outcomes.successes[number]),
            "steps": int(outcomes.steps[number]),
            "terminated": int(outcomes.terminated[number]),
            "lost": int(outcomes.lost[number]),
            **({"options": json.dumps(options[number], ensure_ascii=False)} if options else {}),
        }
        for number, seed in enumerate(outcomes.seeds)
    ]
