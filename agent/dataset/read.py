"""Finding a dataset, and choosing its reader from its content."""

from pathlib import Path

from ...util.errors import UserError
from .episodes import Episodes
from .npz import read_npz

_ZIP, _HDF5 = b"PK", b"\x89HDF"


def read_dataset(path: str | Path, normalization_path: str | None = None) -> Episodes:
    file = _find(Path(path).expanduser())
    try:
        with file.open("rb") as stream:
            start = stream.read(4)
    except OSError as error:
        raise UserError(f"Cannot open {file}: {error.strerror}.") from error
    if start.startswith(_ZIP):
        return read_npz(file, Path(normalization_path).expanduser() if normalization_path else None)
    if start != _HDF5:
        what = "is neither an npz file nor a Minari dataset" if start else "is empty"
        raise UserError(f"{file} {what}. Set dataset.path to one of those.")
    if normalization_path:
        raise UserError(f"{file} is in raw units already. Leave out normalization_path.")
    from .minari import read_minari

    return read_minari(file)


def _find(path: Path) -> Path:
    if not path.is_dir():
        return path
    own = [path / name for name in ("dataset.npz", "train.npz") if (path / name).is_file()]
    found = own[:1] or sorted(path.glob("**/main_data.hdf5"))
    if len(found) != 1:
        listed = ", ".join(str(file.parent.parent) for file in found[:5])
        raise UserError(
            f"{path} holds {len(found)} Minari datasets. Set dataset.path to one: {listed}"
            if found
            else f"{path} holds no dataset.npz, train.npz or Minari data/main_data.hdf5. "
            "Set dataset.path to the dataset itself."
        )
    return found[0]
