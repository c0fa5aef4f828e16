"""Drop: remove the table or view that this run created, unless another run has re-created it or a view reads it."""

from dataclasses import dataclass

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.ledger.entry import State
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import DropTable, DropView, Plan
from airflow_etl_craft.publishing.publisher import LedgerUse
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.target import Target


@dataclass(frozen=True)
class Drop(Action):
    name = ActionName.DROP_TABLE
    ledger_use = LedgerUse.READS

    def plan(self, publisher: Publisher) -> Plan:
        catalog, log = self.job.db.catalog, self.job.db.session.log
        if catalog.view_text(self.job.table) is not None:
            return self._drop_view(publisher)
        table = catalog.describe(self.job.table)
        if table is None:
            log.info("The table is gone already")
            return Plan.reporting(Result(target_rows=0))
        if self._belongs_to_another_run(Target.of(self.job, table)):
            return self._leave_it()
        self._refuse_if_read()
        dropped = catalog.count("Count the rows", table.name) if self.job.count_target else None
        return Plan.reporting(Result(deleted_rows=dropped), DropTable(table))

    def _drop_view(self, publisher: Publisher) -> Plan:
        """A view has no stamps, but the ledger says who made it."""
        made = [load for load in publisher.recorder.read("state") if load.state == State.LANDED]
        if not (made and made[-1].is_of_the_run(self.job.run)):
            return self._leave_it()
        self._refuse_if_read()
        return Plan.reporting(Result(), DropView(self.job.table))

    def _leave_it(self) -> Plan:
        self.job.db.session.log.warning("Another run has re-created %s since this run did, so it stays", self.job.table)
        return Plan.reporting(Result())

    def _refuse_if_read(self) -> None:
        if views := [view.label for view in self.job.db.catalog.views_reading(self.job.table)]:
            raise DefinitionError(f"dropping it would break {', '.join(views)}. Drop that first.")

    def _belongs_to_another_run(self, target: Target) -> bool:
        if "pipeline_id" not in target.audit:
            return True
        others = (
            target.values.differs(target.audit.spell(name), self.job.run_stamps[name], target.audit.column(name).type)
            for name in ("pipeline_id", "pipeline_run_id")
        )
        return target.has_rows(" OR ".join(others))
