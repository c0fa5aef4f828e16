"""What a load may ask about the DAG around it."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_etl_craft.schema import TableName


@dataclass(frozen=True)
class Build:
    """A table that a create or an overwrite fills, or a view."""

    table: TableName
    task_id: str
    by_partition: bool  # whether each run fills its own part, so that no run replaces another's rows
    is_a_view: bool = False


@dataclass(frozen=True)
class Downstream:
    task_id: str
    loads: TableName | None = None  # the table that it loads, if it is known to load one
    names_this_table: bool | None = None  # in its SELECT; None if that cannot be seen from here


class Pipeline:
    """The answers for a task that stands alone. An operator gives those for its DAG."""

    def has_task(self, task_id: str) -> bool:
        return True

    def task_ids(self) -> Sequence[str]:
        """List the other tasks that write this table."""
        return ()

    def writer_ids(self) -> Sequence[str]:
        """List the writer ids that those tasks are given."""
        return ()

    def writes_elsewhere(self, map_index: int) -> bool:
        """Tell whether an instance of this mapped task is known to write another table."""
        return False

    def instances(self) -> int | None:
        """Count this task's instances in this run, if it is mapped and that is known."""
        return None

    def builds_upstream(self) -> Sequence[Build]:
        return ()

    def loaded_downstream(self) -> Sequence[TableName]:
        """List the tables that appends and merges downstream load."""
        return ()

    def drops_the_table(self) -> bool:
        return False

    def tasks_downstream(self) -> Sequence[Downstream]:
        """List those that may read rows."""
        return ()
