"""Comparing rows that have no key: by all their values, and one copy against one copy."""

from collections.abc import Sequence

from airflow_etl_craft.publishing.scratch import Kept, Scratch
from airflow_etl_craft.schema import Column
from airflow_etl_craft.warehouses.base.hashing import key_digest
from airflow_etl_craft.warehouses.base.writes import with_columns


def unmatched(
    scratch: Scratch, step: str, rows: str, others: str, by: Sequence[Column], kept: str, first: str = "_etl_content"
) -> Kept:
    """Keep some columns of the rows that `others` lacks. Of equal rows, those that sort `first` are matched first."""

    def numbered(relation: str, order: str) -> str:
        digested = with_columns(relation, {"_etl_content": key_digest(scratch.db.values, by, "s")})
        return with_columns(digested, {"_etl_copy": f"ROW_NUMBER() OVER (PARTITION BY _etl_content ORDER BY {order})"})

    theirs = "SELECT _etl_content AS _etl_their_content, _etl_copy AS _etl_their_copy"
    theirs += f" FROM {numbered(others, '_etl_content')} AS s"
    return scratch.keep(
        step,
        f"SELECT {kept}\nFROM {numbered(rows, first)} AS s\nLEFT JOIN ({theirs}) AS t\n"
        "  ON _etl_their_content = _etl_content AND _etl_their_copy = _etl_copy\nWHERE _etl_their_copy IS NULL",
    )
