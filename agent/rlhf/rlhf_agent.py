"""The rlhf job: sample responses, judge them, and run the one PPO update on their tokens."""

import json
import os
import zlib
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...model.language.policy import Responses
from ...util.checkpoint import read_checkpoint, write_checkpoint
from ...util.console import say, warn
from ...util.optimizer import AdamW, Moments
from ...util.scheduler import cosine_decay
from ...util.seeding import RandomState, generator
from ...util.state import Parts
from ...util.stopwatch import Stopwatch
from ..eval.comparison import Results
from ..eval.score import Score, grouped_interval, make_score
from ..finetune.advantage import explained_variance
from ..loop import Metrics, TrainingLoop
from ..run.continuation import check_same_data
from ..run.folder import keep_lines
from .config import AUTO_KEYS, RLHFConfig, warn_of_idle_rlhf_keys
from .judge import FunctionJudge, Judge, ModelJudge
from .new_policy import build_policy, read_text
from .pretrained import load_tokenizer, write_model
from .prompts import Prompt, Prompts
from .rewards import ReferenceKLController, ScoreScaler, token_advantages, token_rewards
from .samples import N_SAMPLES, Sample, show_samples, write_samples
from .token_update import TokenBatch, TokenUpdate, per_token


class Judged(NamedTuple):
    responses: Responses
    texts: list[str]
    scores: np.ndarray  # [B]
    kl: Tensor  # [B, K]: each token's log-ratio to the reference, and 0 on padding


