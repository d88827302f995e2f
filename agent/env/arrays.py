"""The few operations that must work alike on NumPy's arrays and on a GPU's tensors.

Only `to_host` and `to_host_together` wait for a GPU. Nothing here imports torch, so that the
processes of other simulators do without it.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Array = Any  # an np.ndarray, or a torch.Tensor


def is_tensor(value: Any) -> bool:
    torch = None if type(value) is np.ndarray else sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def library(array: Array) -> Any:
    """numpy or torch, for the functions that both have."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Through any nesting of dicts and tuples."""
    if isinstance(tree, Mapping):
        return {name: map_leaves(function, branch) for name, branch in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, branch) for branch in tree)
    return function(tree)


def to_host(value: Any) -> Any:
    """A tensor as an array, which shares its memory on the CPU. Anything else as it is."""
    return value.numpy(force=True) if is_tensor(value) else value


def to_host_together(columns: list[Array]) -> list[np.ndarray]:
    """Columns [n] in one transfer. Each must fit in the type of the first, or be a flag."""
    if not is_tensor(first := columns[0]):
        return columns
    torch = library(first)
    rows = torch.stack([column.to(first.dtype) for column in columns]).numpy(force=True)
    return [
        row.astype(float if x.is_floating_point() else bool if x.dtype == torch.bool else int)
        for row, x in zip(rows, columns, strict=True)
    ]


def to_device(array: Array, device: Any) -> Any:
    """As a tensor on `device`."""
    if is_tensor(array):
        return array.to(device)
    # CUDA reads the array before it returns. mps would read it later, when it may have changed.
    return sys.modules["torch"].from_numpy(array).to(device, non_blocking="cuda" in str(device))


def beside(array: np.ndarray, other: Array) -> Array:
    """`array`, wherever `other` is."""
    return array if isinstance(other, np.ndarray) else to_device(array, other.device)


def take(array: Array, rows: np.ndarray) -> Array:
    """A copy of the numbered rows."""
    if isinstance(array, np.ndarray):
        return array.take(rows, 0)
    return array.index_select(0, beside(rows, array))


def put(array: Array, rows: np.ndarray, values: Array) -> None:
    array[beside(rows, array)] = values


def blend(mask: Array, chosen: Array, other: Array) -> Array:
    """[n, ...]: the rows of `chosen` where `mask` [n] is true. It may be one of the two itself."""
    if not isinstance(mask, np.ndarray):
        return chosen.where(mask.reshape(-1, *[1] * (chosen.ndim - 1)), other)
    # Far quicker than np.where, for short rows.
    if 2 * np.count_nonzero(mask) > len(mask):
        mask, chosen, other = ~mask, other, chosen
    if len(rows := mask.nonzero()[0]):
        other = other.copy()
        other[rows] = chosen.take(rows, 0)
    return other
