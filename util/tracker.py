"""Weights & Biases, kept from ever prompting, stalling or ending a run."""

import contextlib
import netrc
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from .console import warn
from .errors import first_line

_INIT_SECONDS = 20


def default_mode() -> str:
    """WANDB_MODE if set; else online for a user who is logged in; else offline."""
    return os.environ.get("WANDB_MODE") or ("online" if _logged_in() else "offline")


def _logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False


class Tracker:
    def __init__(
        self, folder: Path, config: dict[str, Any], axis: str, mode: str | None, **names: Any
    ) -> None:
        """`names` are wandb.init's project, entity, name and group."""
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        mode = mode or default_mode()
        if mode == "online" and not _logged_in():
            warn("Not logged in to wandb, so logging offline. Run `wandb login` to go online.")
            mode = "offline"
        self._run: Any = None
        self._logged_until = -1  # a killed run has logged beyond the checkpoint it resumes from
        for attempt in dict.fromkeys([mode, "offline"]):
            try:
                self._run = _start(folder, config, attempt, names)
                self._run.define_metric("*", step_metric=axis)
                if self._run.resumed:
                    self._logged_until = self._run.summary.get("itr", -1)
                return
            except Exception as error:
                warn(f"wandb could not start {attempt}: {first_line(error)}.")

    def log(self, row: dict[str, Any]) -> None:
        if row["itr"] > self._logged_until:
            self._send(lambda _: {name: value for name, value in row.items() if value is not None})

    def table(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        self._send(lambda wandb: {name: wandb.Table(list(columns), [list(row) for row in rows])})

    def video(self, name: str, path: Path) -> None:
        self._send(lambda wandb: {name: wandb.Video(str(path), format="mp4")})

    def _send(self, make: Callable[[Any], dict[str, Any]]) -> None:
        if self._run is None:
            return
        try:
            import wandb

            self._run.log(make(wandb))
        except Exception as error:
            warn(f"wandb failed ({first_line(error)}). metrics.jsonl is still being written.")
            self._give_up(error)

    def close(self, result: dict[str, Any] | None) -> None:
        """Finish the wandb run, as failed if there is no result."""
        if self._run is None:
            return
        try:
            self._run.summary.update(result or {})
            self._run.finish(exit_code=int(result is None))
        except Exception as error:
            warn(f"wandb could not finish its run: {first_line(error)}.")
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._run = None
        if isinstance(error, ConnectionError):  # its process died: let the next run start another
            import wandb

            with contextlib.suppress(Exception):
                wandb.teardown()


def _start(folder: Path, config: dict[str, Any], mode: Any, names: dict[str, Any]) -> Any:
    import wandb

    offline = mode != "online"
    settings = wandb.Settings(
        init_timeout=_INIT_SECONDS,
        console="off",
        silent=offline,
        x_disable_stats=offline,
        x_disable_meta=offline,
    )
    if not offline:  # an offline run cannot be continued, so each part gets an id of its own
        names = {**names, "id": config["run_id"], "resume": "allow", "allow_val_change": True}
    reinit: Any = "create_new" if wandb.run else "finish_previous"  # a caller's own run goes on
    return wandb.init(
        dir=folder, config=config, mode=mode, reinit=reinit, settings=settings, **names
    )
