"""The unit of the benchmarks: the least time in which this machine could do DPPO's iteration.

That is 3.8 TFLOP of float32 matrix products and 80,000 bare Hopper steps, each timed on one
core and credited with perfect scaling over all.
"""

import timeit

import gymnasium
import mujoco
import numpy as np
import torch

from policytune.model.network.linear import Linear, onednn_works
from policytune.util.cpu import usable_cores


@torch.no_grad()
def flops_per_core() -> float:
    """Of a 2,048 x 512 x 512 product, by the faster kernel."""
    torch.set_num_threads(1)
    layer, rows, seconds = Linear(512, 512), torch.randn(2048, 512), []
    for onednn in {False, onednn_works()}:
        layer.onednn = onednn
        seconds += timeit.repeat(lambda: layer(rows), number=1, repeat=30)
    return 2 * 2048 * 512**2 / min(seconds)


def steps_per_core() -> float:
    hopper = gymnasium.make("Hopper-v5").unwrapped
    controls = np.random.default_rng(0).uniform(-0.3, 0.3, (1000, 3))

    def simulate() -> None:
        for step, control in enumerate(controls):
            if step % 50 == 0:
                mujoco.mj_resetData(hopper.model, hopper.data)
            hopper.data.ctrl[:] = control
            mujoco.mj_step(hopper.model, hopper.data, hopper.frame_skip)

    return len(controls) / min(timeit.repeat(simulate, number=1, repeat=5))


if __name__ == "__main__":
    print((3.8e12 / flops_per_core() + 80_000 / steps_per_core()) / usable_cores())
