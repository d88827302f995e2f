"""Making a model that draws its own random numbers a function of the noise that it is given."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_BLANKS: dict[Any, Any] = {torch.randn: torch.empty, torch.randn_like: torch.empty_like}


@dataclass(frozen=True)
class NoiseUse:
    """What a model samples with. Shapes are those of one row."""

    argument: list[int] | None = None  # the `noise` that its `forward` takes
    draws: list[list[int]] = field(default_factory=list)  # each of its calls to `torch.randn`
    seeded: bool = False  # it samples in some other way, so the noise seeds torch's generator

    @property
    def _parts(self) -> list[list[int]]:
        parts = self.draws if self.argument is None else [self.argument, *self.draws]
        return parts or ([[1]] if self.seeded else [])

    @property
    def size(self) -> int:
        return sum(map(math.prod, self._parts))

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Of a row's noise: the parts in their order. None for a deterministic model."""
        if not (parts := self._parts):
            return None
        if len(parts) == 1:
            return tuple(parts[0])
        return (len(parts), *parts[0]) if parts.count(parts[0]) == len(parts) else (self.size,)

    @contextmanager
    def sampling(self, noise: Tensor | None) -> Iterator[tuple[Tensor, ...]]:
        """Within it, the model's randomness comes from `noise` [B, size].

        Yields the arguments that follow `obs` in its `forward`.
        """
        if noise is None:
            yield ()
            return
        flat = noise.split([math.prod(shape) for shape in self._parts], 1)
        parts = (x.reshape(-1, *shape) for x, shape in zip(flat, self._parts, strict=True))
        arguments = () if self.argument is None else (next(parts).clone(),)

        def draw(blank: Tensor) -> Tensor:
            if (part := next(parts, None)) is None or part.shape != blank.shape:
                raise RuntimeError("its calls to torch.randn changed in number or shape")
            return part.to(blank, copy=True)

        with ExitStack() as stack:
            if self.seeded:
                stack.enter_context(
                    _seeded(zlib.crc32(noise.cpu().numpy().tobytes()), noise.device)
                )
            elif self.draws:
                stack.enter_context(_NormalDraws(draw))
            yield arguments


def find_noise_use(
    call: Callable[[int], object], argument: list[int] | None, device: torch.device
) -> NoiseUse:
    """Watch a model sample. `call(n)` runs it on n rows."""
    one, three = (_draws_of(call, rows, device) for rows in (1, 3))
    if one is None or one != three:
        return NoiseUse(argument, seeded=True)
    return NoiseUse(argument, one)


def _draws_of(
    call: Callable[[int], object], rows: int, device: torch.device
) -> list[list[int]] | None:
    """None unless all its randomness is normal, with a draw for each row."""
    shapes, generator = [], torch.Generator().manual_seed(0)

    def draw(blank: Tensor) -> Tensor:
        shapes.append(list(blank.shape))
        return torch.randn(blank.shape, generator=generator).to(blank)

    def state() -> Tensor:
        on_gpu = [getattr(torch, device.type).get_rng_state(device)] if _is_gpu(device) else []
        return torch.cat([torch.get_rng_state(), *on_gpu])

    with _seeded(0, device):
        before = state()
        with _NormalDraws(draw):
            call(rows)
        by_row = all(shape[:1] == [rows] for shape in shapes)
        return [shape[1:] for shape in shapes] if by_row and state().equal(before) else None


class _NormalDraws(TorchFunctionMode):
    """Answers `torch.randn` and `randn_like` with `draw(blank)`, a tensor like `blank`."""

    def __init__(self, draw: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._draw = draw

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _BLANKS:
            return func(*args, **(kwargs or {}))
        options = {name: value for name, value in (kwargs or {}).items() if name != "generator"}
        return self._draw(_BLANKS[func](*args, **options))


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Borrow torch's global generators, and put them back."""
    gpus = [device] if _is_gpu(device) else []
    with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield


def _is_gpu(device: torch.device) -> bool:
    return device.type in ("cuda", "mps")
