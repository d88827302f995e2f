"""A line of text below a video's frame."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

BAR_HEIGHT = 28
PLAIN, SUCCESS, FAILURE = "#202020", "#1B6E35", "#A3241B"

_LEAST_WIDTH = 320  # that a caption needs


def add_caption(frame: np.ndarray, text: str, colour: str = PLAIN) -> np.ndarray:
    """[H, W, 3] -> [zoom H + BAR_HEIGHT, zoom W, 3]. A small frame is enlarged to fit the text."""
    if (zoom := -(-_LEAST_WIDTH // frame.shape[1])) > 1:
        frame = frame.repeat(zoom, 0).repeat(zoom, 1)
    bar = Image.new("RGB", (frame.shape[1], BAR_HEIGHT), colour)
    ImageDraw.Draw(bar).text((6, BAR_HEIGHT / 2), text, "white", _font(), anchor="lm")
    return np.vstack([frame, np.asarray(bar)])


@cache
def _font() -> Any:
    """matplotlib's, since a server may have no fonts of its own."""
    import matplotlib  # late, since most runs film nothing

    return ImageFont.truetype(str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")), 14)
