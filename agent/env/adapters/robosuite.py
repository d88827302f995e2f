"""robosuite, with the keys and the upright pictures that robomimic's datasets have."""

import functools
import logging
import os
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer
from gymnasium.spaces import Box, Dict

from ....util.errors import UserError, suggest
from ....util.imports import import_extra
from ..render import prepare
from ..start import Start

# Importing it overwrites MUJOCO_GL, and advises on parts that we do not use.
_gl = os.environ.get("MUJOCO_GL")
logging.getLogger("robosuite_logs").disabled = True
_library = import_extra("robosuite", "robosuite")
_controllers = import_extra(
    "robosuite.controllers.composite.composite_controller_factory", "robosuite"
)
os.environ.pop("MUJOCO_GL", None)
os.environ.update({"MUJOCO_GL": _gl} if _gl else {})

# We draw, end and reset episodes ourselves. The seed fixes what is built once, as Lift's cube.
_FIXED = {
    "has_renderer": False,
    "has_offscreen_renderer": False,
    "use_camera_obs": False,
    "ignore_done": True,
    "hard_reset": False,
    "seed": 0,
}
_VIDEO_SIZE = 320


class Robosuite(gymnasium.Env[Any, Any]):
    """Takes the arguments of `robosuite.make`."""

    def __init__(
        self, env_name: str, robots: Any = "Panda", render_mode: str | None = None, **kwargs: Any
    ) -> None:
        if env_name not in (known := _library.ALL_ENVIRONMENTS):
            raise UserError(f"robosuite has no task {env_name!r}. {suggest(str(env_name), known)}")
        self.render_mode, robots = render_mode, _listed(robots)
        if controllers := kwargs.get("controller_configs"):
            kwargs["controller_configs"] = _for_today(controllers, robots)
        self._make = functools.partial(_library.make, env_name, robots, **{**kwargs, **_FIXED})
        self._env = self._make()
        self._renderers: dict[tuple[str, int, int], MujocoRenderer] = {}
        names = _listed(kwargs.get("camera_names", "agentview"))
        heights, widths = (
            np.broadcast_to(kwargs.get(side, 256), len(names)).tolist()
            for side in ("camera_heights", "camera_widths")
        )
        self.cameras = {
            f"{name}_image": functools.partial(self._draw, name, height, width)
            for name, height, width in zip(names, heights, widths, strict=True)
            if kwargs.get("use_camera_obs")
        }
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": self._env.control_freq}
        low, high = np.array(self._env.action_spec, np.float32)
        self.action_space = Box(low, high)
        first = self._observe(self._env.reset())
        shapes = {name: np.shape(value) for name, value in first.items()}
        self.observation_space = Dict(
            [(name, Box(-np.inf, np.inf, shape, np.float64)) for name, shape in shapes.items()]
        )

    def _observe(self, raw: dict[str, Any]) -> dict[str, Any]:
        named = {"object" if name == "object-state" else name: raw[name] for name in raw}
        return {**named, "states": self._env.sim.get_state().flatten()}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:  # in place, since the samplers that place objects hold it too
            self._env.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        return self._observe(self._env.reset()), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        raw, reward, _, _ = self._env.step(action)
        success = bool(self._env._check_success())
        return self._observe(raw), float(reward), False, False, {"success": success}

    def set_start(self, start: Start) -> dict[str, Any] | None:
        state = start.get("state")
        if state is None or len(state) != len(self._env.sim.get_state().flatten()):
            return None
        if str(xml := start.get("model_file", "")).lstrip().startswith("<"):
            self._forget_renderers()
            try:
                self._env.reset_from_xml_string(xml)  # it holds this episode's object sizes
            except Exception:  # a model from another version fails in many ways; ours is near
                self._env = self._make()
                self._env.reset()
        self._env.sim.set_state_from_flattened(np.asarray(state, np.float64))
        self._env.sim.forward()
        return self._observe(self._env._get_observations(force_update=True))

    def _draw(self, camera: str, height: int, width: int) -> np.ndarray:
        if (view := (camera, height, width)) not in self._renderers:
            sim = self._env.sim
            if camera not in (known := sim.model.camera_names):
                raise UserError(f"robosuite has no camera {camera!r}. {suggest(camera, known)}")
            model, buffer = sim.model._model, sim.model.vis.global_
            buffer.offwidth, buffer.offheight = width, height
            self._renderers[view] = renderer = MujocoRenderer(
                model, sim.data._data, None, width, height, 10_000, camera_name=camera
            )
            prepare(renderer)
            renderer._get_viewer("rgb_array").vopt.geomgroup[0] = 0  # the collision shapes
        prepare(self._renderers[view])
        return np.asarray(self._renderers[view].render("rgb_array"))

    def render(self) -> Any:
        return self._draw("frontview", _VIDEO_SIZE, _VIDEO_SIZE)

    def _forget_renderers(self) -> None:
        while self._renderers:
            self._renderers.popitem()[1].close()

    def close(self) -> None:
        self._forget_renderers()
        self._env.close()


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _for_today(controllers: Any, robots: list[str]) -> list[Any]:
    """Before 1.5, a config described one arm. Now it describes a whole robot."""
    given = controllers if isinstance(controllers, list) else [controllers] * len(robots)
    converted = []
    for config, robot in zip(given, robots, strict=True):
        if "control_delta" in config:
            config = {"input_type": "delta" if config["control_delta"] else "absolute", **config}
        if _controllers.is_part_controller_config(config):
            config = {"input_ref_frame": "world", **config}  # 1.5's default is the robot's base
        arms = ["right", "left"] if robot == "Baxter" else ["right"]
        converted.append(_controllers.refactor_composite_controller_config(config, robot, arms))
    return converted
