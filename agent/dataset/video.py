"""A camera whose frames are in video files."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...util.errors import UserError
from ...util.imports import import_extra
from .source import Column, Size, Span, is_lfs_pointer, reading


class Clip(NamedTuple):
    file: Path
    times: np.ndarray  # each step's moment in the file, in seconds


class VideoColumn(Column):
    encoded = True

    def __init__(self, clips: list[Clip]) -> None:
        self.clips, self.dtype = clips, np.dtype(np.uint8)
        files = {clip.file for clip in clips}
        self._present = {file for file in files if file.is_file() and not is_lfs_pointer(file)}

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        """The video's own, whatever the metadata declares."""
        file = min(self._present)
        with reading(file), _open(file) as video:
            return (video.streams.video[0].height, video.streams.video[0].width, 3)

    def unusable(self, episodes: list[int]) -> str | None:
        files = [self.clips[episode].file for episode in episodes]
        if absent := [file for file in files if file not in self._present]:
            share = f"{len(absent)} of {len(episodes)} episodes"
            return f"has no video for {share}, such as {absent[0]}"
        return None

    def blocks(self, spans: Iterable[Span], size: Size | None = None) -> Iterator[np.ndarray]:
        height, width = size or self.shape[:2]
        for span in spans:
            file, times = self.clips[span.episode]
            with reading(file), _open(file) as video:
                scaler = import_extra("av.video.reformatter", "lerobot").VideoReformatter()
                for frame in _frames_at(video, times[span.start : span.stop], file):
                    small = scaler.reformat(frame, width, height, "rgb24", interpolation="AREA")
                    yield small.to_ndarray()[None]


def _open(file: Path) -> Any:
    # A playlist in a video's place must not make FFmpeg fetch anything.
    options = {"protocol_whitelist": "file"}
    return import_extra("av", "lerobot").open(str(file.absolute()), options=options)


def _frames_at(video: Any, times: np.ndarray, file: Path) -> Iterator[Any]:
    """The frame nearest to each of the ascending times."""
    stream = video.streams.video[0]
    stream.thread_type = "AUTO"
    half_frame = 0.5 / float(stream.guessed_rate or stream.average_rate or 30)
    origin = float((stream.start_time or 0) * stream.time_base)
    video.seek(int((origin + times[0]) / stream.time_base), stream=stream)
    frames, frame = video.decode(stream), None
    for time in times:
        while frame is None or frame.time - origin < time - half_frame:
            if (frame := next(frames, None)) is None:
                raise UserError(
                    f"{file} ends before {time:.2f} s, where its episode still has steps. It is "
                    "truncated: copy it again, or leave that episode out with dataset.episodes."
                )
        yield frame
