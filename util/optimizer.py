"""The optimiser that every job trains with."""

import inspect
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class AdamW(torch.optim.AdamW):
    """torch's fused AdamW, with the same state and results but less Python around it.

    torch's own methods import its compiler, which takes seconds and tens of megabytes, and
    on small networks its bookkeeping costs more than the step.
    """

    add_param_group = inspect.unwrap(torch.optim.AdamW.add_param_group)
    state_dict = inspect.unwrap(torch.optim.AdamW.state_dict)
    load_state_dict = inspect.unwrap(torch.optim.AdamW.load_state_dict)

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, weight_decay: float, eps: float = 1e-8
    ) -> None:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        # The operator is private and may go, and we have not tried it on mps.
        fused = hasattr(torch, "_fused_adamw_") and not any(p.is_mps for p in trained)
        super().__init__(trained, lr=lr, weight_decay=weight_decay, eps=eps, fused=fused)

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def step(self, closure: Any = None) -> Any:
        if not self.defaults["fused"]:
            return super().step(closure)
        loss = closure() if closure else None
        with torch.no_grad():
            self.step_now()
        return loss

    def step_now(self) -> None:
        """`step` without torch's hooks and profiler marks. Call it with gradients turned off."""
        if not self.defaults["fused"]:
            return super().step()
        for group in self.param_groups:
            if parameters := [p for p in group["params"] if p.grad is not None]:
                self._step_group(parameters, group)

    def _step_group(self, parameters: list[Any], group: dict[str, Any]) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), device=parameter.device)
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
        steps = [state["step"] for state in states]
        torch._foreach_add_(steps, [steps[0].new_ones(())] * len(steps))
        torch._fused_adamw_(
            parameters,
            [parameter.grad for parameter in parameters],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            steps,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )


def clip_gradient(optimizer: torch.optim.Optimizer, max_norm: float | None) -> bool:
    """Scale the gradient of all the optimiser's parameters down to at most `max_norm`.

    False if it holds NaN or infinity: the caller must then skip the step.
    """
    groups = optimizer.param_groups
    grads = [p.grad for group in groups for p in group["params"] if p.grad is not None]
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads))).item()
    if max_norm is not None and max_norm < norm < math.inf:
        torch._foreach_mul_(grads, grads[0].new_tensor(max_norm / (norm + 1e-6)))
    return math.isfinite(norm)


def step_if_finite(optimizer: torch.optim.Optimizer, max_norm: float | None = None) -> bool:
    """Clip the gradient and step. False, with no step, if it holds NaN or infinity."""
    if finite := clip_gradient(optimizer, max_norm):
        optimizer.step()
    return finite


class Moments(NamedTuple):
    """An optimiser's state without its settings, which a resumed run may have changed.

    Unless it is `strict`, it starts afresh where the parameters are no longer the saved ones.
    """

    optimizer: torch.optim.Optimizer
    strict: bool = True

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        now = [p for group in self.optimizer.param_groups for p in group["params"]]
        fits = len(now) == sum(len(group["params"]) for group in state["param_groups"]) and all(
            moment.shape == now[index].shape
            for index, moments in state["state"].items()
            for name, moment in moments.items()
            if name != "step"
        )
        if fits or self.strict:
            groups = self.state_dict()["param_groups"]
            self.optimizer.load_state_dict({**state, "param_groups": groups})
        else:
            self.optimizer.state.clear()


def forget_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Keep the gradients' sizes: without them, the next steps would be the largest of all."""
    for state in optimizer.state.values():
        for name in state.keys() & {"exp_avg", "momentum_buffer"}:
            state[name].zero_()
