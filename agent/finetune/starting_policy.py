"""The policy that PPO starts from."""

import copy

from ...model.policy.base import Policy
from ...model.spaces import Spaces
from ..config.finetune import PPOConfig
from ..new_policy import policy_for_task
from ..policy_file import read_policy_for_task
from ..run_folder import RunFolder


def starting_policy(cfg: PPOConfig, task: Spaces, folder: RunFolder) -> Policy:
    cfg = copy.deepcopy(cfg)  # a policy settles some of its settings as it is trained
    if cfg.base_policy_path:
        resumes = cfg.resume and folder.last.exists()  # then the base may be gone
        source = str(folder.last) if resumes else cfg.base_policy_path
        policy = read_policy_for_task(source, cfg, task)
    else:
        policy = policy_for_task(cfg, task)
    policy.begin_finetuning()
    policy.reset_noise()
    return policy
