"""Reading a user's config files as people write them.

Hydra sees a `# @package` header only on a file's first lines, and without one would put a task
under `task`, where our keys are under `env`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from ..util.errors import UserError

_HEADER = re.compile(r"^\W*#\s*@package[ \t]+([\w.]+)", re.MULTILINE)


class FileConfigSource(file_config_source.FileConfigSource):
    """It has its parent's name, since Hydra refuses two names for one scheme."""

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._file(config_path)
        with file.open("rb") as stream:  # YAML's reader knows UTF-8 and UTF-16 by their marks
            config = OmegaConf.load(stream)
        header = _HEADER.search(file.read_bytes().replace(b"\0", b"").decode("ascii", "ignore"))
        package = header[1] if header else None
        if config_path.lstrip("/").startswith("task/"):
            if not (isinstance(config, DictConfig) and config):
                raise UserError(f"{file} holds no task. Write lines such as `name: Hopper-v5`.")
            package = package or ("_global_" if "env" in config else "env")
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path).is_file()

    def _file(self, config_path: str) -> Path:
        stem = re.sub(r"\.ya?ml$", "", config_path)
        usual, short = (Path(self.path, stem + suffix) for suffix in (".yaml", ".yml"))
        return short if short.is_file() and not usual.is_file() else usual


@contextmanager
def reading_our_way() -> Iterator[None]:
    """Only for a while, since the program may be a Hydra application with files of its own."""
    sources = SourcesRegistry.instance().types
    usual = sources.get("file", file_config_source.FileConfigSource)
    sources["file"] = FileConfigSource
    try:
        yield
    finally:
        sources["file"] = usual
