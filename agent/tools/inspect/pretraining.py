"""What pretrain would refuse, found by taking its own steps and keeping nothing."""

from collections import deque
from dataclasses import replace

from ....model.policy.settings import CategoricalSettings
from ....model.spaces import Spaces
from ....util.console import say
from ....util.errors import UserError
from ...dataset.cache import cache_folder
from ...dataset.cleaning.clean import Cleaning
from ...dataset.episodes import Episodes
from ...dataset.images import LazyImages
from ...jobs.tool_configs import InspectConfig
from ...policies.new_policy import policy_for_data


def check_pretraining(
    cfg: InspectConfig, episodes: Episodes, task: Spaces | None, cleaning: Cleaning
) -> tuple[Spaces | None, list[str]]:
    """The spaces of the policy, if one can be built, and the findings.

    Settings that would be refused are findings. Images that cannot be read are an error.
    """
    refusals, spaces = [], None
    # A misfit has a finding of its own.
    misfits = task and episodes.spaces(task.n_choices is not None).mismatch(task)
    if not misfits and cfg.policy.kind != "imported":  # a checkpoint's kind, which is never cloned
        try:
            spaces = policy_for_data(_with_head(cfg, task), episodes, task, cleaning).spaces
        except UserError as error:
            refusals.append(error)
    folder, promised_bytes = cache_folder(cfg.dataset.cache_dir), 0
    for name in (spaces or episodes).obs:
        if not isinstance(camera := episodes.obs[name], LazyImages):
            continue
        entry = camera.cache_entry(folder)
        if not (entry and entry.is_whole):
            deque(camera.every_block(), maxlen=0)
        if entry:
            try:
                entry.check(promised_bytes)
                promised_bytes += 0 if entry.is_whole else entry.n_bytes
            except UserError as error:
                refusals.append(error)
    return spaces, [f"pretrain would refuse this: {x}" for x in dict.fromkeys(map(str, refusals))]


def _with_head(cfg: InspectConfig, task: Spaces | None) -> InspectConfig:
    if task and task.n_choices is not None and cfg.policy.kind == "diffusion":  # the default
        say("  The task's actions are discrete, so pretrain with policy=categorical.")
        head = CategoricalSettings(kind="categorical", obs_keys=cfg.policy.obs_keys)
        return replace(cfg, policy=head)
    return cfg
