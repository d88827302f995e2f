"""The gradients of the residual job's two losses, written out by hand.

On networks this small, autograd's bookkeeping and copies cost as much as the arithmetic. A test
holds these equal to autograd's. Call them with gradients turned off.

Shapes: B rows, S numbers of state, F features, D numbers in a chunk, and C critics.
"""

from functools import cache

import torch
from torch import Tensor

from ...model.residual import Layers, ResidualPolicy

_ops = torch.ops.aten


@cache
def _unit_affine(width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """A layer norm's weight and bias that change nothing. Without any, torch takes a slow path."""
    return torch.ones(width, device=device), torch.zeros(width, device=device)


class _CriticPass:
    """What `Critics` computes from `inputs` [B, S + D], with all that its gradients need."""

    def __init__(self, layers: Layers, inputs: Tensor) -> None:
        *hidden, (weight, bias) = self.layers = layers
        self.seen, self._norms = [inputs.expand(len(bias), -1, -1)], []  # by each layer: [C, B, I]
        for each_weight, each_bias in hidden:
            raw = torch.baddbmm(each_bias, self.seen[-1], each_weight)
            affine = _unit_affine(raw.shape[2], raw.device)
            normed, mean, scale = torch.native_layer_norm(raw, raw.shape[2:], *affine, 1e-5)
            self.seen.append(normed.relu_())
            self._norms.append((raw, raw.shape[2:], mean, scale, None, None, [True, False, False]))
        self.values = torch.baddbmm(bias, weight.mT, self.seen[-1].mT)[:, 0]  # [C, B]

    def backward(self, of_values: Tensor) -> list[Tensor]:
        """From the gradient of `values` [C, B], that of each layer's output [C, B, O]."""
        grads = [of_values[..., None]]
        for index in range(len(self._norms), 0, -1):
            weight = self.layers[index][0].mT
            grad = torch.bmm(grads[0], weight) if len(grads) > 1 else grads[0] * weight
            grad = _ops.threshold_backward.default(grad, self.seen[index], 0)
            grads.insert(
                0, _ops.native_layer_norm_backward.default(grad, *self._norms[index - 1])[0]
            )
        return grads


def critic_values(layers: Layers, inputs: Tensor) -> Tensor:
    """[B, S + D] -> [C, B]."""
    return _CriticPass(layers, inputs).values


def critic_gradients(layers: Layers, inputs: Tensor, target: Tensor) -> Tensor:
    """Set the `grad` of `layers` for the loss mean (Q - target)^2, and return the errors [C, B]."""
    done = _CriticPass(layers, inputs)
    errors = done.values - target
    grads = done.backward(errors * (2 / errors.numel()))
    for (weight, bias), seen, grad in zip(layers, done.seen, grads, strict=True):
        bias.grad = grad.sum(1, keepdim=True)
        if grad is grads[-1]:  # a row is quicker than a column
            weight.grad = torch.bmm(grad.mT, seen).view_as(weight)
        else:
            weight.grad = torch.bmm(seen.mT, grad)
    return errors


def actor_gradients(
    policy: ResidualPolicy,
    critic: Layers,
    features: Tensor,
    state: Tensor,
    proposal: Tensor,
    anchor: float,
) -> Tensor:
    """Set the correction's `grad` for -mean Q / std Q + anchor * mean(tanh^2 f). Returns tanh f.

    Args:
        policy: its correction is f.
        critic: the layers of one critic, Q. No gradient passes through its deviation.
        features: [B, F].
        state: [B, S].
        proposal: [B, D], which is also the result's shape.
        anchor: the weight of the second term.
    """
    layers = [*policy.correction.hidden, policy.correction.last]
    seen = [torch.cat([features, proposal], 1)]
    for layer in layers[:-1]:
        seen.append(torch.addmm(layer.bias, seen[-1], layer.weight.T).relu_())
    direction = torch.addmm(layers[-1].bias, seen[-1], layers[-1].weight.T).tanh_()
    done = _CriticPass(critic, torch.cat([state, proposal.addcmul(policy.bound, direction)], 1))
    slope = -policy.bound / (len(state) * (done.values.std() + 1e-6))
    of_first = done.backward(slope.expand_as(done.values))[0][0]
    from_action = critic[0][0][0, state.shape[1] :]  # [D, width]
    grad = torch.addmm(direction, of_first, from_action.T, beta=2 * anchor / direction.numel())
    grad = _ops.tanh_backward.default(grad, direction)
    for layer, x in zip(layers[::-1], seen[::-1], strict=True):
        layer.weight.grad, layer.bias.grad = grad.T @ x, grad.sum(0)
        if x is not seen[0]:
            grad = _ops.threshold_backward.default(grad @ layer.weight, x, 0)
    return direction
