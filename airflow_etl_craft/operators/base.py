"""What every operator does for Airflow: render, connect, run its action, report."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import jinja2
from airflow.providers.common.sql.operators.sql import BaseSQLOperator
from airflow.sdk import BaseHook, Context
from jinja2 import TemplateNotFound

from airflow_etl_craft import airflow_compat, audit
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.assets import announce
from airflow_etl_craft.audit import ActionName, TaskRun
from airflow_etl_craft.checks import Check
from airflow_etl_craft.errors import DefinitionError, LoadError, naming
from airflow_etl_craft.operators import arguments
from airflow_etl_craft.operators.arguments import RENDERED, Parameters, Reader, Shared
from airflow_etl_craft.operators.peers import Peer, Peers
from airflow_etl_craft.operators.pipeline import DagPipeline
from airflow_etl_craft.operators.sharing import ownership_of
from airflow_etl_craft.result import Result
from airflow_etl_craft.shared import SharedOptions
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables import events
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.ownership import Ownership
from airflow_etl_craft.warehouses import warehouse_for
from airflow_etl_craft.warehouses.base import Control, Warehouse

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    conn_id: str
    table: str
    dry_run: bool
    count_target: bool
    lock_timeout: float
    announce: str
    shared: SharedOptions | bool | None


class SqlActionOperator(BaseSQLOperator):
    """The base of the operators.

    :param conn_id: an Airflow connection to the warehouse. Templated.
    :param table: ``name``, ``schema.name`` or ``catalog.schema.name``, with quotes where SQL needs them.
        Templated.
    :param dry_run: run the SELECT and every check, log the writes, and change nothing. Templated.
    :param count_target: count the whole table afterwards, for ``target_rows``.
    :param lock_timeout: how long to wait for another load of the same rows.
    :param announce: when a load makes an asset event: "always", only on "changes", or "never".
    """

    action: ClassVar[ActionName]

    template_fields: Sequence[str] = (*BaseSQLOperator.template_fields, "table", "dry_run")
    template_ext: Sequence[str] = (".sql",)
    template_fields_renderers: ClassVar = {"sql": "sql", "parameters": "json", "checks": "json"}
    ui_color = "#d9ecf5"

    # Assigned by the operators that take them
    sql: str
    parameters: Parameters
    shared: Shared = None
    # Set while it runs
    _stop: threading.Event | None = None
    _lineage: OperatorLineage[Any, Any] | None = None

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        dry_run: bool | str = False,
        count_target: bool = True,
        lock_timeout: timedelta | float = timedelta(hours=1),
        announce: Literal["always", "changes", "never"] = "always",
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, **kwargs)
        self.table = table
        self.dry_run: Any = dry_run  # Any, since it hides a method of Airflow's
        self.count_target = count_target
        self.lock_timeout = lock_timeout
        self.announce = announce
        self.multiple_outputs = True  # so that task.output["inserted_rows"] works

    def options(self, read: Reader) -> object:
        """Read the arguments that belong to this operator's action."""
        return None

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        """Make this operator's action out of its rendered arguments."""
        raise NotImplementedError

    def ownership(self, peers: Peers) -> Ownership:
        return ownership_of(peers, clears=False)

    def check_arguments(self) -> None:
        """Refuse arguments that are wrong whatever the run. Each constructor ends with this."""
        read = Reader(unrendered=self.template_fields)
        with naming(self.action, self.table):
            self._common_options(read)
            if self._takes_a_select:
                self._sql_and_parameters(read)
            self.options(read)

    def _common_options(self, read: Reader) -> CommonOptions:
        return CommonOptions(
            conn_id=read.text(self.conn_id, "conn_id"),
            table=read.table(self.table, "table"),
            dry_run=read.flag(self.dry_run, "dry_run"),
            count_target=read.flag(self.count_target, "count_target"),
            lock_timeout=read.seconds(self.lock_timeout, "lock_timeout"),
            announce=read.announcement(self.announce, "announce"),
            shared=read.shared(self.shared, "shared"),
        )

    @property
    def _takes_a_select(self) -> bool:
        return self.action is not ActionName.DROP_TABLE

    def _sql_and_parameters(self, read: Reader) -> tuple[str, Parameters]:
        return read.text(self.sql, "sql"), read.parameters(self.parameters, "parameters")

    def select(self, job: Job) -> Select:
        return Select.read(*self._sql_and_parameters(RENDERED), job.db.sqlglot_dialect)

    def execute(self, context: Context) -> dict[str, Any]:
        with naming(self.action, self.table):
            common, run = self._common_options(RENDERED), _task_run(context)
            with self._connect(self._control(common, run, context["ti"])) as db:
                table = db.catalog.resolve(common.table)
                peers = Peers(self, Peer(run.task_id, run.map_index, self.action, common.shared), context, db, table)
                job = Job(
                    db,
                    common.conn_id,
                    table,
                    run,
                    self.ownership(peers),
                    self.database,
                    common.count_target,
                    announces_changes=common.announce == "changes",
                    pipeline=DagPipeline(peers),
                )
                result = self.build(job, context, peers).execute()
                self.report(job, result, context)
        self.log.info("%s", result)
        return result.as_dict()

    def _connect(self, control: Control) -> AbstractContextManager[Warehouse]:
        warehouse = warehouse_for(BaseHook.get_connection(str(self.conn_id)).conn_type, self.database)
        return warehouse.connect(self.get_db_hook(), control)

    def _has_news(self, job: Job, result: Result) -> bool:
        """Tell whether the load changed rows, in this try or in one that died before Airflow could announce it."""
        try:
            owes_event = events.is_owed(job)
        except LoadError:
            return True

        def settle(_: Context) -> None:
            with self._connect(Control(self.log)) as db:
                events.settle(replace(job, db=db))

        if owes_event:  # a new list: the DAG's task keeps its own
            self.on_success_callback = [*self.on_success_callback, settle]
        return owes_event or result.changed_rows

    def report(self, job: Job, result: Result, context: Context) -> None:
        """Tell the rest of Airflow what was done. The load has landed, so nothing here may fail it."""
        try:
            if self.action in (ActionName.SETUP_TABLE, ActionName.DROP_TABLE):
                self.outlets = [] if result.dry_run else self.outlets
            else:
                is_silent = result.dry_run or (job.announces_changes and not self._has_news(job, result))
                announce(self, job, result, context["outlet_events"], is_silent=is_silent)
        except ValueError as error:
            self.log.warning("Airflow refuses this table's asset, so the load is not announced: %s", error)
        try:
            if airflow_compat.openlineage_is_on():
                from airflow_etl_craft.lineage import lineage_of

                self._lineage = lineage_of(job, self.select(job) if self._takes_a_select else None, result)
        except Exception as error:
            self.log.warning("Lineage could not be gathered: %s", error)

    def get_openlineage_facets_on_start(self) -> OperatorLineage[Any, Any]:
        from airflow.providers.openlineage.extractors import OperatorLineage

        return OperatorLineage()

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> OperatorLineage[Any, Any]:
        return self._lineage or self.get_openlineage_facets_on_start()

    def on_kill(self) -> None:
        self._stop_signal().set()

    def _stop_signal(self) -> threading.Event:
        # Made late, because Airflow copies operators and an Event cannot be copied.
        self._stop = self._stop or threading.Event()
        return self._stop

    def _control(self, common: CommonOptions, run: TaskRun, ti: Any) -> Control:
        def still_running() -> bool:
            index = run.map_index if run.map_index >= 0 else None
            found = ti.get_task_states(run.dag_id, map_index=index, task_ids=[run.task_id], run_ids=[run.run_id])
            return all(state == "running" for state in found.get(run.run_id, {}).values())

        return Control(self.log, common.dry_run, common.lock_timeout, self._stop_signal(), still_running)

    @classmethod
    def get_hook(cls, conn_id: str, hook_params: dict[str, Any] | None = None) -> BaseHook:
        # A copy, or the connection's secrets would be written into a field that the UI shows.
        return super().get_hook(conn_id, dict(hook_params or {}))

    def resolve_template_files(self) -> None:
        """Leave the file until the task runs; Airflow's version would take a table named lake.sql for one."""

    def render_template(
        self,
        content: Any,
        context: Context,
        jinja_env: jinja2.Environment | None = None,
        seen_oids: set[int] | None = None,
    ) -> Any:
        if id(content) in (seen_oids or ()):
            return content
        jinja_env = jinja_env or self.get_template_env()
        if isinstance(content, SharedOptions):
            # Into a new object, since several tasks may hold this one.
            rendered = self.render_template(content.serialize(), context, jinja_env, seen_oids)
            with naming(self.action, self.table):
                return arguments.shared(rendered)
        if isinstance(content, Check):
            return replace(content, condition=self.render_template(content.condition, context, jinja_env, seen_oids))
        if content is vars(self).get("sql") and arguments.is_sql_file(content):
            return self.render_file(self.sql, context, jinja_env)
        if isinstance(content, str):
            return airflow_compat.render(self, jinja_env.from_string(content), with_run_key(context))
        return super().render_template(content, context, jinja_env, seen_oids)

    def render_file(self, name: str, context: Context, jinja_env: jinja2.Environment | None = None) -> Any:
        template = self._load_file(name, jinja_env or self.get_template_env())
        return airflow_compat.render(self, template, with_run_key(context))

    def _load_file(self, name: str, jinja_env: jinja2.Environment) -> jinja2.Template:
        with naming(self.action, self.table):
            try:
                return jinja_env.get_template(name)
            except TemplateNotFound:
                raise DefinitionError(
                    f"there is no file {name!r}. Give its path from the DAG's folder or template_searchpath."
                ) from None
            except UnicodeDecodeError as error:
                raise DefinitionError(f"{name!r} is not UTF-8 ({error.reason}). Save it as UTF-8.") from None


SELECT_FIELDS = (*SqlActionOperator.template_fields, "sql", "parameters")


def with_run_key(context: Context) -> Any:
    run = context.get("dag_run")
    return {"run_key": audit.run_key(run.dag_id, run.run_id), **context} if run else context


def _task_run(context: Context) -> TaskRun:
    ti, run = context["ti"], context["dag_run"]
    map_index = -1 if ti.map_index is None else ti.map_index
    starts, ends = run.data_interval_start, run.data_interval_end
    data_time = audit.data_time(run.run_after, run.logical_date, ends - starts if starts and ends else timedelta())
    return TaskRun(ti.dag_id, ti.task_id, context["run_id"], data_time, map_index, run.logical_date)
