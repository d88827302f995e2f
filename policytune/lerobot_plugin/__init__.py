"""Any policytune checkpoint as a LeRobot policy, for LeRobot's own evaluation loop.

    lerobot-eval --policy.discover_packages_path=policytune.lerobot_plugin \\
        --policy.type=policytune --policy.checkpoint=runs/tuned --env.type=...

LeRobot finds the policy and its processors by their names, which follow from the config's.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.policies import PreTrainedPolicy
from lerobot.processor import (
    AddBatchDimensionProcessorStep,
    RenameObservationsProcessorStep,
    make_policy_processor_pipelines,
)
from torch import Tensor

from ..agent.policies.deploy import LoadedPolicy
from ..agent.policies.policy_file import read_actor
from ..model.imported.lerobot import lerobot_names
from ..model.spaces import Spaces, channels_first
from ..util.checkpoint import read_robot_checkpoint
from ..util.errors import UserError

_ONLY_ACTS = "A policytune checkpoint only acts in LeRobot. Train it with policytune."


@PreTrainedConfig.register_subclass("policytune")
@dataclass
class PolicytuneConfig(PreTrainedConfig):
    checkpoint: str = ""  # a run folder or a checkpoint file

    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def __post_init__(self) -> None:
        """LeRobot checks the action's size against its simulator before it makes the policy."""
        super().__post_init__()
        if not self.checkpoint:
            raise UserError("Add --policy.checkpoint=PATH: a policytune run folder or checkpoint.")
        size = Spaces(**read_robot_checkpoint(self.checkpoint)["policy"]["spaces"]).action_dim
        self.output_features = {"action": PolicyFeature(FeatureType.ACTION, (size,))}

    def validate_features(self) -> None:
        """The checkpoint checks each observation as it comes."""

    def get_optimizer_preset(self) -> Any:
        raise UserError(_ONLY_ACTS)

    def get_scheduler_preset(self) -> None:
        return None


class PolicytunePolicy(PreTrainedPolicy):
    """It takes and gives the task's units, since the checkpoint holds all the normalisation."""

    config_class, name = PolicytuneConfig, "policytune"

    def __init__(self, config: PolicytuneConfig, **unused: Any) -> None:
        super().__init__(config)
        self.actor = read_actor(config.checkpoint)
        self._loaded = LoadedPolicy(self.actor, torch.initial_seed())  # which LeRobot's --seed sets
        self.reset()

    def reset(self) -> None:
        self._history: deque[dict[str, np.ndarray]] = deque(maxlen=self.actor.cond_steps)
        self._action_queue: deque[Tensor] = deque()

    def select_action(self, batch: dict[str, Any], **unused: Any) -> Tensor:
        """The next actions [B, Da]. Call it on every step."""
        self._observe(batch)
        if not self._action_queue:
            self._action_queue.extend(self._plan()[:, : self.actor.act_steps].unbind(1))
        return self._action_queue.popleft()

    def predict_action_chunk(self, batch: dict[str, Any], **unused: Any) -> Tensor:
        """[B, Ta, Da], from this step's observations and those of earlier calls."""
        self._observe(batch)
        return self._plan()

    def _observe(self, batch: dict[str, Any]) -> None:
        spaces, step = self.actor.spaces, {}
        for key, shape in spaces.obs.items():
            if not (names := [name for name in lerobot_names(key) if name in batch]):
                given = [name for name in batch if name.startswith("observation")]
                raise UserError(f"The policy needs the observation {key!r}, and got {given}.")
            x = batch[names[0]].cpu()
            if key in spaces.images:  # LeRobot has them as [B, C, H, W], from 0 to 1
                x = (255 * x).round().to(torch.uint8)
                x = x if channels_first(shape) else x.movedim(1, 3)
            step[key] = x.numpy().copy()
        self._history.extend([step] * (1 if self._history else self.actor.cond_steps))

    def _plan(self) -> Tensor:
        keys = self.actor.spaces.obs
        history = {key: np.stack([step[key] for step in self._history], 1) for key in keys}
        return torch.from_numpy(self._loaded.plan(history))

    def forward(self, batch: dict[str, Tensor]) -> Any:
        raise UserError(_ONLY_ACTS)

    def get_optim_params(self) -> Any:
        raise UserError(_ONLY_ACTS)


def make_policytune_pre_post_processors(config: PolicytuneConfig, dataset_stats: Any = None) -> Any:
    steps = [RenameObservationsProcessorStep(rename_map={}), AddBatchDimensionProcessorStep()]
    return make_policy_processor_pipelines(steps, [])
