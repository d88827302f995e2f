"""Every job, by name. What sets one job apart from another is stated here or in its schema."""

from typing import Any

from ...util.imports import import_class
from ..appo.config import APPOConfig
from ..finetune.config import PPOConfig
from ..pretrain.config import BASE_DECIDES, PretrainConfig
from ..quickstart.config import QuickstartConfig
from ..residual.config import ResidualConfig
from ..rlhf.config import RLHFConfig
from ..run.config import JobConfig, JobSpec
from ..run.job import Job
from .tool_configs import (
    EvalConfig,
    ExportConfig,
    ImportConfig,
    ImportPolicyConfig,
    InspectConfig,
    ReportConfig,
)

_PPO = "finetune.ppo_agent.TrainPPOAgent"
_RL: dict[str, Any] = {"needs_task": True, "trains": True, "stage": ""}
_SCORES: dict[str, Any] = {"paths": ("checkpoint",), "inherits": "checkpoint", "needs_task": True}
_DATA = ("dataset.path",)

JOBS = {
    "quickstart": JobSpec(
        QuickstartConfig,
        "quickstart.quickstart_job.Quickstart",
        _DATA,
        passes_target_on=True,
        **_RL,
    ),
    "pretrain": JobSpec(
        PretrainConfig,
        "pretrain.pretrain_agent.PretrainAgent",
        _DATA,
        inherits="base_policy_path",
        inherited_groups=BASE_DECIDES,
        trains=True,
        stage="pretraining",
    ),
    "finetune": JobSpec(PPOConfig, _PPO, ("base_policy_path",), "base_policy_path", **_RL),
    "residual": JobSpec(
        ResidualConfig,
        "residual.residual_agent.TrainResidualAgent",
        ("base_policy_path",),
        "base_policy_path",
        **_RL,
    ),
    "ppo": JobSpec(PPOConfig, _PPO, head_from_task=True, **_RL),
    "appo": JobSpec(
        APPOConfig,
        "appo.appo_agent.TrainAPPOAgent",
        inherits="base_policy_path",
        inherited_groups=("start=checkpoint",),
        head_from_task=True,
        **_RL,
    ),
    "rlhf": JobSpec(
        RLHFConfig,
        "rlhf.rlhf_agent.TrainRLHFAgent",
        trains=True,
        stage="rlhf",
        outputs=("model", "adapter", "samples.jsonl"),
    ),
    "eval": JobSpec(EvalConfig, "tools.eval_job.EvalJob", stage="evaluation", **_SCORES),
    "collect": JobSpec(EvalConfig, "tools.collect.CollectJob", **_SCORES),
    "inspect": JobSpec(
        InspectConfig, "tools.inspect.inspect_job.InspectJob", inherits="checkpoint"
    ),
    # Its `checkpoint` may be a name on the hub, so the schema checks the path.
    "import_policy": JobSpec(ImportPolicyConfig, "tools.importing.import_job.ImportPolicy"),
    "import_dppo": JobSpec(
        ImportConfig,
        "tools.dppo.import_dppo.ImportDPPO",
        ("checkpoint", "dppo_config", "normalization_path"),
    ),
    "export": JobSpec(ExportConfig, "tools.export.export_job.ExportJob", ("checkpoint",)),
    "report": JobSpec(ReportConfig, "tools.report.report_job.ReportJob", ("runs",)),
}


def make_job(cfg: JobConfig) -> Job:
    """The job's own class, or the one that `_target_` names, built from a checked config."""
    spec = JOBS[cfg.job]
    target = None if spec.passes_target_on else cfg._target_
    return import_class(target or f"policytune.agent.{spec.runner}", Job, "_target_")(cfg)
