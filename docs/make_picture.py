"""Draws the README's picture: one Hopper episode, before and after fine-tuning.

python docs/make_picture.py runs/results/hopper_flow/0
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np
from matplotlib.figure import Figure

import policytune
from policytune.agent.env.render import render_frame

SECONDS = (0, 1, 2, 3, 4, 6, 8)


def play(checkpoint: Path) -> list[tuple[np.ndarray, str] | None]:
    """A frame and its caption for each of SECONDS, or None once the hopper has fallen."""
    view = {"render_mode": "rgb_array", "camera_name": "track", "width": 220, "height": 300}
    env = gymnasium.make("Hopper-v5", **view)
    policy, (observation, _) = policytune.load_policy(checkpoint), env.reset(seed=0)
    dt, step, fell = env.get_wrapper_attr("dt"), 0, False
    shots: list[tuple[np.ndarray, str] | None] = []
    for second in SECONDS:
        if fell:
            shots.append(None)
            continue
        metres = 0.0
        while step < round(second / dt) and not fell:
            observation, _, fell, _, info = env.step(policy.act(observation))
            step, metres = step + 1, info["x_position"]
        caption = f"falls at {step * dt:.1f} s" if fell else f"{second} s"
        shots.append((render_frame(env), f"{caption}, {metres:.0f} m"))
    env.close()
    return shots


def main(run: Path) -> None:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    rows = figure.subplots(2, len(SECONDS))
    for row, name, checkpoint in zip(
        rows, ("Cloned", "Tuned"), (run / "pretrain", run), strict=True
    ):
        row[0].set_ylabel(name, fontsize=12)
        for axes, shot in zip(row, play(checkpoint), strict=True):
            axes.set(xticks=[], yticks=[], frame_on=False)
            if shot:
                axes.imshow(shot[0])
                axes.set_xlabel(shot[1], fontsize=9)
    figure.savefig(Path(__file__).with_name("figures") / "before_after.jpg", dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
