"""Tasks so small that a policy's true score is known, and demonstrations of them."""

import zlib

import gymnasium
import numpy as np
from gymnasium.spaces import Box

SUCCESS_FORMS = {
    "bool": lambda won: won,
    "dict": lambda won: {"task": won},
    "list": lambda won: [won],
    "pair": lambda won: np.array([won, won]),
    "nan": lambda won: 1.0 if won else float("nan"),
    "minus": lambda won: 1 if won else -1,
    "text": str,
}


class Dock(gymnasium.Env):
    """The tutorial's puck, for 40 steps.

    `spare` adds a number that starts at 0.5 plus or minus that much. `spike` is paid once, at
    this copy's 150th step. `unstable` is the share of episodes that diverge to NaN.
    """

    action_space = Box(-1, 1, (2,), np.float32)

    def __init__(self, form="bool", spare=None, spike=None, unstable=0.0, own_seed=None):
        self.form, self.spare, self.spike, self.unstable = form, spare, spike, unstable
        self.observation_space = Box(-np.inf, np.inf, (4 + (spare is not None),), np.float32)
        self.own_rng = None if own_seed is None else np.random.default_rng(own_seed)
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offset, self.speed = (self.own_rng or self.np_random).uniform(-1, 1, 2), np.zeros(2)
        self.extra = (
            [] if self.spare is None else [0.5 + self.spare * self.np_random.uniform(-1, 1)]
        )
        self.diverges = self.np_random.random() < self.unstable
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.speed = (np.nan if self.diverges else 0.8) * self.speed + 0.03 * action
        self.offset = self.offset + self.speed
        won = bool(np.hypot(*self.offset) < 0.1 and np.hypot(*self.speed) < 0.05)
        reward = self.spike if self.spike and self.steps == 150 else -1.0
        return self.observe(), reward, won, False, {"success": SUCCESS_FORMS[self.form](won)}

    def observe(self):
        return np.float32([*self.offset, *self.speed, *self.extra])


class Aim(gymnasium.Env):
    """Play 0.8 x the observation + `bias` in the last 4 of `steps` steps. Only the last one pays.

    The chance of success is 0.5 at best, and is drawn from the seed and the actions, as in a
    chaotic contact task. With `exact` that chance itself is paid, so a true score can be measured.
    """

    observation_space = action_space = Box(-1, 1, (2,), np.float32)

    def __init__(self, steps=4, exact=False, bias=0.0, offset=0.0):
        self.steps, self.exact, self.bias, self.offset = steps, exact, bias, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = np.float32(self.np_random.uniform(-0.9, 0.9, 2))
        self.left, self.error, self.luck = self.steps, 0.0, (seed or 0) & 0xFFFFFFFF
        return self.observe(), {}

    def step(self, action):
        if self.left <= 4:
            self.error += np.square(action - 0.8 * self.target - self.bias).sum() / 4
            self.luck = zlib.crc32(action.tobytes(), self.luck)
        self.left -= 1
        if self.left:
            return self.observe(), 0.0, False, False, {"success": False}
        chance = 0.5 * np.exp(-self.error / 0.09)
        won = bool(self.luck / 2**32 < chance)
        return (
            self.observe(),
            self.offset + (chance if self.exact else won),
            True,
            False,
            {"success": won},
        )

    def observe(self):
        return self.target if self.left <= 4 else np.float32([-1, -1])


class Hold(Aim):
    """Aim, paid `scale` at best on every step, plus `offset`. It needs a time limit."""

    def __init__(self, offset=0.0, scale=1.0):
        super().__init__(offset=offset)
        self.scale = scale

    def step(self, action):
        error = np.square(action - 0.8 * self.target).sum()
        return (
            self.target,
            self.offset + self.scale * float(np.exp(-error / 0.0025)),
            False,
            False,
            {},
        )


def record_dock(path):
    """A clumsy controller's 100 episodes. Their clone succeeds about half the time."""
    env, rng, rows, lengths = Dock(), np.random.default_rng(0), [], []
    for episode in range(100):
        observation, _ = env.reset(seed=episode)
        won, first = False, len(rows)
        while not won and len(rows) - first < 40:
            action = (-0.3 * observation[:2] + rng.normal(0, 0.1, 2)).clip(-1, 1)
            rows.append((observation, action))
            observation, _, won, _, _ = env.step(action)
        lengths.append(len(rows) - first)
    states, actions = map(np.float32, zip(*rows, strict=True))
    np.savez(path, states=states, actions=actions, traj_lengths=lengths, format_version=1)


def record_aim(path):
    """Perfect play, for Aim and Hold."""
    targets = np.random.default_rng(0).uniform(-0.9, 0.9, (1000, 2)).repeat(4, 0)
    np.savez(path, states=targets, actions=0.8 * targets, traj_lengths=[4] * 1000, format_version=1)


def task(name, limit, success=True, **kwargs):
    """The overrides that name one of these."""
    keys = ["task=gym", f"env._target_={__name__}.{name}", f"env.max_episode_steps={limit}"]
    keys += [f"env.kwargs.{key}={value}" for key, value in kwargs.items()]
    return [*keys, f"env.success_key={'success' if success else 'null'}"]


# Aim's best action equals its observation, which pretrain would take for a position target.
AIM_AS_RECORDED = ["dataset.relative_actions=[]", "policy.cond_steps=1", "policy.horizon_steps=4"]
AIM_AS_RECORDED += ["train.learning_rate=1e-3"]
