"""A large imported model's weights are one file in a run, beside the checkpoints that name it."""

from pathlib import Path
from typing import Any

from ...model.imported.frozen import size_in_bytes
from ...util.checkpoint import find_checkpoint, read_tensors, write_checkpoint
from ...util.errors import UserError

_MOST_INSIDE = 2**21  # bytes. Smaller weights stay in each checkpoint, which then stands alone.


def set_aside(packed: dict[str, Any], checkpoint: Path) -> dict[str, Any]:
    """The packed policy as `checkpoint` holds it."""
    imported = packed.get("imported")
    if not imported or size_in_bytes(imported["weights"]) <= _MOST_INSIDE:
        return packed
    if not (file := _file(imported, checkpoint)).exists():
        write_checkpoint(file, {"weights": imported["weights"]})
    return {**packed, "imported": {**imported, "weights": None}}


def bring_back(packed: dict[str, Any], path: str | Path) -> dict[str, Any]:
    """The inverse of `set_aside`. `path` may be a run folder."""
    imported = packed.get("imported")
    if not imported or imported["weights"] is not None:
        return packed
    checkpoint = find_checkpoint(path)
    beside = [_file(imported, place) for place in (checkpoint, checkpoint.resolve())]
    if not (file := next(filter(Path.exists, beside), None)):
        raise UserError(
            f"{checkpoint} needs the imported model's weights, {beside[0].name}, beside it. "
            "Copy that file from the same checkpoint folder."
        )
    return {**packed, "imported": {**imported, "weights": read_tensors(file, mmap=True)["weights"]}}


def _file(imported: dict[str, Any], checkpoint: Path) -> Path:
    return checkpoint.with_name(f"imported_{imported['weights_id']}.weights")
