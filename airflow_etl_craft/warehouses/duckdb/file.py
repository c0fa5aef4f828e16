"""Opening a DuckDB file safely while other processes open and close it.

DuckDB reads the file's header before it takes its lock, and not again. A process that opens the file just as
another closes it works from the old header, and its next checkpoint undoes the other's commits or ruins the file.
"""

import fcntl
import os
import time
from contextlib import suppress

_SECOND = 10**9
_CLOCK_TICK = _SECOND // 100  # the coarsest that Linux stamps files by
_WHOLE_SECONDS_TICK = 2 * _SECOND  # on file systems that keep no fractions


class FileLock:
    """Keeps loads apart from before one opens the database until after it has closed it.

    The lock is on a file beside the database, because closing any descriptor of the database itself would drop
    DuckDB's own lock.
    """

    def __init__(self, database: str) -> None:
        self._descriptor = os.open(f"{database}.etl-craft.lock", os.O_RDWR | os.O_CREAT, 0o666)
        self._held = False
        # Whoever may write the database must be able to lock it. Only the lock file's owner can arrange that.
        with suppress(OSError):
            os.fchmod(self._descriptor, os.stat(database).st_mode & 0o666)

    def take(self) -> str | None:
        """Take the lock, or say who has it."""
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return f"another load (PID {os.pread(self._descriptor, 10, 0).decode().strip()})"
        self._held = True
        os.pwrite(self._descriptor, f"{os.getpid():<10}".encode(), 0)
        return None

    def close(self) -> None:
        if self._held:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a forked child may have the descriptor too
        os.close(self._descriptor)


def version_of(path: str) -> tuple[int, ...] | None:
    """Return something that changes with every write to a file, without opening it."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_ino, status.st_size


def settled_version_of(path: str) -> tuple[int, ...] | None:
    """As `version_of`, but wait until the clock has moved on, so that the next write gets another time."""
    if version := version_of(path):
        written = version[0]
        tick = _CLOCK_TICK if written % _SECOND else _WHOLE_SECONDS_TICK
        time.sleep(max(0, min(tick, written + tick - time.time_ns())) / _SECOND)
    return version
