"""A merge with no rows to compare with: a writer's first load, or a full refresh."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.merge.landing import refuse_rows_that_did_not_land
from airflow_etl_craft.actions.order.sightings import Sighting
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan, Written
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.keys import Keyed
from airflow_etl_craft.warehouses.base.hashing import row_hash
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, Changes, Rows


def fill_directly(merge: MergeContext, stamps: Mapping[str, str]) -> Plan:
    """Bad keys are rare, so looking for them where the rows have landed saves a stage."""
    target = merge.target
    rows = replace(_first_rows(merge, stamps, merge.fit.relation(), None), select=merge.fit.source.pending)

    def check_the_keys(written: Written) -> Result | Plan:
        found = merge.one_row_per_key(merge.key, target.view(target.just_written))
        result = _filled(found, written)
        if found.keys == found.rows:
            return result
        without_repeats = _first_rows(merge, stamps, found.relation, found.keys)
        return Plan.reporting(result, target.replacing(target.just_written, without_repeats))

    return Plan(merge.writes(Changes(inserts=(rows,))), check_the_keys, merge.record(Sighting.of_every_key(merge.key)))


def fill(publisher: Publisher, merge: MergeContext, stamps: Mapping[str, str]) -> Plan:
    found = merge.one_row_per_key(merge.key, merge.fit.relation())
    writes = merge.writes(Changes(inserts=(_first_rows(merge, stamps, found.relation, found.keys),)))
    plan = Plan(writes, partial(_filled, found), merge.record(Sighting.of_every_key(merge.key)))
    verify = partial(refuse_rows_that_did_not_land, publisher, merge, found.relation, EVERY_ROW)
    return replace(plan, verify=verify) if found.keys else plan


def _first_rows(merge: MergeContext, stamps: Mapping[str, str], relation: str, count: int | None) -> Rows:
    values = merge.written_values(new=True, hash_key=row_hash(merge.values, merge.hashed, "s"), **stamps)
    return Rows("Insert the rows", relation, count, values=values)


def _filled(found: Keyed, written: Written) -> Result:
    return Result(
        source_rows=found.rows,
        inserted_rows=found.keys,
        deleted_rows=written.removed,
        unchanged_rows=0,
        duplicate_rows=found.rows - found.keys,
        stale_rows=0,
    )
