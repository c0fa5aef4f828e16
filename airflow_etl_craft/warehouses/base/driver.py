"""One connection, and the means to steer it."""

import logging
import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from airflow_etl_craft.errors import LoadError, StoppedError
from airflow_etl_craft.warehouses.base.failures import Failure


@dataclass(frozen=True)
class Reply:
    rows: Sequence[Sequence[Any]] = ()
    count: int | None = None  # rows written
    description: Sequence[Sequence[Any]] = ()


@dataclass(frozen=True)
class Control:
    """How the caller watches and steers a load."""

    log: logging.Logger | Any = field(default_factory=lambda: logging.getLogger("airflow_etl_craft"))
    dry_run: bool = False
    lock_timeout: float = 3600.0
    stop: threading.Event = field(default_factory=threading.Event)
    still_wanted: Callable[[], bool] = lambda: True  # asked once more just before anything commits

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise StoppedError("the task was stopped, so its statement was cancelled. Clear the task to run it again.")

    def back_off(self, attempt: int, longest: float) -> None:
        """Pause for a growing, random time, so that rivals fall out of step."""
        self.stop.wait(random.uniform(0.5, 1) * min(longest, 0.05 * 2 ** min(attempt, 20)))
        self.raise_if_stopped()

    def log_wait(self, what: str, holder: str) -> None:
        self.log.info("Waiting for the lock on %s, held by %s", what, holder)


class Driver(ABC):
    """One connection, opened through an Airflow hook."""

    error: ClassVar[type[Exception] | tuple[type[Exception], ...]]  # what the client library raises
    binds_with_percent: ClassVar[bool] = False

    def __init__(self, hook: Any) -> None:
        self.hook = hook
        self.connection: Any = None

    def connect(self, control: Control) -> None:
        """Open the connection."""
        self.connection = self.hook.get_conn()

    @abstractmethod
    def send(self, sql: str, parameters: Any) -> Reply:
        """Run one statement to its end."""

    @abstractmethod
    def cancel(self) -> None:
        """Stop the statement that another thread is running."""

    @abstractmethod
    def classify(self, error: Exception) -> LoadError | Failure:
        """Recognise a lost race or a lock timeout among the driver's errors, and describe any other."""

    def close(self) -> None:
        """Close the connection, if it was opened."""
        if self.connection is not None:
            self.connection.close()
