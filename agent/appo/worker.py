"""A sampling worker: the usual collector, inside a Ray actor."""

import os
import sys
import time
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import torch

from ...model.network.linear import choose_kernel, use_kernel
from ...model.policy.build import unpack_policy
from ...util.stopwatch import Stopwatch
from ..env.base import View
from ..env.config import EnvConfig
from ..env.vector import make_own_vector_env
from ..rollout.actors import Exploring
from ..rollout.collector import Collector
from .fragment import Fragment, Weights, as_arrays, changing_tensors


class Setup(NamedTuple):
    """All that a worker is told, since it may not see the learner's files."""

    env: EnvConfig
    spec: bytes  # the pickled EnvSpec, for an id that only the learner's process registered
    view: View
    policy: dict[str, Any]
    n_steps: int
    keep_params: bool
    keep_images: bool
    kernel: str
    python_path: list[str]
    home: str | None  # the user's own, where Ray was started with another


class Worker:
    def __init__(self, index: int) -> None:
        self._index, self._version = index, -1
        torch.set_num_threads(1)

    def is_up(self) -> None:
        """Answers once the cluster has found this worker a place."""

    def start(self, setup: Setup, seed: int) -> None:
        sys.path += [folder for folder in setup.python_path if folder not in sys.path]
        if setup.home:
            os.environ["HOME"] = setup.home
        if setup.env._target_ is None and ":" not in str(setup.env.name):
            spec = cloudpickle.loads(setup.spec)
            gymnasium.registry.setdefault(spec.id, spec)
        self._setup, self._policy = setup, unpack_policy(setup.policy)
        use_kernel(self._policy, choose_kernel(setup.kernel))
        n_envs = setup.env.n_envs
        envs = make_own_vector_env(setup.env, setup.view, n_envs, self._policy.act_steps, 1)
        self._collector = Collector(Exploring(self._policy, keep_params=True), envs, n_envs, seed)
        self._watch = Stopwatch()

    def sample(self, weights: Weights) -> Fragment:
        began, policy = time.perf_counter(), self._policy
        idle, self._watch = self._watch.since_lap(), Stopwatch()
        if weights.version != self._version:
            self._version, progress, arrays = weights
            for tensor, array in zip(changing_tensors(policy), arrays, strict=True):
                tensor.numpy()[...] = array
            policy.anneal(progress)
        rollout = self._collector.collect(self._setup.n_steps, self._watch, self._setup.keep_images)
        recorded = rollout.recorded
        chain = policy.chain_log_prob(recorded["trace"], recorded["log_prob"], recorded["params"])
        if not self._setup.keep_params:
            del recorded["params"]
        grid = chain.numpy().reshape(rollout.reward.shape)
        busy = time.perf_counter() - began
        return Fragment(as_arrays(rollout), grid, self._version, self._index, busy, idle)
