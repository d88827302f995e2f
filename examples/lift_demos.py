"""Record scripted demonstrations of robosuite's Lift, in robomimic's layout.

python examples/lift_demos.py runs/lift.hdf5 --episodes 50
"""

import argparse
import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import robosuite

KEYS = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos", "object-state")
ENV_KWARGS = {"robots": ["Panda"], "has_offscreen_renderer": False, "use_camera_obs": False}
TIME_LIMIT = 200


def demonstrator(obs: dict[str, Any]) -> np.ndarray:
    """Move above the cube, come down, close, and rise."""
    gap, opening = obs["cube_pos"] - obs["robot0_eef_pos"], obs["robot0_gripper_qpos"][0]
    arrived = np.linalg.norm(gap) < 0.015
    if arrived and opening < 0.028:
        gap = np.array([0, 0, 0.05])
    elif np.linalg.norm(gap[:2]) > 0.015:
        gap = gap + np.array([0, 0, 0.06])
    return np.r_[(15 * gap).clip(-1, 1), 0, 0, 0, 1 if arrived else -1]


def record(path: Path, episodes: int = 50, seed: int = 0) -> None:
    """Keeps the episodes that succeed, each up to its success."""
    env = robosuite.make("Lift", **ENV_KWARGS, hard_reset=False, seed=seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        made_by = {"env_name": "Lift", "env_version": robosuite.__version__, "type": 1}
        data.attrs["env_args"] = json.dumps({**made_by, "env_kwargs": ENV_KWARGS})
        while len(data) < episodes:
            obs, steps = env.reset(), []
            while len(steps) < TIME_LIMIT and not env._check_success():
                step = {f"obs/{name.removesuffix('-state')}": obs[name] for name in KEYS}
                step |= {"states": env.sim.get_state().flatten(), "actions": demonstrator(obs)}
                obs, step["rewards"], _, _ = env.step(step["actions"])
                steps.append(step)
            if env._check_success():
                demo = data.create_group(f"demo_{len(data)}")
                demo.attrs["model_file"] = env.sim.model.get_xml()
                for name in steps[0]:
                    demo[name] = np.array([step[name] for step in steps])
    print(f"Wrote {episodes} episodes to {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    record(**vars(parser.parse_args()))
