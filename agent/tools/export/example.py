"""Runs the policy in this folder with only onnxruntime and numpy.

Copy the folder to your robot, and drive it like this:

    from example import Policy

    policy = Policy()
    policy.reset()  # at the start of each episode
    while running:
        robot.send(policy.act(robot.observe()))
"""

import json
import os
from collections import deque
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnxruntime

FOLDER = Path(__file__).parent


class Policy:
    def __init__(self, seed: int | None = None) -> None:
        self.about = json.loads((FOLDER / "policy.json").read_text(encoding="utf-8"))
        self.session = onnxruntime.InferenceSession(FOLDER / self.about["file"])
        self.observed = [port for port in self.about["inputs"] if "key" in port]
        self.rng = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Start an episode: forget the history and the rest of the chunk."""
        self.history: deque[dict[str, np.ndarray]] = deque(maxlen=self.about["cond_steps"])
        self.chunk: deque[np.ndarray] = deque()

    def act(self, observation: Any) -> Any:
        """The next action for one observation: an array, or a dict by key. Call it every step."""
        self.history.append({port["name"]: read(observation, port) for port in self.observed})
        while len(self.history) < self.about["cond_steps"]:  # a new episode repeats its first
            self.history.append(self.history[-1])
        if not self.chunk:
            self.chunk.extend(self.plan()[: self.about["act_steps"]])
        return self.chunk.popleft().reshape(self.about["action_shape"])[()]

    def plan(self) -> np.ndarray:
        """A chunk of actions [Ta, Da] for the history."""
        inputs = {}
        for port in self.about["inputs"]:
            if "key" in port:
                value = np.stack([step[port["name"]] for step in self.history])
            else:  # the noise, new for each chunk
                value = self.rng.standard_normal(port["shape"][1:], np.float32)
            inputs[port["name"]] = value[None]  # a batch of one
        return self.session.run(None, inputs)[0][0]


def read(observation: Any, port: dict[str, Any]) -> np.ndarray:
    """A checked copy of one key, since a driver may reuse its buffer."""
    key, shape, dtype = port["key"], port["shape"][2:], port["dtype"]
    if isinstance(observation, dict):
        for part in [key] if key in observation else key.split("/"):
            observation = observation[part]
    value = np.atleast_1d(observation)
    if list(value.shape) != shape or (dtype == "uint8" and value.dtype != dtype):
        raise ValueError(f"{key} must be {dtype} {shape}, not {value.dtype} {list(value.shape)}.")
    if not np.isfinite(value).all():
        raise ValueError(f"{key} holds NaN or infinity.")
    return value.astype(dtype)


if __name__ == "__main__":
    policy, file = Policy(), FOLDER / "observation.npz"
    if file.exists():
        saved = np.load(file)
        first = {port["key"]: saved[port["name"]] for port in policy.observed}
        print(f"The first action for the observation in {file.name}:")
        print(policy.act(first))
    else:
        names = ", ".join(port["name"] for port in policy.observed)
        print(f"The policy loads. To try it, save one observation in {file}, as: {names}")
