"""From logits to the distribution that tokens are drawn from."""

from typing import Any

import torch
from torch import Tensor, nn

from ...util.precision import as_float64
from .settings import SamplerSettings

_TOP_P_CANDIDATES = 1024  # tried first, to avoid sorting the whole vocabulary


class Sampler(SamplerSettings):
    def adjust(self, logits: Tensor, earlier: Tensor, real: Tensor) -> Tensor:
        """Apply the repetition penalty, and then divide by the temperature.

        An earlier token's logit is divided by the penalty, or multiplied if it is negative.

        Args:
            logits: [N, V], which is also the result's shape.
            earlier: [N, L], the tokens so far.
            real: [N, L], false on padding.
        """
        if (penalty := self.repetition_penalty) != 1:
            rows, columns = real.nonzero().unbind(1)
            at = rows, earlier[rows, columns]
            factors = torch.ones_like(logits)
            factors[at] = torch.where(logits[at] < 0, penalty, 1 / penalty)
            logits = logits * factors
        return logits if self.temperature == 1 else logits / self.temperature

    def support(self, log_probs: Tensor) -> Tensor | None:
        """The tokens [N, V] that top-k and then top-p leave, or None if neither is on."""
        if self.top_k is None and self.top_p == 1:
            return None
        size = log_probs.shape[1]
        top = log_probs.topk(min(self.top_k or _TOP_P_CANDIDATES, size)).values
        if self.top_k:
            probs = top.softmax(1)
        elif ((probs := top.exp()).sum(1) < self.top_p).any():
            top = log_probs.sort(descending=True).values
            probs = top.exp()
        if self.top_p < 1:
            n_kept = (probs.cumsum(1) - probs < self.top_p).sum(1, keepdim=True)
            return log_probs >= top.gather(1, n_kept - 1)
        return log_probs >= top[:, -1:]


def draw(log_probs: Tensor, uniform: Tensor) -> Tensor:
    """Tokens [N], by inverting each row's distribution [N, V] at `uniform` [N] in [0, 1)."""
    cumulative = as_float64(log_probs.exp()).cumsum_(1)
    levels = as_float64(uniform)[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, levels, right=True)[:, 0].to(log_probs.device)


def token_log_prob(logits: Tensor, tokens: Tensor) -> Tensor:
    """log softmax(logits)[token], as [N], for `logits` [N, V] and `tokens` [N]."""
    return _TokenLogProb.apply(logits, tokens[:, None])[:, 0]


class _TokenLogProb(torch.autograd.Function):
    """Computes the gradient, one_hot - softmax, in place: autograd would make two more [N, V]."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, tokens: Tensor) -> Tensor:
        log_probs = logits.log_softmax(1)
        ctx.save_for_backward(log_probs, tokens)
        return log_probs.gather(1, tokens)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        (grad,), (log_probs, tokens) = grads, ctx.saved_tensors
        return log_probs.exp_().mul_(-grad).scatter_add_(1, tokens, grad), None


def pack(support: Tensor) -> Tensor:
    """[N, V] as [N, V / 8] bytes."""
    bits = nn.functional.pad(support, (0, -support.shape[1] % 8)).unflatten(1, (-1, 8))
    return (bits * _bit_values(support.device)).sum(2, dtype=torch.uint8)


def unpack(packed: Tensor, size: int) -> Tensor:
    return (packed[:, :, None] & _bit_values(packed.device)).flatten(1)[:, :size].bool()


def _bit_values(device: torch.device) -> Tensor:
    return 2 ** torch.arange(8, dtype=torch.uint8, device=device)
