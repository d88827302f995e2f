"""Where a rollout's time goes on a trivial torch task, with few copies and with many.

    python benchmarks/batched.py

It measures CPU time on one thread. Bookkeeping is all that is neither the simulator's `step` and
`reset`, nor the policy's drawing of noise and planning.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import torch

from policytune.agent.env.base import View
from policytune.agent.env.config import EnvConfig
from policytune.agent.env.make import describe_env, held_batch, task_spec
from policytune.agent.env.vector import make_vector_env
from policytune.agent.rollout.actors import Exploring
from policytune.agent.rollout.collector import Collector
from policytune.model.policy.build import build_policy
from policytune.model.settings import Architecture
from policytune.util.schema import parse
from policytune.util.stopwatch import Stopwatch

sys.path.insert(0, str(Path(__file__).parent.parent))
from examples.torch_dock import TorchDock

SECONDS: Counter[str] = Counter()
POLICIES = {
    "diffusion": {"policy": {"kind": "diffusion"}, "network": {"width": 64}},
    "gaussian": {"policy": {"kind": "gaussian", "horizon_steps": 1}, "network": {"width": 64}},
}


def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        began, result = time.process_time(), function(*args, **kwargs)
        SECONDS[name] += time.process_time() - began
        return result

    return call


class TimedDock(TorchDock):
    step, reset = timed("simulator", TorchDock.step), timed("simulator", TorchDock.reset)


class TimedActor(Exploring):
    plan_and_record = timed("policy", Exploring.plan_and_record)
    draw_noise = timed("policy", Exploring.draw_noise)


def measure(kind: str, autoreset: bool, n_envs: int) -> tuple[float, float]:
    """Microseconds for each step of each copy, and bookkeeping's share: medians of 5 rollouts."""
    name, kwargs = f"{__name__}.TimedDock", {"device": "cpu", "autoreset": autoreset}
    cfg = EnvConfig(name=name, _target_=name, kwargs=kwargs, success_key="success", n_envs=n_envs)
    policy = build_policy(describe_env(cfg), parse(Architecture, POLICIES[kind]))
    policy.begin_finetuning()
    envs = make_vector_env(cfg, View(["state"], 1, on_device=True), n_envs, policy.act_steps, 1)
    collector, costs, shares = Collector(TimedActor(policy), envs, n_envs, 0), [], []
    # Let some copies be older than others, as they are once a policy succeeds at times.
    held_batch(cfg, task_spec(cfg)).envs.age = torch.randint(40, (n_envs,))
    for _ in range(6):
        SECONDS.clear()
        began, rollout = time.process_time(), collector.collect(16, Stopwatch())
        seconds = time.process_time() - began
        costs.append(1e6 * seconds / rollout.env_steps)
        shares.append(1 - SECONDS.total() / seconds)
    return median(costs[1:]), median(shares[1:])


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("policy     resets itself  copies  µs per step  bookkeeping")
    for kind, autoreset, n_envs in product(POLICIES, (False, True), (256, 4096)):
        cost, share = measure(kind, autoreset, n_envs)
        print(f"{kind:<10} {autoreset!s:<13} {n_envs:>7} {cost:>12.2f} {share:>12.1%}", flush=True)
