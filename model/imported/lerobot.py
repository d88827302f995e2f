"""A LeRobot policy of any architecture, run by LeRobot's own code and processors."""

import importlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...util.errors import UserError, first_line
from ..network.encoder import Observations
from ..spaces import channels_first

FILES, POLICY = "files/", "policy/"  # the stored tensors: the folder's small files, and the weights
_CPU = torch.device("cpu")

# What LeRobot's evaluation loop calls the keys of its simulators.
_RENAMED = {"agent_pos": "observation.state", "pixels": "observation.image"}


def lerobot_names(key: str) -> list[str]:
    """What LeRobot may call one of a task's observations, the likeliest first."""
    camera = key.removeprefix("pixels/")
    return [key, _RENAMED.get(key, f"observation.{key}"), f"observation.images.{camera}"]


def import_lerobot(module: str) -> Any:
    try:
        importlib.import_module("lerobot.policies")  # registers each kind of policy
        return importlib.import_module(f"lerobot.{module}")
    except ImportError as error:
        raise UserError(
            f"A LeRobot policy needs lerobot ({first_line(error)}), and so Python 3.12 or later. "
            "Install policytune where LeRobot is, or in its checkout run: "
            'pip install ".[lerobot-policy]"'
        ) from error


def read_config(folder: Path) -> Any:
    """For the CPU. The config may not run code of its own: LeRobot refuses that by default."""
    configs = import_lerobot("configs")
    import_lerobot("utils.import_utils").register_third_party_plugins()
    config = configs.PreTrainedConfig.from_pretrained(folder, cli_overrides=["--device=cpu"])
    if hasattr(config, "pretrained_backbone_weights"):  # a download, which would be overwritten
        config.pretrained_backbone_weights = None
    return config


def read_processors(config: Any, folder: Path, device: torch.device) -> tuple[Any, Any]:
    """As `lerobot-eval` makes them."""
    config.device = str(device)
    overrides = {
        "device_processor": {"device": str(device)},
        "rename_observations_processor": {"rename_map": {}},
    }
    make = import_lerobot("policies.factory").make_pre_post_processors
    return tuple(make(config, pretrained_path=str(folder), preprocessor_overrides=overrides))


def _frame(obs: Observations, step: int, about: dict[str, Any]) -> dict[str, Any]:
    """One step of the history, as LeRobot's evaluation loop hands it to the preprocessor."""
    batch: dict[str, Any] = {}
    for key, name in about["names"].items():
        x = obs[key][:, step]
        if x.dtype == torch.uint8:
            x = (x if channels_first(x.shape[1:]) else x.movedim(3, 1)).contiguous().float() / 255
        batch[name] = x
    rows = 1 if torch.compiler.is_compiling() else len(x)  # a list would fix an export's batch size
    return {**batch, "task": [about["instruction"]] * rows}


class Pipeline(NamedTuple):
    """A policy between its processors. Either way of planning gives raw chunks [B, Ta, Da]."""

    before: Any
    policy: Any
    after: Any
    about: dict[str, Any]

    def reset(self) -> None:
        for part in (self.before, self.policy, self.after):
            part.reset()

    def plan_at_once(self, obs: Observations) -> Tensor:
        """With empty queues, most policies plan from a batch like those of their training."""
        config = self.policy.config
        steps = [self.before(_frame(obs, step, self.about)) for step in range(config.n_obs_steps)]
        batch = steps[-1]
        if config.observation_delta_indices is not None:  # it was trained with a time axis
            for name in self.about["names"].values():
                batch[name] = torch.stack([step[name] for step in steps], 1)
        return self.after(_action_of(self.policy.predict_action_chunk(batch)))

    def show(self, obs: Observations, steps: Iterable[int]) -> None:
        """Put these steps into the policy's history. What it plans for each is dropped."""
        for step in steps:
            self._select(obs, step)
            self.policy.drop_queued_actions()

    def plan_by_steps(self, obs: Observations) -> Tensor:
        """The actions that LeRobot's own loop executes, once the earlier steps have been shown."""
        actions = [self._select(obs, -1)]
        actions += [self._select(obs, -1) for _ in range(self.policy.count_queued_actions())]
        return torch.stack(actions, 1)

    def _select(self, obs: Observations, step: int) -> Tensor:
        output = self.policy.select_action(self.before(_frame(obs, step, self.about)))
        return self.after(_action_of(output))


def _action_of(output: Any) -> Tensor:
    """A policy returns its action, or a dict that also has its other predictions."""
    return output if isinstance(output, Tensor) else output["action"]


class LeRobotModel(nn.Module):
    """`about` has LeRobot's `names` for the keys, the `instruction`, and if it plans `by_steps`."""

    def __init__(self, about: dict[str, Any], weights: dict[str, Any]) -> None:
        super().__init__()
        self.about, self._files = about, _below(FILES, weights)
        with self._folder() as folder:
            config = read_config(folder)
            try:
                self.policy = import_lerobot("policies.factory").get_policy_class(config.type)(
                    config
                )
            except ImportError as error:
                raise UserError(f"LeRobot's {config.type}: {first_line(error)}.") from error
            self._processors = {_CPU: read_processors(config, folder, _CPU)}  # by device
        self.policy.load_state_dict(_below(POLICY, weights))

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        """LeRobot reads its config and processors only from files."""
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in self._files.items():
                path = Path(scratch, name)
                if not path.resolve().is_relative_to(Path(scratch).resolve()):
                    raise UserError(f"The checkpoint names a file outside its folder: {name}.")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.numpy().tobytes())
            yield Path(scratch)

    def forward(self, obs: Observations) -> Tensor:
        first, config = next(iter(obs.values())), self.policy.config
        if first.device not in self._processors:
            with self._folder() as folder:
                self._processors[first.device] = read_processors(config, folder, first.device)
        before, after = self._processors[first.device]
        pipeline = Pipeline(before, self.policy, after, self.about)
        pipeline.reset()
        if not self.about["by_steps"]:
            return pipeline.plan_at_once(obs)
        pipeline.show(obs, range(config.n_obs_steps - 1))
        return pipeline.plan_by_steps(obs)


def _below(prefix: str, weights: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}
