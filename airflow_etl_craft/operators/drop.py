"""DropTableOperator, and the gate that lets it drop only what this run created."""

from typing import Any

from airflow.sdk import Context

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.drop import Drop
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.operators.base import SqlActionOperator
from airflow_etl_craft.operators.create import RECEIPT_KEY, receipt
from airflow_etl_craft.operators.peers import Peers, action_of
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.ownership import Ownership


class DropTableOperator(SqlActionOperator):
    """Drop a table or a view, once this DAG's create task for it has succeeded in this run.

    It works as a teardown task. `SqlActionOperator` describes the arguments.
    """

    action = ActionName.DROP_TABLE

    def __init__(self, *, conn_id: str, table: str, dry_run: bool | str = False, **kwargs: Any) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.check_arguments()

    def ownership(self, peers: Peers) -> Ownership:
        return Ownership()

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        self._pass_gate(job, context["ti"], peers)
        return Drop(job)

    def _pass_gate(self, job: Job, ti: Any, peers: Peers) -> None:
        creates = {
            task.task_id
            for task in self.dag.tasks
            if action_of(task) in (ActionName.CREATE_TABLE, ActionName.CREATE_VIEW)
        }
        expected = {peer.task_id for peer in peers.writers} & creates
        states = {
            (crumb["task_id"], crumb["map_index"]): crumb["state"]
            for crumb in ti.get_task_breadcrumbs(job.run.dag_id, job.run.run_id)
            if crumb["task_id"] in creates
        }
        wanted = receipt(job)
        made: dict[str, Any] = {}
        for (task_id, map_index), state in sorted(states.items(), key=lambda item: item[0][0] not in expected):
            if state == "success":
                made[task_id] = ti.xcom_pull(task_ids=task_id, key=RECEIPT_KEY, map_indexes=map_index)
                # A dry drop may follow a dry create, so that a whole DAG can be tried.
                if made[task_id] in (wanted, {**wanted, "dry_run": False}):
                    return
        if not creates:
            raise DefinitionError("this DAG has no create task. Drop removes only a table that its own run made.")
        failed = {task_id: state for (task_id, _), state in states.items() if state != "success"}
        findings = [_finding(task_id, failed.get(task_id), made) for task_id in sorted(expected or creates)[:10]]
        raise DefinitionError(
            f"no create task has made this table in this run: {'; '.join(findings)}. "
            "Put the drop downstream of its create, and run that first."
        )


def _finding(task_id: str, failed_state: str | None, made: dict[str, Any]) -> str:
    if failed_state or task_id not in made:
        return f"{task_id!r} is in state {failed_state or 'unfinished'}, not success"
    if not made[task_id]:
        return f"{task_id!r} is in state success but left no XCom, as when it is marked by hand"
    if made[task_id]["dry_run"]:
        return f"{task_id!r} was a dry run"
    return f"the XCom of {task_id!r} names {made[task_id]['table']} on connection {made[task_id]['conn_id']!r}"
