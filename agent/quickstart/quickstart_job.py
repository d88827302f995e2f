"""The quickstart job: pretrain, then fine-tune what that gives."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from ...model.policy.settings import PolicySettings
from ...util.imports import import_class
from ...util.schema import AUTO
from ..eval.video import check_filming
from ..finetune.ppo_agent import TrainPPOAgent
from ..policies.policy_file import read_policy
from ..pretrain.config import PretrainConfig
from ..pretrain.pretrain_agent import PretrainAgent
from ..run.continuation import noting_failure
from ..run.folder import RunFolder
from ..run.torch_job import TorchJob, on_its_device
from .config import QuickstartConfig


class Quickstart(TorchJob):
    """The run folder and the wandb run are fine-tuning's. Pretraining's is `pretrain/` inside."""

    cfg: QuickstartConfig

    def __init__(self, cfg: QuickstartConfig) -> None:
        target = cfg._target_ and import_class(cfg._target_, TrainPPOAgent, "_target_")
        self._finetuner: type[TrainPPOAgent] = target or TrainPPOAgent
        super().__init__(cfg, self._finetuner.Settings)

    @on_its_device
    def run(self) -> dict[str, Any]:
        cfg, base = self.cfg, str(self.folder.path / "pretrain")
        shared = {field.name: getattr(cfg, field.name) for field in fields(PretrainConfig)}
        own: dict[str, Any] = {
            "job": "pretrain",
            "_target_": None,
            "agent": {},
            "logdir": base,
            "resume": "auto",
            "train": cfg.pretrain,
            "policy": _for_pretraining(cfg.policy),
            "wandb": None,
            "default_limits": [
                name.removeprefix("pre")
                for name in cfg.default_limits
                if name.startswith("pretrain.")
            ],
            "left_open": [name.replace("pretrain.", "train.") for name in cfg.left_open],
        }
        if not (RunFolder(Path(base)).result.exists() or self.folder.last.exists()):
            pretrainer = PretrainAgent(PretrainConfig(**{**shared, **own}), part_of=self)
            self._adopt(pretrainer.cfg)
            if cfg.n_videos:
                check_filming(cfg.env)
            with self.folder.locked():
                if not (cfg.resume and self.folder.config.exists()):
                    self.create_folder()  # now, so that a run stopped in pretraining resumes
                with noting_failure(self.folder, self.resume_hint()):
                    pretrainer.run()
        if not self.folder.last.exists():
            self._adopt_act_steps(RunFolder(Path(base)))
        return self._finetuner(replace(self.cfg, base_policy_path=base, resume="auto")).run()

    def _adopt(self, chosen: PretrainConfig) -> None:
        """Take over what pretraining has chosen from the data."""
        tuned = {name: x for name, x in vars(self.cfg.policy).items() if x == AUTO}
        sections: dict[str, Any] = {
            "network": chosen.network,
            "dataset": chosen.dataset,
            "pretrain": chosen.train,
        }
        self.cfg = self.asked = replace(
            self.cfg, policy=replace(chosen.policy, **tuned), **sections
        )

    def _adopt_act_steps(self, base: RunFolder) -> None:
        steps = read_policy(base.best).settings.act_steps
        if "policy.act_steps" in self.cfg.left_open and steps != self.cfg.policy.act_steps:
            self.cfg = self.asked = replace(
                self.cfg, policy=replace(self.cfg.policy, act_steps=steps)
            )
            with self.folder.locked():
                self.folder.write_config(
                    self.folder.read_config() | {"policy": asdict(self.cfg.policy)}
                )


def _for_pretraining(policy: PolicySettings) -> PolicySettings:
    """An `auto` key is fine-tuning's to settle. Until then it has its usual value."""
    usual = vars(type(policy)())
    return replace(policy, **{name: usual[name] for name, x in vars(policy).items() if x == AUTO})
