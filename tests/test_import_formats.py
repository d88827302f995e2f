"""import_policy for ONNX files and Stable-Baselines3 zips, each beside its own runtime."""

import json
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import policytune
from policytune import UserError

from .test_import import CAMERA, POINTER, QUICK

onnx = pytest.importorskip("onnx")
sb3 = pytest.importorskip("stable_baselines3")

PENDULUM = ["task=gym", "env.name=Pendulum-v1", "env.max_episode_steps=32"]


def run_import(checkpoint, *overrides):
    keys = [f"checkpoint={checkpoint}", *QUICK, "logdir=run", *overrides]
    return policytune.run("import_policy", keys)


def write_graph(inputs, batch="batch"):
    """actions = the inputs, flattened and joined, times a matrix, which is returned."""
    make, real = onnx.helper, onnx.TensorProto.FLOAT
    size = sum(np.prod(shape) for shape in inputs.values())
    matrix = np.float32(np.random.default_rng(0).uniform(0, 2 / size, (size, 2)))
    nodes = [make.make_node("Flatten", [name], [f"flat {name}"]) for name in inputs]
    nodes.append(make.make_node("Concat", [f"flat {name}" for name in inputs], ["value"], axis=1))
    nodes.append(make.make_node("MatMul", ["value", "matrix"], ["actions"]))
    ports = [make.make_tensor_value_info(name, real, [batch, *x]) for name, x in inputs.items()]
    outputs = [make.make_tensor_value_info(name, real, None) for name in ("value", "actions")]
    graph = make.make_graph(
        nodes, "g", ports, outputs, [onnx.numpy_helper.from_array(matrix, "matrix")]
    )
    onnx.save(
        make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 18)]), "p.onnx"
    )
    return matrix


@pytest.mark.parametrize(
    ("shape", "batch", "keys"),
    [([2], 1, []), ([3, 2], "batch", []), ([6], 2, ["policy.cond_steps=3"])],
)
def test_an_onnx_graph_takes_any_batch_and_its_own_history(shape, batch, keys):
    matrix = write_graph({"agent_pos": shape, "environment_state": shape}, batch)
    run_import("p.onnx", *POINTER, *keys)
    Path("p.onnx").unlink()
    seen = np.float32(np.random.default_rng(0).uniform(0, 400, (2, 5, np.prod(shape) // 2, 2)))
    chunks = policytune.load_policy("run").plan(
        {"agent_pos": seen[0], "environment_state": seen[1]}
    )
    np.testing.assert_allclose(chunks[:, 0], np.hstack(seen.reshape(2, 5, -1)) @ matrix, rtol=1e-5)


@pytest.mark.slow
def test_an_onnx_graph_gets_images_in_its_own_layout_and_units(monkeypatch):
    monkeypatch.setattr("policytune.agent.policies.imported_scaling._ENCODER_BATCHES", 1)
    matrix = write_graph({"pixels": [3, 32, 32]})
    with pytest.raises(UserError, match="Add image_max=1"):
        run_import("p.onnx", *POINTER, CAMERA)
    run_import("p.onnx", *POINTER, CAMERA, "image_max=1")
    image = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    action = policytune.load_policy("run").act({"pixels": image})
    np.testing.assert_allclose(action, image.transpose(2, 0, 1).ravel() / 255 @ matrix, rtol=1e-5)
    with pytest.raises(UserError, match="torch cannot trace"):
        policytune.run("export", ["checkpoint=run"])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"agent_pos": [2], "goal": [2]}, r"\['goal'\].*obs_map={agent_pos: agent_pos, goal: KEY}"),
        ({"agent_pos": [3]}, r"with shape \[3\], .* has shape \[2\]"),
        ({"pixels": [3, 64, 64]}, r"has shape \[32, 32, 3\].*resize the image"),
        (None, "Cannot load p.onnx"),
    ],
)
def test_an_onnx_graph_that_does_not_fit(inputs, message):
    write_graph(inputs) if inputs else Path("p.onnx").write_text("no graph")
    with pytest.raises(UserError, match=message):
        run_import("p.onnx", *POINTER, CAMERA)


@pytest.mark.slow
def test_our_own_export_comes_back(base):
    policytune.run("export", [f"checkpoint={base}", "logdir=robot"])
    run_import("robot/policy.onnx")
    shape = json.loads(Path("robot/policy.json").read_text())["inputs"][-1]["shape"][1:]
    obs, noise = np.zeros((3, 1, 2)), np.random.default_rng(0).normal(size=(3, *shape))
    chunks = [policytune.load_policy(path).plan(obs, noise) for path in ("run", base)]
    np.testing.assert_allclose(*chunks, atol=1e-4)


