"""Every job on an emulated GPU. Those that take `real_gpu` need a real one: `make bench-gpu`."""

import contextlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import policytune
from examples import obstacle, torch_dock
from policytune.agent.jobs.table import JOBS
from policytune.agent.policies.policy_file import read_actor
from policytune.agent.residual.gradients import _unit_affine
from policytune.model.policy.diffusion import DiffusionPolicy
from policytune.util.stopwatch import Stopwatch

from . import test_policies
from .fake_cuda import fake_cuda
from .helpers import (
    FIXTURES,
    OBSTACLE,
    SHORT,
    SMALL,
    finetuner,
    metrics,
    run_with,
    saved_weights,
    stop_after,
)
from .test_import import CAMERA, POINTER, QUICK, saved

slow = pytest.mark.slow

BRIEF = ["env.max_episode_steps=8", "env.n_workers=0"]
CLONE = [*SMALL, *BRIEF, "network.width=16", "train.n_epochs=1", "train.batch_size=2048"]
PPO = [*SHORT, *BRIEF, "train.n_steps=4", "train.update_epochs=1"]
RESIDUAL = [*SMALL, *BRIEF, "env.n_envs=2", "train.n_steps=4", "train.batch_size=8"]
RESIDUAL += ["critic.width=16", "residual.width=16", "train.n_train_itr=3"]
DOCK = ["task=gym", "env._target_=examples.torch_dock.TorchDock", "env.success_key=success"]
DPPO = FIXTURES / "dppo" / "ddpm_mlp"


def appo_keys():
    from .test_appo import TINY

    return [*TINY, *BRIEF, "train.n_train_itr=3", "train.n_critic_warmup_itr=0"]


def rlhf_keys():
    from .tiny_language import keys

    return keys("train.update_epochs=1")


# Each job's overrides, from a pretrained `base` and its `demos`.
KEYS = {
    "quickstart": lambda base, demos: [
        *("pretrain.n_batches=2", "pretrain.val_episodes=2", "network.width=16", *PPO)
    ],
    "pretrain": lambda base, demos: [*OBSTACLE, *CLONE, f"dataset.path={demos}"],
    "finetune": lambda base, demos: [f"base_policy_path={base}", *PPO],
    "residual": lambda base, demos: [f"base_policy_path={base}", *RESIDUAL],
    "ppo": lambda base, demos: ["task=cartpole", *PPO],
    "appo": lambda base, demos: [f"base_policy_path={base}", *appo_keys()],
    "rlhf": lambda base, demos: rlhf_keys(),
    "eval": lambda base, demos: [f"checkpoint={base}", *QUICK, *BRIEF],
    "collect": lambda base, demos: [f"checkpoint={base}", *QUICK, *BRIEF],
    "inspect": lambda base, demos: [
        *(f"checkpoint={base}", *QUICK, *BRIEF, "env.n_envs=2", "train.n_steps=3")
    ],
    "import_policy": lambda base, demos: [*saved("Plain")[1], *POINTER, *QUICK, *BRIEF],
    "import_dppo": lambda base, demos: [
        *(f"checkpoint={DPPO}", f"dppo_config={DPPO / 'config.yaml'}"),
        f"normalization_path={DPPO / 'normalization.npz'}",
    ],
    "export": lambda base, demos: [f"checkpoint={base}", "format=pt2", "n_threads=1"],
    "report": lambda base, demos: [f"runs={base}"],
}
ON_THE_CPU = {"import_dppo", "export", "report"}  # they only convert or read files
LONG = {"quickstart", "rlhf", "export", "report"}
TRAINING = [job for job, spec in JOBS.items() if spec.trains and job != "quickstart"]


@pytest.fixture(autouse=True)
def short_preparations(monkeypatch):
    _unit_affine.cache_clear()  # or an emulated GPU's tensors would reach a real one
    monkeypatch.setattr("policytune.agent.loop.plot_curve", lambda *_: None)
    monkeypatch.setattr("policytune.agent.residual.settle._FEWEST_WARM_UP_UPDATES", 4)
    monkeypatch.setattr("policytune.agent.policies.imported_scaling._ENCODER_BATCHES", 1)


