"""What Airflow learns about this provider. It is read at every start, so it imports little."""

from typing import Any

_DECORATORS = (
    "create_table",
    "create_view",
    "setup_table",
    "overwrite_table",
    "append_table",
    "scd1_merge",
    "scd2_merge",
    "delete_rows",
)


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-etl-craft",
        "name": "ETL Craft",
        "description": "Operators that turn a SELECT into a safe, repeatable table load.",
        "cli": ["airflow_etl_craft.cli.commands"],
        "task-decorators": [
            {"name": name, "class-name": f"airflow_etl_craft.decorators.{name}"} for name in _DECORATORS
        ],
    }
