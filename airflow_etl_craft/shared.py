"""The ``shared=`` argument."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

DEFAULT_WRITER_COLUMN = "_etl_craft_writer"


@dataclass(frozen=True, repr=False)
class SharedOptions:
    """Which rows of a shared table belong to a task. Every value is templated.

    :param column: the column that records each row's writer.
    :param writer_id: this writer's value in that column; by default ``{dag_id}.{task_id}``.
    :param where: own the rows that match this SQL condition instead; no column is added.
    """

    column: str = DEFAULT_WRITER_COLUMN
    writer_id: str | None = None
    where: str | None = None

    template_fields: ClassVar[tuple[str, ...]] = ("column", "writer_id", "where")

    def __post_init__(self) -> None:
        if self.where is not None and (self.writer_id is not None or self.column != DEFAULT_WRITER_COLUMN):
            raise ValueError("shared takes either where, or column and writer_id. Remove one of them.")
        for name, value in self.serialize().items():
            if value is None or (isinstance(value, str) and not value.strip()):
                raise ValueError(f"shared has an empty {name}. Give it a value, or leave it out.")

    @property
    def uses_writer_column(self) -> bool:
        """Whether rows are owned through the writer column, not through a condition."""
        return self.where is None

    def serialize(self) -> dict[str, Any]:
        """Return the options that differ from their defaults. Airflow's UI shows this."""
        values = {field: getattr(self, field.name) for field in fields(self)}
        return {field.name: value for field, value in values.items() if value != field.default}

    def __repr__(self) -> str:
        return f"SharedOptions({', '.join(f'{name}={value!r}' for name, value in self.serialize().items())})"
