"""The tables that a SELECT reads and that the DAG builds: whether they are still this run's, and the load's recipe."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft.audit import BUILDS
from airflow_etl_craft.errors import DefinitionError, StatementError
from airflow_etl_craft.ledger.entry import Entry, State
from airflow_etl_craft.publishing.plan import Record
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.origins import named_by
from airflow_etl_craft.tables.pipeline import Build
from airflow_etl_craft.tables.unrecorded import was_built_by_a_later_run
from airflow_etl_craft.warehouses.base.names import digest

_IS_A_BUILD = f"action IN ({', '.join(repr(action.value) for action in BUILDS)})"
_LEFT_NO_ROWS = (State.IDLE, State.UNDONE)


@dataclass(frozen=True)
class Stage:
    job: Job
    build: Build
    expected: Mapping[str, Entry]  # for each writer, the build that the SELECT is about to read

    @classmethod
    def look_at(cls, job: Job, build: Build) -> Stage:
        """Refuse a stage that holds another run's rows, unless they are what this run's would be."""
        builds = _own_and_last_builds(job, build)
        own = {load.writer: load for load in builds if load.is_of_the_run(job.run)}
        current = {load.writer: load for load in builds if load.state not in _LEFT_NO_ROWS}
        stage = cls(job, build, {writer: load for writer, load in current.items() if writer in own or not own})
        if not own:
            stage._refuse_if_from_the_future()
        for writer in own.keys() & current.keys():
            if current[writer].details.recipe != own[writer].details.recipe:
                raise stage._refusal(current[writer].run_id, was_left_alone=own[writer].state == State.IDLE)
        return stage

    def _refuse_if_from_the_future(self) -> None:
        """This run has not built it, as when a branch skips the task. Then an earlier run's rows will do."""
        job, run = self.job, self.job.run
        if self.build.by_partition or job.db.session.control.dry_run:
            return
        for load in self.expected.values():
            if load.dag_id == run.dag_id and load.run_time > run.data_time:
                raise self._refusal(load.run_id)
        if not (self.expected or self.build.is_a_view) and (run_id := was_built_by_a_later_run(job, self.build.table)):
            raise self._refusal(run_id)

    def refuse_if_rebuilt(self) -> None:
        ledger = self.job.ledger_of(self.build.table)
        since = min((load.loaded_at for load in self.expected.values()), default=None)
        newer = f"{_IS_A_BUILD} AND loaded_at > {ledger.spell(since)}" if since else _IS_A_BUILD
        for load in ledger.read(newer) if since or not ledger.missing_tables() else ():
            if seen := self.expected.get(load.writer):
                differs = load.loaded_at > seen.loaded_at and load.details.recipe != seen.details.recipe
                if differs and load.state != State.IDLE:
                    raise self._refusal(load.run_id)
            elif not self.expected and load.state not in _LEFT_NO_ROWS:
                raise self._refusal(load.run_id)

    def _refusal(self, run_id: str, *, was_left_alone: bool = False) -> DefinitionError:
        table, task = self.build.table, repr(self.build.task_id)
        remedy = f"Pass allow_stale=True to {task} and clear it" if was_left_alone else f"Clear {task} too"
        return DefinitionError(
            f"the SELECT reads {table}, which run {run_id!r} has built from another SELECT or other parameters. "
            f'{remedy}, or give each run a table of its own: table="{table}_{{{{ run_key }}}}".'
        )


def _own_and_last_builds(job: Job, build: Build) -> list[Entry]:
    ledger = job.ledger_of(build.table)
    if ledger.missing_tables():
        return []
    wanted = f"dag_id = {ledger.spell(job.run.dag_id)} AND run_id = {ledger.spell(job.run.run_id)}"
    return ledger.read(_IS_A_BUILD, last_of_each=None if build.by_partition else "writer, state", besides=wanted)


@dataclass(frozen=True)
class Inputs:
    """What a SELECT draws on, seen just before it runs."""

    select: Select
    stages: Sequence[Stage]
    # Of the tables that are loaded downstream, those that its rows come from, if only by way of a stage
    origins: Sequence[str]

    @classmethod
    def of(cls, job: Job, select: Select, *, builds: bool = False) -> Inputs:
        upstream = {build.table: build for build in job.pipeline.builds_upstream() if build.table != job.table}
        downstream = job.pipeline.loaded_downstream() if builds else ()
        views = [table for table, build in upstream.items() if build.is_a_view]
        read = _tables_read(job, select, [table for table in (*upstream, *downstream) if table not in views])
        read += named_by(job.db, select.text) if views else ()  # a plan may not show them
        stages = [Stage.look_at(job, build) for table, build in upstream.items() if table in read]
        origins = {str(table) for table in downstream if table in read}
        origins |= {name for stage in stages for load in stage.expected.values() for name in load.details.origins}
        return cls(select, [stage for stage in stages if not stage.build.by_partition], sorted(origins))

    @property
    def recipe(self) -> str:
        parameters = json.dumps(self.select.parameters or None, sort_keys=True, default=repr)
        built_from = sorted(str(load.details.recipe) for stage in self.stages for load in stage.expected.values())
        return digest(self.select.text, parameters, built_from)

    def noted_in(self, record: Record) -> Record:
        """Add them to a load's record, with the check that no stage has changed by the time the SELECT has run."""
        stages = [str(stage.build.table) for stage in self.stages]
        noted = record.with_details(recipe=self.recipe, stages=stages, origins=self.origins)
        return replace(noted, check=self._refuse_if_rebuilt)

    def _refuse_if_rebuilt(self) -> None:
        for stage in self.stages:
            stage.refuse_if_rebuilt()


def _tables_read(job: Job, select: Select, tables: Sequence[TableName]) -> list[TableName]:
    if not tables:
        return []
    try:
        return job.db.catalog.reads(select, tables, job.table)
    except StatementError:
        raise
    except DefinitionError:  # some view's definition is hidden from this user, so it may read any of them
        return list(tables)
