"""LeRobot's datasets, versions 2 and 3: steps in Parquet files, and cameras in videos."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...util.errors import UserError
from ...util.imports import import_extra
from .arrow import to_numpy
from .pictures import EncodedColumn, looks_encoded
from .source import (
    ACTION_NAMES,
    Column,
    Source,
    Unreadable,
    check_size,
    reading,
    refuse_lfs_pointer,
)
from .video import Clip, VideoColumn

_FIELD = re.compile(r"\{(video_key|episode_chunk|(?:episode|chunk|file)_index)(:0?\d?d)?\}")


class _Episode(NamedTuple):
    file: Path
    rows: np.ndarray  # in that file, in the order of time
    times: np.ndarray  # seconds since the episode began


def open_lerobot(root: Path) -> Source:
    parquet = import_extra("pyarrow.parquet", "lerobot")
    with reading(root / "meta" / "info.json"):
        info = json.loads((root / "meta" / "info.json").read_bytes())
        version, features = str(info["codebase_version"]), dict(info.get("features", {}))
    if not re.match(r"v[23]\.", version):
        raise UserError(
            f"{root} is a LeRobot {version} dataset, and versions 2 and 3 are read. "
            "Convert it with LeRobot's own script."
        )
    files = sorted(file for file in root.glob("data/**/*.parquet") if file.name[0] != ".")
    found = _episodes(parquet, files, float(info.get("fps") or 30))
    if not found:
        raise UserError(f"{root / 'data'} holds no episodes in Parquet files. Download them.")
    episodes = list(found.values())

    @lru_cache(1)
    def load(file: Path, name: str) -> np.ndarray:
        with reading(file), parquet.ParquetFile(file) as table:
            if name not in table.schema_arrow.names:
                raise UserError(f"{file} lacks {name}, which other episodes have. Repair it.")
            return to_numpy(table.read([name])[name], f"{file}: {name}")

    def column(name: str, first: np.ndarray) -> Column:
        def locate(episode: int) -> tuple[Any, int]:
            file, rows, _ = episodes[episode]
            array = load(file, name)
            if array.shape[1:] != first.shape[1:]:
                raise UserError(
                    f"{file}: {name} has rows of shape {list(array.shape[1:])}, and "
                    f"{list(first.shape[1:])} in the first episode. Repair it."
                )
            return array[rows], 0

        if looks_encoded(first):
            return EncodedColumn(first[0], locate)
        return Column(first.shape[1:], first.dtype, locate)

    columns: dict[str, Column] = {}
    with reading(episodes[0].file), parquet.ParquetFile(episodes[0].file) as table:
        head = next(table.iter_batches(1))
        for name in head.schema.names:
            try:
                columns[name] = column(name, to_numpy(head[name], name))
            except UserError:
                columns[name] = Unreadable("has missing values (null or NaN)")
    for name, feature in features.items():
        if feature.get("dtype") == "video":
            columns[name] = VideoColumn(_clips(parquet, root, info, name, found))
    # Most datasets mark their observations. In the rest, all but the action may be one.
    seen = [name for name in columns if name.startswith("observation")]
    seen = seen or [name for name in columns if name not in ACTION_NAMES]
    obs = {name: columns.pop(name) for name in seen}
    lengths = np.array([len(episode.rows) for episode in episodes])
    source = Source(root, f"lerobot_{version}", lengths, obs, columns, list(found))
    counts = [len(lengths), int(lengths.sum())]
    if (declared := [info.get("total_episodes"), info.get("total_frames")]) != counts:
        source.notes.append(
            f"meta/info.json declares {declared[0]} episodes and {declared[1]} steps, and the "
            f"files hold {counts[0]} and {counts[1]}, which are used. If the dataset was not cut "
            "down on purpose, download it again."
        )
    return source


def _episodes(parquet: Any, files: list[Path], fps: float) -> dict[int, _Episode]:
    found: dict[int, _Episode] = {}
    for file in files:
        refuse_lfs_pointer(file)
        with reading(file), parquet.ParquetFile(file) as table:
            check_size(_declared_bytes(table.metadata), file)
            wanted = {"episode_index", "frame_index", "timestamp"} & {*table.schema_arrow.names}
            read, n_rows = table.read(list(wanted)), table.metadata.num_rows
        index = {name: to_numpy(read[name], f"{file}: {name}").ravel() for name in wanted}
        # Version 2 finds an episode by its file's name, which merging keeps true.
        if named := re.fullmatch(r"episode_(\d+)", file.stem):
            index["episode_index"] = np.full(n_rows, int(named[1]))
        if "episode_index" not in index:
            raise UserError(f"{file} has no episode_index column, which LeRobot's format needs.")
        order = np.lexsort([index.get("frame_index", np.arange(n_rows)), index["episode_index"]])
        numbers, firsts = np.unique(index["episode_index"][order], return_index=True)
        for number, rows in zip(numbers.tolist(), np.split(order, firsts[1:]), strict=False):
            if number in found:
                raise UserError(
                    f"Episode {number} is in both {found[number].file} and {file}. Remove one."
                )
            times = index["timestamp"][rows] if "timestamp" in index else np.arange(len(rows)) / fps
            found[number] = _Episode(file, rows, times.astype(float))
    return dict(sorted(found.items()))


def _declared_bytes(metadata: Any) -> int:
    """Of the file's largest column, which is read whole."""
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    counts = [
        sum(group.column(number).num_values for group in groups)
        for number in range(metadata.num_columns)
    ]
    return 8 * max([metadata.num_rows, *counts])


def _clips(
    parquet: Any, root: Path, info: dict[str, Any], key: str, episodes: dict[int, _Episode]
) -> list[Clip]:
    """Version 2 has a video per episode. Version 3 joins them, and lists where each begins."""
    places = {}
    names = [f"videos/{key}/{name}" for name in ("chunk_index", "file_index", "from_timestamp")]
    for file in sorted(root.glob("meta/episodes/**/[!.]*.parquet")):
        with reading(file), parquet.ParquetFile(file) as table:
            for row in table.read(["episode_index", *names]).to_pylist():
                places[row["episode_index"]] = [row.get(name) for name in names]
    template, clips = info.get("video_path") or "videos", []
    plain = _FIELD.sub(lambda field: key if field[1] == "video_key" else "0", template)
    if "{" in plain or Path(plain).is_absolute() or ".." in Path(plain).parts:
        raise UserError(
            f"{root / 'meta' / 'info.json'}: video_path={template!r} for {key!r} must be a path "
            "inside the dataset, with only LeRobot's own fields. Repair it."
        )
    for number, episode in episodes.items():
        chunk, file_number, offset = places.get(number, [None] * 3)
        if offset is None and "file_index" in template:
            # Not listed. A path that cannot exist makes it count as an episode without video.
            clips.append(Clip(root / "meta" / "episodes" / f"(episode {number})", episode.times))
            continue
        name = template.format(
            video_key=key,
            episode_index=number,
            episode_chunk=number // (info.get("chunks_size") or 1000),
            chunk_index=chunk,
            file_index=file_number,
        )
        clips.append(Clip(root / name, episode.times + (offset or 0.0)))
    return clips
