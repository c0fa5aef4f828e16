"""The DAG around a running task, as far as this run can tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from airflow_etl_craft import airflow_compat, audit
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.operators import arguments
from airflow_etl_craft.operators.mapping import expansions
from airflow_etl_craft.operators.peers import Instance, Peers, action_of
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.shared import SharedOptions
from airflow_etl_craft.sqltext import tables_in
from airflow_etl_craft.tables.origins import named_by
from airflow_etl_craft.tables.pipeline import Build, Downstream, Pipeline

_READ_NO_ROWS = (ActionName.SETUP_TABLE, ActionName.CREATE_VIEW, ActionName.DROP_TABLE)


@dataclass(frozen=True)
class DagPipeline(Pipeline):
    peers: Peers

    def has_task(self, task_id: str) -> bool:
        return bool(self.peers.operator.dag.has_task(task_id))

    def task_ids(self) -> Sequence[str]:
        return [peer.task_id for peer in self.peers.writers]

    def writer_ids(self) -> Sequence[str]:
        return [peer.options.writer_id for peer in self.peers.writers if peer.options and peer.options.writer_id]

    def instances(self) -> int | None:
        # Airflow 3.2 does not tell a task how many there are.
        task = self.peers.operator.dag.get_task(self.peers.me.task_id)
        count = len(expansions(airflow_compat.expansion_of(task), self.peers.context))
        return count if count > self.peers.me.map_index else None

    def writes_elsewhere(self, map_index: int) -> bool:
        return map_index in self._instances_elsewhere

    @cached_property
    def _instances_elsewhere(self) -> set[int]:
        task = self.peers.operator.dag.get_task(self.peers.me.task_id)
        tables = ((instance.map_index, instance.get("table")) for instance in self.peers.instances(task))
        return {index for index, table in tables if isinstance(table, str) and not self.peers.is_named(table)}

    def builds_upstream(self) -> Sequence[Build]:
        found = self._tables_of(self._relatives(upstream=True), audit.BUILDS)
        return [
            Build(
                table,
                instance.task.task_id,
                _is_partitioned(instance),
                action_of(instance.task) is ActionName.CREATE_VIEW,
            )
            for table, instance in found
        ]

    def loaded_downstream(self) -> Sequence[TableName]:
        found = self._tables_of(self._relatives(upstream=False), (ActionName.APPEND_TABLE, *audit.MERGES))
        return list(dict.fromkeys(table for table, _ in found))

    def drops_the_table(self) -> bool:
        dropped = self._tables_of(self.peers.operator.dag.tasks, [ActionName.DROP_TABLE])
        return any(table == self.peers.table for table, _ in dropped)

    def tasks_downstream(self) -> Sequence[Downstream]:
        found: list[Downstream] = []
        for task in self._relatives(upstream=False):
            if action_of(task) and action_of(task) not in _READ_NO_ROWS:
                found += map(self._as_a_reader, self.peers.instances(task))
            elif not action_of(task) and task.task_type != "EmptyOperator":
                found.append(Downstream(task.task_id))
        return list(dict.fromkeys(found))

    def _as_a_reader(self, instance: Instance) -> Downstream:
        if not self.peers.shares_the_connection(instance):
            return Downstream(instance.task.task_id)
        sql = instance.select()
        named = tables_in(sql, self.peers.db.sqlglot_dialect) if isinstance(sql, str) else None
        names_this_table = None if named is None else self.peers.table in named_by(self.peers.db, sql)
        return Downstream(instance.task.task_id, self.peers.resolve(instance.get("table")), names_this_table)

    def _relatives(self, *, upstream: bool) -> list[Any]:
        return sorted(self.peers.operator.get_flat_relatives(upstream=upstream), key=lambda task: task.task_id)

    def _tables_of(self, tasks: Sequence[Any], actions: Sequence[ActionName]) -> Iterator[tuple[TableName, Instance]]:
        for task in (task for task in tasks if action_of(task) in actions):
            for instance in self.peers.instances(task, one_if_the_table_is_fixed=True):
                if self.peers.shares_the_connection(instance) and (table := self.peers.resolve(instance.get("table"))):
                    yield table, instance


def _is_partitioned(instance: Instance) -> bool:
    """Tell whether the rows that a task owns change from run to run."""
    shared = instance.given.get("shared")
    return isinstance(shared, dict | SharedOptions) and not arguments.is_settled(shared)
