"""Every policy and network, through the jobs a user runs."""

import gymnasium
import numpy as np
import pytest
import torch
import yaml

import policytune
from examples import obstacle
from policytune.agent.policies.deploy import LoadedPolicy
from policytune.agent.policies.policy_file import read_policy
from policytune.model.network.vision import SmallCNN, random_shift
from policytune.model.policy.base import Picks
from policytune.util.stopwatch import Stopwatch

from .helpers import (
    CUT,
    OBSTACLE,
    ROOT,
    SHORT,
    SMALL,
    cli,
    finetuner,
    metrics,
    random_policy,
    weights,
)

# With a group for each channel, GroupNorm would see two numbers, and magnify rounding 300 times.
UNET = ["network=unet", "network.channels=[8,16]", "network.n_groups=2"]
NETWORKS = {"mlp": ["network.width=32"], "unet": UNET}
DENOISERS = {
    "ddpm": ["policy=diffusion", "policy.denoising_steps=6", "policy.ft_denoising_steps=3"],
    "ddim": ["policy=diffusion", "policy.ddim_steps=4", "policy.cond_steps=2"],
    "x0": ["policy=diffusion", "policy.predict=x0", "policy.denoising_steps=4"],
    "flow1": ["policy=flow", "policy.flow_steps=1"],
    "flow4-learned": ["policy=flow", "policy.learn_noise=true", "policy.act_steps=3"],
}
DIRECT = {
    **{
        c: ["policy=gaussian", f"policy.covariance={c}"]
        for c in ("learned", "fixed", "state", "full")
    },
    "bounded": ["policy=bounded_gaussian", "policy.learn_noise=true", "policy.act_steps=2"],
    "gmm": ["policy=gmm", "policy.act_steps=2"],
    "categorical": ["policy=categorical"],
}
PAIRS = [(policy, network) for policy in DENOISERS for network in NETWORKS]
PAIRS += [(policy, "mlp") for policy in DIRECT]
DIALS = ["task=gym", "env.name=tests.toy_envs:Dials-v0"]
PIXELS = [
    "task=gym",
    "env.name=examples.obstacle:ObstaclePixels-v0",
    "critic.obs_keys=[state]",
    CUT,
]


@pytest.fixture(scope="module")
def dials(tmp_path_factory):
    """A MultiDiscrete teacher trained from scratch, and its demonstrations."""
    folder = tmp_path_factory.mktemp("dials")
    keys = [*DIALS, *SMALL, "train.n_train_itr=10", "train.n_steps=32", "train.gamma=0"]
    result = policytune.run("ppo", [*keys, f"logdir={folder / 'teacher'}"])
    keys = [f"checkpoint={folder / 'teacher'}", "n_episodes=30", f"logdir={folder / 'demos'}"]
    policytune.run("collect", keys)
    return result, folder / "demos"


@pytest.fixture(scope="module")
def pixel_demos(tmp_path_factory):
    path = tmp_path_factory.mktemp("pixels") / "demos.npz"
    obstacle.record(path, pixels=True, n_episodes=6)
    return path


def play(policy, env_id, seed, steps=1000):
    """One episode through the public API: its actions and observations."""
    env, actions, seen = gymnasium.make(env_id), [], []
    observation, _ = env.reset(seed=seed)
    policy.reset()
    for _ in range(steps):
        actions.append(policy.act(observation))
        assert env.action_space.contains(actions[-1])
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        seen.append(observation)
        if terminated or truncated:
            break
    return np.array(actions), seen


def check_finetuning(*overrides):
    """Fine-tune ./base: the first ratio is 1, weights move, and the saved policy acts the same."""
    agent = finetuner("base", "logdir=tuned", *overrides)
    before = weights(agent.policy)
    agent.run()
    assert max(row["first_ratio_error"] for row in metrics("tuned")) < 1e-3
    assert not torch.equal(weights(agent.policy), before)
    live, loaded = LoadedPolicy(agent.policy, 0), policytune.load_policy("tuned/checkpoint/last.pt")
    env_id = agent.cfg.env.name
    np.testing.assert_array_equal(play(live, env_id, 0, 10)[0], play(loaded, env_id, 0, 10)[0])
    return agent


@pytest.mark.parametrize(("policy", "network"), PAIRS)
def test_pretrain_finetune_save_and_load(policy, network, demos, dials):
    task, data = (DIALS, dials[1]) if policy == "categorical" else ([*OBSTACLE, CUT], demos)
    keys = [*task, *SMALL, *{**DENOISERS, **DIRECT}[policy], *NETWORKS[network]]
    policytune.run("pretrain", [*keys, f"dataset.path={data}", "logdir=base", "train.n_epochs=1"])
    check_finetuning(*([] if policy == "gmm" else ["objective=clip_kl"]))


