"""The config keys of the jobs that do not train."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from ...model.settings import Architecture
from ...util.errors import UserError
from ...util.schema import Raw, key, section
from ..env.config import EnvConfig
from ..finetune.config import ObjectiveConfig, PPOTrainConfig, with_wide_defaults
from ..run.config import DataConfig, JobConfig, PolicyJobConfig

_CHECKPOINT = "A checkpoint file or a run folder."


@dataclass(frozen=True)
class PlayConfig(PolicyJobConfig):
    checkpoint: str | None = key(None, _CHECKPOINT)


@dataclass(frozen=True)
class ListedCheckpoint(Architecture):
    env: EnvConfig = section(EnvConfig)


@dataclass(frozen=True)
class EvalConfig(PlayConfig):
    checkpoint: Any = key(None, f"{_CHECKPOINT} A list of them is compared with its first.")
    seeds: list[int] | None = key(
        None, "One episode for each of these reset seeds.", low=0, high=2**63 - 1
    )
    reset_options: str | None = key(
        None, "A JSON Lines file: one episode per line, which is given to `reset(options=)`."
    )
    listed: list[ListedCheckpoint] = key(
        [], "Filled in for you: the policy and task of each checkpoint in a list."
    )

    def completed(self) -> Self:
        """A folder may be named 7."""
        if isinstance(given := self.checkpoint, list):
            return replace(self, checkpoint=[str(x) if type(x) is int else x for x in given])
        return replace(self, checkpoint=str(given)) if type(given) is int else self

    def check(self, prefix: str) -> None:
        super().check(prefix)
        paths = self.checkpoint if isinstance(self.checkpoint, list) else [self.checkpoint]
        if self.checkpoint is not None and not (paths and all(isinstance(x, str) for x in paths)):
            raise UserError(
                f"checkpoint must be a path or a list such as [a,b], but is {self.checkpoint!r}."
            )
        if self.seeds == []:
            raise UserError("seeds is empty. List one for each episode, such as seeds=[3,5,8].")

    def each_checkpoint(self) -> list[Self]:
        """The config with which each would be evaluated alone."""
        if not isinstance(self.checkpoint, list):
            return [self]
        pairs = zip(self.checkpoint, self.listed, strict=True)
        return [replace(self, checkpoint=path, listed=[], **vars(own)) for path, own in pairs]


@dataclass(frozen=True)
class ExportConfig(JobConfig):
    checkpoint: str | None = key(None, _CHECKPOINT)
    format: Literal["onnx", "pt2"] = key("onnx", "For ONNX Runtime, or for `torch.export.load`.")


@dataclass(frozen=True)
class ImportConfig(JobConfig):
    checkpoint: str | None = key(None, "DPPO's `state_N.pt`.")
    dppo_config: str | None = key(None, "The YAML that DPPO trained it with.")
    normalization_path: str | None = key(None, "DPPO's `normalization.npz`.")


@dataclass(frozen=True)
class ImportedShape:
    cond_steps: int | None = key(None, "Observations of history (To); null: its own, or 1.", low=1)
    horizon_steps: int | None = key(None, "Actions in a chunk (Ta), only to be checked.", low=1)
    act_steps: int | None = key(
        None, "Actions executed from each chunk; null: as it was run before, or all.", low=1
    )
    obs_keys: list[str] | None = key(None, "The task's keys that it gets; null: those it reads.")


@dataclass(frozen=True)
class ImportPolicyConfig(JobConfig):
    checkpoint: str | None = key(
        None, "A module's weights, a LeRobot folder or hub name, an ONNX file or an SB3 zip."
    )
    module: str | None = key(None, "The class that the weights belong to, as `my_file.MyClass`.")
    module_kwargs: dict[str, Any] = key({}, "Passed to that class.")
    normalization_path: str | None = key(
        None, "An npz of SB3's `VecNormalize` statistics; `none` if it left observations alone."
    )
    instruction: str | None = key(None, "The task in words, for a LeRobot policy that reads it.")
    image_max: float | None = key(
        None, "The value of white for an ONNX graph that takes images as floats: 1 or 255.", above=0
    )
    n_episodes: int = key(100, "Episodes in its score.", low=1)
    policy: ImportedShape = section(ImportedShape)

    @property
    def is_on_hub(self) -> bool:
        """`owner/name`, unless it looks like a mistyped path."""
        name = str(self.checkpoint)
        is_file = re.search(r"\.(pt|pth|ckpt|bin|pkl|safetensors|onnx|zip)$", name)
        is_local = is_file or self.module or Path(name).parent.exists()
        return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not is_local

    def check(self, prefix: str) -> None:
        super().check(prefix)
        if self.checkpoint is None:
            raise UserError("import_policy needs checkpoint. Add checkpoint=PATH, or see --help.")
        if not (self.is_on_hub or Path(self.checkpoint).expanduser().exists()):
            raise UserError(
                f"checkpoint={self.checkpoint} does not exist. Check the path, from {Path.cwd()}."
            )
        if self.policy.obs_keys == []:
            raise UserError("policy.obs_keys is empty. Name a key, or leave it out.")


@dataclass(frozen=True)
class InspectConfig(DataConfig):
    finetunes = True

    checkpoint: str | None = key(None, _CHECKPOINT)
    objective: ObjectiveConfig = section(ObjectiveConfig)
    train: PPOTrainConfig = section(PPOTrainConfig)

    @classmethod
    def with_policy_defaults(cls, raw: Raw, stored: Raw | None) -> Raw:
        policy = stored or raw["policy"]
        return with_wide_defaults(raw, policy) if "kind" in policy else raw

    def check(self, prefix: str) -> None:
        super().check(prefix)
        if self.dataset.path is None and self.checkpoint is None:
            raise UserError("inspect needs dataset.path=PATH, checkpoint=PATH or both. See --help.")


@dataclass(frozen=True)
class ReportConfig(JobConfig):
    runs: str | None = key(None, "A folder of runs, searched at every depth.")
    pool: list[str] = key([], "Settings that, like `seed`, may differ between pooled runs.")
