"""The suite's tasks. Each is described, and given budgets, but no setting is typed."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Task:
    about: str
    keys: list[str]
    finetune_steps: int
    residual_steps: int
    # The returns that count as 0 and 1: about those of random actions and of an expert.
    # Without them, the score is the success rate.
    span: tuple[float, float] | None = None
    # demos.sh records it if it is missing. None is public data, whose path the user gives.
    dataset: str | None = "runs/demos/{name}/dataset.npz"
    set_aside: bool = False  # no default was chosen with it in view

    @property
    def measure(self) -> str:
        return "return" if self.span else "success"

    def normalised(self, score: float) -> float:
        low, high = self.span or (0, 1)
        return (score - low) / (high - low)


def _gym(name: str, *keys: str) -> list[str]:
    return ["task=gym", f"env.name={name}", *keys]


def _metaworld(name: str, *keys: str) -> list[str]:
    return ["task=metaworld_sparse", f"env.kwargs.task={name}", "dataset.episodes=2", *keys]


_DOOR = _gym("gymnasium_robotics:AdroitHandDoor-v1", "env.success_key=success")
# The observation is the recipe's: the hand, the way to the object, and its way to the goal.
_PICK_PLACE = _metaworld(
    "pick-place-v3",
    "env.transforms=['state[0:4]','state[4:7] - state[0:3]','state[36:39] - state[4:7]']",
)
_CAMERAS = [f"--config-dir={ROOT / 'examples' / 'cfg'}", "task=two_cameras", "dataset.episodes=30"]
_SHIPPED = str(ROOT / "cfg" / "data" / "hopper.npz")

# The spans of Hopper, Walker2d and HalfCheetah are D4RL's.
TASKS = {
    "hopper": Task("dense", _gym("Hopper-v5"), 2_000_000, 100_000, (-20, 3234), _SHIPPED),
    "walker2d": Task("dense", _gym("Walker2d-v5"), 3_400_000, 100_000, (2, 4592)),
    "halfcheetah": Task("dense", _gym("HalfCheetah-v5"), 4_000_000, 100_000, (-280, 12135)),
    "swimmer": Task("dense", _gym("Swimmer-v5"), 500_000, 100_000, (0, 360)),
    "pendulum": Task("unstable", _gym("InvertedDoublePendulum-v5"), 500_000, 25_000, (50, 9360)),
    "door": Task("human data", _DOOR, 800_000, 60_000, dataset=None),
    "pusht": Task("human data", ["task=pusht"], 300_000, 300_000, dataset=None),
    "pick_place": Task("sparse, scripted data", _PICK_PLACE, 800_000, 100_000),
    "two_cameras": Task(
        "images, scripted data", _CAMERAS, 100_000, 20_000, dataset="runs/demos/{name}"
    ),
    "reacher": Task("dense", _gym("Reacher-v5"), 150_000, 30_000, (-43, -4), set_aside=True),
    "swing_up": Task("dense", _gym("Pendulum-v1"), 200_000, 30_000, (-1230, -150), set_aside=True),
    "window_open": Task(
        "sparse, scripted data", _metaworld("window-open-v3"), 100_000, 20_000, set_aside=True
    ),
}
