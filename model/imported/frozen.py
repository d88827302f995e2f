"""The model that was imported. It never changes, so all copies of a policy share it."""

import traceback
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn

from ...util.errors import UserError, first_line, out_of_memory
from ..network.encoder import Observations
from .lerobot import LeRobotModel
from .module import build_module
from .noise import NoiseUse
from .onnx import OnnxModel
from .sb3 import SB3Model

Weights = dict[str, Any]

# Each makes a module whose `forward(obs[, noise])` gives chunks, all in the task's units.
_FORMATS: dict[str, Callable[[dict[str, Any], Weights], nn.Module]] = {
    "module": build_module,
    "lerobot": LeRobotModel,
    "onnx": OnnxModel,
    "sb3": SB3Model,
}


class Frozen:
    """Not a torch module, so that a policy's `state_dict` and `parameters` leave it out.

    Args:
        format: which of `_FORMATS` builds the model, from `about` and `weights`.
        name: for messages.
        weights_id: names the file of weights that are too large for every checkpoint.
        noise: the fields of a `NoiseUse`.
    """

    def __init__(
        self,
        format: str,
        name: str,
        about: dict[str, Any],
        weights: Weights,
        weights_id: str,
        noise: dict[str, Any] | None = None,
    ) -> None:
        self.format, self.name, self.about = format, name, about
        self.weights, self.weights_id = weights, weights_id
        self.noise = NoiseUse(**(noise or {}))
        self.model = _FORMATS[format](about, weights)
        self.model.eval()
        self.model.requires_grad_(False)
        self.device, self._pinned = torch.device("cpu"), False

    def pack(self) -> dict[str, Any]:
        """The constructor's arguments."""
        plain = {name: getattr(self, name) for name in ("format", "name", "about", "weights_id")}
        return {**plain, "weights": self.weights, "noise": asdict(self.noise)}

    @property
    def n_bytes(self) -> int:
        return size_in_bytes(self.weights)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def to(self, device: torch.device, pin: bool = False) -> None:
        """Once pinned, it stays where it is when its policy moves."""
        if pin or not self._pinned:
            self.model.to(device)
            self.device, self._pinned = torch.empty(0, device=device).device, pin

    @torch.no_grad()
    def __call__(self, obs: Observations, noise: Tensor | None) -> Tensor:
        """Chunks [B, Ta, Da] on `obs`'s device. `noise` [B, size] is for a model that samples."""
        with self.noise.sampling(noise if noise is None else noise.to(self.device)) as arguments:
            return self.run(self.model, obs, *arguments)

    def run(self, model: Callable[..., Any], obs: Observations, *arguments: Any) -> Tensor:
        """Call `model`, and put what it raises or returns into our terms."""
        first = next(iter(obs.values()))
        # Copies, since a model may normalise its input in place.
        inputs = {name: x.to(self.device, copy=True) for name, x in obs.items()}
        try:
            actions = model(inputs, *arguments)
        except Exception as error:
            if isinstance(error, UserError) or out_of_memory(error):
                raise
            raise UserError(self._explain(error, obs)) from error
        if not isinstance(actions, Tensor) or actions.shape[:1] != first.shape[:1]:
            got = f"shape {list(actions.shape)}" if isinstance(actions, Tensor) else type(actions)
            raise UserError(
                f"{self.name} must return one tensor of actions [B, Ta, Da], and for B = "
                f"{len(first)} it returned {got}."
            )
        while actions.ndim < 3:  # a lone action is a chunk of one
            actions = actions.unsqueeze(1)
        dtype = torch.float32 if actions.is_floating_point() else torch.int64
        return actions.flatten(2).to(first.device, dtype)

    def _explain(self, error: Exception, obs: Observations) -> str:
        given = ", ".join(
            f"{name}: {str(x.dtype).removeprefix('torch.')} {list(x.shape)}"
            for name, x in obs.items()
        )
        if isinstance(error, KeyError) and error.args and isinstance(error.args[0], str):
            return (
                f"{self.name} asks for the key {error.args[0]!r}{where_raised(error)}, and its "
                f"observations are {list(obs)}. Make that key from the task's with env.obs_map."
            )
        images = any(x.dtype == torch.uint8 for x in obs.values())
        layout = " Images are uint8 from 0 to 255, in the task's layout." if images else ""
        return (
            f"{self.name} raised {type(error).__name__}{where_raised(error)}: {first_line(error)}. "
            f"It was given {{{given}}}, each as [batch, policy.cond_steps, ...].{layout} Check "
            "policy.cond_steps and the task, and reshape observations with env.obs_map."
        )


def size_in_bytes(weights: Weights) -> int:
    return sum(x.nbytes for x in weights.values() if isinstance(x, Tensor))


def where_raised(error: Exception) -> str:
    """The last line outside torch and this file, as " at FILE:LINE"."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        f for f in frames if "/torch/" not in f.filename and "/model/imported/" not in f.filename
    ]
    return f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
