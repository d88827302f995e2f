"""RGB frames from a simulator, on a machine that may have no screen."""

import functools
import importlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium
import numpy as np

from ...util.errors import UserError
from .observations import checked_image

_PACKAGES = {"egl": "libegl1 libgl1-mesa-dri", "osmesa": "libosmesa6"}
_PROBE = (
    "import mujoco; model = mujoco.MjModel.from_xml_string('<mujoco/>'); "
    "renderer = mujoco.Renderer(model, 8, 8); renderer.render(); renderer.close()"
)
# Where MuJoCo reads MUJOCO_GL, once, as it is imported. Later versions have moved it.
_GL_MODULES = ("mujoco.rendering.classic.gl_context", "mujoco.gl_context")


def choose_gl() -> None:
    """Set MUJOCO_GL to a way of drawing that works here, unless the user has chosen one."""
    if sys.platform != "linux":
        return
    asked = os.environ.get("MUJOCO_GL")
    backends = [asked] if asked else [*_PACKAGES, *(["glfw"] if os.environ.get("DISPLAY") else [])]
    backend = next(filter(_works, backends), None)
    if backend is None:
        packages = _PACKAGES.get(asked or "osmesa")
        fixes = [f"run: apt-get install {packages}"] if packages else []
        fixes += ["unset MUJOCO_GL to let policytune choose"] if asked else []
        raise UserError(
            f"MuJoCo cannot draw here with MUJOCO_GL={' or '.join(backends)}. "
            f"To fix it, {', or '.join(fixes)}."
        )
    os.environ["MUJOCO_GL"] = backend
    for name in _GL_MODULES:
        if not asked and name in sys.modules:
            importlib.reload(sys.modules[name])


@functools.cache
def _works(backend: str) -> bool:
    """Tried in another process: OpenGL can be loaded only once, and may crash when it fails."""
    env = {**os.environ, "MUJOCO_GL": backend}
    probe = subprocess.run([sys.executable, "-c", _PROBE], env=env, capture_output=True)
    return probe.returncode == 0


def prepare(renderer: Any) -> None:
    """Call before gymnasium's `MujocoRenderer` draws: it assumes it is its process's only one."""
    if renderer.viewer is None:
        choose_gl()
    else:
        renderer.viewer.make_context_current()


@contextmanager
def own_renderer(entry_point: Any) -> Iterator[None]:
    """Make an environment in here, and a `mujoco.Renderer` of its own needs no screen.

    The choice must come first: once a renderer has failed, the next one aborts the process.
    """
    module = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
    if not module.startswith(("gymnasium.", "gymnasium_robotics.", "policytune.")):
        if "mujoco" in sys.modules:
            _choose_gl_if_no_screen()
        elif _BeforeMujoco not in sys.meta_path:
            sys.meta_path.insert(0, _BeforeMujoco)
    with _explaining_gl():
        yield


class _BeforeMujoco:
    """An import finder that finds nothing. Only a task that imports MuJoCo pays for the probe."""

    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> None:
        if name == "mujoco":
            _choose_gl_if_no_screen()


def _choose_gl_if_no_screen() -> None:
    if sys.platform != "linux" or os.environ.get("MUJOCO_GL"):
        return
    if (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")) and _works("glfw"):
        os.environ["MUJOCO_GL"] = "glfw"  # MuJoCo's default, which workers then need not try
        return
    with suppress(UserError):  # the task may never draw
        choose_gl()


@contextmanager
def _explaining_gl() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__name__ == "FatalError" and re.search("OpenGL|gladLoadGL", str(error)):
            choose_gl()  # says what to install
        raise


class Renderable(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.metadata = {**env.metadata, "render_fps": env.metadata.get("render_fps") or 20}

    def render(self) -> Any:
        return render_frame(self.env)


def render_frame(env: gymnasium.Env[Any, Any]) -> np.ndarray:
    """[H, W, 3] uint8, from an environment that has been reset."""
    if renderer := getattr(env.unwrapped, "mujoco_renderer", None):
        prepare(renderer)
    name = env.spec.id if env.spec else type(env.unwrapped).__name__
    try:
        with _explaining_gl():
            frame: Any = env.render()
    except NotImplementedError:
        frame = None
    except gymnasium.error.DependencyNotInstalled as error:
        raise UserError(f"{name} cannot draw: {error}") from error
    if np.ndim(frame) != 3:
        raise UserError(
            f"{name} draws no images. Give it a render() that returns an RGB array [H, W, 3]."
        )
    return checked_image(np.asarray(frame)[..., :3], "render")
