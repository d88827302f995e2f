"""Reading data: how load time grows with the steps, and the memory of training on pictures.

python -m benchmarks.data load
python -m benchmarks.data memory dataset.path=pusht_cchi_v7_replay.zarr task=pusht_pixels
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import psutil

EPISODES, STEPS = 100, 100


def load() -> None:
    """The best of three reads of each format, at two sizes."""
    from policytune.agent.dataset.read import read_dataset
    from tests import dataset_files as files

    zarr = partial(files.replay_buffer, chunk=161)  # Diffusion Policy's chunk for Push-T
    others = files.npz, files.imitation, files.d4rl, files.robomimic, files.minari
    writers = {write.__name__: write for write in (*others, files.lerobot_2, files.lerobot_3)}
    writers["zarr"] = zarr
    rng = np.random.default_rng(0)
    for name, write in writers.items():
        seconds = []
        for n_episodes in (EPISODES, 10 * EPISODES):
            episodes = [
                (rng.random((STEPS, 20), np.float32), rng.random((STEPS, 7), np.float32))
                for _ in range(n_episodes)
            ]
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, "data"), episodes)
                seconds.append(min(timeit.repeat(partial(read_dataset, path), number=1, repeat=3)))
        print(f"{name:14} {seconds[0]:.3f} s  {seconds[1]:.3f} s  x{seconds[1] / seconds[0]:.1f}")


def memory(*overrides: str) -> None:
    """Pretraining's peak, with an empty cache. Its simulator workers count too."""
    with tempfile.TemporaryDirectory() as folder:
        keys = [f"logdir={folder}/run", f"dataset.cache_dir={folder}/cache", "wandb=null"]
        script = Path(__file__).parent.parent / "script" / "run.py"
        run = subprocess.Popen(
            [sys.executable, script, "--config-name=pretrain", *keys, *overrides]
        )
        main, together = psutil.Process(run.pid), 0
        while not (ended := os.wait4(run.pid, os.WNOHANG))[0]:
            try:
                family = [main, *main.children(recursive=True)]
                together = max(together, sum(each.memory_info().rss for each in family))
            except psutil.NoSuchProcess:
                pass
            time.sleep(0.25)
    print(
        f"peak: {ended[2].ru_maxrss * 1024 / 1e6:,.0f} MB; with workers: {together / 1e6:,.0f} MB"
    )


if __name__ == "__main__":
    {"load": load, "memory": memory}[sys.argv[1]](*sys.argv[2:])