def test_a_multi_discrete_task_is_learned_from_scratch_and_by_imitation(dials):
    result, data = dials
    assert result["base"]["return"] < 5 and result["final"]["return"] == 10
    keys = [*DIALS, *SMALL, "policy=categorical", "network.width=32", "train.n_batches=200"]
    assert policytune.run("pretrain", [*keys, f"dataset.path={data}"])["final"]["return"] == 10


def test_cartpole_is_learned_from_scratch():
    result = policytune.run("ppo", ["task=cartpole", *SMALL, "train.n_train_itr=10"])
    assert result["final"]["return"] > 300


@pytest.mark.parametrize("policy", [name for name in DIRECT if name != "categorical"])
@pytest.mark.slow
def test_continuous_heads_learn_from_scratch(policy):
    task = ["task=gym", "env.name=InvertedPendulum-v5", "env.max_episode_steps=60"]
    keys = [key for key in DIRECT[policy] if "act_steps" not in key]
    result = policytune.run("ppo", [*task, *SMALL, *keys, "train.n_train_itr=6"])
    assert result["base"]["return"] < 35 and result["final"]["return"] > 55


@pytest.mark.parametrize("policy", ["diffusion", "flow", "gmm"])
@pytest.mark.slow
def test_both_ways_round_the_obstacle_are_kept_and_ppo_improves_them(policy, demos):
    keys = [*OBSTACLE, *SMALL, f"policy={policy}", "network.width=64", "train.n_batches=2500"]
    policytune.run(
        "pretrain", [*keys, f"dataset.path={demos}", "logdir=base", "train.val_freq=999"]
    )
    loaded, sides = policytune.load_policy("base"), []
    for _ in range(40):  # from one and the same start
        path = np.array(play(loaded, "Obstacle-v0", seed=0)[1])
        if path[-1, 1] > 0.6:
            sides.append(np.sign(path[np.abs(path[:, 1]).argmin(), 0]))
    assert sides.count(-1) >= 8 and sides.count(1) >= 8

    keys = ["env.n_envs=32", "train.n_steps=20", "train.n_train_itr=20", "train.actor_lr=1e-4"]
    result = finetuner("base", *keys, "n_episodes=64", "train.val_episodes=32").run()
    assert result["final"]["return_ci"][0] > result["base"]["return_ci"][1]


def test_the_entropy_bonus_raises_the_entropy():
    keys = ["task=gym", "env.name=Pendulum-v1", *SHORT]
    for logdir, weight in (("without", 0), ("with", 1)):
        policytune.run("ppo", [*keys, f"logdir={logdir}", f"train.ent_coef={weight}"])
    assert metrics("with")[-1]["entropy"] > metrics("without")[-1]["entropy"] + 0.003


@pytest.mark.parametrize("freeze", [True, False])
def test_pixels(pixel_demos, freeze):
    keys = [*PIXELS, *SMALL, *DENOISERS["ddpm"], "network.width=32", "train.n_epochs=1"]
    policytune.run("pretrain", [*keys, f"dataset.path={pixel_demos}", "logdir=base"])
    overrides = ["critic.obs_keys=[state]", f"encoder.freeze={freeze}"]
    agent = check_finetuning(*overrides, "train.use_bc_loss=true")
    pretrained = weights(read_policy("base").encoder)
    assert torch.equal(weights(agent.policy.encoder), pretrained) == freeze
    assert torch.equal(weights(agent.policy.base_encoder), pretrained)
    assert list(agent.policy.spaces.obs) == ["image"] and agent.critic.private.state_keys == [
        "state"
    ]

    agent, frames = finetuner("base", *overrides), []
    with agent.resources:
        agent.start()
        agent.policy.encoder.cameras[0].register_forward_hook(lambda _, x, y: frames.append(len(y)))
        rollout = agent.collector.collect(5, Stopwatch(), agent.keeps_images)
    assert sum(frames) == 5 * 4  # once per action, and not once per denoising step
    assert "image" not in rollout.obs if freeze else rollout.obs["image"].dtype == torch.uint8


