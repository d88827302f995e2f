"""Choosing the device to compute on, and saying why a GPU cannot be used."""

import os
from pathlib import Path

import torch

from .errors import UserError, first_line

_CPU = torch.device("cpu")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"  # in the PCI bus's numbering


def choose_device(name: str, key: str = "device") -> torch.device:
    """What `auto`, `cpu`, `cuda`, `cuda:N` or `mps` comes to. Messages call the setting `key`.

    A GPU comes with its index, so that it equals the `device` of the tensors on it.
    """
    if name == "auto":
        return _cuda(None) if torch.cuda.is_available() and not _cuda_problem(None) else _CPU
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UserError(f"{key} cannot be {name!r}. Use auto, cpu, cuda, cuda:N or mps.") from None
    if device.type == "cuda":
        # torch keeps an index in one byte, and would take cuda:256 for cuda:0.
        index = int(number) if (number := str(name).partition(":")[2]) else None
        if problem := _cuda_problem(index):
            raise UserError(f"{key}={name}, but {problem}, or use {key}=auto.")
        return _cuda(index)
    if device.type == "mps":
        if not torch.backends.mps.is_available():
            raise UserError(
                f"{key}={name}, but torch finds no Apple GPU. That takes a Mac with Apple silicon "
                f"and an arm64 Python. Use {key}=auto."
            )
        return torch.device("mps", 0)
    return device


def describe_device(device: torch.device) -> str:
    if device.type != "cuda":
        return device.type
    gpu = torch.cuda.get_device_properties(device)
    return f"{device} ({gpu.name}, {gpu.total_memory / 1e9:.0f} GB)"


def unused_gpu(root: Path = Path("/")) -> str | None:
    """Why `auto` passes over this machine's GPU. None if it has none, or `auto` takes it."""
    if (torch.cuda.is_available() or _has_nvidia_gpu(root)) and (problem := _cuda_problem(None)):
        return f"This machine has a GPU, but {problem}, or set device=cpu."
    if not torch.cuda.is_available() and torch.backends.mps.is_available():
        return "This Mac's GPU is used only if you ask. Set device=mps, or device=cpu."
    return None


def _cuda(index: int | None) -> torch.device:
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def _cuda_problem(index: int | None) -> str | None:
    """Why that GPU cannot be used, and then the fix. None if it works."""
    if not torch.cuda.is_available():
        return _why_no_cuda()
    if (index or 0) >= (count := torch.cuda.device_count()):
        seen = "only cuda:0" if count == 1 else f"cuda:0 to cuda:{count - 1}"
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        among = f", counting within CUDA_VISIBLE_DEVICES={visible}" if visible else ""
        return f"torch sees {seen}{among}. Choose a GPU that it sees"
    try:  # torch also lists a GPU that is full, is taken, or that it has no kernels for
        torch.ones(1, device=_cuda(index)).sum().item()
    except RuntimeError as error:
        return (
            f"torch {torch.__version__} fails on it ({first_line(error)}). "
            "Free that GPU if it is busy, install a torch that supports it if not"
        )
    return None


def _why_no_cuda() -> str:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA. Install a CUDA build of torch"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and not visible.strip().startswith((*"0123456789", "GPU-", "MIG-")):
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU. Unset it"
    try:
        torch.cuda.init()  # unlike `is_available`, it raises with the reason
        reason = "it finds no GPU"
    except RuntimeError as error:
        reason = first_line(error).partition(". ")[0]
    also = f"that CUDA_VISIBLE_DEVICES={visible} names one of its GPUs, " if visible else ""
    return (
        f"torch cannot start CUDA ({reason}). Check that nvidia-smi works here, {also}"
        f"and that the driver supports CUDA {torch.version.cuda}"
    )


def _has_nvidia_gpu(root: Path) -> bool:
    """By a driver's files, or on the PCI bus, which shows a GPU that has no driver too."""
    if any(root.glob("dev/nvidia[0-9]*")) or any(root.glob("usr/lib/wsl/lib/libcuda.so*")):
        return True
    try:
        return any(
            (card / "vendor").read_text().startswith(_NVIDIA)
            and (card / "class").read_text().startswith(_DISPLAY_CLASS)
            for card in root.glob("sys/bus/pci/devices/*")
        )
    except OSError:
        return False
