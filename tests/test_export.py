import json
import os
import runpy
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import policytune
from benchmarks import export as benchmark
from examples.laplace import LaplacePolicy
from policytune.agent.env.config import EnvConfig
from policytune.agent.eval.evaluate import Evaluator
from policytune.agent.policies.policy_file import read_actor, save_policy
from policytune.agent.tools.export import formats
from policytune.agent.tools.export.observation import first_observation
from policytune.model.policy.build import build_policy
from policytune.model.policy.settings import POLICY_SETTINGS
from policytune.model.settings import Architecture
from policytune.model.spaces import Spaces
from policytune.util.schema import parse
from policytune.util.seeding import seeded_init

from .helpers import OBSTACLE, SMALL

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

STATE = Spaces({"state": [5]}, [2], action_low=[-0.3, -np.inf], action_high=[0.3, np.inf])
MIXED = Spaces(
    {"arm/joints": [2, 2], "noise": [1], "mode": [5], "wrist": [12, 10, 3], "top": [1, 8, 8]},
    [2],
    images=["wrist", "top"],
    one_hot={"mode": [[0, 2], [-1, 3]]},
    transforms=["sin(noise)", "cos(noise)", "action[1] - noise"],
)
RELATIVE = replace(STATE, transforms=["state[:2] - state[2:4]", "action - state[:2]"])
CHOICES = Spaces({"state": [5]}, [2], n_choices=[2, 3])
MLP = {"width": 16}
UNET = {"kind": "unet", "channels": [8, 16], "n_groups": 2}
DPPO_UNET = {"film_depth": 3, "film_scale": False, "cond_dims": [8, 8, 8, 4], "n_groups": None}
DDPM = {"kind": "diffusion", "denoising_steps": 3, "ft_denoising_steps": 2}
CASES = {
    "diffusion": (MIXED, {**DDPM, "cond_steps": 2, "act_steps": 3}, MLP),
    "ddim": (RELATIVE, {"kind": "diffusion", "ddim_steps": 2, "predict": "x0"}, MLP),
    "deep": (STATE, DDPM, {"width": 16, "depth": 5, "layer_norm": True, "cond_dims": [8]}),
    "flow": (STATE, {"kind": "flow"}, {**MLP, "residual": False, "activation": "mish"}),
    "unet": (STATE, {"kind": "flow", "flow_steps": 2}, UNET),
    "unet_ddpm": (STATE, DDPM | {"denoising_steps": 2}, {**UNET, "channels": [8], **DPPO_UNET}),
    "bounded": (STATE, {"kind": "bounded_gaussian", "state_noise": True, "learn_noise": True}, MLP),
    "gaussian": (STATE, {"kind": "gaussian", "covariance": "state"}, MLP),
    "full": (STATE, {"kind": "gaussian", "covariance": "full"}, MLP),
    "gmm": (STATE, {"kind": "gmm"}, MLP),
    "categorical": (CHOICES, {"kind": "categorical"}, MLP),
    "own": (STATE, {"kind": "examples.laplace.LaplacePolicy"}, MLP),
}
QUICK = {("diffusion", "onnx"), ("gmm", "pt2"), ("gaussian", "pt2")}


def save_random(spaces, policy, network, encoder=None):
    """A fine-tuned policy whose weights and scalings are all far from where they start."""
    settings = {"policy": policy, "network": network, "encoder": encoder or {}}
    with seeded_init(0, "test"), torch.no_grad():
        policy = build_policy(spaces, parse(Architecture, settings))
        policy.begin_finetuning()
        for name, tensor in policy.state_dict().items():
            if name.endswith(("weight", "bias", "centre", "radius")):
                tensor += 0.1 * torch.randn_like(tensor)
    save_policy(Path("policy.pt"), policy, EnvConfig())


def export(form):
    """The description, and a function that runs the file as docs/deploy.md says."""
    runtime = pytest.importorskip("onnxruntime") if form == "onnx" else None
    result = policytune.run("export", ["checkpoint=policy.pt", f"format={form}", "logdir=out"])
    assert result["max_error"] < 1e-4
    about = json.loads(Path("out/policy.json").read_text())
    if runtime:
        session = runtime.InferenceSession(result["file"])
        assert [i.shape for i in session.get_inputs()] == [i["shape"] for i in about["inputs"]]
        return about, lambda inputs: session.run(["actions"], inputs)[0]
    module = torch.export.load(result["file"]).module()
    return about, lambda inputs: module(*map(torch.from_numpy, inputs.values())).numpy()


