"""Minari's datasets: an HDF5 group per episode, or an Arrow or Parquet file per episode."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...util.errors import UserError
from ...util.imports import import_extra
from .arrow import to_numpy
from .groups import grouped_source, hdf5_groups, numbered
from .source import Source, reading


def open_minari_hdf5(file: Any, episodes: dict[int, str], path: Path) -> Source:
    source = hdf5_groups(path, "minari", file, episodes, "observations")
    source.obs = {name.replace("_index_", ""): seen for name, seen in source.obs.items()}  # tuples
    labels = list(episodes.values())
    source.start = lambda episode: _reset_arguments(file[labels[episode]].attrs)
    return _described(source, {**file.attrs, **_metadata(path.parent)})


def open_minari_tables(folder: Path) -> Source:
    """Each episode's folder has one table, whose last row holds only the final observation."""
    formats = import_extra("pyarrow.dataset", "lerobot")
    metadata = _metadata(folder)
    episodes = numbered(each.name for each in folder.iterdir() if each.name.isdecimal())
    if not episodes:
        raise UserError(f"{folder} holds no episodes. Record some, or choose another dataset.")

    @lru_cache(1)
    def table(label: str) -> Any:
        kind = "parquet" if any((folder / label).glob("*.parquet")) else "arrow"
        files = sorted(map(str, (folder / label).glob(f"*.{kind}")))
        if not files:
            raise UserError(f"{folder / label} has lost its {kind} file. Copy the dataset again.")
        with reading(folder / label):
            found = formats.dataset(files, format=kind).to_table()
        while (flat := found.flatten()).schema != found.schema:  # a level of nesting at a time
            found = flat
        return found

    shapes = _shapes(json.loads(metadata["observation_space"]), "observations")
    stored_as = {name.replace("/", "."): name for name in shapes}
    columns = {
        stored_as.get(name, name.replace(".", "/")): name
        for name in table(next(iter(episodes.values()))).column_names
    }

    def get(label: str, name: str) -> Any:
        if columns[name] not in table(label).column_names:
            return None
        array = to_numpy(table(label)[columns[name]][:-1], f"{folder / label}: {name}")
        flattened = name in shapes and array.dtype.kind != "O"
        return array.reshape(len(array), *shapes[name]) if flattened else array

    source = grouped_source(folder, "minari", episodes, get, list(columns), "observations")
    labels = list(episodes.values())
    source.start = lambda episode: _reset_arguments(_metadata(folder / labels[episode]))
    return _described(source, metadata)


def _metadata(folder: Path) -> dict[str, Any]:
    file = folder / "metadata.json"
    with reading(file):
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def _shapes(space: dict[str, Any], name: str) -> dict[str, list[int]]:
    """Tables store each step's array flat. The space's description has its shape."""
    if "subspaces" not in space:
        return {name: space.get("shape", [-1])}
    parts = space["subspaces"]
    items = parts.items() if isinstance(parts, dict) else enumerate(parts)
    return {k: v for key, part in items for k, v in _shapes(part, f"{name}/{key}").items()}


def _described(source: Source, metadata: dict[str, Any]) -> Source:
    source.discrete = "Discrete" in str(metadata.get("action_space"))
    if isinstance(spec := metadata.get("env_spec"), str) and spec.startswith("{"):
        source.env_name = json.loads(spec).get("id")
    return source


def _reset_arguments(attributes: Mapping[str, Any]) -> dict[str, Any]:
    start: dict[str, Any] = {}
    if isinstance(seed := attributes.get("seed"), int | np.integer):
        start["seed"] = int(seed)
    for name, value in attributes.items():
        *parents, last = name.split("/")
        if name.split("/")[0] == "options":
            branch = start
            for parent in parents:
                branch = branch.setdefault(parent, {})
            branch[last] = value
    return start
