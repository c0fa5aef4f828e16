"""What every operator does for Airflow: render, connect, run its action, report."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from airflow.providers.common.sql.operators.sql import BaseSQLOperator
from airflow.sdk import BaseHook
from jinja2 import TemplateNotFound

from airflow_etl_craft.actions.base import Action, Job
from airflow_etl_craft.actions.source import Source
from airflow_etl_craft.assets import announce
from airflow_etl_craft.audit import ActionName, TaskRun
from airflow_etl_craft.dialects import dialect_for
from airflow_etl_craft.dialects.base import Dialect
from airflow_etl_craft.errors import DefinitionError, naming
from airflow_etl_craft.operators import arguments
from airflow_etl_craft.operators.arguments import Parameters, Shared
from airflow_etl_craft.operators.peers import Peers
from airflow_etl_craft.operators.sharing import ownership_of
from airflow_etl_craft.ownership import Ownership
from airflow_etl_craft.result import Result
from airflow_etl_craft.session import Control
from airflow_etl_craft.shared import SharedOptions
from airflow_etl_craft.sqltext import Condition, Select

if TYPE_CHECKING:
    import jinja2
    from airflow.providers.openlineage.extractors import OperatorLineage
    from airflow.sdk import Context


class SqlActionOperator(BaseSQLOperator):
    """The base of the eight operators.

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

    table: str
    # Set by the operators that take them
    sql: str
    parameters: Parameters
    shared: Shared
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
        self.multiple_outputs = True  # so that task.output["inserted_rows"] works
        self.accept(locals())

    def accept(self, given: Mapping[str, Any]) -> None:
        """Keep a constructor's arguments as attributes, and refuse those that are wrong whatever the run."""
        known = {name: value for name, value in given.items() if name in arguments.READERS}
        vars(self).update(known)
        defaults = _defaults(type(self))
        with naming(self.action, self.table):
            for name, value in known.items():
                if name in defaults and value is defaults[name]:
                    continue  # most are, and a large DAG is parsed often
                if name not in self.template_fields or arguments.is_settled(value):
                    self.read(name)

    def read(self, name: str) -> Any:
        """Return an argument in the form that actions take."""
        value = vars(self).get(name)
        if name == "merge_key" and value is None and self.action is ActionName.SETUP_TABLE:
            return None
        return arguments.READERS[name](value, name)

    def read_all(self, *names: str) -> dict[str, Any]:
        return {name: self.read(name) for name in names}

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        """Make this operator's action out of its rendered arguments."""
        raise NotImplementedError

    def ownership(self, db: Dialect, peers: Peers) -> Ownership:
        return ownership_of(db, peers)

    def source(self, peers: Peers) -> Source:
        select = Select.read(self.read("sql"), self.read("parameters"), peers.db.sqlglot)
        return Source(peers.db, select, peers.built_from_target)

    def read_checks(self, db: Dialect) -> dict[str, str]:
        checks = self.read("checks")
        return {name: Condition.read(sql, db.sqlglot, f"check {name!r}").sql for name, sql in checks.items()}

    def execute(self, context: Context) -> dict[str, Any]:
        with naming(self.action, self.table):
            dialect = dialect_for(BaseHook.get_connection(self.read("conn_id")).conn_type, self.database)
            with dialect.connect(self.get_db_hook(), self._control(context)) as db:
                table = db.resolve(self.read("table"))
                peers = Peers(self, context, db, table)
                job = Job(
                    db=db,
                    conn_id=self.read("conn_id"),
                    table=table,
                    run=_task_run(context),
                    owner=self.ownership(db, peers),
                    database=self.database,
                    count_target=self.read("count_target"),
                )
                result = self.build(job, context, peers).execute()
                self.report(job, result, context)
        self.log.info("%s", result)
        return result.as_dict()

    def report(self, job: Job, result: Result, context: Context) -> None:
        """Tell the rest of Airflow what was done. The load has landed, so nothing here may fail it."""
        try:
            if self.action in (ActionName.SETUP_TABLE, ActionName.DROP_TABLE):
                self.outlets = [] if result.dry_run else self.outlets
            else:
                announce(self, job, result, context["outlet_events"], when=self.read("announce"))
        except ValueError as error:
            self.log.warning("Airflow refuses this table's asset, so the load is not announced: %s", error)
        try:
            # The provider's listener is loaded only where OpenLineage is switched on.
            if "airflow.providers.openlineage.plugins.listener" in sys.modules:
                from airflow_etl_craft.lineage import lineage_of

                self._lineage = lineage_of(job, result)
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

    def _control(self, context: Context) -> Control:
        run, ti = _task_run(context), context["ti"]

        def still_running() -> bool:
            # Airflow takes seconds to pass on a clear or a mark, and a commit would slip through meanwhile.
            index = run.map_index if run.map_index >= 0 else None
            found = ti.get_task_states(run.dag_id, map_index=index, task_ids=[run.task_id], run_ids=[run.run_id])
            return all(state == "running" for state in found.get(run.run_id, {}).values())

        return Control(self.log, self.read("dry_run"), self.read("lock_timeout"), self._stop_signal(), still_running)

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
        if content is vars(self).get("sql") and arguments.is_sql_file(content):
            return self.render_file(self.sql, context, jinja_env)
        if isinstance(content, str):
            return self._render(jinja_env.from_string(content), context)
        return super().render_template(content, context, jinja_env, seen_oids)

    def render_file(self, name: str, context: Context, jinja_env: jinja2.Environment | None = None) -> Any:
        return self._render(self._load_file(name, jinja_env or self.get_template_env()), context)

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


@functools.cache
def _defaults(operator: type) -> dict[str, Any]:
    """Collect the defaults of this package's constructors, which are known to be valid."""
    ours = [vars(kind) for kind in operator.__mro__ if kind.__module__.startswith(f"{__package__}.")]
    constructors = (inspect.unwrap(members["__init__"]) for members in ours if "__init__" in members)
    return {name: value for init in constructors for name, value in (init.__kwdefaults__ or {}).items()}


def _task_run(context: Context) -> TaskRun:
    ti = context["ti"]
    map_index = -1 if ti.map_index is None else ti.map_index
    return TaskRun(ti.dag_id, ti.task_id, context["run_id"], context["dag_run"].run_after, map_index)