@pytest.fixture
def real_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return f"cuda:{torch.cuda.device_count() - 1}"


@contextlib.contextmanager
def only_on(*names, works=True):
    """Emulate GPUs for a user who has turned TF32 on, and check what was done with them."""
    torch.set_float32_matmul_precision("high")
    try:
        with fake_cuda() as gpu:
            devices = set(map(gpu.resolve, names))
            states = [generator.get_state() for generator in gpu.generators.values()]
            yield gpu
        assert torch.get_float32_matmul_precision() == "high" and torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")
    assert gpu.used <= devices and gpu.worked == (devices if works else set())
    assert not gpu.tf32 and gpu.current == 0
    for generator, state in zip(gpu.generators.values(), states, strict=True):
        assert generator.get_state().equal(state), "a GPU's global random state was used"


def run(job, keys, device, logdir="run"):
    result = policytune.run(job, [*keys, f"device={device}", f"logdir={logdir}"])
    if job in ("finetune", "ppo"):
        assert max(row["first_ratio_error"] for row in metrics(logdir)) < 1e-3
    return result


# Every job


@pytest.mark.parametrize("job", [pytest.param(job, marks=[slow] * (job in LONG)) for job in JOBS])
def test_every_job_keeps_to_the_gpu_that_it_was_given(job, base, demos, capsys):
    keys = KEYS[job](base, demos)
    with only_on("cuda:1", works=job not in ON_THE_CPU):
        result = run(job, keys, "cuda:1")
    said = [line for line in capsys.readouterr().out.splitlines() if line.startswith("device:")]
    assert said == ([] if job in ON_THE_CPU else ["device: cuda:1 (Emulated GPU 1, 8 GB)"])
    if job == "inspect":
        assert result["estimate"]["gpu_memory_mb"] >= 1  # which only the GPU in use reports


@slow
@pytest.mark.parametrize("job", [job for job in JOBS if job not in ON_THE_CPU])
def test_every_job_runs_on_mps(job, base, demos):
    keys = KEYS[job](base, demos)
    with only_on("mps"):
        run(job, keys, "mps")


@pytest.mark.parametrize("job", JOBS)
def test_every_job_runs_on_a_real_gpu(real_gpu, job, base, demos):
    run(job, KEYS[job](base, demos), real_gpu)
    assert Path("run/config.yaml").exists()


@slow
@pytest.mark.parametrize("job", TRAINING)
def test_a_run_resumes_from_one_device_to_another(job, base, demos):
    length = "train.n_epochs" if job == "pretrain" else "train.n_train_itr"
    keys = [*KEYS[job](base, demos), f"{length}=5", "logdir=run"]
    with fake_cuda() as gpu:
        stop_after(1, job, [*keys, "device=cuda:1"])
        for stop, device in enumerate(["cuda:0", "mps", "cpu"], 2):
            stop_after(stop, job, ["resume=run", f"device={device}"])
        gpu.worked.clear()
        policytune.run(job, ["resume=run", "device=auto"])
    assert gpu.worked == {torch.device("cuda:0")}
    assert [row["itr"] for row in metrics("run")] == [1, 2, 3, 4, 5]


@slow
def test_a_run_resumed_on_its_gpu_is_the_unbroken_one(base):
    keys = [f"base_policy_path={base}", *PPO, "device=cuda:1", "train.n_train_itr=3"]
    with only_on("cuda:1"):
        policytune.run("finetune", [*keys, "logdir=whole"])
        stop_after(1, "finetune", [*keys, "logdir=parts"])
        policytune.run("finetune", ["resume=parts"])
    whole, parts = (saved_weights(f"{name}/checkpoint/last.pt") for name in ("whole", "parts"))
    assert whole.equal(parts)


def train_in_torch(device, *overrides):
    torch_dock.record("dock.npz", n_episodes=4)
    keys = [*DOCK, *CLONE, "dataset.path=dock.npz", "policy=flow", *overrides]
    run("pretrain", keys, device, "base")
    for job in ("finetune", "residual"):
        assert run(job, KEYS[job]("base", None), device, job)["env_steps"] > 0


