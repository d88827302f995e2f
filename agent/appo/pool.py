"""Keeping the workers busy, replacing those that fail, and queueing what they send."""

import contextlib
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...util.console import warn
from ...util.errors import RunError, UserError, first_line
from ...util.seeding import derive_seed
from .config import APPOConfig
from .fragment import Fragment, Weights
from .worker import Setup, Worker

_MOST_FAILURES = 3
_POLL_SECONDS = 0.2


@dataclass
class _Slot:
    """One worker, or its replacement. Its requests are answered in order."""

    actor: Any
    requests: deque[Any]
    failures: int = 0  # since the last episode that ended here
    is_up: bool = False
    last_reply: float = field(default_factory=time.monotonic)


class WorkerPool:
    """A thread supervises the workers, so that they never wait for an update to end."""

    def __init__(self, ray: Any, cfg: APPOConfig) -> None:
        self._ray, self._cfg = ray, cfg
        self._actor_class = ray.remote(num_cpus=1)(Worker)
        self._slots = [self._new_slot(index) for index in range(cfg.ray.n_workers)]
        self.queue: queue.Queue[list[Fragment]] = queue.Queue(cfg.train.learner_queue_size)
        self._per_batch = math.ceil(
            cfg.train.train_batch_size / (cfg.train.n_steps * cfg.env.n_envs)
        )
        self._gathered: list[Fragment] = []
        self._n_started = self.n_replaced = 0
        self._closing = threading.Event()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._supervise, daemon=True)

    @property
    def sampling(self) -> bool:
        return self._thread.ident is not None

    def begin(self, setup: Setup) -> None:
        self._setup = self._ray.put(setup)
        self._thread.start()

    def broadcast(self, weights: Weights) -> None:
        """Every request from now on is sampled with these."""
        self._weights = self._ray.put(weights)

    def next_batch(self, give_up: Callable[[], bool]) -> list[Fragment] | None:
        timeout = self._cfg.train.learner_queue_timeout
        # Counted in polls, so that time spent suspended is no reason to give up.
        for _ in range(math.ceil(timeout / _POLL_SECONDS)):
            if give_up():
                return None
            if self._error is not None:
                raise self._error
            with contextlib.suppress(queue.Empty):
                return self.queue.get(timeout=_POLL_SECONDS)
        raise RunError(
            f"No batch came in train.learner_queue_timeout={timeout:g} s, with "
            f"{sum(slot.is_up for slot in self._slots)} of {len(self._slots)} workers up. "
            "Each needs a free CPU. If the simulator is just slow, raise that timeout or "
            "lower train.train_batch_size."
        )

    def _new_slot(self, index: int, failures: int = 0) -> _Slot:
        actor = self._actor_class.remote(index)
        return _Slot(actor, deque([actor.is_up.remote()]), failures)

    def _supervise(self) -> None:
        try:
            while not self._closing.is_set():
                heads = [slot.requests[0] for slot in self._slots]
                self._ray.wait(heads, timeout=_POLL_SECONDS)
                ready = set(self._ray.wait(heads, num_returns=len(heads), timeout=0)[0])
                overdue = time.monotonic() - self._cfg.ray.worker_timeout
                for index, slot in enumerate(self._slots):
                    if slot.requests[0] in ready:
                        self._receive(index, slot)
                    elif slot.is_up and slot.last_reply < overdue:
                        limit = self._cfg.ray.worker_timeout
                        self._replace(index, f"It sent nothing in ray.worker_timeout={limit:g} s.")
        except BaseException as error:
            self._error = error

    def _receive(self, index: int, slot: _Slot) -> None:
        try:
            fragment = self._ray.get(slot.requests.popleft())
        except self._ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UserError):
                raise UserError(f"In a worker: {error.cause}") from None
            return self._replace(index, f"It raised an error:\n{str(error).rstrip()}")
        except self._ray.exceptions.RayError as error:
            return self._replace(index, f"It died: {first_line(error)}.")
        if not slot.is_up:
            slot.last_reply = time.monotonic()
            slot.is_up, self._n_started = True, self._n_started + 1
            seed = derive_seed(self._cfg.seed, "worker", self._n_started)
            slot.requests.append(slot.actor.start.remote(self._setup, seed))
            return
        if fragment is not None:
            slot.failures = 0 if fragment.rollout.episodes else slot.failures
            self._gather(fragment)
        # Only now, since `_gather` may wait, and the request should carry the newest weights.
        slot.last_reply = time.monotonic()
        while len(slot.requests) < self._cfg.ray.requests_in_flight:
            slot.requests.append(slot.actor.sample.remote(self._weights))

    def _gather(self, fragment: Fragment) -> None:
        """Waits while the queue is full, which is what holds the workers back."""
        self._gathered.append(fragment)
        while len(self._gathered) == self._per_batch and not self._closing.is_set():
            with contextlib.suppress(queue.Full):
                self.queue.put(self._gathered, timeout=_POLL_SECONDS)
                self._gathered = []

    def _replace(self, index: int, cause: str) -> None:
        slot = self._slots[index]
        self._ray.kill(slot.actor)
        if slot.failures + 1 == _MOST_FAILURES:
            raise RunError(
                f"A worker failed {_MOST_FAILURES} times and finished no episode in between. "
                + cause
            )
        warn(f"Replacing worker {index}, and dropping its unfinished rollout. {cause}")
        self.n_replaced += 1
        self._slots[index] = self._new_slot(index, slot.failures + 1)

    def state_dict(self) -> dict[str, int]:
        return {"n_started": self._n_started, "n_replaced": self.n_replaced}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._n_started, self.n_replaced = state["n_started"], state["n_replaced"]
        warn("On resuming, episodes restart, and the queue and the replay buffer begin empty.")

    def close(self) -> None:
        self._closing.set()
        if self.sampling:
            self._thread.join()
        for slot in self._slots:
            self._ray.kill(slot.actor)
