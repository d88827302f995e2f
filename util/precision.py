"""The precision of arithmetic on a GPU: float32 without TF32, and float64 where there is any."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor


def as_float64(values: Tensor) -> Tensor:
    """On their own device, or on the CPU if that is mps, which has no float64."""
    return (values.cpu() if values.is_mps else values).double()


@contextmanager
def without_tf32() -> Iterator[None]:
    """Keep all of float32's digits in products and convolutions, and then put the settings back.

    TF32 keeps three decimal digits, and cuDNN uses it by default. Sampling and the update would
    round differently, and a narrow Gaussian magnifies that into ratios far from 1.
    """
    # Since 2.9 torch has two sets of switches, and raises on reading the old if the new disagree.
    matmul, cudnn = "highest", True
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn = torch.backends.cudnn.allow_tf32
    switches = [(switch, switch.fp32_precision) for switch in _new_switches()]
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    for switch, _ in switches:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        torch.backends.cudnn.allow_tf32 = cudnn
        for switch, before in switches:
            switch.fp32_precision = "none"  # it follows its backend's switch, if that fits
            if switch.fp32_precision != before:
                switch.fp32_precision = before


def _new_switches() -> list[Any]:
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):
        return []
    return [backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn]
