"""Scaled units and features for an imported policy, which comes with no data: from watching it act.

They serve only the correction. The imported model itself gets raw observations.
"""

import math
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...model.imported.policy import ImportedPolicy
from ...model.network.encoder import Observations
from ...util.errors import UserError
from ...util.optimizer import AdamW
from ...util.seeding import derive_seed, generator, seeded_init
from ..env.base import VectorEnv, View, finite_rows
from ..env.config import EnvConfig
from ..env.vector import make_vector_env

_N_ENVS, _MOST_ROUNDS, _MOST_STEPS = 8, 8, 1000  # a round is one episode in each environment
_ENOUGH_ROWS, _ENOUGH_ROWS_OF_IMAGES, _MOST_BYTES = 256, 1024, 2**28
_RELATIVE = (
    0.5  # an action is relative if subtracting an observation leaves this share of its spread
)
_HEADROOM = 4  # a bounded action's scale is at most this many times the range that was seen
_ENCODER_BATCHES, _ENCODER_BATCH_SIZE = 400, 32


class Watched(NamedTuple):
    """N decisions, on the CPU."""

    obs: Observations  # [N, To, ...]
    actions: Tensor  # [N, A, Da], in the task's units
    is_first: Tensor  # [N]: whether it began an episode


def open_envs(env: EnvConfig, view: View, chunk_steps: int) -> tuple[VectorEnv, int]:
    """A few environments, and their number. A lone one may be a robot, and so is never probed."""
    n_envs = min(env.n_envs, _N_ENVS)
    return make_vector_env(env, view, n_envs, chunk_steps, 1), n_envs


@torch.no_grad()
def watch(policy: ImportedPolicy, env: EnvConfig, seed: int) -> Watched:
    view, steps = View(list(policy.spaces.obs), policy.cond_steps), policy.act_steps
    noise, rng = generator(seed, "watching", policy.device), np.random.default_rng(seed)
    enough = _ENOUGH_ROWS_OF_IMAGES if policy.spaces.images else _ENOUGH_ROWS
    row_bytes = policy.cond_steps * sum(map(math.prod, policy.spaces.obs.values()))
    envs, n_envs = open_envs(env, view, steps)
    most = max(_MOST_BYTES // row_bytes // n_envs, 16)
    batches: list[Watched] = []
    with closing(envs):
        for number in range(_MOST_ROUNDS):
            ids = np.arange(n_envs)
            seeds = [derive_seed(seed, "watching", number * n_envs + i) for i in ids.tolist()]
            arrays = envs.reset(ids, seeds)
            running = finite_rows(arrays)
            for step in range(0, _MOST_STEPS, steps):
                if not len(ids := ids[running]):
                    break
                obs = {name: torch.from_numpy(x[running]) for name, x in arrays.items()}
                inputs = {name: x.to(policy.device) for name, x in obs.items()}
                actions = policy.plan(inputs, policy.draw_noise(len(ids), noise))[:, :steps].cpu()
                refuse_non_finite(actions, policy.frozen.name)
                batches.append(Watched(obs, actions, torch.full((len(ids),), step == 0)))
                if len(batches) > most:
                    del batches[rng.integers(1, len(batches))]
                chunk = envs.step(ids, actions.numpy())
                arrays, running = chunk.obs, ~(chunk.terminated | chunk.truncated | chunk.invalid())
            if len(batches) == most or sum(len(batch.actions) for batch in batches) >= enough:
                break
    if not batches:
        raise UserError(f"Every episode of {env.name} began with NaN or infinity. Fix the task.")
    seen, actions_taken, firsts = zip(*batches, strict=True)
    joined = {name: torch.cat([each[name] for each in seen]) for name in view.keys}
    return Watched(joined, torch.cat(actions_taken), torch.cat(firsts))


def refuse_non_finite(actions: Tensor, name: str) -> None:
    if not actions.isfinite().all():
        raise UserError(
            f"{name} gave actions of NaN or infinity. Check its weights, and that its "
            "normalisation does not divide by zero."
        )


def fit_scaling(policy: ImportedPolicy, watched: Watched, seed: int) -> None:
    """The policy acts as it did before."""
    obs, actions, spaces = watched.obs, watched.actions, policy.spaces
    low, high = (
        torch.tensor(bound or [default] * spaces.action_dim)
        for bound, default in ((spaces.action_low, -math.inf), (spaces.action_high, math.inf))
    )
    actions = actions.clamp(low, high)
    if not any(policy.encoder.transforms.relative):
        policy.add_transforms(_relative_actions(obs, actions, policy.encoder.state_keys))
    transforms, device = policy.encoder.transforms, policy.device
    learned = transforms.action_form.encode(actions, transforms.origin(obs)).flatten(0, 1)
    least, most = learned.aminmax(dim=0)
    centre, seen, allowed = (most + least) / 2, (most - least) / 2, (high - low) / 2
    bounded = allowed.isfinite() & (allowed > 0)
    # A timid policy uses little of its bounds, and a correction must be able to use more.
    widens = bounded & ~torch.tensor(transforms.relative)
    radius = torch.minimum(allowed, _HEADROOM * seen).where(widens, seen)
    constant = seen <= 1e-6 * centre.abs().clamp(min=1)
    radius = allowed.where(bounded, centre.abs().clamp(min=1)).where(constant, radius)
    policy.action_scaler.centre.copy_(centre)
    policy.action_scaler.radius.copy_(radius)
    policy.action_scaler.count.fill_(len(learned))
    policy.encoder.observe({name: obs[name].to(device) for name in policy.encoder.state_keys})
    if spaces.images:
        _teach_cameras(policy, obs, actions, seed)


def _relative_actions(obs: Observations, actions: Tensor, keys: list[str]) -> list[str]:
    """A transform for each action that stays near an observed number, as a joint's target does.

    Its scale is then that of a move, and not that of the whole workspace.
    """
    keys = [key for key in keys if key != "action" and not set(key) & set("[]() ")]
    if not keys or len(actions) < 2:
        return []
    state = torch.cat([obs[key][:, -1].flatten(1) for key in keys], 1)  # [N, Do]
    names = [f"{key}[{index}]" for key in keys for index in range(obs[key][0, 0].numel())]
    transforms = []
    for index, column in enumerate(actions.unbind(2)):  # [N, A]
        # A chunk's first action is the one that must be near, however far the rest goes.
        nearest = int((column[:, :1] - state).std(0).argmin())
        if (column - state[:, nearest, None]).std() < _RELATIVE * column.std():
            transforms.append(f"action[{index}] - {names[nearest]}")
    return transforms


@torch.enable_grad()
def _teach_cameras(policy: ImportedPolicy, obs: Observations, actions: Tensor, seed: int) -> None:
    """Train the image encoders to predict the policy's actions, and so to see what it uses."""
    encoder, device = policy.encoder, policy.device
    with seeded_init(seed, "camera head"):
        head = nn.Linear(encoder.n_features, actions[0].numel()).to(device)
    optimizer = AdamW([*encoder.parameters(), *head.parameters()], 1e-3, 0.0)
    shape, order = (_ENCODER_BATCHES, _ENCODER_BATCH_SIZE), torch.Generator().manual_seed(seed)
    for rows in torch.randint(len(actions), shape, generator=order):
        batch = {name: x[rows].to(device) for name, x in obs.items()}
        target = policy.to_scaled(actions[rows].to(device), batch).flatten(1)
        (head(encoder(batch)) - target).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