@slow
@pytest.mark.parametrize(
    ("device", "kwargs"), [("cuda:1", ["autoreset=true"]), ("mps", ["device=mps"])]
)
def test_a_torch_simulator_shares_the_jobs_device(device, kwargs):
    with only_on(device):
        train_in_torch(device, *(f"env.kwargs.{item}" for item in kwargs))


def test_a_torch_simulator_on_a_real_gpu(real_gpu):
    train_in_torch(real_gpu)


# Every kind of policy

KINDS = {**test_policies.DENOISERS, **test_policies.DIRECT}
KINDS |= {
    "unet": ["policy=flow", *test_policies.UNET],
    "transformer": ["policy=flow", "network=transformer"],
    "images": [*KINDS["ddpm"], *test_policies.PIXELS],
    "transforms": ["policy=flow", "env.transforms=['sin(state[0])','action[0:2] - state[0:2]']"],
}
OPTIONS = ["train.use_bc_loss=true", "objective.advantage_quantiles=[0.1,0.9]"]
OPTIONS += ["train.max_grad_norm=1e-3", "train.logprob_batch_size=24", "objective.value_clip=1"]


def clone_and_tune(kind, demos, device):
    keys, more = [*OBSTACLE, *CLONE, *KINDS[kind], f"dataset.path={demos}"], []
    keys.append("dataset.episodes=4")
    if kind == "unet":
        keys.remove("network.width=16")
    if kind == "images":
        obstacle.record(Path("images.npz"), pixels=True, n_episodes=4)
        keys.append("dataset.path=images.npz")
        more = ["encoder.freeze=false", "critic.obs_keys=[state]"]
    if kind == "categorical":
        rows = np.random.default_rng(0).integers(2, size=(20, 5))
        np.savez("pole.npz", states=rows[:, :4] / 9, actions=rows[:, 4], traj_lengths=[10, 10])
        keys = ["task=cartpole", *CLONE, *KINDS[kind], "dataset.path=pole.npz"]
    run("pretrain", keys, device, "base")
    more += [] if kind == "gmm" else ["objective=clip_kl"]
    run("finetune", ["base_policy_path=base", *PPO, *OPTIONS, *more], device)


def waits_while_sampling(gpu, path, device):
    policy = read_actor(path).to(device)
    obs = {
        name: torch.ones(3, policy.cond_steps, *shape, device=device).to(
            torch.uint8 if name in policy.spaces.images else torch.float32
        )
        for name, shape in policy.spaces.obs.items()
    }
    noise = policy.draw_noise(3, torch.Generator(device))
    gpu.syncs.clear()
    policy.plan(obs, noise)
    if hasattr(policy, "explore"):
        policy.explore(obs, noise)
    gpu.tf32.clear()  # outside a job, the user's own setting holds
    return dict(gpu.syncs)


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_policy_trains_and_samples_without_waiting(kind, demos):
    with only_on("cuda:1") as gpu:
        clone_and_tune(kind, demos, "cuda:1")
        assert not gpu.tf32
        assert not waits_while_sampling(gpu, "run/checkpoint/last.pt", "cuda:1")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_policy_trains_on_a_real_gpu(real_gpu, kind, demos):
    clone_and_tune(kind, demos, real_gpu)


@slow
@pytest.mark.parametrize("device", ["cuda:1", "mps"])
def test_weighted_datasets_and_demonstrations_for_a_residual(device, base):
    for name in ("few.npz", "more.npz"):
        obstacle.record(Path(name), n_episodes=2)
    weighted = ["dataset.path=[few.npz,more.npz]", "dataset.weights=[1,3]", *BRIEF]
    with only_on(device) as gpu:
        run("pretrain", [f"base_policy_path={base}", *SMALL, "train.n_epochs=1", *weighted], device)
        keys = [f"base_policy_path={base}", *RESIDUAL, "dataset.path=few.npz"]
        run("residual", [*keys, "critic.obs_keys=[state]"], device, "corrected")
        assert not waits_while_sampling(gpu, "corrected/checkpoint/last.pt", device)


