"""What can be read of a Stable-Baselines3 zip without unpickling anything.

Its `data` is JSON. An object that JSON cannot hold is there as a pickle, which is left alone, and
beside it is each of its attributes as text. `policy.pth` is a plain state dict.
"""

import io
import json
import math
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....util.errors import UserError, first_line

WAY_OUT = "Export it to ONNX as Stable-Baselines3's manual shows, and import that file."

_ITEM = re.compile(r"'([^']+)'[,:] (\w+)\(")  # of a Dict space, as it prints
_SHAPE = re.compile(r"\(([\d, ]+)\), \w+\)")  # the end of a Box, as it prints


class Space(NamedTuple):
    shape: list[int]
    n_choices: list[int] | None = None
    low: np.ndarray | None = None
    high: np.ndarray | None = None

    @property
    def size(self) -> int:
        """Of the network's input or output."""
        return sum(self.n_choices) if self.n_choices else math.prod(self.shape)


class SB3File(NamedTuple):
    module: str  # of the policy's class
    options: dict[str, Any]  # its `policy_kwargs`; a class is there as text
    use_sde: bool
    # Whether it was trained behind a `VecNormalize`. An off-policy algorithm's file does not tell.
    normalized: bool | None
    obs: dict[str, Space]  # a lone array's key is ""
    actions: Space
    weights: dict[str, Tensor]


def is_sb3(path: Path) -> bool:
    """torch's own files are zips too."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "data" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def read_zip(path: Path) -> SB3File:
    try:
        with zipfile.ZipFile(path) as archive:
            data, stored = json.loads(archive.read("data")), io.BytesIO(archive.read("policy.pth"))
        weights = torch.load(stored, map_location="cpu", weights_only=True)
        seen, options = data["observation_space"], data.get("policy_kwargs") or {}
        original, last = data.get("_last_original_obs"), data.get("_last_obs")
        return SB3File(
            data["policy_class"]["__module__"],
            options,
            bool(options.get("use_sde", data.get("use_sde"))),
            original is not None and (None if "buffer_size" in data else original != last),
            _dict_space(seen["spaces"]) if _kind(seen) == "Dict" else {"": _space(seen)},
            _space(data["action_space"], bounds=True),
            weights,
        )
    except NotImplementedError as error:
        raise UserError(f"{path} has {error}, which cannot be imported. {WAY_OUT}") from error
    except Exception as error:  # zipfile, json and torch each have their own
        raise UserError(
            f"Cannot read {path} as a Stable-Baselines3 zip ({first_line(error)}). It is damaged, "
            "or its weights hold pickled objects, which are never loaded. Save it with model.save."
        ) from error


def class_name(text: str) -> str:
    """`<class 'a.b.C'>` -> `a.b.C`."""
    return text.removeprefix("<class '").removesuffix("'>")


def _kind(space: dict[str, Any]) -> str:
    return class_name(space[":type:"]).rpartition(".")[2]


def _space(space: dict[str, Any], bounds: bool = False) -> Space:
    kind = _kind(space)
    if kind == "Discrete":
        return Space([], [int(space["n"])])
    if kind == "MultiDiscrete":
        counts = _numbers(space["nvec"]).astype(int).tolist()
        return Space([len(counts)], counts)
    if kind != "Box":
        raise NotImplementedError(f"a {kind} space")
    shape = list(space["_shape"] if "_shape" in space else space["shape"])
    if not bounds:
        return Space(shape)
    return Space(shape, None, _numbers(space["low"]), _numbers(space["high"]))


def _dict_space(text: str) -> dict[str, Space]:
    """In the order in which the policy joins them."""
    spaces = {}
    for item in _ITEM.finditer(text):
        if item[2] == "Discrete" and (count := re.match(r"(\d+)\)", text[item.end() :])):
            spaces[item[1]] = Space([], [int(count[1])])
        elif item[2] == "Box" and (shape := _SHAPE.search(text, item.end())):
            spaces[item[1]] = Space([int(size) for size in re.findall(r"\d+", shape[1])])
        else:
            raise NotImplementedError(f"a {item[2]} space in its dict of observations")
    return spaces


def _numbers(text: str) -> np.ndarray:
    """An array as NumPy prints it."""
    return np.array([float(word) for word in re.sub(r"[\[\]]", " ", text).split()], np.float32)