def assert_matches_load_policy(form):
    (about, run), rng = export(form), np.random.default_rng(0)
    loaded = policytune.load_policy("policy.pt")
    draw = {
        "float32": lambda shape: rng.standard_normal(shape, np.float32),
        "uint8": lambda shape: rng.integers(256, size=shape, dtype=np.uint8),
        "int64": lambda shape: rng.integers([0, -1], 2, shape),
    }
    for rows in (1, 2, 50):
        inputs = {i["name"]: draw[i["dtype"]]([rows, *i["shape"][1:]]) for i in about["inputs"]}
        obs = {i["key"]: inputs[i["name"]] for i in about["inputs"] if "key" in i}
        got, wanted = run(inputs), loaded.plan(obs, inputs.get("noise"))
        assert got.dtype == wanted.dtype == about["output"]["dtype"]
        assert list(got.shape) == [rows, *about["output"]["shape"][1:]]
        np.testing.assert_allclose(got, wanted, atol=1e-4, rtol=0)
    assert wanted.std(0).max() > 0.01
    return about


@pytest.mark.parametrize(
    ("case", "form"),
    [
        pytest.param(case, form, marks=[] if (case, form) in QUICK else [pytest.mark.slow])
        for case in CASES
        for form in ("onnx", "pt2")
    ],
)
def test_an_export_matches_load_policy_at_any_batch_size(case, form):
    save_random(*CASES[case])
    about = assert_matches_load_policy(form)
    takes_noise = about["policy"] in ("diffusion", "flow", "gmm")
    assert (about["inputs"][-1]["name"] == "noise") == takes_noise
    if (case, form) == ("diffusion", "onnx"):
        assert_the_example_takes_mixed_observations()


def test_every_kind_of_policy_is_among_the_cases():
    assert set(POLICY_SETTINGS) <= {policy["kind"] for _, policy, _ in CASES.values()}


@pytest.mark.slow
def test_an_exported_policy_gets_the_same_score(base):
    pytest.importorskip("onnxruntime")
    exported = benchmark.export(str(base), "onnx", Path("out"))
    cfg = policytune.load_config("eval", [f"checkpoint={base}", "n_episodes=20"])
    with closing(Evaluator(cfg.env, exported.policy, cfg.seed, 1)) as evaluator:
        score = evaluator.play(exported, "report", 20).score()
    wanted = policytune.run("eval", [f"checkpoint={base}", "n_episodes=20"])
    assert score["return_ci"] == pytest.approx(wanted["return_ci"]) and exported.error < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("model", ["resnet", "vit"])
def test_a_pretrained_image_encoder_is_exported_too(model):
    library = pytest.importorskip("transformers")
    sizes = {
        "resnet": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]},
        "vit": {"hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 8, "patch_size": 8},
    }
    config = library.AutoConfig.for_model(model, **sizes[model])
    library.AutoModel.from_config(config).save_pretrained("eyes")
    spaces = Spaces({"image": [16, 16, 3]}, [2], images=["image"])
    save_random(spaces, {"kind": "gaussian"}, MLP, {"name": "eyes"})
    assert_matches_load_policy("onnx")


class TorchNoise:
    """For the example, the noise that `load_policy` draws from the same seed."""

    def __init__(self, seed):
        self.generator = torch.Generator().manual_seed(seed)

    def standard_normal(self, shape, dtype):
        return torch.randn(shape, generator=self.generator).numpy()


def example_and_reference(checkpoint):
    example = runpy.run_path("out/example.py")["Policy"]()
    example.rng = TorchNoise(5)
    return example, policytune.load_policy(checkpoint, seed=5)


def test_the_example_acts_as_load_policy_does_with_only_onnxruntime_and_numpy(demos):
    pytest.importorskip("onnxruntime")
    keys = [f"dataset.path={demos}", "network.width=16", "train.n_epochs=1", "logdir=run"]
    shape = ["policy=flow", "policy.flow_steps=1", "policy.cond_steps=3", "policy.act_steps=3"]
    policytune.run("pretrain", [*OBSTACLE, *SMALL, *keys, *shape])
    policytune.run("export", ["checkpoint=run", "logdir=out"])
    assert os.getcwd().encode() not in Path("out/policy.onnx").read_bytes()
    without = "import sys, runpy; sys.modules.update(torch=None, policytune=None, onnx=None); "
    command = [sys.executable, "-c", without + "runpy.run_path('out/example.py', {}, '__main__')"]
    printed = subprocess.check_output(command, text=True).splitlines()[-1]
    assert np.array(printed.strip("[]").split(), float).shape == (2,)

    env = gymnasium.make("examples.obstacle:Obstacle-v0")
    assert (np.load("out/observation.npz")["obs.state"] == env.reset(seed=0)[0]).all()
    example, reference = example_and_reference("run")
    for seed, limit in [(1, 7), (2, 1000)]:  # the first ends inside a chunk
        buffer = env.reset(seed=seed)[0].copy()
        example.reset()
        reference.reset()
        for _ in range(limit):
            action = example.act(buffer)
            np.testing.assert_allclose(action, reference.act(buffer), atol=1e-5)
            buffer[:], _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                break
    assert terminated or truncated
    with pytest.raises(ValueError, match=r"state must be float32 \[2\]"):
        example.act([0.0, 0.0, 0.0])


