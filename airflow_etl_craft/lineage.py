"""OpenLineage: the SELECT's tables as inputs, and the target as output.

Importing this needs the OpenLineage provider.
"""

from contextlib import suppress
from typing import Any

import attrs
from airflow.providers.openlineage.extractors import OperatorLineage
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import OutputDatasetFacet
from openlineage.client.generated import lifecycle_state_change_dataset as lifecycle
from openlineage.client.generated.output_statistics_output_dataset import OutputStatisticsOutputDatasetFacet
from openlineage.client.generated.schema_dataset import SchemaDatasetFacet, SchemaDatasetFacetFields
from openlineage.client.generated.sql_job import SQLJobFacet

from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.job import Job

_REPLACING = (ActionName.CREATE_TABLE, ActionName.OVERWRITE_TABLE, ActionName.APPEND_TABLE)


@attrs.define
class CountsFacet(OutputDatasetFacet):
    counts: dict[str, int]


def lineage_of(job: Job, select: Select | None, result: Result) -> OperatorLineage[Any, Any]:
    """Describe a finished load. It uses the load's own connection, so that none is opened later."""
    catalog = job.db.catalog
    inputs = []
    for name in select.tables() if select else ():
        with suppress(DefinitionError):  # it is in another database
            inputs.append(InputDataset(catalog.address(), _name(catalog.resolve(name))))
    return OperatorLineage(
        inputs=inputs,
        outputs=[] if result.dry_run else [_output(job, result)],
        job_facets={"sql": SQLJobFacet(select.text)} if select else {},
    )


def _output(job: Job, result: Result) -> OutputDataset:
    facets: dict[str, Any] = {}
    is_a_view = job.db.catalog.view_text(job.table) is not None
    if not is_a_view and (table := job.db.catalog.describe(job.table)):
        facets["schema"] = SchemaDatasetFacet([SchemaDatasetFacetFields(c.name, c.type.sql) for c in table.columns])
    elif not is_a_view:
        facets["lifecycleStateChange"] = lifecycle.LifecycleStateChangeDatasetFacet(lifecycle.LifecycleStateChange.DROP)
    counts = {key: count for key, count in result.counts.items() if count is not None}
    written = ["inserted_rows"] if result.action in _REPLACING else ["inserted_rows", "updated_rows", "deleted_rows"]
    statistics = OutputStatisticsOutputDatasetFacet(rowCount=sum(counts.get(key, 0) for key in written))
    output_facets = {"outputStatistics": statistics, "etlCraft_counts": CountsFacet(counts)}
    return OutputDataset(job.db.catalog.address(), _name(job.table), facets=facets, outputFacets=output_facets)


def _name(table: TableName) -> str:
    return ".".join(part for part in (table.catalog, table.schema, table.name) if part)
