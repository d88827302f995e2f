"""Mish, x * tanh(softplus(x)), with a faster path for training on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

_FEWEST_VALUES = 2**14  # below this, the extra calls cost more than they save
_SATURATED = 20.0  # from here tanh(softplus(x)) is 1 in float32


def mish(x: Tensor) -> Tensor:
    learns = x.requires_grad and torch.is_grad_enabled() and not torch.compiler.is_compiling()
    if learns and x.is_cpu and x.dtype == torch.float32 and x.numel() >= _FEWEST_VALUES:
        return _Mish.apply(x)
    return nn.functional.mish(x)


class _Mish(torch.autograd.Function):
    """tanh(softplus(x)) = n / (n + 2), where n = e^x (e^x + 2). It needs no logarithm or tanh."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        exponential = x.clamp(max=_SATURATED).exp_()
        n = (exponential + 2).mul_(exponential)
        gate = n.div_(n + 2)
        ctx.save_for_backward(x, gate)
        return x * gate

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        """The slope is gate + x * sigmoid(x) * (1 - gate^2)."""
        (grad,), (x, gate) = grads, ctx.saved_tensors
        if torch.is_grad_enabled():  # for a loss on the slope itself, such as a gradient penalty
            return torch.autograd.grad(nn.functional.mish(x), x, grad, create_graph=True)[0]
        return torch.ops.aten.tanh_backward(x.sigmoid().mul_(x), gate).add_(gate).mul_(grad)
