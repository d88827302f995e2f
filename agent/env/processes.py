"""Worker processes that each step several environments, a whole chunk per message.

They are fresh interpreters, not multiprocessing's: forking is unsafe beside OpenMP, and
spawning would run the user's main script again and import torch in every worker.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ...util.console import warn
from ...util.errors import RunError, UserError
from ...util.signals import follow_parent
from .base import MOST_FAILURES, Arrays, Chunk, Options, View
from .config import EnvConfig
from .local import LocalEnvs
from .make import find_spec
from .watchdog import TICK, Watchdog

_BOOT = (
    f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
)
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class _Worker:
    def __init__(self, setup: bytes, timeout: float) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env={**os.environ, **_ONE_THREAD},
                process_group=0,  # Ctrl-C is for the parent, which then closes us
            )
        self.connection = Connection(ours.detach())
        self.connection.send_bytes(setup)
        self._watchdog, self._has_answered = Watchdog(timeout), False

    def send(self, *request: Any) -> None:
        with contextlib.suppress(OSError):  # if it is dead, `receive` says so
            self.connection.send(request)

    def receive(self) -> Any:
        """Its answer, or a RunError that says why there is none."""
        self._watchdog.begin(building=not self._has_answered)
        try:
            while not self.connection.poll(TICK):
                if reason := self._watchdog.overdue():
                    return RunError(reason)
            self._watchdog.lap()
            self._has_answered = True
            return self.connection.recv()
        except (EOFError, OSError):
            return RunError(f"It died with exit status {self.end(wait_seconds=5)}.")

    def end(self, wait_seconds: float) -> int:
        self.connection.close()
        if self.process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(wait_seconds)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)  # with whatever the simulator started
        return self.process.wait()


class ProcessEnvs:
    """Environment i lives in worker i % n_workers. One that crashes or hangs is replaced."""

    def __init__(self, cfg: EnvConfig, spec: EnvSpec, view: View, n_workers: int) -> None:
        self._setup, self._timeout = cloudpickle.dumps((cfg, spec, view)), cfg.step_timeout
        self._workers = [_Worker(self._setup, self._timeout) for _ in range(n_workers)]
        self._failures = [0] * n_workers  # since each last finished an episode
        self._running: set[int] = set()  # whose worker has not failed since their reset
        self._example: Arrays = {}  # some observations, for their shapes and types

    def reset(self, ids: np.ndarray, seeds: list[int], options: Options = None) -> Arrays:
        owners = ids % len(self._workers)
        replies: dict[int, Any] = {}
        columns = [np.array(column) for column in (seeds, options) if column is not None]
        while len(replies) < len(set(owners)):  # `_replace` raises if one keeps failing
            replies = self._ask("reset", ids, *columns)
        self._running.update(ids.tolist())
        self._example = replies[owners[0]]
        obs = self._zeros(len(ids))
        for index, reply in replies.items():
            for name, array in obs.items():
                array[owners == index] = reply[name]
        return obs

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Chunk:
        running = self._still_running(ids)
        chunk = Chunk.empty(self._zeros(len(ids)))
        for index, reply in self._ask("step", ids[running], actions[running]).items():
            chunk.add(running & (ids % len(self._workers) == index), reply)
            if (reply.terminated | reply.truncated).any():
                self._failures[index] = 0
        return chunk._replace(dropped=~self._still_running(ids))

    def _zeros(self, n: int) -> Arrays:
        return {name: np.zeros((n, *x.shape[1:]), x.dtype) for name, x in self._example.items()}

    def _still_running(self, ids: np.ndarray) -> np.ndarray:
        return np.array([index in self._running for index in ids.tolist()])

    def _ask(self, method: str, ids: np.ndarray, *columns: np.ndarray) -> dict[int, Any]:
        """The reply of each worker that has some of `ids`, and that did not fail."""
        owners = ids % len(self._workers)
        asked = np.unique(owners).tolist()
        for index in asked:
            self._workers[index].send(method, *(x[owners == index] for x in (ids, *columns)))
        replies = {index: self._workers[index].receive() for index in asked}
        for index in asked:
            if isinstance(replies[index], UserError):
                raise replies[index]
            if isinstance(replies[index], RunError):
                self._replace(index, replies.pop(index))
        return replies

    def _replace(self, index: int, cause: RunError) -> None:
        self._workers[index].end(wait_seconds=0)
        self._failures[index] += 1
        if self._failures[index] == MOST_FAILURES:
            raise RunError(
                f"A simulator process failed {MOST_FAILURES} times and finished no episode in "
                f"between. To debug it in this process, use env.n_workers=0. {cause}"
            )
        warn(f"Restarting a simulator process. {cause}")
        self._workers[index] = _Worker(self._setup, self._timeout)
        self._running = {env for env in self._running if env % len(self._workers) != index}

    def close(self) -> None:
        for worker in self._workers:
            worker.connection.close()
        for worker in self._workers:
            worker.end(wait_seconds=5)


def serve(descriptor: int) -> None:
    """A worker's main loop. It ends when the parent closes the connection, or dies."""
    follow_parent()
    os.set_inheritable(descriptor, False)  # or a child of the simulator would hide our death
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        cfg, spec, view = connection.recv()
        if ":" in cfg.name:  # importing the module may do more than register the id
            spec = find_spec(cfg.name)
        with contextlib.closing(LocalEnvs(cfg, spec, view, watched=False)) as envs:
            while True:
                connection.send(_answer(envs, *connection.recv()))


def _answer(envs: LocalEnvs, method: str, ids: np.ndarray, *columns: np.ndarray) -> Any:
    try:
        if method == "reset":
            return envs.reset(ids, *(column.tolist() for column in columns))
        return envs.step(ids, *columns)
    except UserError as error:
        return error
    except Exception:
        return RunError(f"The simulator raised an error:\n{traceback.format_exc().rstrip()}")