@slow
@pytest.mark.parametrize(
    ("device", "overrides"),
    [
        ("cuda:1", "model.train=lora model.dtype=bfloat16 sampler.top_k=5"),
        ("mps", "model.train=all model.critic=./gpt2 sampler.top_p=0.9"),
        ("cuda:1", "reward.function=null reward.model=./judge sampler.repetition_penalty=1.2"),
    ],
)
def test_the_options_of_rlhf(device, overrides):
    from .tiny_language import save_model

    save_model("judge", "bert", "SequenceClassification")
    Path("book.txt").write_text("a b c d e f g good bad")
    keys = [*rlhf_keys(), *overrides.split(), "pretrain.path=book.txt", "train.pretrain_coef=0.1"]
    keys.append("pretrain.n_tokens=4")
    with only_on(device):
        run("rlhf", keys, device)


# Imported policies


@slow
@pytest.mark.parametrize(
    ("module", "device", "base_device"),
    [
        ("TakesNoise", "cuda:1", "cuda:1"),
        ("DrawsNoise", "cuda:1", "cuda:0"),
        ("DrawsUniformly", "cpu", "cuda:1"),
        ("DrawsUniformly", "mps", "mps"),
    ],
)
def test_an_imported_module_runs_where_it_is_told(module, device, base_device):
    keys, place = [*saved(module)[1], *POINTER, *QUICK, *BRIEF], f"base_device={base_device}"
    with only_on(*{device, base_device} - {"cpu"}) as gpu:
        assert run("import_policy", [*keys, place], device, "base")["max_error"] in (0, None)
        run("residual", ["base_policy_path=base", *RESIDUAL, place], device, "corrected")
        run("finetune", ["base_policy_path=base", *PPO, place], device)
        if module == "TakesNoise":
            assert not waits_while_sampling(gpu, "run/checkpoint/last.pt", device)


@slow
@pytest.mark.parametrize("format", ["onnx", "sb3"])
def test_imported_files(format):
    from .test_import_formats import PENDULUM, sb3, write_graph

    if format == "onnx":
        write_graph({"pixels": [3, 32, 32]})
        keys = ["checkpoint=p.onnx", *POINTER, CAMERA, "image_max=1"]
    else:
        sb3.PPO("MlpPolicy", "Pendulum-v1", device="cpu").save("p.zip")
        keys = ["checkpoint=p.zip", *PENDULUM]
    with only_on("cuda:1"):
        run("import_policy", [*keys, *QUICK, *BRIEF], "cuda:1", "base")
        run("finetune", ["base_policy_path=base", *PPO], "cuda:1")


# Deploying


@pytest.mark.parametrize("device", ["cuda:1", "mps"])
@pytest.mark.parametrize("name", ["tuned", "corrected"])
def test_a_loaded_policy_acts_as_it_does_on_the_cpu(name, device):
    path = FIXTURES / "v2" / name / "checkpoint" / "last.pt"
    stored = read_actor(path)
    obs = {key: np.ones((2, stored.cond_steps, *x)) for key, x in stored.spaces.obs.items()}
    with fake_cuda() as gpu:
        chunks = policytune.load_policy(path, device).plan(obs)
    assert gpu.worked == {gpu.resolve(device)}
    np.testing.assert_allclose(chunks, policytune.load_policy(path).plan(obs), atol=1e-6)


# Waiting for the device


def waits_in_a_rollout(base, *overrides):
    with fake_cuda() as gpu:
        agent = finetuner(base, *BRIEF, "device=cuda", *overrides)
        with agent.resources:
            agent.start()
            gpu.syncs.clear()
            agent.collector.collect(6, Stopwatch())
    return gpu.syncs


def test_a_rollouts_waits_grow_with_neither_denoising_steps_nor_environments(base):
    few = ["policy.ddim_steps=2", "policy.ft_denoising_steps=2", "env.n_envs=2"]
    waits = waits_in_a_rollout(base, *few)
    assert waits.total() == 6  # for the actions of each step
    assert waits_in_a_rollout(base, *few, "policy.ddim_steps=6") == waits
    assert waits_in_a_rollout(base, *few, "env.n_envs=16") == waits


