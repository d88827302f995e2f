"""A task that makes its own `mujoco.Renderer` draws with no screen."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TASK = """
import gymnasium, numpy as np
{at_top}
class Ball(gymnasium.Env):
    metadata = {{"render_modes": ["rgb_array"]}}
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, render_mode=None):
        import mujoco
        xml = "<mujoco><worldbody><geom size='1' rgba='1 0 0 1'/></worldbody></mujoco>"
        model = mujoco.MjModel.from_xml_string(xml)
        self.data, self.renderer = mujoco.MjData(model), mujoco.Renderer(model, 24, 32)
        mujoco.mj_forward(model, self.data)

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {{}}

    def render(self):
        self.renderer.update_scene(self.data)
        return self.renderer.render()

    def close(self):
        self.renderer.close()
"""
FILM = """
from policytune.agent.env.config import EnvConfig
from policytune.agent.env.make import make_env, make_renderable_env, task_spec
cfg = EnvConfig(_target_="ball.Ball")
make_env(cfg, task_spec(cfg)).close()  # as in training, which comes first
with make_renderable_env(cfg, task_spec(cfg)) as env:
    env.reset()
    red, green, _ = env.render()[12, 16]
assert red > 100 > green
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems need no screen")
@pytest.mark.parametrize("at_top", ["import mujoco", ""])
def test_it_is_filmed_whenever_it_imports_mujoco(at_top):
    Path("ball.py").write_text(TASK.format(at_top=at_top))
    screen = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    env = {name: value for name, value in os.environ.items() if name not in screen}
    done = subprocess.run([sys.executable, "-c", FILM], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
