"""The pretrain job: behaviour cloning, an epoch per iteration."""

import copy
import math
import time
import zlib
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...model.spaces import Spaces
from ...util.console import say, warn
from ...util.errors import RunError, UserError
from ...util.optimizer import AdamW, Moments, step_if_finite
from ...util.scheduler import half_cosine, make_schedule
from ...util.schema import flatten
from ...util.seeding import RandomState, generator
from ...util.state import Parts
from ..dataset.cleaning.clean import Cleaning, clean
from ..dataset.cleaning.kept import Kept
from ..dataset.episodes import Episodes
from ..dataset.load import decode_images, load
from ..dataset.read import open_dataset
from ..dataset.windows import Windows
from ..env.make import describe_env
from ..eval.comparison import Results
from ..loop import Metrics
from ..policies.new_policy import policy_for_data, spaces_for_data
from ..run.continuation import check_same_data
from ..run.job import Job
from ..train_agent import TrainAgent
from .base_policy import fit_base_to_data, read_base
from .choices import Choice, choose
from .config import PretrainConfig
from .replanning import choose_act_steps
from .sampling import WeightedRows, keep_shares
from .survey import survey

_WARMUP_BATCHES = 50
_MOST_SKIPPED = 10
_MOST_SECONDS_TO_STOP = 5
_EVALUATIONS = 4  # in a run, unless train.val_freq is set
_HELD_OUT_ROWS = 2048  # enough for a steady loss, and cheap beside an epoch