def assert_the_example_takes_mixed_observations():
    (example, reference), rng = example_and_reference("policy.pt"), np.random.default_rng(0)
    for step in range(7):
        seen = {"arm": {"joints": rng.normal(size=(2, 2))}, "noise": 0.1 * step, "mode": [1, -1]}
        seen |= {key: rng.integers(256, size=MIXED.obs[key], dtype="uint8") for key in MIXED.images}
        np.testing.assert_allclose(example.act(seen), reference.act(seen), atol=1e-4)
    with pytest.raises(ValueError, match="wrist must be uint8"):
        example.act({**seen, "wrist": seen["wrist"] / 255})


def test_a_task_that_ran_alone_may_be_a_robot_and_is_not_reset(base, demos):
    shutil.copytree(base, "run")
    config, checkpoint = Path("run/config.yaml"), Path("run/checkpoint/best.pt")
    config.write_text(config.read_text().replace("n_envs: 40", "n_envs: 1"))
    spaces = read_actor(checkpoint).spaces
    first = first_observation(checkpoint, spaces)
    assert first.origin == str(demos)
    assert (first.arrays["state"] == np.load(demos)["obs/state"][0]).all()
    assert first_observation(Path(shutil.copy(checkpoint, "alone.pt")), spaces) is None


def test_act_explains_what_gymnasium_returns(base):
    env = gymnasium.make("examples.obstacle:Obstacle-v0")
    policy = policytune.load_policy(base, device="auto")
    with pytest.raises(policytune.UserError, match=r"`observation, info = env.reset\(\)`"):
        policy.act(env.reset())
    with pytest.raises(policytune.UserError, match=r"truncated, info = env.step\(action\)`"):
        policy.act(env.step(policy.act(env.reset()[0])))
    save_random(Spaces({"a": [1], "b": [1]}, [2]), {"kind": "gaussian"}, MLP)
    with pytest.raises(policytune.UserError, match="the observation alone"):
        policytune.load_policy("policy.pt").act(({"a": 0, "b": 1}, {}))


def test_a_graph_that_differs_is_reported(monkeypatch, capsys):
    def off(path, n_threads):
        return lambda *arrays: formats.open_pt2(path, n_threads)(*arrays) + 0.01

    monkeypatch.setitem(formats.FORMATS, "pt2", (formats.save_pt2, off))
    save_random(STATE, {"kind": "gaussian"}, MLP)
    result = policytune.run("export", ["checkpoint=policy.pt", "format=pt2"])
    assert result["max_error"] == pytest.approx(0.01, rel=1e-3)
    assert "over 0.0001" in capsys.readouterr().err


class Counting(LaplacePolicy):
    def mode(self, params, noise):
        return params.reshape(len(params), 2, -1)[:, 0].view(len(params), *self.chunk_shape)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["pt2", "onnx"])
def test_a_users_policy_may_take_the_length_of_a_tensor(form):
    save_random(MIXED, {"kind": "tests.test_export.Counting"}, MLP)
    assert_matches_load_policy(form)


class Branching(LaplacePolicy):
    def mode(self, params, noise):
        return params[:, 0] if params.sum() > 0 else params[:, 1]


def test_a_policy_that_cannot_be_traced_is_refused():
    save_random(STATE, {"kind": "tests.test_export.Branching"}, MLP)
    with pytest.raises(policytune.UserError, match="must not branch"):
        policytune.run("export", ["checkpoint=policy.pt", "format=pt2", "logdir=out"])
    assert not Path("out").exists()


def test_mistakes_write_nothing(monkeypatch):
    save_random(STATE, {"kind": "gaussian"}, MLP)
    Path("notes.pt").write_text("notes")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    for override, words in [
        ("format=tflite", "Choose from: onnx, pt2"),
        ("checkpoint=notes.pt", "not a checkpoint"),
        ("format=onnx", r'pip install "\.\[onnx\]"'),
    ]:
        with pytest.raises(policytune.UserError, match=words):
            policytune.run("export", ["checkpoint=policy.pt", "logdir=out", override])
    assert not Path("out").exists()


@pytest.mark.parametrize("key", ["position", "0", "0/1"])
def test_a_tuple_is_an_array_unless_the_task_has_a_tuple_space(key):
    save_random(Spaces({key: [2]}, [2]), {"kind": "gaussian"}, MLP)
    given = {"position": (0.5, 2.0), "0": ((0.5, 2.0),), "0/1": ((7, (0.5, 2.0)),)}[key]
    policy = policytune.load_policy("policy.pt")
    assert (policy.act(given) == policy.plan({key: [[[0.5, 2.0]]]})[0, 0]).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, np.finfo(np.float64).max])
def test_an_observation_that_is_not_finite_as_float32_is_refused(value):
    save_random(STATE, {"kind": "gaussian"}, MLP)
    with pytest.raises(policytune.UserError, match="'state' holds NaN or infinity"):
        policytune.load_policy("policy.pt").act(np.full(5, value))