def test_two_cameras_of_either_layout(tmp_path):
    rng = np.random.default_rng(0)
    cameras = {"wrist": (3, 12, 16), "front": (20, 20, 1)}
    data = {
        f"obs/{k}": rng.integers(256, size=(20, *s), dtype=np.uint8) for k, s in cameras.items()
    }
    np.savez("two.npz", actions=rng.random((20, 2)), traj_lengths=[10, 10], **data)
    keys = ["dataset.path=two.npz", "logdir=base", "train.n_epochs=1", "policy.cond_steps=2"]
    policytune.run("pretrain", [*keys, *SMALL, "network.width=32"])
    assert [type(camera) for camera in read_policy("base").encoder.cameras] == [SmallCNN] * 2
    obs = {name: data[f"obs/{name}"][:6].reshape(3, 2, *shape) for name, shape in cameras.items()}
    obs["wrist"] = obs["wrist"].transpose(0, 1, 3, 4, 2)  # datasets are read channels last
    policy, noise = policytune.load_policy("base"), np.zeros((3, 21, 4, 2))
    for name in cameras:
        assert (policy.plan(obs, noise) != policy.plan({**obs, name: 0 * obs[name]}, noise)).any()
    with pytest.raises(policytune.UserError, match="same batch size"):
        policy.plan({**obs, "wrist": obs["wrist"][:2]})


def test_random_shift_moves_a_rows_frames_together():
    images = torch.zeros(200, 2, 9, 9, 3, dtype=torch.uint8)
    images[:, :, 4, 4] = 255
    shifted = random_shift(images, 2, torch.Generator().manual_seed(0))
    assert torch.equal(shifted[:, 0], shifted[:, 1])
    places = shifted[:, 0, :, :, 0].nonzero()[:, 1:]
    assert len(places) == 200
    assert set(map(tuple, places.tolist())) == {(y, x) for y in range(2, 7) for x in range(2, 7)}


@pytest.mark.parametrize("family", ["resnet", "vit"])
def test_a_pretrained_encoder_travels_inside_the_checkpoint(pixel_demos, tmp_path, family):
    transformers = pytest.importorskip("transformers")
    sizes = {
        "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
        "vit": {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 8},
    }
    config = transformers.AutoConfig.for_model(family, **sizes[family])
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "vision")
    keys = [*PIXELS, *SMALL, "policy=gaussian", "network.width=32", "encoder.name=vision"]
    policytune.run(
        "pretrain", [*keys, f"dataset.path={pixel_demos}", "logdir=base", "train.n_epochs=1"]
    )
    (tmp_path / "vision").rename(tmp_path / "gone")
    check_finetuning("encoder.freeze=false")


def test_the_documented_example_of_adding_a_policy(demos):
    page = (ROOT / "docs" / "extending.md").read_text()
    assert (ROOT / "examples" / "cfg" / "policy" / "laplace.yaml").read_text() in page
    keys = [f"--config-dir={ROOT / 'examples' / 'cfg'}", "policy=laplace", "network.width=32"]
    keys += [*OBSTACLE, *SMALL, f"dataset.path={demos}", "logdir=base", "train.n_epochs=10"]
    done = cli("--config-name=pretrain", *keys)
    assert done.returncode == 0, done.stderr
    assert metrics("base")[-1]["val_loss"] < metrics("base")[0]["val_loss"]
    assert check_finetuning("train.ent_coef=0.01").policy.settings.start_scale == 0.3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("policy", ["ddpm", "flow4-learned", "full", "gmm"])
def test_on_a_gpu_sampling_never_waits_and_the_rollout_stays_there(policy, demos):
    keys = [*OBSTACLE, *SMALL, *{**DENOISERS, **DIRECT}[policy], "device=cuda", "logdir=base"]
    policytune.run("pretrain", [*keys, f"dataset.path={demos}", "train.n_epochs=1"])
    agent = finetuner("base", "device=cuda", "logdir=tuned")
    agent.run()
    assert max(row["first_ratio_error"] for row in metrics("tuned")) < 1e-3
    obs = {"state": torch.zeros(4, 1, 2, device="cuda")}
    noise = agent.policy.draw_noise(4, agent.generator)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert agent.policy.explore(obs, noise).trace.is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("policy", [*DENOISERS, *DIRECT])
def test_sampling_and_scoring_never_read_a_tensor_back(policy):
    """Meta tensors have no values, so any step that would wait for a GPU fails on them."""
    keys = dict(key.split("=") for key in {**DENOISERS, **DIRECT}[policy])
    kind, choices = keys.pop("policy"), [2, 3] if policy == "categorical" else None
    settings = {name.removeprefix("policy."): yaml.safe_load(text) for name, text in keys.items()}
    built = random_policy(kind, choices, **settings).to("meta")
    shape = (4, built.settings.cond_steps, 5)
    obs, noise = (
        torch.empty(shape, device="meta"),
        torch.empty(4, *built.noise_shape, device="meta"),
    )
    sample = built.explore({"state": obs}, noise)
    picks = Picks(*torch.zeros(2, 4, dtype=torch.long, device="meta"))
    assert built.evaluate_actions(sample.features, sample.trace, picks).log_prob.is_meta
