"""Every job: the schema of its config, and what it needs before it starts."""

from typing import NamedTuple

from .appo import APPOConfig
from .common import JobConfig
from .convert import ImportConfig
from .evaluate import EvalConfig
from .export import ExportConfig
from .finetune import PPOConfig, QuickstartConfig
from .inspect import InspectConfig
from .pretrain import PretrainConfig
from .report import ReportConfig
from .rlhf import RLHFConfig


class JobSpec(NamedTuple):
    schema: type[JobConfig]
    paths: tuple[str, ...] = ()  # keys that must name something that exists
    optional_paths: tuple[str, ...] = ()  # the same, if they are given
    inherits: str | None = None  # the key of the checkpoint that the policy and task come from
    needs_task: bool = False
    trains: bool = False
    outputs: tuple[str, ...] = ()  # what only this job writes, and a new logdir must not hold
    runner: str | None = None  # the class that runs it, where `_target_` is only one stage


JOBS = {
    "quickstart": JobSpec(
        QuickstartConfig,
        ("dataset.path",),
        needs_task=True,
        trains=True,
        runner="policytune.agent.quickstart.Quickstart",
    ),
    "pretrain": JobSpec(PretrainConfig, ("dataset.path",), trains=True),
    "finetune": JobSpec(
        PPOConfig, ("base_policy_path",), inherits="base_policy_path", needs_task=True, trains=True
    ),
    "ppo": JobSpec(PPOConfig, needs_task=True, trains=True),
    "appo": JobSpec(
        APPOConfig, (), ("base_policy_path",), "base_policy_path", needs_task=True, trains=True
    ),
    "rlhf": JobSpec(RLHFConfig, trains=True, outputs=("model", "adapter", "samples.jsonl")),
    "eval": JobSpec(EvalConfig, ("checkpoint",), inherits="checkpoint", needs_task=True),
    "collect": JobSpec(EvalConfig, ("checkpoint",), inherits="checkpoint", needs_task=True),
    "inspect": JobSpec(InspectConfig, (), ("dataset.path", "checkpoint"), inherits="checkpoint"),
    "import_dppo": JobSpec(ImportConfig, ("checkpoint", "dppo_config", "normalization_path")),
    "export": JobSpec(ExportConfig, ("checkpoint",)),
    "report": JobSpec(ReportConfig, ("runs",)),
}
SCHEMAS = {job: spec.schema for job, spec in JOBS.items()}
