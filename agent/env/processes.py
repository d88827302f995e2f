"""Worker processes that each step several environments, a whole chunk per message.

They are fresh interpreters, not multiprocessing's: forking is unsafe beside OpenMP, and
spawning would run the user's main script again and import torch in every worker.
"""

import contextlib
import os
import socket
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ...util.errors import UserError
from ..config.env import EnvConfig
from .base import Arrays, Chunk, View
from .local import LocalEnvs
from .make import find_spec

_BOOT = (
    f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
)
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class ProcessEnvs:
    """Environment i lives in worker i % n_workers."""

    def __init__(self, cfg: EnvConfig, spec: EnvSpec, view: View, n_workers: int) -> None:
        self._workers: list[tuple[subprocess.Popen[bytes], Connection]] = []
        setup = cloudpickle.dumps((cfg, spec, view))
        for _ in range(n_workers):
            ours, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-c", _BOOT, str(theirs.fileno()), *sys.path],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    env={**os.environ, **_ONE_THREAD},
                    process_group=0,  # Ctrl-C is for the parent, which then closes us
                )
            connection = Connection(ours.detach())
            self._workers.append((process, connection))
            connection.send_bytes(setup)

    def reset(self, ids: np.ndarray, seeds: list[int]) -> Arrays:
        replies, order = self._ask("reset", ids, np.array(seeds))
        return _join(replies, order)

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Chunk:
        replies, order = self._ask("step", ids, actions)
        obs, *columns, _ = zip(*replies, strict=True)
        return Chunk(_join(obs, order), *(np.concatenate(column)[order] for column in columns))

    def _ask(self, method: str, ids: np.ndarray, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
        """The workers' replies, and the order that lines them up with `ids` again."""
        owner = ids % len(self._workers)
        asked, replies = np.unique(owner).tolist(), []
        try:
            for index in asked:
                self._workers[index][1].send((method, ids[owner == index], rows[owner == index]))
            for index in asked:
                replies.append(self._workers[index][1].recv())
        except (EOFError, OSError):
            raise RuntimeError(
                f"A simulator process died with exit status {self._workers[index][0].wait()}. "
                "Run with env.n_workers=0 to step the simulator in this process and see why."
            ) from None
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies, owner.argsort(kind="stable").argsort()

    def close(self) -> None:
        for _, connection in self._workers:
            connection.close()
        for process, _ in self._workers:
            try:
                process.wait(timeout=5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _join(parts: Any, order: np.ndarray) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


def serve(descriptor: int) -> None:
    """A worker's life. It ends when the parent closes the connection, or dies."""
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        cfg, spec, view = connection.recv()
        if ":" in cfg.name:  # importing the module may do more than register the id
            spec = find_spec(cfg.name)
        with contextlib.closing(LocalEnvs(cfg, spec, view)) as envs:
            while True:
                connection.send(_answer(envs, *connection.recv()))


def _answer(envs: LocalEnvs, method: str, ids: np.ndarray, rows: np.ndarray) -> Any:
    try:
        return envs.reset(ids, rows.tolist()) if method == "reset" else envs.step(ids, rows)
    except UserError as error:
        return error
    except Exception:
        return RuntimeError(f"The simulator failed:\n{traceback.format_exc()}")
