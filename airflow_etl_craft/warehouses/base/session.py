"""The one place that sends statements: it logs them, times them, and stops them."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from airflow_etl_craft.errors import LoadError, rows_of
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.warehouses.base.driver import Control, Driver, Reply
from airflow_etl_craft.warehouses.base.writes import Statement

HEARTBEAT_SECONDS = 30.0
_POLL_SECONDS = 0.1
_CANCEL_PATIENCE_SECONDS = 20.0


class Session:
    """Sends statements from a second thread.

    Drivers block in C, where Python runs no signal handler. Waiting here instead lets a timeout or a
    kill cancel the statement at once.
    """

    def __init__(self, driver: Driver, control: Control) -> None:
        self.driver = driver
        self.control = control
        self.log = control.log
        self.comment = ""  # opens every statement, so that they can be found on the server
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="etl-craft")

    def open(self) -> None:
        self._translating(Statement("Connect", ""), lambda: self.driver.connect(self.control))

    def close(self) -> None:
        self._worker.shutdown(wait=False)
        with suppress(self.driver.error):  # type: ignore[arg-type]
            self.driver.close()

    def ask(self, sql: str, step: str = "Talk to the warehouse", select: Select | None = None) -> Sequence[Any]:
        """Run housekeeping, which only a debug log shows, and return its rows."""
        return self.run(Statement(step, sql, select, quiet=True)).rows

    def step(self, step: str, sql: str, select: Select | None = None) -> Reply:
        """Run a step that the task's log shows."""
        return self.run(Statement(step, sql, select))

    def run(self, statement: Statement) -> Reply:
        if statement.quiet:
            self.log.debug("%s", statement.text)
            return self.send(statement)
        self.show(statement.step, statement)
        started = time.monotonic()
        reply = self.send(statement)
        rows = "done" if reply.count is None else rows_of(reply.count)
        self.log.info("%s: %s in %.2f s", statement.step, rows, time.monotonic() - started)
        return reply

    def tidy(self, sql: str) -> None:
        """Clean up, even after a stop. A failure here must not hide the load's own outcome."""
        try:
            self.send(Statement("Clean up", sql), stoppable=False)
        except LoadError as error:
            self.log.debug("%s", error)

    def show(self, title: str, statement: Statement) -> None:
        self.log.info("::group::%s", title)
        self.log.info("%s", statement.text)
        self.log.info("::endgroup::")

    def send(self, statement: Statement, *, stoppable: bool = True) -> Reply:
        if stoppable:
            self.control.raise_if_stopped()
        sql, parameters = statement.bound(percent_signs_bind=self.driver.binds_with_percent)
        running = self._worker.submit(self.driver.send, self.comment + sql, parameters)
        try:
            self._await(statement.step, running, stoppable)
        except BaseException:
            self._cancel(running)
            raise
        return self._translating(statement, running.result)

    def _await(self, step: str, running: Future[Reply], stoppable: bool) -> None:
        started = reported = time.monotonic()
        while wait([running], _POLL_SECONDS).not_done:
            if stoppable:
                self.control.raise_if_stopped()
            if time.monotonic() - reported >= HEARTBEAT_SECONDS:
                reported = time.monotonic()
                self.log.info("%s: still running after %.0f s", step, reported - started)

    def _cancel(self, running: Future[Reply]) -> None:
        # A cancel that reaches the server before its statement does is lost, so repeat it.
        deadline = time.monotonic() + _CANCEL_PATIENCE_SECONDS
        while not running.done() and time.monotonic() < deadline:
            with suppress(Exception):
                self.driver.cancel()
            wait([running], 5 * _POLL_SECONDS)

    def _translating[T](self, statement: Statement, call: Callable[[], T]) -> T:
        try:
            return call()
        except self.driver.error as error:
            failure = self.driver.classify(error)
        # Raised out here, so that the driver's error, which may hold data, is in no traceback.
        if isinstance(failure, LoadError):
            raise failure
        hidden = [statement.select and statement.select.parameters, self.driver.hook.connection.password]
        refusal = failure.as_error(statement.step, statement.text, hidden)
        raise statement.explain(refusal) if statement.explain else refusal
