"""import_policy for torch modules, and what every job does with an imported policy."""

import copy
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import policytune
from examples import pointer
from policytune import UserError
from policytune.agent.policies.policy_file import read_policy
from policytune.model.imported.frozen import Frozen
from policytune.util.seeding import seeded_init

from . import foreign_modules
from .helpers import SHORT, SMALL, finetuner, saved_weights, stop_after, whole_rows

POINTER = ["task=gym", "env.name=examples.pointer:Pointer-v0", "env.success_key=is_success"]
CAMERA = "env.kwargs.camera=true"
QUICK = ["device=cpu", "n_threads=1", "n_episodes=2", "env.n_workers=0"]
POSITIONS = {"agent_pos": np.float32([[[100, 200]], [[300, 250]], [[400, 120]]])}


def saved(name, **kwargs):
    """A module, and the keys that import its weights."""
    with seeded_init(0, "test"):
        module = getattr(foreign_modules, name)(**kwargs)
    torch.save(module.state_dict(), "weights.pt")
    keys = ["checkpoint=weights.pt", f"module={foreign_modules.__name__}.{name}"]
    return module, keys + [f"module_kwargs.{key}={value}" for key, value in kwargs.items()]


def imported(name, *overrides, task=POINTER, **kwargs):
    module, keys = saved(name, **kwargs)
    return module, policytune.run("import_policy", [*keys, *task, *QUICK, "logdir=run", *overrides])


def tensors(obs):
    return {key: torch.tensor(x) for key, x in obs.items()}


def assert_close(ours, wanted):
    np.testing.assert_allclose(ours.detach(), wanted, atol=1e-5)


def own_actions(module, obs=POSITIONS, *noise):
    return module(tensors(obs), *noise).detach().numpy()


def test_a_module_acts_as_it_did_and_needs_only_the_keys_that_it_reads():
    module, result = imported("InPlace", CAMERA)
    assert (result["max_error"], result["score"]["episodes"]) == (0, 2)
    Path("weights.pt").unlink()
    policy = policytune.load_policy("run")
    np.testing.assert_array_equal(policy.plan(POSITIONS), own_actions(module))
    obs = tensors(POSITIONS)
    read_policy("run").plan(obs, None)
    assert obs["agent_pos"][0, 0].tolist() == [100, 200]


def test_history_and_executed_steps_are_as_asked():
    module, _ = imported("Drifting", "policy.cond_steps=2", "policy.act_steps=1", steps=3)
    policy = policytune.load_policy("run")
    policy.act({"agent_pos": [100, 200]})
    wanted = own_actions(module, {"agent_pos": np.float32([[[100, 200], [110, 190]]])})[0, 0]
    np.testing.assert_array_equal(policy.act({"agent_pos": [110, 190]}), wanted)


@pytest.mark.parametrize("form", ["nested", "safetensors"])
def test_other_files_of_weights(form):
    module, keys = saved("Plain")
    if form == "nested":
        weights = {f"module.{name}": x for name, x in module.state_dict().items()}
        torch.save({"epoch": 3, "model": weights, "optimizer": {"state": {}}}, "weights.pt")
    else:
        pytest.importorskip("safetensors.torch").save_file(module.state_dict(), "w.safetensors")
        keys.append("checkpoint=w.safetensors")
    policytune.run("import_policy", [*keys, *POINTER, *QUICK, "logdir=run"])
    np.testing.assert_array_equal(
        policytune.load_policy("run").plan(POSITIONS), own_actions(module)
    )


def test_given_noise_reaches_a_module_whether_it_takes_or_draws_it():
    noise = torch.randn(3, 2, 2, 2, generator=torch.Generator().manual_seed(0))
    module, _ = imported("TakesNoise")
    chunks = policytune.load_policy("run").plan(POSITIONS, noise[:, 0].numpy())
    np.testing.assert_array_equal(chunks, own_actions(module, POSITIONS, noise[:, 0]))
    imported("DrawsNoise", "logdir=draws")
    chunks = policytune.load_policy("draws").plan(POSITIONS, noise.numpy())
    np.testing.assert_array_equal(
        chunks, own_actions(module, POSITIONS, noise[:, 0]) - noise[:, 1].numpy()
    )


def test_other_sampling_follows_the_seed_and_leaves_the_global_generator_alone():
    imported("DrawsUniformly")
    before = torch.get_rng_state()
    first, again, other = (policytune.load_policy("run", seed=s).plan(POSITIONS) for s in (0, 0, 1))
    assert (first == again).all() and (first != other).all()
    assert torch.get_rng_state().equal(before)


def test_actions_near_an_observation_are_scaled_as_moves():
    imported("Plain", steps=1)  # both of its actions are measured from the pointer's x
    policy = read_policy("run")
    assert policy.spaces.transforms == [f"action[{i}] - agent_pos[0]" for i in (0, 1)]
    assert (policy.action_scaler.radius < 20).all()


