"""The one place that sends statements: it logs them, times them, and stops them."""

from __future__ import annotations

import logging
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from airflow_etl_craft.errors import LoadError, StoppedError, rows_of
from airflow_etl_craft.failures import Failure
from airflow_etl_craft.sqltext import Select

# Stands for the user's SELECT in a statement until it is sent. No other SQL can hold a NUL.
USER_SELECT = "\0select\0"
HEARTBEAT_SECONDS = 30.0
_POLL_SECONDS = 0.1
_CANCEL_PATIENCE_SECONDS = 20.0

T = TypeVar("T")


@dataclass(frozen=True)
class Reply:
    rows: Sequence[Sequence[Any]] = ()
    count: int | None = None  # rows written
    description: Sequence[Sequence[Any]] = ()


class Driver(ABC):
    """One connection, opened through an Airflow hook."""

    error: ClassVar[type[Exception] | tuple[type[Exception], ...]]
    binds_with_percent: ClassVar[bool] = False

    def __init__(self, hook: Any) -> None:
        self.hook = hook
        self.connection: Any = None

    def connect(self, control: Control) -> None:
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
        if self.connection is not None:
            self.connection.close()


@dataclass
class Control:
    """How the caller watches and steers a session."""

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


class Session:
    """Sends statements from a second thread.

    Drivers block in C, where Python runs no signal handler. Waiting here instead lets a timeout or a
    kill cancel the statement at once.
    """

    def __init__(self, driver: Driver, control: Control) -> None:
        self.driver = driver
        self.control = control
        self.log = control.log
        self.select: Select | None = None
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="etl-craft")

    def open(self) -> None:
        self._translating("Connect", "", lambda: self.driver.connect(self.control))

    def close(self) -> None:
        self._worker.shutdown(wait=False)
        with suppress(self.driver.error):  # type: ignore[arg-type]
            self.driver.close()

    def quiet(self, sql: str, step: str = "Talk to the warehouse") -> Reply:
        """Run housekeeping, which only a debug log shows."""
        self.log.debug("%s", sql.replace(USER_SELECT, "..."))
        return self._send(step, sql, stoppable=True)

    def step(self, step: str, sql: str) -> Reply:
        """Run a step that reads, or that writes only to scratch."""
        self._log_sql(step, sql)
        started = time.monotonic()
        reply = self._send(step, sql, stoppable=True)
        rows = "done" if reply.count is None else rows_of(reply.count)
        self.log.info("%s: %s in %.2f s", step, rows, time.monotonic() - started)
        return reply

    def write(self, step: str, sql: str) -> int | None:
        """Run a step that changes the user's tables, and return its row count. A dry run only logs it."""
        if self.control.dry_run:
            self._log_sql(f"{step} (dry run: not sent)", sql)
            return None
        return self.step(step, sql).count

    def publish(self, step: str, sql: str) -> int | None:
        """Run a write that cannot be taken back, unless the task has been stopped meanwhile."""
        if not self.control.still_wanted():
            self.control.stop.set()
        return self.write(step, sql)

    def tidy(self, sql: str) -> None:
        """Clean up, even after a stop. A failure here must not hide the load's own outcome."""
        try:
            self._send("Clean up", sql, stoppable=False)
        except LoadError as error:
            self.log.debug("%s", error)

    def _log_sql(self, step: str, sql: str) -> None:
        self.log.info("::group::%s", step)
        self.log.info("%s", sql.replace(USER_SELECT, self.select.text) if self.select else sql)
        self.log.info("::endgroup::")

    def _bind(self, sql: str) -> tuple[str, Any]:
        if self.select is None or USER_SELECT not in sql:
            return sql, None
        parameters = self.select.parameters or None
        if parameters and self.driver.binds_with_percent:
            sql = sql.replace("%", "%%")
        return sql.replace(USER_SELECT, self.select.text), parameters

    def _send(self, step: str, sql: str, *, stoppable: bool) -> Reply:
        if stoppable:
            self.control.raise_if_stopped()
        running = self._worker.submit(self.driver.send, *self._bind(sql))
        try:
            self._await(step, running, stoppable)
        except BaseException:
            self._cancel(running)
            raise
        return self._translating(step, sql, running.result)

    def _await(self, step: str, running: Future[Reply], stoppable: bool) -> None:
        started = reported = time.monotonic()
        while wait([running], _POLL_SECONDS).not_done:
            if stoppable:
                self.control.raise_if_stopped()
            if time.monotonic() - reported >= HEARTBEAT_SECONDS:
                reported = time.monotonic()
                self.log.info("%s: still running after %.0f s", step, reported - started)

    def _cancel(self, running: Future[Reply]) -> None:
        # A cancel that overtakes its statement is lost, so repeat it.
        deadline = time.monotonic() + _CANCEL_PATIENCE_SECONDS
        while not running.done() and time.monotonic() < deadline:
            with suppress(Exception):
                self.driver.cancel()
            wait([running], 5 * _POLL_SECONDS)

    def _translating(self, step: str, sql: str, call: Callable[[], T]) -> T:
        try:
            return call()
        except self.driver.error as error:
            failure = self.driver.classify(error)
        # Raised out here, so that the driver's error, which may hold data, is in no traceback.
        if isinstance(failure, LoadError):
            raise failure
        password = getattr(self.driver.hook.connection, "password", None)
        if self.select and USER_SELECT in sql:
            raise failure.as_error(step, sql.replace(USER_SELECT, self.select.text), [self.select.parameters, password])
        raise failure.as_error(step, sql, password)
