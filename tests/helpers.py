import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import policytune
from policytune.model.policy.base import Picks
from policytune.model.policy.build import build_policy
from policytune.model.settings import Architecture
from policytune.model.spaces import Spaces
from policytune.util.schema import parse
from policytune.util.seeding import seeded_init

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs the shared data folder")

OBSTACLE = ["task=gym", "env.name=examples.obstacle:Obstacle-v0", "env.success_key=success"]
SMALL = ["wandb=null", "device=cpu", "n_threads=1", "n_episodes=4", "train.val_episodes=4"]
SHORT = [*SMALL, "env.n_envs=4", "train.n_steps=16", "train.n_train_itr=2", "critic.width=32"]


def finetuner(base, *overrides):
    cfg = policytune.load_config("finetune", [f"base_policy_path={base}", *SHORT, *overrides])
    return policytune.TrainPPOAgent(cfg)


def metrics(logdir):
    return [json.loads(line) for line in Path(logdir, "metrics.jsonl").read_text().splitlines()]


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
