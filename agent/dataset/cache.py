"""Decoded frames on disk, so that a camera is decoded once and never held in memory."""

import fcntl
import hashlib
import math
import os
import shutil
import weakref
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np

from ...util.atomic import atomic_write
from ...util.console import Progress, say
from ...util.errors import UserError

FORMAT_VERSION = 1  # part of each file's key


def cache_folder(given: str | None) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(given or Path(home, "policytune")).expanduser()


class CachedFrames:
    """Read with a call per frame. Mapping the file would count it as this process's memory."""

    dtype = np.dtype(np.uint8)

    def __init__(self, file: Path, shape: tuple[int, ...]) -> None:
        self.shape, self._descriptor = shape, os.open(file, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        frames = np.empty((rows.size, math.prod(self.shape[1:])), np.uint8)
        for frame, row in zip(frames, rows.ravel().tolist(), strict=True):
            if os.preadv(self._descriptor, [frame.data], row * frame.size) != frame.size:
                raise IndexError(f"The cache has no frame {row}.")
        return frames.reshape(*rows.shape, *self.shape[1:])


def cached_frames(
    folder: Path,
    dataset: Path,
    identity: object,
    name: str,
    shape: tuple[int, ...],
    blocks: Iterable[np.ndarray],
) -> CachedFrames:
    """`blocks` is run only if the cache lacks these frames of the dataset as it is today."""
    if folder.resolve().is_relative_to(dataset.resolve()):
        raise UserError(f"The cache {folder} is inside the dataset. Set dataset.cache_dir.")
    key = repr([FORMAT_VERSION, identity, shape, _fingerprint(dataset.resolve())])
    file = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.frames"
    n_bytes = math.prod(shape)
    try:
        if not _is_whole(file, n_bytes):
            folder.mkdir(parents=True, exist_ok=True)
            with file.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # a sweep's other jobs wait for the first
                if not _is_whole(file, n_bytes):
                    _write(file, name, shape, blocks)
        return CachedFrames(file, shape)
    except OSError as error:
        raise UserError(
            f"Cannot keep decoded pictures in {folder}: {error.strerror}. "
            "Set dataset.cache_dir to another folder."
        ) from error


def _is_whole(file: Path, n_bytes: int) -> bool:
    return file.is_file() and file.stat().st_size == n_bytes


def _fingerprint(dataset: Path) -> list[tuple[str, int, int]]:
    """Any change to any of the dataset's files changes this."""
    files = [dataset] if dataset.is_file() else []
    for folder, folders, names in os.walk(dataset, followlinks=True):
        folders[:] = [name for name in folders if name[0] != "."]  # such as .git and .cache
        files += [file for name in names if (file := Path(folder, name)).is_file()]
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]


def _write(file: Path, name: str, shape: tuple[int, ...], blocks: Iterable[np.ndarray]) -> None:
    n_bytes, free = math.prod(shape), shutil.disk_usage(file.parent).free
    if n_bytes > free:
        raise UserError(
            f"The pictures {name!r} have the size {list(shape)} and need {n_bytes / 2**30:,.1f} "
            f"GiB, but {file.parent} has {free / 2**30:,.1f} GiB free. Set dataset.cache_dir, or "
            "use fewer dataset.episodes or smaller pictures."
        )
    say(f"Decoding {name} once, into {file} ({n_bytes / 2**20:,.0f} MiB)")
    with atomic_write(file) as stream, closing(Progress("decode")) as bar:
        for block in blocks:
            stream.write(np.ascontiguousarray(block).data)
            bar.show(stream.tell() / n_bytes, name)
