"""A torch module of the user's, rebuilt from its class's name and its weights."""

import copy
from typing import Any

from torch import Tensor, nn

from ...util.errors import UserError, first_line, out_of_memory
from ...util.imports import import_class


def build_module(about: dict[str, Any], weights: dict[str, Any]) -> nn.Module:
    module = new_module(about["class"], about["kwargs"])
    load_weights(module, weights, about["class"], "The imported weights")
    return module


def new_module(name: str, kwargs: dict[str, Any]) -> nn.Module:
    try:
        module: nn.Module = import_class(name, nn.Module, "module")(**copy.deepcopy(kwargs))
    except Exception as error:
        if isinstance(error, UserError) or out_of_memory(error):
            raise
        raise UserError(
            f"Cannot build {name} with module_kwargs={kwargs}: it raised {type(error).__name__}: "
            f"{first_line(error)}. Give its arguments as module_kwargs.NAME=VALUE."
        ) from error
    return module


def load_weights(module: nn.Module, weights: dict[str, Any], name: str, what: str) -> None:
    """Strictly, since a layer that kept its random weights would go unnoticed."""
    own = module.state_dict()
    problems = [f"{key} is missing" for key in own if key not in weights]
    problems += [f"the module has no {key}" for key in weights if key not in own]
    problems += [
        f"{key} has shape {list(x.shape)}, and the module's {list(own[key].shape)}"
        for key, x in weights.items()
        if isinstance(x, Tensor) and key in own
        if not nn.parameter.is_lazy(own[key]) and x.shape != own[key].shape
    ]
    try:  # a module may have hooks that make sense of them
        module.load_state_dict(weights)
    except RuntimeError as error:
        listed = "; ".join(problems[:3]) or first_line(error)
        more = f", and {len(problems) - 3} more" if problems[3:] else ""
        raise UserError(
            f"{what} do not fit {name}: {listed}{more}. Build it with the class and the "
            "module_kwargs that it was trained with."
        ) from error
