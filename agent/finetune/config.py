"""The config keys of PPO."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from ...util.errors import UserError
from ...util.scheduler import SchedulerConfig
from ...util.schema import AUTO, Raw, key, section
from ..run.config import TrainConfig
from ..run.default_limits import check_has_end
from ..run.policy_defaults import with_default, with_finetuning_defaults
from ..run.width import NARROW, asked_envs, rollout_steps, width

# What a schedule takes `actor_lr=auto` for. Steering then scales the whole schedule.
NOMINAL_LR = 1e-4
_SCRATCH_STEPS, _SCRATCH_BATCH_SIZE, _SCRATCH_VAL_FREQ = 256, 128, 10  # as cfg/ppo.yaml shows them


@dataclass(frozen=True)
class PPOTrainConfig:
    n_train_itr: int | None = key(
        2000, "Stop after this many iterations. The default gives way to another budget.", low=1
    )
    max_env_steps: int | None = key(None, "Stop after this many simulator steps.", low=1)
    max_seconds: float | None = key(None, "Stop after this long, evaluation included.", above=0)
    target_return: float | None = key(None, "Stop when `eval/return` reaches this.")
    target_success: float | None = key(
        None, "Stop when `eval/success` reaches this.", low=0, high=1
    )
    val_freq: int = key(20, "Iterations between evaluations.", low=1, auto=True)
    val_episodes: int = key(AUTO, "Episodes that choose `best.pt`.", low=1, auto=True)
    guard: bool = key(
        True, "Go back to the best policy so far, with smaller steps, when the score falls."
    )
    save_model_freq: int = key(20, "Iterations between saves of `last.pt`.", low=1)
    return_window: int | None = key(
        None, "Episodes that `train/return` averages; null: the iteration's.", low=1
    )

    n_steps: int = key(AUTO, "Chunks per environment in an iteration.", low=1, auto=True)
    gamma: float = key(AUTO, "Discount per chunk.", low=0, high=1, auto=True)
    gae_lambda: float = key(0.95, "GAE's lambda.", low=0, high=1, auto=True)
    reward_scale_running: bool = key(True, "Divide rewards by the spread of discounted returns.")
    reward_scale_const: float = key(1.0, "Then multiply them by this.", above=0)
    normalize_obs: bool = key(True, "Running scaling of state that no dataset has scaled.")

    update_epochs: int = key(5, "Passes over each rollout.", low=1)
    batch_size: int = key(640, "(chunk, decision) pairs per gradient step.", low=1, auto=True)
    decisions_per_chunk: int | None = key(
        None, "Decisions drawn from each chunk per epoch; null: shuffle all pairs.", low=1
    )
    logprob_batch_size: int = key(10000, "Most rows in a forward pass. Bounds memory only.", low=1)
    target_kl: float | None = key(1.0, "Stop the update when `approx_kl` passes this.", above=0)
    target_kl_check: Literal["minibatch", "epoch"] = key(
        "minibatch", "Check each minibatch, or the whole batch after each epoch."
    )
    norm_adv: bool = key(True, "Normalise advantages in each minibatch.")
    ent_coef: float = key(0.0, "Weight of the entropy bonus.", low=0)
    vf_coef: float = key(0.5, "Weight of the value loss.", low=0)
    use_bc_loss: bool = key(False, "Add the loss of imitating the base policy.")
    bc_loss_coeff: float = key(0.1, "Weight of that loss.", low=0)

    n_critic_warmup_itr: int = key(
        AUTO, "First iterations, in which only the critic learns.", low=0, auto=True
    )
    actor_lr: float = key(AUTO, "The actor's peak learning rate.", above=0, auto=True)
    actor_weight_decay: float = key(0.0, "The actor's AdamW weight decay.", low=0)
    actor_lr_scheduler: SchedulerConfig = section(SchedulerConfig)
    critic_lr: float = key(1e-3, "The critic's peak learning rate.", above=0)
    critic_weight_decay: float = key(0.0, "The critic's AdamW weight decay.", low=0)
    critic_lr_scheduler: SchedulerConfig = section(SchedulerConfig)
    adam_eps: float = key(1e-8, "Epsilon of both optimisers.", above=0)
    max_grad_norm: float | None = key(None, "Clip the actor's gradient to this norm.", above=0)
    critic_max_grad_norm: float | None = key(None, "The same for the critic.", above=0)

    @property
    def value_coef(self) -> float:
        """The value loss's weight, once all keys are taken into account."""
        return self.vf_coef

    @property
    def needless_tuning(self) -> set[str]:
        """The keys whose `auto` has nothing to do, given the others."""
        return set() if self.value_coef else {"n_critic_warmup_itr"}

    def check(self, prefix: str) -> None:
        check_has_end(self, prefix)
        for name in ("actor_lr", "critic_lr"):
            peak, schedule = getattr(self, name), getattr(self, f"{name}_scheduler")
            top = f"{peak}, which counts as {NOMINAL_LR}" if peak == AUTO else peak
            peak = NOMINAL_LR if peak == AUTO else peak
            # Some of DPPO's published cycles do run upside down, so those get a warning.
            if (least := schedule.min_lr or 0) > peak and not schedule.asks_for_cycles:
                raise UserError(
                    f"{prefix}{name}_scheduler.min_lr={least} is above {prefix}{name}={top}. "
                    "Lower it, or set it to null."
                )


