"""From settings to a denoiser: one of ours, or the user's own after a trial call."""

import torch
from torch import Tensor

from ...util.errors import UserError, first_line, out_of_memory
from ...util.imports import import_class
from .denoiser import Denoiser, MLPDenoiser
from .settings import NetworkSettings
from .transformer import TransformerDenoiser
from .unet import UNetDenoiser

_KINDS: dict[str, type[Denoiser]] = {
    "mlp": MLPDenoiser,
    "unet": UNetDenoiser,
    "transformer": TransformerDenoiser,
}
_TRIAL_ROWS = 3


def build_denoiser(
    n_features: int, chunk_shape: tuple[int, int], settings: NetworkSettings
) -> Denoiser:
    if settings.kind in _KINDS:
        return _KINDS[settings.kind](n_features, chunk_shape, settings)
    kind = import_class(settings.kind, Denoiser, "network.kind")
    try:
        network: Denoiser = kind(n_features, chunk_shape, settings).eval()
        fault = _fault(network)
    except Exception as error:
        if out_of_memory(error):
            raise
        raise UserError(
            f"network.kind={settings.kind} raised {type(error).__name__}: {first_line(error)}. "
            "It needs build(), and forward(x, time, features) for x "
            f"{[_TRIAL_ROWS, *chunk_shape]}, time {[_TRIAL_ROWS, settings.time_dim]} and features "
            f"{[_TRIAL_ROWS, n_features]}. See docs/extending.md."
        ) from error
    if fault:
        raise UserError(f"network.kind={settings.kind} {fault}")
    return network


@torch.no_grad()
def _fault(network: Denoiser) -> str | None:
    """How a call on random input breaks the contract, if it does."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(_TRIAL_ROWS, *network.chunk_shape, generator=generator)
    features = torch.randn(_TRIAL_ROWS, network.n_features, generator=generator)
    time = network.time(torch.arange(_TRIAL_ROWS).float())
    if time.ndim != 2:
        return f"embeds times [S] as {list(time.shape)}. Its `time` module must return [S, n]."
    output = network(x, time, features)
    if not isinstance(output, Tensor) or output.shape != x.shape:
        got = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        return f"returns {got} for a chunk of shape {list(x.shape)}. Return that shape."
    if not output.isfinite().all():
        return "returns NaN or infinity for ordinary input. Check its layers."
    # PPO evaluates a row again in another batch, and must find the same log-probability.
    again = network(x[1:], time[1:], features[1:])
    if not torch.allclose(again, output[1:], rtol=1e-3, atol=1e-4):
        return (
            "gives a row another output in another batch. It must draw no random numbers and "
            "keep rows apart: check batch_first=True in attention and recurrent layers."
        )
    return None