class PretrainAgent(TrainAgent):
    """`learner` takes the gradient steps. `policy` is its moving average."""

    cfg: PretrainConfig
    label, axis = "pretrain", "itr"

    def __init__(self, cfg: PretrainConfig, part_of: Job | None = None) -> None:
        """`part_of` is a job that goes on to fine-tune the result, and will score it itself."""
        super().__init__(cfg)
        self._part_of = part_of
        self._choices: list[Choice] = []
        assert cfg.dataset.path is not None
        with open_dataset(cfg.dataset.path, cfg.normalization_path) as source:
            if source.objection:
                raise UserError(source.objection)
            task = describe_env(cfg.env) if cfg.env.name else None
            base = read_base(cfg, task, self.folder)
            keys = list(base.spaces.obs) if base else cfg.policy.obs_keys
            episodes = load(source, cfg.dataset, keys, base.spaces if base else task)
            cleaning = clean(episodes, cfg.dataset.clean)
            if not base:
                cfg = self._choose(episodes, task, cleaning)
            self.learner = (
                fit_base_to_data(base, cfg, episodes, cleaning.kept)
                if base
                else policy_for_data(cfg, episodes, task, cleaning)
            )
            # Last, since it may take minutes and the rest may yet be refused.
            seen = {name: episodes.obs[name] for name in self.learner.spaces.obs}
            episodes = decode_images(replace(episodes, obs=seen), cfg.dataset.cache_dir)
        self.data_return, self.n_data_episodes = episodes.mean_return, len(episodes.lengths)
        self._checksum = _checksum(episodes, cleaning.kept)
        self._kept, self._cleaned = cleaning.kept, cleaning.describe(self.learner.spaces)
        self._left_out, self._notes = episodes.left_out, source.notes
        self.has_base = self.evaluates_first = bool(base and task)
        self.policy = base or copy.deepcopy(self.learner)
        self.place(self.learner)
        self.place(self.policy)
        self._weights: list[Tensor] = list(self.learner.parameters())
        self._averages: list[Tensor] = list(self.policy.parameters())
        self.windows = Windows(episodes, self.learner, cleaning.kept)
        self.generator = generator(cfg.seed, "pretrain", self.device)
        self.train_rows, self.held_out_rows = self._split(episodes.groups)
        self._weighted = self._weigh(episodes, source.entries)
        self.optimizer = AdamW(
            self.learner.parameters(), cfg.train.learning_rate, cfg.train.weight_decay
        )
        peak, cycles = cfg.train.learning_rate, cfg.train.lr_scheduler
        self.schedule = make_schedule(self.optimizer, peak, cycles) if cycles else None
        self.batches_per_epoch = math.ceil(len(self.train_rows) / cfg.train.batch_size)
        self._epochs = {  # that each budget allows
            "train.n_epochs": cfg.train.n_epochs or math.inf,
            "train.n_batches": np.ceil((cfg.train.n_batches or math.inf) / self.batches_per_epoch),
        }
        self._progress_before = 0.0  # the last epoch
        self.batches = self._skipped_in_a_row = 0
        self.losses: Metrics = {}

    def _choose(
        self, episodes: Episodes, task: Spaces | None, cleaning: Cleaning
    ) -> PretrainConfig:
        """config.yaml records the choices, so a run that continues has them already."""
        cfg = self.cfg
        if cfg.left_open and not (
            cfg.policy.discrete or (cfg.resume and self.folder.config.exists())
        ):
            spaces = spaces_for_data(cfg, episodes, task, cleaning)
            if spaces.n_choices is None:
                cfg, self._choices = choose(cfg, survey(episodes, cleaning.kept, spaces), spaces)
        self.cfg = self.asked = cfg
        return cfg

    def _split(self, groups: np.ndarray | None) -> tuple[Tensor, Tensor]:
        """Whole episodes are held out: neighbouring steps are nearly the same example."""
        total, share = len(self._kept.lengths), self.cfg.dataset.held_out
        n_held_out = min(total - 1, int(total * share + 0.5))  # none, of a few precious episodes
        chosen = self._shuffled(total)[:n_held_out]
        if groups is not None:  # a task or weighted dataset must keep something to train on
            group = torch.from_numpy(groups[self._kept.episodes]).to(self.device)
            n_left = group.bincount().index_add(0, group[chosen], -torch.ones_like(chosen))
            chosen = chosen[n_left[group[chosen]] > 0]
        held_out = torch.isin(self.windows.episode, chosen)
        rows = held_out.nonzero()[:, 0]
        return (~held_out).nonzero()[:, 0], rows[self._shuffled(len(rows))[:_HELD_OUT_ROWS]]

    def _weigh(self, episodes: Episodes, entries: np.ndarray | None) -> WeightedRows | None:
        """`entries` say which dataset each episode of the source is from."""
        if episodes.weights is None:
            return None
        lengths = episodes.lengths
        owners = self._kept.episodes[self.windows.episode[self.train_rows].cpu().numpy()]
        datasets = np.zeros(len(lengths), int) if entries is None else entries[episodes.places]
        trained = np.bincount(owners, minlength=len(lengths))
        weights = keep_shares(episodes.weights, datasets, lengths, trained)
        return WeightedRows(self.train_rows, torch.from_numpy(weights[owners]))

    def _epoch_rows(self) -> Tensor:
        if self._weighted:
            return self._weighted.draw(self.generator)
        return self.train_rows[self._shuffled(len(self.train_rows))]

    def _shuffled(self, n: int) -> Tensor:
        return torch.randperm(n, generator=self.generator, device=self.device)

    def start(self) -> None:
        super().start()
        mean = "" if self.data_return is None else f", mean return {self.data_return:,.1f}"
        say(f"data: {self.n_data_episodes} episodes, {len(self.windows.actions):,} steps{mean}")
        shapes = self.policy.spaces.obs
        say("observations: " + ", ".join(f"{name} {shape}" for name, shape in shapes.items()))
        for name, reason in self._left_out.items():
            say(f"left out: {name}, which {reason}")
        for sentence in self._cleaned:
            say(f"cleaning: {sentence}")
        for values, reason in self._choices:
            say(f"auto: {' '.join(f'{name}={x}' for name, x in values.items())}: {reason}.")
        for note in self._notes:
            warn(note)

    def before_training(self) -> None:
        super().before_training()
        # A base is scored and saved with its own action range, which the data may have widened.
        self.policy.action_scaler.load_state_dict(self.learner.action_scaler.state_dict())

    def budget_shares(self, iterations: int) -> dict[str, float]:
        shares = {
            name: self.batches / float(n * self.batches_per_epoch)
            for name, n in self._epochs.items()
        }
        return {**shares, "train.max_seconds": self.time_used}

    def is_due(self) -> tuple[bool, bool]:
        train = self.cfg.train
        if train.val_freq or not train.max_seconds:
            every = train.val_freq or math.ceil(min(self._epochs.values()) / _EVALUATIONS)
            evaluates = self.itr % every == 0
        else:
            parts = (int(_EVALUATIONS * x) for x in (self._progress_before, self.progress()))
            evaluates = len(set(parts)) > 1
        self._progress_before = self.progress()
        saves = self.itr % train.save_model_freq == 0 if train.save_model_freq else evaluates
        return evaluates, saves

    def resume_hint(self) -> str:
        return self._part_of.resume_hint() if self._part_of else super().resume_hint()

    def choose_best(self) -> bool | None:
        if self.can_score and not self.has_base:
            self.best_policy.choose_against_last(self.itr, self.cfg.train.val_episodes)
            self._choose_act_steps()
        return super().choose_best()

    def _choose_act_steps(self) -> None:
        policy = self.policy
        if "policy.act_steps" not in self.cfg.left_open or policy.settings.horizon_steps == 1:
            return

        def play_with(steps: int) -> Results:
            policy.change_settings(act_steps=steps)
            return self.play("replanning", self.cfg.train.val_episodes)

        with self.best_policy.changing_best():
            steps, scores = choose_act_steps(policy.settings.horizon_steps, play_with)
            policy.change_settings(act_steps=steps if steps < policy.chunk_shape[0] else None)
        say(f"auto: policy.act_steps={steps}: {scores}.")

    def run_iteration(self) -> Metrics:
        size, began, losses = self.cfg.train.batch_size, time.perf_counter(), []
        batches = self._epoch_rows().split(size)
        for done, rows in enumerate(batches, 1):
            lr = self.optimizer.param_groups[0]["lr"] = self._learning_rate()
            if (loss := self._learn(rows)) is not None:
                losses.append(loss)
            # A short epoch is finished, so that a resumed run is the same as an unbroken one.
            left = (time.perf_counter() - began) / done * (len(batches) - done)
            if self.progress() >= 1 or (self.stop_requested and left > _MOST_SECONDS_TO_STOP):
                break
        train_loss = torch.stack(losses).mean().item() if losses else math.nan
        self.losses = {"train_loss": train_loss, "val_loss": self._held_out_loss()}
        return {**self.losses, "learning_rate": lr, "skipped_steps": done - len(losses)}

    def _learn(self, rows: Tensor) -> Tensor | None:
        """Take a gradient step, and return its loss. None if the gradient was not finite."""
        obs, actions = self.windows[rows]
        features = self.learner.encoder(obs, augment=self.generator)
        loss = self.learner.imitation_loss(features, actions, self.generator)
        self.optimizer.zero_grad()
        loss.backward()
        if not step_if_finite(self.optimizer):
            self._skipped_in_a_row += 1
            if self._skipped_in_a_row == _MOST_SKIPPED:
                raise RunError(
                    f"{_MOST_SKIPPED} batches in a row had gradients of NaN or infinity, which "
                    "were not applied. Lower train.learning_rate."
                )
            return None
        self.batches, self._skipped_in_a_row = self.batches + 1, 0
        # A short memory at first, so that the random start is soon forgotten.
        decay = min(self.cfg.train.ema_decay, self.batches / (self.batches + 10))
        with torch.no_grad():
            torch._foreach_lerp_(self._averages, self._weights, 1 - decay)
        return loss.detach()

    def _learning_rate(self) -> float:
        if self.schedule:
            self.schedule.steps, self.schedule.progress = self.itr, self.progress()
            return self.schedule.get_lr()
        rise = min(1.0, (self.batches + 1) / _WARMUP_BATCHES)
        return self.cfg.train.learning_rate * rise * (0.1 + 0.9 * half_cosine(self.progress()))

    @torch.no_grad()
    def _held_out_loss(self) -> float | None:
        """Of the averaged weights, with the same noise each epoch so that epochs compare."""
        if not len(self.held_out_rows):
            return None
        noise, total = generator(self.cfg.seed, "held out", self.device), 0.0
        for rows in self.held_out_rows.split(self.cfg.train.batch_size):
            obs, actions = self.windows[rows]
            total += len(rows) * float(
                self.policy.imitation_loss(self.policy.encoder(obs), actions, noise)
            )
        return total / len(self.held_out_rows)

    def stateful_parts(self) -> Parts:
        return {
            **super().stateful_parts(),
            "learner": self.learner,
            "optimizer": Moments(self.optimizer),
            "generator": RandomState(self.generator),
        }

    def state_dict(self) -> dict[str, Any]:
        own = {"data": self._checksum, "batches": self.batches, "losses": self.losses}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        path = f"dataset.path={self.cfg.dataset.path}"
        check_same_data(self.folder, state["data"], self._checksum, path)
        super().load_state_dict(state)
        self.batches, self.losses = state["batches"], state["losses"]
        self._progress_before = self.progress()

    def finish(self) -> dict[str, Any]:
        final = self.final_score() if self.can_score and not self._part_of else None
        if self.base_score:
            say(f"base:  {self.describe(self.base_score)}")
        if final:
            say(f"final: {self.describe(final)}")
        if not self._part_of:
            say(f"Learning curve: {self.folder.path / 'curve.png'}")
            task = [] if self.can_score else ["task=gym", "env.name=YOUR_ID"]
            self.suggest_next("finetune", *task, base_policy_path=self.folder.path)
        counters = {"epochs": self.itr, "train_seconds": self.train_seconds}
        data = {"data_return": self.data_return, "tasks": self.policy.spaces.tasks or None}
        # The loop fills in `improved`, where a task lets it compare the two.
        base = {"base": self.base_score, "improved": None} if self.cfg.base_policy_path else {}
        return {**base, "final": final, **data, **self.losses, **counters, "auto": self._auto()}

    def _auto(self) -> dict[str, Any]:
        """The value of each key that was left open."""
        values = dict(flatten(asdict(self.cfg))) | {"policy.act_steps": self.policy.act_steps}
        return {name: values[name] for name in self.cfg.left_open if name in values}


def _checksum(episodes: Episodes, kept: Kept) -> int:
    """Images count by their shape alone, since video decoders differ in the last bit."""
    total = 0
    choices = [array for array in (kept.rows, episodes.weights) if array is not None]
    for array in (episodes.lengths, episodes.actions, *episodes.obs.values(), *choices):
        total = zlib.crc32(repr(tuple(array.shape)).encode(), total)
        if array.dtype != np.uint8:
            for block in np.array_split(array, 1 + array.size // 2**20):
                total = zlib.crc32(block.tobytes(), total)
    return total
