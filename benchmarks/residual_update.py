"""One update of the residual job beside one of Stable-Baselines3's TD3, on one thread.

Both have two critics and an actor of 2 x 128, batches of 256, 5-step returns, an actor step at
every second update, and a full buffer of random rows. Drawing the batch counts.
"""

import time
from collections.abc import Callable
from statistics import median

import gymnasium
import numpy as np
import torch

from policytune.agent.residual.config import ResidualTrainConfig
from policytune.agent.residual.update import ResidualUpdate
from policytune.agent.rollout.replay import ReplayBuffer
from policytune.model.network.encoder import ObservationEncoder
from policytune.model.network.settings import EncoderSettings
from policytune.model.policy.build import build_policy
from policytune.model.residual import ResidualPolicy, ResidualShape
from policytune.model.settings import Architecture
from policytune.model.spaces import Spaces
from policytune.util.imports import import_extra

SIZES = {"Hopper": (11, 3), "pick-place": (39, 4), "door": (39, 28)}  # of an observation and action
CHUNK, ROWS, EPISODE = 4, 25_000, 50  # the default budget's rows, in episodes of 200 steps
UPDATES, TURNS = 128, 9  # an iteration's, and how often the two take turns
TRAIN = ResidualTrainConfig(gamma=0.97, batch_size=256)
RNG = np.random.default_rng(0)


def ours(n_features: int, action_dim: int) -> Callable[[], object]:
    spaces = Spaces({"state": [n_features]}, [action_dim], [])
    policy = ResidualPolicy(build_policy(spaces, Architecture()), ResidualShape(8, 128, 128, 2, 0))
    assert policy.act_steps == CHUNK
    policy.bound.fill_(0.1)
    buffer, ends = ReplayBuffer(ROWS, policy.device), np.arange(1, ROWS + 1) % EPISODE == 0
    rows = {name: torch.randn(ROWS, policy.action_size) for name in ("proposal", "action")}
    rows["features"] = torch.randn(ROWS, n_features)
    buffer.add(np.zeros(ROWS, int), rows, RNG.random((ROWS, 2)), ends, ends)
    private = ObservationEncoder(spaces.select([], ""), 1, EncoderSettings())
    update = ResidualUpdate(policy, private, buffer, TRAIN, torch.Generator())
    update.fit_scales()
    return lambda: update.run(UPDATES, with_actor=True)


def theirs(n_features: int, action_dim: int) -> Callable[[], object]:
    sb3 = import_extra("stable_baselines3", "sb3")

    class Sizes(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-1, 1, (n_features,))
        action_space = gymnasium.spaces.Box(-1, 1, (CHUNK * action_dim,))

    keys = {"buffer_size": ROWS, "n_steps": TRAIN.return_steps, "device": "cpu"}
    model = sb3.TD3("MlpPolicy", Sizes(), policy_kwargs={"net_arch": [128, 128]}, **keys)
    model.set_logger(sb3.common.logger.Logger(None, []))
    buffer = model.replay_buffer
    for column in (buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards):
        column[:] = RNG.normal(size=column.shape)
    buffer.dones[EPISODE - 1 :: EPISODE], buffer.full = 1, True
    return lambda: model.train(UPDATES, TRAIN.batch_size)


def main() -> None:
    torch.set_num_threads(1)
    print("An update of residual, and of Stable-Baselines3's TD3")
    for task, sizes in SIZES.items():
        times: dict[Callable[[], object], list[float]] = {ours(*sizes): [], theirs(*sizes): []}
        for _ in range(TURNS):
            for update, seconds in times.items():
                began = time.perf_counter()
                update()
                seconds.append(time.perf_counter() - began)
        own, other = (1e3 * median(seconds) / UPDATES for seconds in times.values())
        print(f"  {task}'s sizes: {own:.2f} ms against {other:.2f} ms, or {own / other:.2f} times")


if __name__ == "__main__":
    main()
