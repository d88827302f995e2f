"""What depends only on a network's weights is worked out once for a rollout or an evaluation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Result = TypeVar("Result")

_results: ContextVar[dict[Any, Any] | None] = ContextVar("results", default=None)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """No weights may change inside, and no gradients be taken."""
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def weights_are_fixed() -> bool:
    # torch.compile and strict export cannot trace a ContextVar.
    return not torch.compiler.is_compiling() and _results.get() is not None


def reused(function: Callable[..., Result], *constants: Tensor) -> Result:
    """`function(*constants)`, which is called only once inside `fixed_weights`."""
    if not weights_are_fixed():
        return function(*constants)
    results = cast(dict[Any, Any], _results.get())
    key = function, *((x.data_ptr(), x.shape) for x in constants)
    if key not in results:  # the tensors are kept too, so that no others take their addresses
        results[key] = function(*constants), constants
    return results[key][0]
