"""The tests that need a CUDA GPU, and the measurements of docs/gpu.md. It wants an idle GPU."""

import argparse
import contextlib
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import policytune
from examples import torch_dock
from policytune.agent.policies.policy_file import read_policy
from policytune.cfg import CONFIG_FOLDER
from policytune.util.device import choose_device, describe_device
from policytune.util.precision import without_tf32

ROOT = Path(__file__).resolve().parent.parent
BRIEF = ["wandb=null", "n_episodes=2", "train.val_episodes=2"]
# An iteration costs the same however good its policy is, so pretraining is short.
PRETRAINING = [*BRIEF, "train.n_batches=300", "train.val_freq=1000"]
# Every iteration does a whole update. The first pays for warming up, and is left out.
FINETUNING = [*BRIEF, "train.n_train_itr=4", "train.guard=false", "policy.noise_std=0.1"]
FINETUNING += ["train.n_critic_warmup_itr=0", "train.target_kl=null"]
DPPO_NETWORK = ["network.width=512", "network.depth=3", "policy.denoising_steps=20"]
DOCK = ["task=gym", "env._target_=examples.torch_dock.TorchDock", "env.success_key=success"]
COPIES = (256, 4096)  # of the torch task
BATCHES = (1, 40, 4096)  # of the sampler
CALLS, TURNS = 20, 7  # that are timed together, and how often
TOLERANCE = 1e-4  # of an action, between the two samplers

Sampler = Callable[[Tensor, Tensor], Tensor]  # states [B, To, Do] and noise -> chunks [B, Ta, Da]


def run_job(scratch: Path, device: torch.device, job: str, *keys: str) -> Path:
    logdir = Path(tempfile.mkdtemp(dir=scratch))
    with contextlib.redirect_stdout(io.StringIO()):
        policytune.run(job, [*keys, f"device={device}", f"logdir='{logdir}'"])
    return logdir


def finetune(scratch: Path, device: torch.device, base: Path, *keys: str) -> dict[str, float]:
    """The median over iterations of their times and steps, and the worst first ratio."""
    logdir = run_job(scratch, device, "finetune", f"base_policy_path='{base}'", *keys, *FINETUNING)
    rows: list[Any] = list(map(json.loads, (logdir / "metrics.jsonl").read_text().splitlines()))
    figures = {
        part: statistics.median(row[f"time/{part}"] for row in rows[1:])
        for part in ("simulator", "sampling", "update")
    }
    for name in ("train_seconds", "env_steps"):  # which are running totals
        figures[name] = statistics.median(new[name] - old[name] for old, new in pairwise(rows))
    return figures | {"ratio_error": max(row["first_ratio_error"] for row in rows)}


def iteration(scratch: Path, device: torch.device, base: Path) -> None:
    torch.cuda.reset_peak_memory_stats(device)
    got = finetune(scratch, device, base, "experiment=dppo_hopper")
    megabytes = torch.cuda.max_memory_reserved(device) / 1e6
    print(f"DPPO's Hopper iteration, with its simulator on the CPU: {got['train_seconds']:.2f} s")
    print(
        f"  simulator {got['simulator']:.2f} s, sampling {got['sampling']:.2f} s, update "
        f"{got['update']:.2f} s; {megabytes:,.0f} MB on the GPU; "
        f"first ratios within {got['ratio_error']:.0e} of 1"
    )


def torch_task(scratch: Path, device: torch.device) -> None:
    torch_dock.record(data := scratch / "dock.npz")
    base = run_job(scratch, device, "pretrain", *DOCK, f"dataset.path='{data}'", *PRETRAINING)
    print("Fine-tuning on examples/torch_dock.py, with the simulator on the GPU")
    for n_envs in COPIES:
        got = finetune(scratch, device, base, f"env.n_envs={n_envs}")
        # Kernels run behind the host's back, so only the sum of these two means anything.
        steps, rollout = got["env_steps"], got["simulator"] + got["sampling"]
        print(
            f"  {n_envs:,} copies: {steps / rollout:,.0f} steps/s in a rollout, "
            f"{steps / got['train_seconds']:,.0f} with the update"
        )


