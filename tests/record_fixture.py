"""Writes a sample of everything that must keep opening: python -m tests.record_fixture FOLDER

Run it once for each new format version, into tests/fixtures/vN. Never change an older one.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import torch

import policytune
from examples import obstacle
from policytune.agent.policies.policy_file import read_actor
from policytune.util.seeding import seeded_init

from .foreign_modules import Plain
from .helpers import OBSTACLE, SMALL

BRIEF = [*SMALL, "keep_checkpoints=0"]
PPO = [*BRIEF, "env.n_envs=2", "train.n_steps=8", "train.n_train_itr=2", "critic.width=8"]
RESIDUAL = [*PPO, "residual.width=8", "residual.n_proposals=2", "residual.bound=2"]
RESIDUAL += ["train.val_episodes=1", "train.updates_per_chunk=30", "train.batch_size=16"]
MLP = ["network.width=8"]
KINDS = {
    **{kind: [f"policy={kind}", *MLP] for kind in ("flow", "gaussian", "bounded_gaussian", "gmm")},
    "unet": ["network=unet", "network.channels=[4,4]", "network.n_groups=2"],
    "transformer": ["network=transformer", "network.width=4", "network.depth=1"],
    "pixels": [*MLP, "encoder.features=2", "env.name=examples.obstacle:ObstaclePixels-v0"],
}


def plan(path):
    """From inputs that depend on no library's random numbers."""

    def wave(*shape):
        return np.sin(np.arange(np.prod(shape)) ** 2).reshape(shape)

    policy = read_actor(path)
    obs = {name: wave(3, 1, *shape) for name, shape in policy.spaces.obs.items()}
    obs |= {name: (127 * (1 + obs[name])).astype(np.uint8) for name in policy.spaces.images}
    draws = policy.settings.denoises or policy.settings.kind == "gmm"
    return policytune.load_policy(path).plan(obs, wave(3, *policy.noise_shape) if draws else None)


def record_imported():
    """A user's module, with a correction that PPO has trained."""
    with seeded_init(0, "fixture"):
        torch.save(Plain().state_dict(), "scratch/module.pt")
    keys = ["checkpoint=scratch/module.pt", f"module={Plain.__module__}.Plain", "n_episodes=2"]
    keys += ["task=gym", "env.name=examples.pointer:Pointer-v0"]
    policytune.run("import_policy", [*keys, "logdir=scratch/imported"])
    keys = [*PPO, "base_policy_path=scratch/imported", "train.n_critic_warmup_itr=0"]
    policytune.run("finetune", [*keys, "train.actor_lr=0.01", "logdir=scratch/imported_tuned"])
    content = torch.load("scratch/imported_tuned/checkpoint/last.pt")
    del content["state"]  # most of its size
    torch.save(content, "policies/imported.pt")


def record():
    from .tiny_language import keys

    obstacle.record(Path("scratch/state.npz"), n_episodes=6)
    obstacle.record(Path("scratch/pixels.npz"), pixels=True, n_episodes=2)
    pretrain = [*OBSTACLE, *BRIEF, "train.n_epochs=2", "dataset.path=scratch/state.npz"]
    Path("policies").mkdir()
    for name, own in KINDS.items():
        data = ["dataset.path=scratch/pixels.npz"] if name == "pixels" else []
        policytune.run("pretrain", [*pretrain, *own, *data, f"logdir=scratch/{name}"])
        shutil.copy(f"scratch/{name}/checkpoint/best.pt", f"policies/{name}.pt")
    record_imported()
    policytune.run("collect", ["checkpoint=scratch/flow", "n_episodes=3", "logdir=demos"])
    policytune.run("pretrain", [*pretrain, *MLP, "dataset.path=demos/dataset.npz", "logdir=base"])
    policytune.run("finetune", [*PPO, "base_policy_path=base", "train.val_freq=1", "logdir=tuned"])
    policytune.run("residual", [*RESIDUAL, "base_policy_path=base", "logdir=corrected"])
    policytune.run("ppo", [*PPO, *MLP, "task=cartpole", "logdir=from_scratch"])
    policytune.run("rlhf", keys("model.top_layers=1", "keep_checkpoints=0", "logdir=language"))
    for folder in ("scratch", "language/model"):
        shutil.rmtree(folder)
    for file in (*Path().rglob("curve.png"), *Path().rglob(".lock")):
        file.unlink()
    paths = [*map(str, Path("policies").iterdir()), "base", "tuned", "from_scratch"]
    paths.append("corrected/checkpoint/last.pt")
    np.savez("expected.npz", **{path: plan(path) for path in paths})


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    record()