@pytest.mark.slow
def test_a_policy_imported_without_a_task_is_scaled_when_it_gets_one():
    module, result = imported("Lone", task=[])
    assert result["score"] is None and not read_policy("run").is_scaled
    policy = finetuner("run", *POINTER, "env.obs_map.state=agent_pos").policy
    assert (policy.encoder.scaler.radius > 20).all()
    obs = {"state": POSITIONS["agent_pos"]}
    chunks = policy.plan(tensors(obs), None).detach()
    np.testing.assert_allclose(chunks, own_actions(module, obs).clip(0, 512), atol=1e-4)


@pytest.mark.slow
def test_a_lone_environment_is_never_doubled_and_gets_only_the_policys_actions(monkeypatch):
    live, misses, step = set(), [], pointer.Pointer.step

    def watched_step(env, action):
        live.add(env)
        assert len(live) == 1
        misses.append(np.abs(action - env.position[0]).max())
        return step(env, action)

    monkeypatch.setattr(pointer.Pointer, "step", watched_step)
    monkeypatch.setattr(pointer.Pointer, "close", lambda env: live.discard(env))
    assert imported("Plain", "env.n_envs=1", steps=1)[1]["score"]["episodes"] == 2
    assert max(misses) < 40


@pytest.mark.slow
def test_the_features_of_an_image_tell_what_the_policy_sees_in_it():
    assert imported("Seeing", CAMERA)[1]["score"]["success"] == 1
    env, policy = pointer.Pointer(camera=True), read_policy("run")
    assert list(policy.spaces.obs) == ["pixels"]
    seen = [env.reset(seed=seed)[0] for seed in range(400)]
    images = torch.tensor(np.array([[each["pixels"]] for each in seen]))
    features = policy.encoder({"pixels": images}).detach().numpy()
    goals = np.array([each["environment_state"] for each in seen])
    fit = np.linalg.lstsq(features[:300], goals[:300], rcond=None)[0]
    assert np.abs(features[300:] @ fit - goals[300:]).mean() < 15  # the goals spread by 90


def test_a_long_chunk_is_corrected_at_eight_knots_with_an_exact_likelihood():
    imported("Plain", steps=100)
    policy, obs = finetuner("run", "policy.noise_std=0.1").policy, tensors(POSITIONS)
    noise = torch.zeros(3, 100, 2)
    noise[:, -7, 0] = 1  # the last 8 rows are the knots' noise, so this is the knot at step 15
    sample = policy.explore(obs, noise)
    move = (sample.action - policy.act(obs, noise))[0]
    assert_close(move[[0, 5, 15, 25, 30], 0], 0.1 * torch.tensor([0, 1, 3, 1, 0]) / 3)
    wanted = torch.full((3,), -0.5 - 16 * np.log(0.1 * np.sqrt(2 * np.pi)))
    assert_close(sample.log_prob[:, 0], wanted)
    again = policy.evaluate_actions(sample.features, sample.trace, whole_rows(3))
    assert_close(again.log_prob, wanted)


@pytest.mark.slow
def test_a_large_model_is_stored_once_and_never_copied(monkeypatch):
    imported("DrawsNoise", ballast=10**6)
    built = []
    monkeypatch.setattr(Frozen, "__init__", counting(Frozen.__init__, built))
    agent = finetuner("run", "logdir=tuned", "train.use_bc_loss=true", "policy.noise_std=0.1")
    agent.run()
    assert len(built) == 1
    assert copy.deepcopy(agent.policy).frozen is agent.base_policy.frozen is agent.policy.frozen
    files = list(Path("tuned/checkpoint").iterdir())
    assert len(files) > 4 and sum(file.stat().st_size > 4e6 for file in files) == 1
    shutil.rmtree("run")
    assert policytune.load_policy("tuned/checkpoint/last.pt").plan(POSITIONS).shape == (3, 2, 2)
    shutil.copy("tuned/checkpoint/best.pt", "alone.pt")
    with pytest.raises(
        UserError, match=r"needs the imported model's weights, imported_\w+\.weights"
    ):
        policytune.load_policy("alone.pt")


def counting(function, calls):
    def counted(*args, **kwargs):
        calls.append(None)
        return function(*args, **kwargs)

    return counted


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_weights_without_its_base():
    imported("DrawsNoise")
    keys = ["base_policy_path=run", *SHORT, "train.n_steps=4", "policy.noise_std=0.1"]
    policytune.run("finetune", [*keys, "logdir=whole"])
    stop_after(1, "finetune", [*keys, "logdir=parts"])
    shutil.rmtree("run")
    policytune.run("finetune", ["resume=parts"])
    assert saved_weights("whole/checkpoint/last.pt").equal(
        saved_weights("parts/checkpoint/last.pt")
    )