def saved_model(algorithm, env, policy="MlpPolicy", **options):
    """With weights far from their start, so that every clip and squash has work to do."""
    options["policy_kwargs"] = {"net_arch": [8, 6], **options.get("policy_kwargs", {})}
    options |= {} if algorithm in ("PPO", "A2C") else {"buffer_size": 1}
    model = getattr(sb3, algorithm)(policy, env, device="cpu", **options)
    generator = torch.Generator().manual_seed(1)
    for parameter in model.policy.parameters():
        parameter.data = 0.7 * torch.randn(parameter.shape, generator=generator)
    model.save("model.zip")
    return model


@pytest.mark.parametrize(
    ("algorithm", "name", "options"),
    [
        ("PPO", "Pendulum-v1", {"policy_kwargs": {"activation_fn": torch.nn.ELU}}),
        ("PPO", "Pendulum-v1", {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        ("SAC", "Pendulum-v1", {}),
        ("SAC", "Pendulum-v1", {"use_sde": True, "policy_kwargs": {"clip_mean": 0.5}}),
        ("TD3", "Pendulum-v1", {}),
        ("A2C", "CartPole-v1", {}),
        ("DQN", "CartPole-v1", {}),
    ],
)
def test_an_sb3_policy_acts_as_in_predict(algorithm, name, options):
    model = saved_model(algorithm, name, **options)
    assert run_import("model.zip")["max_error"] < 1e-5
    obs = np.float32(np.random.default_rng(0).normal(0, 2, (64, *model.observation_space.shape)))
    wanted = model.predict(obs, deterministic=True)[0]
    assert len(np.unique(wanted)) > 1
    actions = policytune.load_policy("run").plan(obs[:, None]).reshape(wanted.shape)
    np.testing.assert_allclose(actions, wanted, atol=1e-5)


def test_vec_normalize_must_be_supplied_and_is_never_unpickled():
    vec = sb3.common.vec_env
    make = lambda: gymnasium.make("examples.pointer:Pointer-v0")  # noqa: E731
    env = vec.VecNormalize(vec.DummyVecEnv([make]), clip_obs=1.5, norm_obs_keys=["agent_pos"])
    model = saved_model("A2C", env, "MultiInputPolicy").learn(60)
    model.save("model.zip")
    env.save("stats.pkl")
    for keys in ([], ["normalization_path=stats.pkl"]):
        with pytest.raises(
            UserError, match=r"never loaded.*np.savez.*normalization_path=stats.npz"
        ):
            run_import("model.zip", *POINTER, *keys)
    moments = env.obs_rms["agent_pos"]
    np.savez("stats.npz", mean=moments.mean, var=moments.var)
    with pytest.raises(UserError, match=r"must hold \['agent_pos/mean', 'agent_pos/var'\]"):
        run_import("model.zip", *POINTER, "normalization_path=stats.npz")
    np.savez(
        "stats.npz", clip_obs=1.5, **{f"agent_pos/{x}": vars(moments)[x] for x in ("mean", "var")}
    )
    run_import("model.zip", *POINTER, "normalization_path=stats.npz")
    position, goal = np.float32(np.random.default_rng(0).uniform(-1, 1, (2, 64, 2)))
    obs = {"agent_pos": 256 + 256 * position, "environment_state": goal}
    wanted = model.predict(env.normalize_obs(obs), deterministic=True)[0]
    actions = policytune.load_policy("run").plan({key: x[:, None] for key, x in obs.items()})
    assert wanted.any()
    np.testing.assert_allclose(actions[:, 0], wanted, atol=1e-4)


def test_observations_in_other_units_are_found():
    saved_model("PPO", "Pendulum-v1")
    np.savez("stats.npz", mean=[0, 0, 300], var=[1, 1, 100])
    findings = run_import("model.zip", *PENDULUM, "normalization_path=stats.npz")["findings"]
    assert findings[0].startswith("state[2] starts") and "trained on 250 to 350" in findings[0]


@pytest.mark.slow
def test_an_sb3_policy_that_does_not_fit():
    # Off-policy learning keeps an unnormalised observation even without a VecNormalize.
    saved_model("DQN", "CartPole-v1").learn(4).save("model.zip")
    with pytest.raises(UserError, match=r"with shape \[4\], .* has shape \[3\]"):
        run_import("model.zip", *PENDULUM)
    run_import("model.zip", "task=cartpole")
    with pytest.raises(UserError, match="has discrete actions"):
        policytune.run("finetune", ["base_policy_path=run"])
    with zipfile.ZipFile("model.zip") as old, zipfile.ZipFile("lstm.zip", "w") as new:
        new.writestr("policy.pth", old.read("policy.pth"))
        new.writestr("data", old.read("data").replace(b"stable_baselines3.dqn.pol", b"lstm.pol"))
    with pytest.raises(UserError, match=r"comes from lstm.policies.*ONNX"):
        run_import("lstm.zip", "logdir=other")
