"""Record demonstrations of a Meta-World task from its scripted expert.

python examples/metaworld_demos.py pick-place-v3 runs/pick_place.npz --episodes 50
"""

import argparse
import warnings
from pathlib import Path

import numpy as np

from policytune.agent.env.adapters.metaworld import MetaWorld

TIME_LIMIT = 500


def record(task: str, path: Path, episodes: int = 50, noise: float = 0.1, seed: int = 0) -> None:
    """Keeps the episodes that succeed, each up to its success."""
    env, rng = MetaWorld(task), np.random.default_rng(seed)
    from metaworld.policies import ENV_POLICY_MAP

    expert, kept = ENV_POLICY_MAP[env.task](), []
    for _ in range(10 * episodes):
        state, _ = env.reset(seed=int(rng.integers(2**31)))
        steps, info = [], {"success": False}
        while len(steps) < TIME_LIMIT and not info["success"]:
            with warnings.catch_warnings(action="ignore"):  # of actions that we clip
                action = expert.get_action(state.copy()).clip(-1, 1)
            steps.append((state, action))
            # The noise is played but not recorded, so the data shows how to recover from it.
            state, _, _, _, info = env.step((action + rng.normal(0, noise, 4)).clip(-1, 1))
        if info["success"]:
            kept.append(steps)
        if len(kept) == episodes:
            break
    else:
        raise SystemExit(f"The expert succeeded in only {len(kept)} episodes. Lower --noise.")
    states, actions = zip(*(step for steps in kept for step in steps), strict=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    lengths = [len(steps) for steps in kept]
    np.savez_compressed(path, states=states, actions=actions, traj_lengths=lengths)
    print(f"Wrote {episodes} episodes, {len(actions):,} steps, to {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", help="such as pick-place-v3")
    parser.add_argument("path", type=Path)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--noise", type=float, default=0.1, help="added to the expert's actions")
    parser.add_argument("--seed", type=int, default=0)
    record(**vars(parser.parse_args()))
