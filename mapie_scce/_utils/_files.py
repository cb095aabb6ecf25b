"""Write a file whole, and wait for one that another process holds."""

import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import tenacity

from ._types import FilePath

# Seconds for SQLite's own wait, during which Python cannot hear Ctrl-C.
SQLITE_TIMEOUT = 0.5
Result = TypeVar("Result")


def write_whole(path: FilePath, contents: bytes) -> None:
    """Replace a file. If that fails, as on a full disk, the old one is left as it was."""
    target = Path(path)
    if target.exists() and not target.is_file():  # a device or a pipe is not replaced
        target.write_bytes(contents)
        return
    target = target.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        draft.write_bytes(contents)
        draft.replace(target)
    except OSError as error:
        # Name the user's path in the error, and not the temporary file.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def when_unlocked(action: Callable[[], Result], seconds: float) -> Result:
    """Repeat an action on an SQLite file while it is locked, for at most so long."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_message(match=".*database is locked"),
        stop=tenacity.stop_after_delay(seconds),
        wait=tenacity.wait_fixed(0.01),
        reraise=True,
    )(action)