@dataclass(frozen=True)
class ObjectiveConfig:
    clip: bool = key(True, "Clip the probability ratio.")
    clip_range: float = key(0.2, "PPO's epsilon.", above=0, auto=True)
    final_clip_factor: float | None = key(
        None, "Multiply the clip range by a line from 1 to this over the run.", low=0
    )
    value_clip: float | None = key(None, "Clip the value's move at this.", above=0)
    advantage_quantiles: list[float] | None = key(
        None, "Clip advantages to these two quantiles.", low=0, high=1
    )
    kl_penalty: bool = key(False, "Add the adaptive KL penalty.")
    kl_coef: float = key(1.0, "The penalty's starting coefficient.", above=0)
    kl_target: float = key(0.01, "The KL that the coefficient steers towards.", above=0)
    kl_cutoff_coef: float = key(1000.0, "Weight of the squared KL above twice the target.", low=0)

    def check(self, prefix: str) -> None:
        quantiles = self.advantage_quantiles
        if quantiles is not None and (len(quantiles) != 2 or quantiles[0] >= quantiles[1]):
            raise UserError(f"{prefix}advantage_quantiles must be [low,high], but is {quantiles}.")
        if self.final_clip_factor is not None and not self.clip:
            raise UserError(
                f"{prefix}final_clip_factor would do nothing with {prefix}clip=false. "
                "Use objective=clip or objective=clip_kl."
            )


def with_wide_defaults(raw: Raw, policy: Raw) -> Raw:
    """The policy's defaults for fine-tuning, and those that follow `env.n_envs`."""
    full = with_finetuning_defaults(raw, policy)
    usual = full["train"].get("batch_size", PPOTrainConfig().batch_size)
    if "batch_size" not in raw["train"] and usual != AUTO:
        full["train"] = {**full["train"], "batch_size": round(usual * width(asked_envs(raw)))}
    return with_default(with_default(full, "train", "gae_lambda", AUTO), "train", "val_freq", AUTO)


@dataclass(frozen=True)
class PPOConfig(TrainConfig):
    fixed_on_resume: ClassVar[tuple[str, ...]] = (
        "train.val_episodes",
        "train.use_bc_loss",
        "objective.kl_coef",
    )

    base_policy_path: str | None = key(None, "The checkpoint or run folder to start from.")
    objective: ObjectiveConfig = section(ObjectiveConfig)
    train: PPOTrainConfig = section(PPOTrainConfig)

    @classmethod
    def with_policy_defaults(cls, raw: Raw, stored: Raw | None) -> Raw:
        if stored:
            return with_wide_defaults(raw, stored)
        n_envs = asked_envs(raw)
        raw = with_default(raw, "train", "val_freq", AUTO if n_envs > NARROW else _SCRATCH_VAL_FREQ)
        raw = with_default(raw, "train", "n_steps", rollout_steps(_SCRATCH_STEPS, n_envs))
        return with_default(raw, "train", "batch_size", round(_SCRATCH_BATCH_SIZE * width(n_envs)))

    @property
    def finetunes(self) -> bool:
        return self.base_policy_path is not None

    @property
    def n_training_envs(self) -> int:
        return self.env.n_envs

    @property
    def scales_observations(self) -> bool:
        """The actor's, that is. A base policy keeps the scaling of its dataset."""
        return self.train.normalize_obs and not self.base_policy_path

    def check_combination(self) -> None:
        kind = self.policy.kind
        if not self.finetunes and self.policy.denoises:
            raise UserError(
                f"policy={kind} needs pretraining, and this run starts from scratch. "
                "Run pretrain and then finetune, or use policy=gaussian."
            )
        if self.train.ent_coef and not self.policy.entropy_learns:
            raise UserError(
                f"train.ent_coef={self.train.ent_coef} would do nothing: the entropy of this "
                f"policy={kind} is fixed or has no closed form. Set it to 0, or use a "
                "categorical or Gaussian policy, or flow with policy.learn_noise=true."
            )
        if self.objective.kl_penalty and not self.policy.has_kl:
            raise UserError(
                f"objective.kl_penalty needs an exact KL, which policy={kind} lacks. "
                "Use objective=clip."
            )
        if not self.objective.clip and getattr(self.policy, "clip_range_base", None):
            raise UserError(
                "policy.clip_range_base would do nothing with objective.clip=false. "
                "Set it to null, or use objective=clip_kl."
            )
        self.env.check_target(self.train.target_success)
        if self.train.use_bc_loss and not self.finetunes:
            raise UserError(
                "train.use_bc_loss holds a policy near its base, and this run has none. "
                "Use `policytune finetune`."
            )
        super().check_combination()
