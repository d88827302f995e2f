"""A linear layer with a choice of CPU matrix kernel."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from ...util.console import warn
from ...util.cpu import fastest_kernel
from .reuse import reused, weights_are_fixed

# oneDNN must pack the weights into its own layout, which only large products repay.
_ONEDNN_MIN_ROWS = 32
_ONEDNN_MIN_WIDTH = 128


class Linear(nn.Linear):
    onednn = False

    def forward(self, input: Tensor) -> Tensor:
        if self.onednn and input.is_cpu and input.ndim == 2 and len(input) >= _ONEDNN_MIN_ROWS:
            if weights_are_fixed():
                return _product(input, reused(_packed, self.weight), self.bias)
            return _OneDNNLinear.apply(input, self.weight, self.bias)
        return nn.functional.linear(input, self.weight, self.bias)


def choose_kernel(asked: str) -> str:
    """What `auto`, `onednn` or `torch` comes to on this machine."""
    kernel = fastest_kernel() if asked == "auto" else asked
    if kernel == "onednn" and not onednn_works():
        warn("This torch has no usable oneDNN linear kernel, so its default one is used.")
        return "torch"
    return kernel


def use_kernel(module: nn.Module, kernel: str) -> None:
    """Send the module's wide layers to `kernel`: "onednn" or "torch"."""
    for layer in module.modules():
        if isinstance(layer, Linear):
            layer.onednn = kernel == "onednn" and min(layer.weight.shape) >= _ONEDNN_MIN_WIDTH


@cache
def onednn_works() -> bool:
    """The operator is private to torch, so try it before relying on it."""
    try:
        return bool((_product(torch.ones(2, 3), _packed(torch.ones(4, 3))) == 3).all())
    except (AttributeError, RuntimeError, NotImplementedError):
        return False


def _packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), None)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x [B, I] @ weight.T [I, O] + bias."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        (grad,), (x, weight) = grads, ctx.saved_tensors
        grad_x = _product(grad, weight.T) if ctx.needs_input_grad[0] else None
        return grad_x, _product(grad.T, x.T), grad.sum(0)