def as_graph(sample: Sampler, states: Tensor, noise: Tensor) -> Sampler:
    """`sample` as one CUDA graph, for inputs of these shapes. Calls share one result tensor."""
    inputs = states.clone(), noise.clone()  # a graph always reads the same memory
    # Capture needs a stream other than the default, and cuBLAS must have met that stream before.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            sample(*inputs)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        chunks = sample(*inputs)

    def replay(states: Tensor, noise: Tensor) -> Tensor:
        inputs[0].copy_(states)
        inputs[1].copy_(noise)
        graph.replay()
        return chunks

    return replay


def milliseconds(sample: Sampler, states: Tensor, noise: Tensor) -> float:
    times = []
    for _ in range(TURNS):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(CALLS):
            sample(states, noise)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return 1e3 * statistics.median(times) / CALLS


@torch.no_grad()
@without_tf32()
def sampler(device: torch.device, base: Path) -> bool:
    """Whether the graph gives the plain sampler's actions, on inputs that are new to it."""
    policy, generator = read_policy(base), torch.Generator(device).manual_seed(0)
    policy.begin_finetuning()
    policy.to(device)

    def plain(states: Tensor, noise: Tensor) -> Tensor:
        obs = {"state": states}
        return policy.to_raw(policy.explore(obs, noise).action, obs)

    def draw(rows: int) -> tuple[Tensor, Tensor]:
        shape = (rows, policy.cond_steps, *policy.spaces.obs["state"])
        states = torch.randn(shape, generator=generator, device=device)
        return states, policy.draw_noise(rows, generator)

    print(f"The training sampler, with {policy.settings.sampling_steps} denoising steps")
    errors = []
    for rows in BATCHES:
        graphed, inputs = as_graph(plain, *draw(rows)), draw(rows)
        errors.append((graphed(*inputs) - plain(*inputs)).abs().max().item())
        without, within = milliseconds(plain, *inputs), milliseconds(graphed, *inputs)
        print(
            f"  batches of {rows:,}: {without:.2f} ms, and {within:.2f} ms as a CUDA graph; "
            f"actions differ by {errors[-1]:.0e}"
        )
    return all(error <= TOLERANCE for error in errors)


def tests_pass() -> bool:
    files = ["tests/test_devices.py", "tests/test_policies.py"]
    command = [sys.executable, "-m", "pytest", "-q", *files, "-k", "real_gpu or on_a_gpu"]
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", type=int, default=0, help="the N of cuda:N to measure")
    index, began = parser.parse_args().gpu, time.perf_counter()
    try:
        device = choose_device(f"cuda:{index}")
    except policytune.UserError as error:
        reason = str(error).partition(", but ")[2].removesuffix(", or use device=auto.")
        sys.exit(f"error: bench-gpu needs a CUDA GPU, but {reason or error}. Nothing was measured.")
    print(f"{describe_device(device)}, torch {torch.__version__}, CUDA {torch.version.cuda}")
    failures = [] if tests_pass() else ["some tests failed"]
    with tempfile.TemporaryDirectory() as folder, torch.cuda.device(device):
        scratch, data = Path(folder), CONFIG_FOLDER / "data" / "hopper.npz"
        keys = ["task=hopper", f"dataset.path='{data}'", *DPPO_NETWORK, *PRETRAINING]
        base = run_job(scratch, device, "pretrain", *keys)
        iteration(scratch, device, base)
        torch_task(scratch, device)
        # Last, since a capture that fails can leave CUDA unusable.
        failures += [] if sampler(device, base) else ["the CUDA graph gave other actions"]
    print(f"That took {time.perf_counter() - began:.0f} s.")
    if failures:
        sys.exit(f"error: {' and '.join(failures)}.")


if __name__ == "__main__":
    main()
