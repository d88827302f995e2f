"""The pointer task as LeRobot knows tasks, and LeRobot's own commands on it.

It is a package because LeRobot's `--env.discover_packages_path` takes only those.
"""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from lerobot.envs import EnvConfig

from examples import pointer

SIZES = {
    "diffusion": {
        "horizon": 8,
        "n_action_steps": 4,
        "drop_n_last_frames": 3,
        "down_dims": "[16,32]",
        "kernel_size": 3,
        "n_groups": 4,
        "diffusion_step_embed_dim": 16,
        "num_train_timesteps": 5,
        "prediction_type": "sample",
        "scheduler_warmup_steps": 20,
        "optimizer_lr": 5e-3,
    },
    "act": {
        "chunk_size": 8,
        "n_action_steps": 8,
        "dim_model": 32,
        "n_heads": 2,
        "dim_feedforward": 64,
        "n_encoder_layers": 1,
        "n_vae_encoder_layers": 1,
        "latent_dim": 4,
        "dropout": 0.0,
        "optimizer_lr": 2e-3,
    },
}


@EnvConfig.register_subclass("pointer")
@dataclass
class PointerConfig(EnvConfig):
    task: str = "Pointer-v0"
    fps: int = 10
    speed: float = 24
    episode_length: int = 24

    @property
    def gym_id(self):
        return self.task

    @property
    def gym_kwargs(self):
        # lerobot-eval films its first episodes, and fails without a camera.
        limits = dict.fromkeys(["n_steps", "max_episode_steps"], self.episode_length)
        return {"camera": True, "speed": self.speed, **limits}


def record(root, n_episodes, speed=24, n_steps=24):
    from lerobot.datasets import LeRobotDataset

    names = ["observation.state", "observation.environment_state", "action"]
    features = {name: {"dtype": "float32", "shape": (2,), "names": ["x", "y"]} for name in names}
    dataset = LeRobotDataset.create("local/pointer", 10, features, root=root, use_videos=False)
    for seed in range(n_episodes):
        for seen, action in pointer.demonstrate(pointer.Pointer(speed, n_steps), seed):
            values = seen["agent_pos"], seen["environment_state"], action
            dataset.add_frame({**dict(zip(names, values, strict=True)), "task": "Point."})
        dataset.save_episode()
    dataset.finalize()


def _run(script, **options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [sys.executable, "-m", f"lerobot.scripts.lerobot_{script}", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]


def train(kind, dataset, folder, steps, **sizes):
    """With `lerobot-train`. Returns the pretrained_model folder."""
    policy = {"type": kind, "device": "cpu", "push_to_hub": "false", **SIZES[kind], **sizes}
    scaled = dict.fromkeys(["STATE", "ENV", "ACTION"], "MIN_MAX")  # the default leaves ENV raw
    policy["normalization_mapping"] = json.dumps(scaled)
    options = {f"policy.{name}": value for name, value in policy.items()}
    options |= {
        "dataset.repo_id": "local/pointer",
        "dataset.root": dataset,
        "trackio.enable": "false",
    }
    _run("train", output_dir=folder, steps=steps, batch_size=32, num_workers=0, **options)
    return Path(folder, "checkpoints", "last", "pretrained_model")


def evaluate(policy, folder, n_episodes, **task):
    """With `lerobot-eval`. `policy` is its --policy options. Returns its overall figures."""
    env = {"discover_packages_path": __name__, "type": "pointer", **task}
    run = {"n_episodes": n_episodes, "batch_size": min(n_episodes, 50), "use_async_envs": "false"}
    groups = {"policy": {**policy, "device": "cpu"}, "env": env, "eval": run}
    options = {f"{at}.{name}": x for at, group in groups.items() for name, x in group.items()}
    _run("eval", output_dir=folder, **options)
    return json.loads(Path(folder, "eval_info.json").read_text())["overall"]