def test_nor_do_they_with_a_simulator_on_the_gpu():
    torch_dock.record("dock.npz", n_episodes=4)
    keys = [*DOCK, *CLONE, "dataset.path=dock.npz", "policy.denoising_steps=6"]
    run("pretrain", keys, "cpu", "base")
    few = ["policy.ddim_steps=2", "policy.ft_denoising_steps=2", "env.n_envs=4"]
    waits = waits_in_a_rollout("base", *few)
    assert 0 < waits.total() <= 2 * 6  # a chunk's rewards and ends, and the check after a reset
    assert waits_in_a_rollout("base", *few, "policy.ddim_steps=6") == waits
    assert waits_in_a_rollout("base", *few, "env.n_envs=256") == waits


def test_a_wait_in_the_denoising_loop_is_counted(base, monkeypatch):
    denoise = DiffusionPolicy._denoise

    def checking_each_step(*arguments):
        features, chain, means = denoise(*arguments)
        assert all(mean.isfinite().all() for mean in means)
        return features, chain, means

    monkeypatch.setattr(DiffusionPolicy, "_denoise", checking_each_step)
    two, six = (
        waits_in_a_rollout(base, f"policy.ddim_steps={n}", "policy.ft_denoising_steps=2").total()
        for n in (2, 6)
    )
    assert six - two == 4 * 6


# Planted faults, each of which passes on a CPU


class Unplaced(policytune.TrainPPOAgent):
    def place(self, module):
        if module is self.policy:
            super().place(module)


class HostGenerator(policytune.TrainPPOAgent):
    def extra_loss(self, minibatch):
        return self.loss(minibatch, torch.randn(2, device=self.device, generator=torch.Generator()))

    def loss(self, minibatch, target):
        return (self.policy.plan(minibatch.obs, minibatch.noise) - target).square().mean()


class HostTensor(HostGenerator):
    def extra_loss(self, minibatch):
        return self.loss(minibatch, torch.zeros(2))


class FirstGPU(HostGenerator):
    def extra_loss(self, minibatch):
        return self.loss(minibatch, torch.zeros(2, device=f"{self.device.type}:0"))


class Float64(HostGenerator):
    def extra_loss(self, minibatch):
        return self.loss(minibatch, torch.from_numpy(np.zeros(2)).to(self.device))


class ToNumPy(policytune.TrainPPOAgent):
    def shape_rewards(self, rollout):
        return rollout.reward + 0 * rollout.actions.numpy().sum()


@pytest.mark.parametrize(
    ("fault", "device", "message"),
    [
        (Unplaced, "cuda:1", "same device"),
        (HostGenerator, "cuda:1", "Expected a generator on cuda:1"),
        (HostTensor, "cuda:1", "found cuda:1 and cpu"),
        (FirstGPU, "cuda:1", "found cuda:1 and cuda:0"),
        (Float64, "mps", "float64"),
        (ToNumPy, "cuda:1", "to numpy"),
    ],
)
def test_a_planted_fault_fails(fault, device, message, base):
    def iterate(device):
        agent = fault(replace(cfg, device=device))
        with agent.resources:
            agent.start()
            return agent.run_iteration()

    cfg = policytune.load_config("finetune", KEYS["finetune"](base, None))
    assert iterate("cpu")["skipped_steps"] == 0
    with fake_cuda(), pytest.raises((RuntimeError, TypeError), match=message):
        iterate(device)


# The user's own code


class OnBareCuda(obstacle.Obstacle):
    """As many simulators do, it turns TF32 on and works on whichever GPU is the current one."""

    def __init__(self):
        super().__init__()
        torch.backends.cuda.matmul.allow_tf32 = True
        self.weights = torch.ones(2, device="cuda")


def test_a_simulator_gets_the_jobs_gpu_and_cannot_turn_tf32_on(base):
    task = ["task=gym", f"env._target_={__name__}.OnBareCuda"]
    keys, allowed = [f"base_policy_path={base}", *task, *PPO, "device=cuda:1"], []
    with only_on("cuda:1") as gpu:
        run_with(
            "finetune", keys, itr1=lambda _: allowed.append(torch.backends.cuda.matmul.allow_tf32)
        )
        gpu.tf32.clear()  # of the base's evaluation, which has no likelihoods
    assert allowed == [False]
