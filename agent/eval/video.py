"""Filming evaluation episodes."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import gymnasium
import numpy as np

from ...model.actor import Actor
from ...util.atomic import atomic_write
from ...util.errors import UserError
from ...util.imports import import_extra
from ..env.base import Arrays, Chunk, Options
from ..env.config import EnvConfig
from ..env.make import make_renderable_env, task_spec
from . import caption
from .evaluate import Evaluator
from .score import format_return

# Drawing is slow without a GPU, so a faster simulator shows only every nth step.
_MOST_FPS = 30
_OUTCOME_SECONDS = 1  # for which an episode's last frame stays, with its outcome


def check_filming(cfg: EnvConfig) -> None:
    """Refuse, before any work is done, what `record_video` would fail on after it."""
    if cfg.name is None:
        raise UserError("n_videos needs a task to film. Add task=NAME, or set n_videos=0.")
    import_extra("av", "video")
    try:
        with closing(make_renderable_env(cfg, task_spec(cfg))) as env:
            env.reset(seed=0)
            env.render()
    except UserError as error:
        raise UserError(f"{error} Or set n_videos=0.") from error


def record_video(
    path: Path,
    cfg: EnvConfig,
    actor: Actor,
    seed: int,
    n_episodes: int,
    stream: str = "report",
    seeds: list[int] | None = None,
    options: Options = None,
) -> None:
    """An mp4, at real speed, of the first episodes of `stream`, one after another."""
    with atomic_write(path) as file, closing(_Film(file)) as film:

        def filmed(*task: Any) -> gymnasium.Env[Any, Any]:
            return _Camera(make_renderable_env(*task), film)

        with closing(Evaluator(cfg, actor, seed, 1, alone_in=filmed)) as evaluator:
            returns, successes = np.zeros(n_episodes), np.zeros(n_episodes, bool)

            def step(ids: np.ndarray, episodes: np.ndarray, _: Arrays, actions: Any) -> Chunk:
                number = film.episode = int(episodes[0])
                chunk = evaluator.envs.step(ids, actions)
                returns[number] += chunk.score[0]
                successes[number] |= chunk.success[0]
                if chunk.invalid()[0]:
                    film.end_episode("lost to a simulator fault", False)
                elif chunk.terminated[0] or chunk.truncated[0]:
                    success = bool(successes[number]) if cfg.success_key else None
                    film.end_episode(_outcome(returns[number], success), success)
                return chunk

            evaluator.run(actor, stream, n_episodes, step, seeds=seeds, options=options)


def _outcome(total: float, success: bool | None) -> str:
    text = f"return {format_return(total)}"
    return text if success is None else f"{'success' if success else 'failure'}, {text}"


class _Film:
    """Encodes frames as they come, so that memory does not grow with the video."""

    def __init__(self, file: BinaryIO) -> None:
        self._av = import_extra("av", "video")
        self._container, self._stream = self._av.open(file, "w", format="mp4"), None
        self.episode = 0  # numbered as in episodes.csv

    def add(self, frame: np.ndarray, fps: float) -> None:
        self._last = frame, fps
        self._encode(caption.add_caption(frame, f"Episode {self.episode}"), fps)

    def end_episode(self, outcome: str, success: bool | None) -> None:
        frame, fps = self._last
        colour = {None: caption.PLAIN, True: caption.SUCCESS, False: caption.FAILURE}[success]
        frame = caption.add_caption(frame, f"Episode {self.episode}: {outcome}", colour)
        for _ in range(math.ceil(_OUTCOME_SECONDS * fps)):
            self._encode(frame, fps)
        self.episode += 1

    def _encode(self, frame: np.ndarray, fps: float) -> None:
        height, width, _ = frame.shape
        frame = np.pad(frame, [(0, height % 2), (0, width % 2), (0, 0)], "edge")  # for yuv420p
        stream: Any = self._stream
        if stream is None:
            rate, options = Fraction(fps).limit_denominator(1000), {"preset": "veryfast"}
            stream = self._stream = self._container.add_stream("h264", rate, options)
            stream.height, stream.width, stream.pix_fmt = *frame.shape[:2], "yuv420p"
        self._container.mux(stream.encode(self._av.VideoFrame.from_ndarray(frame, "rgb24")))

    def close(self) -> None:
        with self._container:
            if self._stream is not None:
                self._container.mux(self._stream.encode())


class _Camera(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], film: _Film) -> None:
        super().__init__(env)
        self._film, self._steps = film, 0
        self._stride = math.ceil(env.metadata["render_fps"] / _MOST_FPS)

    def reset(self, **arguments: Any) -> Any:
        first, self._steps = self.env.reset(**arguments), 0
        self._shoot()
        return first

    def step(self, action: Any) -> Any:
        outcome = _, _, terminated, truncated, _ = self.env.step(action)
        self._steps += 1
        if terminated or truncated or self._steps % self._stride == 0:
            self._shoot()
        return outcome

    def _shoot(self) -> None:
        with _video_view(self.env):
            frame = np.asarray(self.env.render())
        self._film.add(frame, self.metadata["render_fps"] / self._stride)


@contextmanager
def _video_view(env: gymnasium.Env[Any, Any]) -> Iterator[None]:
    """Set up MuJoCo for one frame, and then put it back, since the policy may see images too.

    gymnasium's default camera stands still while a robot runs out of view. Shadows and
    reflections take 70% of a frame's time without a GPU.
    """
    if (renderer := getattr(env.unwrapped, "mujoco_renderer", None)) is None:
        yield
        return
    import mujoco

    if renderer.viewer is None:
        env.render()  # opens it
    flags, camera = renderer.viewer.scn.flags, renderer.camera_id
    saved = flags.copy()
    flags[mujoco.mjtRndFlag.mjRND_SHADOW] = flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = 0
    if camera == -1:  # the default, which is also what a model with no such camera gives
        renderer.camera_id = mujoco.mj_name2id(renderer.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
    try:
        yield
    finally:
        flags[:], renderer.camera_id = saved, camera
