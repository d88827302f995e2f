"""A run folder across interruptions: noting why a run failed, and taking it up again."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ...util.checkpoint import read_checkpoint
from ...util.console import say
from ...util.errors import RunError, UserError, first_line, out_of_memory, raise_if_out_of_memory
from .folder import RunFolder
from .job import Job
from .resume import changes, describe_changes, is_incidental

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_resumable(folder: RunFolder) -> None:
    """A run that never saved starts again. One that has lost its last.pt must not."""
    if not folder.last.exists() and (folder.result.exists() or folder.kept()):
        raise UserError(
            f"{folder.last} is missing, so that run cannot continue. Rename one of its itr_N.pt "
            "files to last.pt, or start a new run in another logdir."
        )


def finished_result(job: Job) -> dict[str, Any]:
    """The answer of a run that has nothing left to do, unless it is asked another question."""
    result = job.folder.read_result()
    limit = result.get("ended_by") or "its budget"
    changed = changes(job.folder.read_config(), job.asked)
    if asked := {name: pair for name, pair in changed.items() if not is_incidental(name)}:
        raise UserError(
            f"{job.folder.path} has finished, so {describe_changes(asked)} would do nothing. "
            f"Also raise {limit}, or start a new run in another logdir."
        )
    say(f"{job.folder.path} has finished. To go further, raise {limit}.")
    return result


def load_last(folder: RunFolder, load: Callable[[dict[str, Any]], None]) -> None:
    """Hand last.pt's content to `load`, and name the file if that does not fit."""
    content = read_checkpoint(folder.last)
    try:
        if content["run_id"] != folder.read_config().get("run_id"):
            raise ValueError("another run wrote it")
        load(content)
    except (UserError, RunError):
        raise
    except (KeyError, TypeError, ValueError, RuntimeError, MemoryError) as error:
        raise_if_out_of_memory(error, folder.last)
        raise UserError(
            f"{folder.last} is not this run's training state ({first_line(error)}). "
            "Rename one of its itr_N.pt files to last.pt, or start a new run."
        ) from error


def reopen_folder(job: Job, itr: int) -> dict[str, Any]:
    """Take the folder back to the end of `itr`, and return its new config.yaml's content."""
    record = job.folder.read_config()
    history = record.get("changes", [])
    if itr:
        say(f"Resuming after iteration {itr}.")
    if changed := changes(record, job.asked):
        say(f"Changed: {describe_changes(changed)}.")
        history.append({"after_itr": itr, **changed})
    job.folder.rewind(itr)
    kept = {**job.folder.identity(record), "changes": history}
    typed = record.get("overrides", [])  # empty if an earlier release began the run
    kept["overrides"] = typed and list(dict.fromkeys([*typed, *job.asked.overrides]))
    return job.folder.write_config({**job.config_record(), **kept})


@contextmanager
def noting_failure(folder: RunFolder, to_resume: str) -> Iterator[None]:
    """Leave an error in failure.json on its way out, and put a full disk or memory plainly."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            cause, fix = f"Cannot write to {folder.path}: {error.strerror}", "Make room there"
        elif out_of_memory(error) and not isinstance(error, RunError):
            cause = f"Ran out of memory ({first_line(error)})"
            fix = "Free some, or use smaller batches"
        else:
            folder.write_failure(error)
            raise
        full = RunError(f"{cause}. Earlier checkpoints are whole. {fix}. {to_resume}")
        folder.write_failure(full)
        raise full from None


def check_same_data(folder: RunFolder, saved: int | None, now: int, keys: str) -> None:
    """Refuse to resume on other data than the run began with. Both are checksums."""
    if saved not in (None, now):
        raise UserError(
            f"{keys} holds other data than {folder.path} began with. Resume with that "
            "data, or start a new run in another logdir."
        )