@pytest.mark.parametrize(
    ("name", "signs"),
    [("Normalised", ["under 1% of the range", "random"]), ("Stray", ["far outside", "random"])],
)
def test_actions_in_other_units_are_found(name, signs):
    findings = imported(name)[1]["findings"]
    assert all(sign in finding for sign, finding in zip(signs, findings, strict=True))


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("Lone", "", r"key 'state' at .*foreign_modules.py:\d+.*'agent_pos'.*env.obs_map"),
        ("Plain", "env.obs_map.agent_pos='agent_pos[0:1]'", r"shapes cannot .*float32 \[1, 1, 1\]"),
        ("Drifting", "", "IndexError.*policy.cond_steps"),
        ("ChannelsFirst", CAMERA, r"uint8 \[1, 1, 32, 32, 3\].*from 0 to 255"),
        ("Raises", "", r"ZeroDivisionError at .*foreign_modules.py:\d+: the gripper is not"),
        ("ReturnsPair", "", "one tensor of actions.*tuple"),
        ("ReturnsNaN", "", "actions of NaN"),
        ("Remembers", "", "keep no state"),
        ("UsesNumPy", "", "use torch's generator"),
        ("MixesRows", "", "alone than within a batch"),
        ("Unsaved", "", "among its parameters and buffers"),
        ("Plain", "module_kwargs.steps=3", r"layer.weight has shape \[4, 2\], .* \[6, 2\]"),
        (
            "Plain",
            "module_kwargs.steps=1 module_kwargs.size=4",
            "size 4, and the task's have size 2",
        ),
        ("Plain", "module_kwargs.depth=3", "unexpected keyword argument 'depth'"),
        ("Plain", "module=examples.pointer.Policy", "mean is missing"),
        ("Plain", "module=null", "Add module=my_file.MyClass"),
        ("Plain", "module=nowhere.Policy", "cannot import 'nowhere.Policy'"),
        ("Plain", "module=os.system", "must be a subclass of Module"),
        ("Plain", "policy.act_steps=3", "gives chunks of 2 actions"),
        ("Plain", "policy.obs_keys=[pose]", "policy.obs_keys names 'pose'"),
        ("Plain", "checkpoint=runs/weights.pt", "does not exist"),
        ("Plain", "image_max=1", "is for an ONNX file"),
        ("Plain", "base_device=cuda:99", "base_device=cuda:99"),
        ("Plain", "task=none env.name=null", "Only a task can tell"),
    ],
)
def test_a_mistake_gets_one_message_and_nothing_is_written(name, line, message):
    with pytest.raises(UserError, match=message) as error:
        imported(name, *line.split())
    assert "\n" not in str(error.value) and not Path("run").exists()


class Trap:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    "save", [torch.save, lambda x, path: Path(path).write_bytes(pickle.dumps(x))]
)
def test_a_pickle_is_never_loaded(save):
    keys = saved("Plain")[1]
    save({"layer.weight": Trap()}, "weights.pt")
    with pytest.raises(UserError, match=r"pickled objects.*torch.save\(model.state_dict"):
        policytune.run("import_policy", keys)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("checkpoint", "package", "extra"),
    [
        ("lerobot", "lerobot.policies", "lerobot-policy"),
        ("someone/some_policy", "lerobot.policies", "lerobot-policy"),
        ("policy.onnx", "onnx", "onnx"),
        ("w.safetensors", "safetensors.torch", "safetensors"),
    ],
)
def test_a_missing_package_is_named(checkpoint, package, extra, monkeypatch):
    Path("lerobot").mkdir()
    for file in ("lerobot/policy_preprocessor.json", "policy.onnx", "w.safetensors"):
        Path(file).touch()
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UserError, match=rf'pip install ".\[{extra}\]"'):
        policytune.run("import_policy", [f"checkpoint={checkpoint}"])


@pytest.mark.slow
def test_the_other_jobs_take_an_imported_policy():
    score = imported("DrawsNoise", "n_episodes=4")[1]["score"]
    assert policytune.run("eval", ["checkpoint=run", *QUICK, "n_episodes=4"]) == score
    policytune.run("collect", ["checkpoint=run", *QUICK, "logdir=data"])
    assert np.load("data/dataset.npz")["actions"].shape[1] == 2
    looked = policytune.run("inspect", ["checkpoint=run", "dataset.path=data", *SHORT])
    assert looked["base"]["episodes"] == 4 and "would refuse" not in str(looked["findings"])
    finetuner("run", "logdir=tuned", "policy.noise_std=0.1").run()
    for number, checkpoint in enumerate(["run", "tuned/checkpoint/last.pt"]):
        keys = [f"checkpoint={checkpoint}", f"format={['pt2', 'onnx'][number]}"]
        assert policytune.run("export", keys)["max_error"] < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("job", "steps"), [("finetune", 60_000), ("residual", 15_000)])
def test_each_method_improves_a_plain_module(job, steps):
    with seeded_init(0, "test"):
        torch.save(pointer.clone().state_dict(), "weights.pt")
    keys = ["checkpoint=weights.pt", "module=examples.pointer.Policy", *POINTER, "logdir=run"]
    assert policytune.run("import_policy", [*keys, "device=cpu"])["findings"] == []
    Path("weights.pt").unlink()
    keys = ["base_policy_path=run", f"train.max_env_steps={steps}", "logdir=tuned", *SMALL[:3]]
    result = policytune.run(job, keys)
    assert result["improved"] and result["final"]["success"] > result["base"]["success"] + 0.2
    shutil.rmtree("run")
    assert policytune.run("eval", ["checkpoint=tuned", *SMALL[:3]]) == result["final"]
