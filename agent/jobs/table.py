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
    PlayConfig,
    ReportConfig,
)

_PPO = "finetune.ppo_agent.TrainPPOAgent"
_RL: dict[str, Any] = {"needs_task": True, "trains": True, "stage": ""}
_SCORES: dict[str, Any] = {"paths": ("checkpoint",), "inherits": "checkpoint", "needs_task": True}
_DATA = ("dataset.path",)

# In the order of --help.
JOBS = {
    "quickstart": JobSpec(
        QuickstartConfig,
        "quickstart.quickstart_job.Quickstart",
        "Pretrain, fine-tune and evaluate on a small shipped Hopper dataset",
        _DATA,
        passes_target_on=True,
        **_RL,
    ),
    "inspect": JobSpec(
        InspectConfig,
        "tools.inspect.inspect_job.InspectJob",
        "Check data, task and policy before a long run",
        inherits="checkpoint",
    ),
    "pretrain": JobSpec(
        PretrainConfig,
        "pretrain.pretrain_agent.PretrainAgent",
        "Train a policy to imitate demonstrations",
        _DATA,
        inherits="base_policy_path",
        inherited_groups=BASE_DECIDES,
        trains=True,
        stage="pretraining",
    ),
    # Its `checkpoint` may be a name on the hub, so the schema checks the path.
    "import_policy": JobSpec(
        ImportPolicyConfig,
        "tools.importing.import_job.ImportPolicy",
        "Take in a torch, LeRobot, ONNX or Stable-Baselines3 policy",
    ),
    "finetune": JobSpec(
        PPOConfig,
        _PPO,
        "Improve a pretrained policy with PPO",
        ("base_policy_path",),
        "base_policy_path",
        **_RL,
    ),
    "residual": JobSpec(
        ResidualConfig,
        "residual.residual_agent.TrainResidualAgent",
        "Improve a frozen policy with residual RL, in fewer environment steps",
        ("base_policy_path",),
        "base_policy_path",
        **_RL,
    ),
    "eval": JobSpec(
        EvalConfig,
        "tools.eval_job.EvalJob",
        "Score a policy, or compare several on the same episodes",
        stage="evaluation",
        **_SCORES,
    ),
    "report": JobSpec(
        ReportConfig,
        "tools.report.report_job.ReportJob",
        "Compare runs in one HTML page, with tables and figures",
        ("runs",),
    ),
    "export": JobSpec(
        ExportConfig,
        "tools.export.export_job.ExportJob",
        "Write a policy as an ONNX or torch.export file, for a robot",
        ("checkpoint",),
    ),
    "ppo": JobSpec(
        PPOConfig, _PPO, "Train a policy from scratch with PPO", head_from_task=True, **_RL
    ),
    "appo": JobSpec(
        APPOConfig,
        "appo.appo_agent.TrainAPPOAgent",
        "Run asynchronous PPO on Ray, for slow simulators and clusters",
        inherits="base_policy_path",
        inherited_groups=("start=checkpoint",),
        head_from_task=True,
        **_RL,
    ),
    "rlhf": JobSpec(
        RLHFConfig,
        "rlhf.rlhf_agent.TrainRLHFAgent",
        "Improve a language model with PPO",
        trains=True,
        stage="rlhf",
        outputs=("model", "adapter", "samples.jsonl"),
    ),
    "collect": JobSpec(
        PlayConfig,
        "tools.collect.CollectJob",
        "Record a policy's episodes as a dataset",
        **_SCORES,
    ),
    "import_dppo": JobSpec(
        ImportConfig,
        "tools.dppo.import_dppo.ImportDPPO",
        "Convert a DPPO checkpoint",
        ("checkpoint", "dppo_config", "normalization_path"),
    ),
}


def make_job(cfg: JobConfig) -> Job:
    """The job's own class, or the one that `_target_` names, built from a checked config."""
    spec = JOBS[cfg.job]
    target = None if spec.passes_target_on else cfg._target_
    return import_class(target or f"policytune.agent.{spec.runner}", Job, "_target_")(cfg)
