"""LeRobot's own policies, there and back. `.ci/lerobot` builds the environment that these need."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import policytune
from examples import pointer
from policytune import UserError

from .test_import import CAMERA, POINTER, QUICK

pytest.importorskip("lerobot")
pytestmark = pytest.mark.slow

from lerobot.configs import FeatureType, PolicyFeature  # noqa: E402
from lerobot.envs.utils import preprocess_observation  # noqa: E402
from lerobot.policies import factory  # noqa: E402
from lerobot.processor import (  # noqa: E402
    AbsoluteActionsProcessorStep,
    RelativeActionsProcessorStep,
    bind_relative_anchor,
)

from policytune.lerobot_plugin import PolicytuneConfig, PolicytunePolicy  # noqa: E402

from . import lerobot_task  # noqa: E402

PLUGIN = {"discover_packages_path": "policytune.lerobot_plugin", "type": "policytune"}


def assert_same_actions(kind, folder, run, n_chunks=3):
    """Step by step through an episode: LeRobot's own loop, and ours behind the plugin."""
    theirs = factory.get_policy_class(kind).from_pretrained(folder)
    before, after = factory.make_pre_post_processors(theirs.config, pretrained_path=folder)
    bind_relative_anchor(theirs, before)
    ours = PolicytunePolicy(PolicytuneConfig(checkpoint=run, device="cpu"))

    def global_noise(rows, generator):
        """What LeRobot draws from the same seed: one tensor for each denoising step."""
        *steps, horizon, size = ours.actor.noise_shape
        draws = [torch.randn(rows, horizon, size) for _ in range(int(np.prod(steps)))]
        return torch.stack(draws, 1).view(rows, *ours.actor.noise_shape)

    ours.actor.draw_noise = global_noise
    env = pointer.Pointer(camera=True)
    seen = env.reset(seed=0)[0]
    for step in range(n_chunks * theirs.config.n_action_steps):
        batch = preprocess_observation(seen)
        torch.manual_seed(step)
        wanted = after(theirs.select_action(before(batch))).clamp(0, pointer.WIDTH)
        torch.manual_seed(step)
        torch.testing.assert_close(ours.select_action(batch), wanted, atol=1e-4, rtol=0)
        seen = env.step(wanted[0].numpy())[0]


def assert_same_score(ours, theirs):
    """The two play different episodes, so their 95% intervals must overlap."""
    low, high = np.array(theirs["pc_success_ci95"]) / 100
    assert low <= ours["success_ci"][1] and ours["success_ci"][0] <= high


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("lerobot") / "data"
    lerobot_task.record(root, 100)
    return root


@pytest.mark.parametrize("kind", ["act", "diffusion"])
def test_a_trained_policy_is_imported_improved_and_goes_back(kind, dataset):
    folder, keys = lerobot_task.train(kind, dataset, "trained", 1000), [*QUICK, "n_episodes=200"]
    result = policytune.run("import_policy", ["checkpoint=trained", *POINTER, *keys, "logdir=run"])
    assert result["max_error"] < 1e-4 and not result["findings"]
    assert_same_actions(kind, folder, "run")
    assert_same_score(result["score"], lerobot_task.evaluate({"path": folder}, "before", 200))
    shutil.rmtree("trained")
    keys += ["base_policy_path=run", "train.max_env_steps=20000", "wandb=null", "logdir=tuned"]
    result = policytune.run("residual", keys)
    assert result["final"]["success"] >= result["base"]["success"] + 0.2
    theirs = lerobot_task.evaluate({**PLUGIN, "checkpoint": "tuned"}, "after", 200)
    assert_same_score(result["final"], theirs)


def untrained(kind, camera=False, relative=False, **options):
    """A pretrained_model folder, as LeRobot saves it, of random weights."""
    state, action = (PolicyFeature(x, (2,)) for x in (FeatureType.STATE, FeatureType.ACTION))
    inputs = {"observation.state": state}
    if camera:
        inputs["observation.image"] = PolicyFeature(FeatureType.VISUAL, (3, 32, 32))
    else:
        inputs["observation.environment_state"] = PolicyFeature(FeatureType.ENV, (2,))
    sizes = {
        k: [16, 32] if k == "down_dims" else x for k, x in lerobot_task.SIZES.get(kind, {}).items()
    }
    config = factory.make_policy_config(
        kind,
        input_features=inputs,
        output_features={"action": action},
        device="cpu",
        pretrained_backbone_weights=None,
        **{**sizes, **options},
    )
    figures = {"min": 100.0, "max": 412.0, "mean": 256.0, "std": 90.0}
    stats = {
        name: {k: torch.full((2,), x) for k, x in figures.items()} for name in [*inputs, "action"]
    }
    stats["observation.image"] = {
        "mean": torch.full((3, 1, 1), 0.4),
        "std": torch.full((3, 1, 1), 0.2),
    }
    before, after = factory.make_pre_post_processors(config, dataset_stats=stats)
    if relative:
        before.steps.insert(2, anchor := RelativeActionsProcessorStep(enabled=True))
        after.steps.insert(1, AbsoluteActionsProcessorStep(enabled=True, relative_step=anchor))
    torch.manual_seed(0)
    for part in (factory.get_policy_class(kind)(config), before, after):
        part.save_pretrained("model")


