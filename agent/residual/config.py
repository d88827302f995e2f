"""The config keys of residual."""

from dataclasses import dataclass

from ...util.errors import UserError
from ...util.schema import AUTO, Raw, key, section
from ..dataset.config import DatasetConfig
from ..run.config import PolicyJobConfig
from ..run.default_limits import check_has_end
from ..run.width import NARROW, asked_envs

_STEPS_PER_COPY = 2000  # the default budget, where there are many


@dataclass(frozen=True)
class CorrectionConfig:
    bound: float = key(
        AUTO, "The most that a scaled action is corrected by.", above=0, high=2, auto=True
    )
    n_proposals: int = key(
        AUTO, "Chunks that a stochastic base proposes for each choice.", low=1, auto=True
    )
    width: int = key(128, "Of the correction's two hidden layers.", low=1)


@dataclass(frozen=True)
class CriticsConfig:
    width: int = key(128, "Of each hidden layer.", low=1)
    depth: int = key(2, "Hidden layers.", low=1)
    obs_keys: list[str] = key([], "State that only the critics see. They then choose nothing.")


@dataclass(frozen=True)
class ResidualTrainConfig:
    max_env_steps: int | None = key(
        100_000, "Stop after this many steps. The default gives way to another budget.", low=1
    )
    n_train_itr: int | None = key(None, "Stop after this many iterations.", low=1)
    max_seconds: float | None = key(None, "Stop after this long, evaluation included.", above=0)
    target_return: float | None = key(None, "Stop when `eval/return` reaches this.")
    target_success: float | None = key(
        None, "Stop when `eval/success` reaches this.", low=0, high=1
    )
    val_freq: int | None = key(
        None, "Iterations between evaluations; null: spaced by their cost.", low=1
    )
    val_episodes: int = key(
        AUTO, "Episodes that choose `best.pt`, and that calibrate.", low=1, auto=True
    )
    guard: bool = key(True, "Go back to the best policy, with a lower bound, when the score falls.")
    save_model_freq: int = key(20, "Iterations between saves of `last.pt`.", low=1)

    n_steps: int = key(
        AUTO, "Chunks per environment in an iteration, if there are several.", low=1, auto=True
    )
    updates_per_chunk: float = key(AUTO, "Critic updates for each new chunk.", above=0, auto=True)
    buffer_size: int = key(AUTO, "Chunks that the replay buffer holds.", low=1000, auto=True)
    batch_size: int = key(AUTO, "Chunks per update.", low=2, auto=True)
    gamma: float = key(AUTO, "Discount per chunk.", low=0, high=1, auto=True)
    return_steps: int = key(5, "Chunks of reward in a target, before it bootstraps.", low=1)
    anchor: float = key(1.0, "Weight of the loss that holds the correction near 0.", low=0)
    noise_std: float = key(AUTO, "Exploration noise on scaled actions. It falls.", low=0, auto=True)
    actor_lr: float = key(3e-4, "The correction's learning rate.", above=0)
    critic_lr: float = key(6e-4, "The critics' learning rate.", above=0)

    def check(self, prefix: str) -> None:
        check_has_end(self, prefix)


@dataclass(frozen=True)
class ResidualConfig(PolicyJobConfig):
    fixed_on_resume = ("train.val_episodes", "train.buffer_size")

    base_policy_path: str | None = key(None, "The checkpoint or run folder to improve.")
    dataset: DatasetConfig = section(DatasetConfig)
    residual: CorrectionConfig = section(CorrectionConfig)
    critic: CriticsConfig = section(CriticsConfig)
    train: ResidualTrainConfig = section(ResidualTrainConfig)

    @classmethod
    def with_policy_defaults(cls, raw: Raw, stored: Raw | None) -> Raw:
        if "train.max_env_steps" in raw["default_limits"] and (n_envs := asked_envs(raw)) > NARROW:
            return {**raw, "train": {**raw["train"], "max_env_steps": _STEPS_PER_COPY * n_envs}}
        return raw

    def check_combination(self) -> None:
        super().check_combination()
        if self.policy.discrete:
            raise UserError("residual corrects continuous actions. Use `policytune finetune`.")
        self.env.check_target(self.train.target_success)
        if (size := self.train.buffer_size) != AUTO and size < (least := 4 * self.env.n_envs):
            raise UserError(
                f"train.buffer_size={size} is too small for env.n_envs={self.env.n_envs}. "
                f"Set it to auto, or to at least {least}."
            )
        if self.env.n_envs == 1 and self.n_videos:
            raise UserError(
                "With env.n_envs=1 no second environment is made to film in. Leave n_videos out, "
                "and give it to `policytune eval` afterwards."
            )
