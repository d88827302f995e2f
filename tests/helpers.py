import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import policytune
from policytune.agent.eval.comparison import Results
from policytune.agent.eval.score import make_score
from policytune.agent.jobs.table import make_job
from policytune.model.policy.base import Picks
from policytune.model.policy.build import build_policy
from policytune.model.settings import Architecture
from policytune.model.spaces import Spaces
from policytune.util.checkpoint import read_checkpoint
from policytune.util.errors import Stopped
from policytune.util.schema import parse
from policytune.util.seeding import seeded_init

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs the shared data folder")

STARTED = []  # by `start_cli`, in the current test

OBSTACLE = ["task=gym", "env.name=examples.obstacle:Obstacle-v0", "env.success_key=success"]
CUT = "env.max_episode_steps=12"  # for a test in which no episode need succeed
SMALL = ["wandb=null", "device=cpu", "n_threads=1", "n_episodes=4", "train.val_episodes=4"]
SHORT = [*SMALL, "env.n_envs=4", "train.n_steps=16", "train.n_train_itr=2", "critic.width=32"]
SHORT += ["train.n_critic_warmup_itr=0"]  # or the actor would hardly get to learn


def finetuner(base, *overrides):
    """With a plain rate and no guard, for tests of what lies beneath those."""
    keys = [f"base_policy_path={base}", *SHORT, "train.actor_lr=1e-4", "train.guard=false"]
    return policytune.TrainPPOAgent(policytune.load_config("finetune", [*keys, *overrides]))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def metrics(logdir):
    return [json.loads(line) for line in Path(logdir, "metrics.jsonl").read_text().splitlines()]


def results(returns, successes=None):
    returns = np.asarray(returns, float)
    return Results(make_score(returns, successes), returns, successes)


def weights(module):
    return torch.cat([tensor.detach().flatten() for tensor in module.parameters()])


def cli(*arguments):
    command = [sys.executable, str(ROOT / "script" / "run.py"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


def random_policy(kind, n_choices=None, network=None, **settings):
    """Observations of size 5 and actions of size 2, with weights far from their tame start."""
    network = network or {"width": 16}
    architecture = parse(Architecture, {"policy": {"kind": kind, **settings}, "network": network})
    with seeded_init(0, "test"), torch.no_grad():
        policy = build_policy(Spaces({"state": [5]}, [2], n_choices=n_choices), architecture)
        policy.begin_finetuning()
        for parameter in policy.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return policy


def explore(policy, rows, seed=0):
    generator = torch.Generator().manual_seed(seed)
    obs = {"state": torch.randn(rows, 1, 5, generator=generator)}
    with torch.no_grad():
        return policy.explore(obs, policy.draw_noise(rows, generator))


def whole_rows(rows):
    return Picks(torch.arange(rows), torch.zeros(rows, dtype=torch.long))


def start_cli(*arguments, prefix=()):
    """A job in the background, in a process group of its own, as a terminal would start it."""
    command = [*prefix, sys.executable, str(ROOT / "script" / "run.py"), *map(str, arguments)]
    # Or it would share the wandb process of an earlier test.
    env = {name: value for name, value in os.environ.items() if name != "WANDB_SERVICE"}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    STARTED.append(subprocess.Popen(command, env=env, process_group=0, **output))
    return STARTED[-1]


def wait_until(condition, process=None, seconds=120):
    for _ in range(seconds * 200):
        if condition():
            return
        assert process is None or process.poll() is None, process.communicate()[0]
        time.sleep(0.005)
    raise TimeoutError


def n_rows(logdir):
    file = Path(logdir, "metrics.jsonl")
    return file.read_bytes().count(b"\n") if file.exists() else 0


def alive(processes):
    """Of psutil's processes. A zombie is dead, and only waits for a parent to notice."""
    living = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def saved_weights(path):
    return torch.cat([x.flatten() for x in read_checkpoint(path)["policy"]["weights"].values()])


def run_with(job, overrides, **after):
    """Run a job, calling `after["itr3"](agent)` at the end of its third iteration."""
    cfg = policytune.load_config(job, overrides)
    agent = make_job(cfg)
    iterate = agent.run_iteration

    def run_iteration():
        row = iterate()
        after.get(f"itr{agent.itr + 1}", lambda _: None)(agent)
        return row

    agent.run_iteration = run_iteration
    return agent.run()


def stop_after(n, job, overrides):
    with pytest.raises(Stopped):
        run_with(job, overrides, **{f"itr{n}": lambda _: signal.raise_signal(signal.SIGUSR1)})
