"""A torch module's weights, as a state dict or a safetensors file."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ....model.imported.module import load_weights, new_module
from ....model.network.encoder import Observations
from ....model.spaces import Spaces
from ....util.checkpoint import read_tensors
from ....util.errors import UserError, first_line
from ....util.imports import import_extra
from ...jobs.tool_configs import ImportPolicyConfig
from .found import Found, Sampling, offered

_WRAPPERS = ("module.", "_orig_mod.")  # what DistributedDataParallel and torch.compile put first


def read_module(path: Path, cfg: ImportPolicyConfig, task: Spaces | None) -> Found:
    content = _read_weights(path)
    if content.get("format") == "policytune":
        raise UserError(f"{path} is a policytune checkpoint already. Give it to any job as it is.")
    if cfg.module is None:
        raise UserError(
            f"{path} holds weights, which need their class. Add module=my_file.MyClass, and any "
            "arguments as module_kwargs.NAME=VALUE."
        )
    module = new_module(cfg.module, cfg.module_kwargs)
    load_weights(module, _state_dict(content, module, path), cfg.module, f"The weights in {path}")
    module.eval()
    cond_steps = cfg.policy.cond_steps or 1
    weights = dict(module.state_dict())

    def original(obs: Observations, sampling: Sampling) -> Any:
        module.to(next(iter(obs.values())).device)
        with sampling as noise:
            return module(obs, *noise)

    spaces = offered(cfg, task) if task else _lone_state(module, cfg.module, cond_steps)
    about = {"class": cfg.module, "kwargs": cfg.module_kwargs}
    return Found(cfg.module, about, weights, spaces, cond_steps, original, "your module")


def _read_weights(path: Path) -> dict[str, Any]:
    if path.suffix == ".safetensors":
        library = import_extra("safetensors.torch", "safetensors")
        try:
            return dict(library.load_file(path))
        except Exception as error:  # its own type, for every kind of damage
            raise UserError(f"Cannot read {path}: {first_line(error)}. Copy it again.") from error
    try:
        return read_tensors(path)
    except UserError as error:
        if isinstance(error.__cause__, PermissionError):
            raise
        raise UserError(
            f"{path} is not a plain state dict: it is damaged, or holds pickled objects, such as a "
            "whole module. Those are never loaded, since they can run code. Where you trust it, "
            "save the weights alone: torch.save(model.state_dict(), 'weights.pt')"
        ) from error


def _state_dict(content: dict[str, Any], module: nn.Module, path: Path) -> dict[str, Any]:
    """The file's content, or the one entry of a training checkpoint that fits the module."""
    own = set(module.state_dict())

    def unwrapped(weights: dict[str, Any]) -> dict[str, Any]:
        for prefix in _WRAPPERS:
            if set(weights) != own and all(str(name).startswith(prefix) for name in weights):
                weights = {name.removeprefix(prefix): x for name, x in weights.items()}
        return weights

    entries = {name: unwrapped(x) for name, x in content.items() if isinstance(x, dict)}
    fitting = [name for name, weights in entries.items() if own & set(weights)]
    if len(fitting) > 1:
        raise UserError(
            f"{path} holds several sets of weights: {fitting}. Save the one to act with by itself: "
            f"torch.save(torch.load({str(path)!r})[{fitting[-1]!r}], 'weights.pt')"
        )
    return entries[fitting[0]] if fitting else unwrapped(content)


@torch.no_grad()
def _lone_state(module: nn.Module, name: str, cond_steps: int) -> Spaces:
    """With no task: a lone `state`, if the module takes just one of its weights' widths."""
    tensors = [x for x in module.state_dict().values() if isinstance(x, Tensor) and x.ndim]
    sizes = {x.shape[-1] // n for x in tensors for n in (1, cond_steps) if x.shape[-1] % n == 0}
    shape, taken = getattr(module, "noise_shape", None), []
    for size in sizes:
        with suppress(Exception):
            noise = () if shape is None else (torch.zeros(2, *shape),)
            module({"state": torch.zeros(2, cond_steps, size)}, *noise)
            taken.append(size)
    if len(taken) != 1:
        raise UserError(
            f"Only a task can tell what observations {name} takes. Add task=NAME, or task=gym "
            "env.name=ID."
        )
    return Spaces({"state": taken}, [])
