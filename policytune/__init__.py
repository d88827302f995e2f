"""Fine-tune robot policies with PPO. The names in `__all__` are the whole public API.

They load on first use, so that `--help` and simulator processes never wait for torch.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .agent.finetune.ppo_agent import TrainPPOAgent as TrainPPOAgent
    from .agent.policies.deploy import load_policy as load_policy
    from .agent.train_agent import TrainAgent as TrainAgent
    from .model.network.denoiser import Denoiser as Denoiser
    from .model.policy.direct import DirectPolicy as DirectPolicy
    from .model.policy.settings import PolicySettings as PolicySettings
    from .script.launch import load_config as load_config
    from .script.launch import run as run
    from .util.errors import UserError as UserError

_HOMES = {
    "Denoiser": ".model.network.denoiser",
    "DirectPolicy": ".model.policy.direct",
    "PolicySettings": ".model.policy.settings",
    "TrainAgent": ".agent.train_agent",
    "TrainPPOAgent": ".agent.finetune.ppo_agent",
    "UserError": ".util.errors",
    "load_config": ".script.launch",
    "load_policy": ".agent.policies.deploy",
    "run": ".script.launch",
}
__all__ = list(_HOMES)
_NEED_POSIX = (".script", ".agent.finetune", ".agent.train_agent")  # for signals and file locks


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if sys.platform == "win32" and _HOMES[name].startswith(_NEED_POSIX):
        raise ImportError(f"policytune.{name} needs Linux. On Windows, run it inside WSL.")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