class TrainRLHFAgent(TrainingLoop):
    cfg: RLHFConfig
    label = "rlhf"
    evaluates_first = has_base = True

    def __init__(self, cfg: RLHFConfig) -> None:
        # Logits and gradients are large and short-lived, and huge pages make them ten times
        # cheaper to allocate on Linux. torch reads this once, at its first tensor.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        super().__init__(cfg)
        warn_of_idle_rlhf_keys(cfg)
        train = cfg.train
        # The user's own files first: they fail in no time, and models may take minutes to load.
        self.prompts, texts = Prompts(cfg.prompts), read_text(cfg.pretrain)
        self.judge: Judge = (
            FunctionJudge(cfg.reward.function, self.prompts.all)
            if cfg.reward.function
            else ModelJudge(cfg.reward, cfg.model.dtype, self.device, train.generation_batch_size)
        )
        data = [[each.messages for each in self.prompts.all], texts]
        self._checksum = zlib.crc32(json.dumps(data).encode())
        self.tokenizer = load_tokenizer(cfg.model.name, "model.name")
        self.prompts.tokenize(self.tokenizer)
        self.policy, text = build_policy(cfg, self.tokenizer, self.prompts, texts, self.device)

        policy, critic_lr = self.policy, train.critic_lr or train.actor_lr
        self.actor_optimizer = AdamW(
            policy.network.parameters(), train.actor_lr, train.weight_decay
        )
        self.critic_optimizer = AdamW(policy.critic_parameters(), critic_lr, train.weight_decay)
        factor = train.final_lr_factor
        self.actor_lr_scheduler = cosine_decay(self.actor_optimizer, train.actor_lr, factor)
        self.critic_lr_scheduler = cosine_decay(self.critic_optimizer, critic_lr, factor)
        self.kl_controller = ReferenceKLController(cfg.kl.coef, cfg.kl.target, cfg.kl.horizon)
        self.score_scaler = ScoreScaler(cfg.reward.scaling)
        self.generator = generator(cfg.seed, "train", self.device)
        self.update = TokenUpdate(policy, cfg, text, self.generator)
        self.n_responses = self.n_samples = 0
        self._weights_itr = 0  # the iteration that today's weights are from
        self._samples: list[Sample] = []  # of the latest score

    def start(self) -> None:
        prompts = self.prompts
        sizes = ", ".join(f"{len(members):,} {name}" for name, members in prompts.sets.items())
        say(f"prompts: {sizes}")
        say(" ".join(f"{name}={json.dumps(attrgetter(name)(self.cfg))}" for name in AUTO_KEYS))
        if prompts.n_cut:
            warn(
                f"{prompts.n_cut:,} of {len(prompts.all):,} prompts were cut to their last "
                f"prompts.max_tokens={prompts.cfg.max_tokens} tokens."
            )
        if not self.folder.last.exists():  # this tries the judge too, before anything is written
            self.base_score = self.score("report", self.cfg.n_episodes)

    def before_training(self) -> None:
        samples = self._samples
        self._write_samples()
        super().before_training()
        show_samples(samples)

    def run_iteration(self) -> Metrics:
        train, watch, n = self.cfg.train, Stopwatch(), self.cfg.train.n_responses
        prompts = self.prompts.for_training(self.n_responses, n, self.cfg.seed)
        noise = torch.rand(n, train.response_length, generator=self.generator, device=self.device)
        rollout = self.collect(prompts, noise, watch)
        batch = self.make_batch(rollout)
        metrics = self.update.run(batch, self.actor_optimizer, self.critic_optimizer)
        metrics |= self._describe_rollout(rollout, batch)

        self.n_responses += n
        self._weights_itr = self.itr + 1
        self.env_steps += int(rollout.responses.mask.sum())
        self.kl_controller.update(metrics["train/kl"], n)
        for schedule in self.actor_lr_scheduler, self.critic_lr_scheduler:
            schedule.step(self.next_progress())
        watch.lap("update")
        return metrics | watch.metrics()

    def collect(self, prompts: Sequence[Prompt], noise: Tensor, watch: Stopwatch) -> Judged:
        tokens = [prompt.tokens for prompt in prompts]
        responses = self.policy.generate(tokens, noise, self.cfg.train.generation_batch_size)
        watch.lap("sample")
        texts = [self._text(prompt, responses, row) for row, prompt in enumerate(prompts)]
        scores = self.judge(prompts, texts)
        watch.lap("reward")
        reference = per_token(
            self.policy.reference_log_prob, responses, self.update.micro_batch_size
        )
        watch.lap("reference")
        return Judged(responses, texts, scores, responses.uncut_log_prob - reference)

    def make_batch(self, rollout: Judged) -> TokenBatch:
        responses, train = rollout.responses, self.cfg.train
        if self.policy.critic:
            responses.values = per_token(
                self.policy.critic_values, responses, self.update.micro_batch_size
            )
        values, mask = responses.values, responses.mask
        scores = torch.from_numpy(self.score_scaler(rollout.scores)).to(values)
        rewards = token_rewards(scores, rollout.kl, mask, self.kl_controller.coef)
        advantages = token_advantages(rewards, values, mask, train.gamma, train.gae_lambda)
        return TokenBatch(responses, responses.log_prob, advantages, advantages + values)

    def _text(self, prompt: Prompt, responses: Responses, row: int) -> str:
        """Decoded after its prompt, since alone some tokenizers drop its first space."""
        tokens = responses.tokens[row, responses.attended[row]].tolist()
        if tokens[-1] in self.policy.end_tokens:
            tokens.pop()
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        before = self.tokenizer.decode(prompt.tokens, **options)
        whole: str = self.tokenizer.decode(tokens, **options)
        if whole.startswith(before):
            return whole.removeprefix(before)
        return str(self.tokenizer.decode(tokens[len(prompt.tokens) :], **options))

    def _describe_rollout(self, rollout: Judged, batch: TokenBatch) -> Metrics:
        mask = rollout.responses.mask
        explained = explained_variance(rollout.responses.values[mask], batch.returns[mask])
        return {
            "train/return": float(rollout.scores.mean()),
            "train/kl": rollout.kl.sum(1).mean().item(),
            "train/length": mask.sum().item() / len(mask),
            "kl_coef": self.kl_controller.coef,
            "explained_variance": explained,
            "actor_lr": self.actor_optimizer.param_groups[0]["lr"],
            "critic_lr": self.critic_optimizer.param_groups[0]["lr"],
        }

    def play(self, stream: str, n_episodes: int) -> Results:
        """On held-out prompts, with the training sampler and the stream's own noise."""
        held_out = "report" if stream == "report" else "selection"
        train, prompts = self.cfg.train, self.prompts.for_scoring(held_out, n_episodes)
        source = generator(self.cfg.seed, stream, torch.device("cpu"))
        noise = torch.rand(n_episodes, train.response_length, generator=source)
        rows: list[Sample] = []
        for start in range(0, n_episodes, train.generation_batch_size):
            part = slice(start, start + train.generation_batch_size)
            _, texts, scores, kl = self.collect(prompts[part], noise[part], Stopwatch())
            columns = zip(prompts[part], texts, scores.tolist(), kl.sum(1).tolist(), strict=True)
            rows += [Sample(self._weights_itr, stream, row[0].text, *row[1:]) for row in columns]
        self._samples = rows[:N_SAMPLES]
        returns, kls = np.array([(row.score, row.kl) for row in rows]).T
        interval = grouped_interval(returns, np.array([row.prompt for row in rows]))
        score = make_score(returns, None) | {"return_ci": interval, "kl": float(kls.mean())}
        return Results(score, returns, kl=kls)

    def ranked(self, results: Results) -> Results:
        """The objective that is trained, at today's beta and scale."""
        assert results.kl is not None
        penalty = self.kl_controller.coef * self.score_scaler.spread * results.kl
        return results._replace(returns=results.returns - penalty)

    def describe(self, score: Score) -> str:
        low, high = score["return_ci"]
        return (
            f"return {score['return']:.3g} [{low:.3g}, {high:.3g}], KL {score['kl']:z.1f} "
            f"(95% interval, {score['episodes']} held-out responses)"
        )

    def evaluated(self, score: Score) -> Metrics:
        self._write_samples()
        return super().evaluated(score) | {"eval/kl": score["kl"]}

    def _write_samples(self) -> None:
        path = self.folder.path / "samples.jsonl"
        keep_lines(path, self.n_samples)
        write_samples(path, self._samples, self.tracker)
        self.n_samples += len(self._samples)

    def status(self, row: Metrics) -> str:
        assert self.last_score is not None
        scores = f"{row['train/return']:.3g}, held-out {self.last_score['return']:.3g}"
        return f"itr {self.itr}, return {scores}, KL {row['train/kl']:z.1f}"

    def _trained(self) -> dict[str, Tensor]:
        return {name: p.detach() for name, p in self.policy.named_parameters() if p.requires_grad}

    def save(self, path: Path, **extra: Any) -> None:
        """Only what has learned. The rest is the model that `model.name` names."""
        model = {**vars(self.cfg.model), "weights": self._trained()}
        write_checkpoint(path, {"language_model": model, "itr": self._weights_itr, **extra})

    def restore(self, content: dict[str, Any]) -> None:
        for name, weights in self._trained().items():
            weights.copy_(content["language_model"]["weights"][name].view_as(weights))
        self._weights_itr = content["itr"]

    def stateful_parts(self) -> Parts:
        return {
            **super().stateful_parts(),
            "actor_optimizer": Moments(self.actor_optimizer),
            "critic_optimizer": Moments(self.critic_optimizer),
            "actor_lr_scheduler": self.actor_lr_scheduler,
            "critic_lr_scheduler": self.critic_lr_scheduler,
            "kl_controller": self.kl_controller,
            "score_scaler": self.score_scaler.statistics,
            "generator": RandomState(self.generator),
        }

    def state_dict(self) -> dict[str, Any]:
        counts = {"n_responses": self.n_responses, "n_samples": self.n_samples}
        return {**super().state_dict(), **counts, "data": self._checksum}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_same_data(self.folder, state["data"], self._checksum, "prompts.path or pretrain.path")
        super().load_state_dict(state)
        self.n_responses, self.n_samples = state["n_responses"], state["n_samples"]

    def finish(self) -> dict[str, Any]:
        for optimizer in self.actor_optimizer, self.critic_optimizer:  # makes room for best.pt
            optimizer.zero_grad()
            optimizer.state.clear()
        self.restore(read_checkpoint(self.folder.best))
        final, path = self.score("report", self.cfg.n_episodes), self.folder.path
        self._write_samples()
        write_model(self.policy.network, self.tokenizer, path)
        result = self.outcome_against_base(final)
        show_samples(self._samples)
        say(f"Trained on {self.env_steps:,} tokens in {self.train_seconds:,.0f} s.")
        say(f"More responses are in {path / 'samples.jsonl'}. The model: {path / 'model'}")
        prompts = {name: len(members) for name, members in self.prompts.sets.items()}
        prompts["cut"] = self.prompts.n_cut
        return {**result, "prompts": prompts}