def run_import(*overrides):
    keys = ["checkpoint=model", *POINTER, CAMERA, *QUICK, "env.max_episode_steps=8", "logdir=run"]
    return policytune.run("import_policy", [*keys, *overrides])


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("act", {"camera": True, "chunk_size": 100, "n_action_steps": 5}),
        ("diffusion", {"camera": True, "use_group_norm": True, "noise_scheduler_type": "DDIM"}),
        ("diffusion", {"relative": True}),
        ("diffusion", {"n_obs_steps": 1}),
    ],
)
def test_images_samplers_and_processors(kind, options, monkeypatch):
    monkeypatch.setattr("policytune.agent.policies.imported_scaling._MOST_ROUNDS", 1)
    monkeypatch.setattr("policytune.agent.policies.imported_scaling._ENCODER_BATCHES", 1)
    untrained(kind, **options)
    assert run_import()["max_error"] < 1e-4
    assert_same_actions(kind, "model", "run", n_chunks=2)


def test_a_policy_that_plans_only_from_its_queues_and_samples_choices(monkeypatch):
    monkeypatch.setattr("policytune.agent.policies.imported_scaling._MOST_ROUNDS", 1)
    monkeypatch.setattr("policytune.agent.policies.imported_scaling._ENCODER_BATCHES", 1)
    small = {"gpt_n_layer": 1, "n_obs_steps": 2, "crop_shape": None, "action_chunk_size": 3}
    untrained("vqbet", camera=True, use_group_norm=True, **small)
    assert run_import()["max_error"] < 1e-4
    seen = pointer.Pointer(camera=True).reset(seed=0)[0]
    history = {key: np.array([[x, x]]) for key, x in seen.items()}
    assert policytune.load_policy("run").plan(history).shape == (1, 3, 2)


def test_a_name_on_the_hub(monkeypatch):
    """From the hub's cache, since tests are offline."""
    untrained("act")
    repository, commit = Path("hub/models--someone--pointer").absolute(), 40 * "a"
    shutil.copytree("model", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    assert run_import("checkpoint=someone/pointer")["max_error"] < 1e-4
    with pytest.raises(UserError, match="the hub did not give it"):
        run_import("checkpoint=someone/other", "logdir=other")


def test_act_exports():
    untrained("act")
    run_import()
    assert policytune.run("export", ["checkpoint=run", "format=pt2"])["max_error"] < 1e-4


def test_what_does_not_fit_is_named():
    untrained("act", camera=True)
    mapped = "++env.obs_map={agent_pos:%s,pixels:%s}"
    for keys, message in [
        (["env.kwargs.camera=false"], r"\['observation.image'\].*observation.image: KEY"),
        ([mapped % ("'agent_pos[0:1]'", "pixels")], r"shape \[2\], .* has shape \[1\]"),
        ([mapped % ("agent_pos", "{camera:pixels,resize:[16,16]}")], "channels, height.*resize"),
        ([mapped % ("agent_pos", "agent_pos")], "as an image, and 'pixels' .* is numbers"),
        (["policy.cond_steps=2"], "trained with n_obs_steps=1"),
    ]:
        with pytest.raises(UserError, match=message):
            run_import(*keys)
    untrained("act", temporal_ensemble_coeff=0.01, n_action_steps=1)
    with pytest.raises(UserError, match="temporal_ensemble_coeff"):
        run_import()


def test_a_checkpoint_cannot_name_code_to_run():
    untrained("act")
    Path("trap.py").write_text("open('ran', 'w').close()")
    file = Path("model/policy_preprocessor.json")
    pipeline = json.loads(file.read_text())
    pipeline["steps"].append({"class": "trap.Step", "config": {}})
    file.write_text(json.dumps(pipeline))
    with pytest.raises(UserError, match="trust_remote_code"):
        run_import()
    assert not Path("ran").exists()
