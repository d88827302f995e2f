"""Whether the recorded actions, played again, lead through the recorded states."""

import numpy as np

from ...dataset.episodes import Episodes
from .states import States
from .trials import Pair

# Only the first steps that move are judged: later, contacts magnify even a rounding error.
JUDGED_STEPS = 25
EXACT, MOST_ERROR = 0.02, 0.3
RECORDED_LATE = (
    "Each observation was recorded after its action: the replay follows the data only if the "
    "actions are moved one step earlier. Pair each action with the observation before it."
)


def judged(pair: Pair) -> np.ndarray:
    """Among the pair's states: the one before the data first moves, and those after each move."""
    moving = pair.moving[:JUDGED_STEPS]
    return np.r_[moving[:1], moving + 1] if len(moving) else np.zeros(1, int)


def replay_error(states: States, pairs: list[Pair]) -> float:
    """The simulator's distance from the data, as a share of how far the data itself moved."""
    shares = []
    for pair in pairs:
        data, simulator = (x[judged(pair)] / states.scale for x in (pair.data, pair.simulator))
        if pair.moving[:1].any():  # how the scene settled before that is not the actions' doing
            simulator = simulator - simulator[0] + data[0]
        error, motion = (
            np.linalg.norm(x, axis=1).mean() for x in (simulator - data, data - data[0])
        )
        shares.append(error / (motion + 0.05))
    return float(np.median(shares))


def describe_drift(states: States, pairs: list[Pair], error: float) -> str:
    gaps = np.concatenate([np.abs(p.simulator - p.data)[judged(p)] for p in pairs])
    worst = int((gaps.mean(0) / states.scale).argmax())
    return (
        f"Replaying the actions does not follow the recorded states: within {JUDGED_STEPS} moving "
        f"steps the simulator is off by {error:.0%} of the distance moved, most in "
        f"{states.name([worst])}. "
        "See replay.png. Check that this is the right task, with the data's settings and version, "
        "and the actions' order, units and rate, and whether they are absolute or deltas."
    )


def check_timing(states: States, error: float, late: list[Pair]) -> list[str]:
    """`late` were replayed without each episode's first action."""
    if not late or replay_error(states, late) > min(0.2 * error, MOST_ERROR):
        return []
    return [RECORDED_LATE]


def check_rewards(states: States, episodes: Episodes, pairs: list[Pair]) -> list[str]:
    """Tasks that share a robot may differ in nothing else."""
    if episodes.rewards is None:
        return []
    task = np.concatenate([pair.rewards[pair.moving[:JUDGED_STEPS]] for pair in pairs])
    rows = [states.firsts[p.episode] + p.moving[:JUDGED_STEPS] for p in pairs]
    data = episodes.rewards[np.concatenate(rows)]
    usual = np.abs(episodes.rewards).mean()
    if not usual or not len(task) or np.median(np.abs(task - data)) < 0.3 * usual:
        return []
    return [
        f"The replayed steps earn {task.mean():.3g} each, and earned {data.mean():.3g} in the "
        "data. Unless you changed the reward on purpose, check that this is the right task."
    ]
