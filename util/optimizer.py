"""The optimiser that every job trains with."""

from collections.abc import Iterable

import torch
from torch import Tensor


def adamw(
    parameters: Iterable[Tensor], lr: float, weight_decay: float, eps: float = 1e-8
) -> torch.optim.AdamW:
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    return torch.optim.AdamW(trained, lr=lr, weight_decay=weight_decay, eps=eps, fused=True)


def clip_gradient(optimizer: torch.optim.Optimizer, max_norm: float | None) -> None:
    """Scale the gradient of all the optimiser's parameters down to at most `max_norm`."""
    if max_norm is not None:
        groups = optimizer.param_groups
        grads = [p.grad for group in groups for p in group["params"] if p.grad is not None]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
        torch._foreach_mul_(grads, (max_norm / (norm + 1e-6)).clamp_(max=1.0))
