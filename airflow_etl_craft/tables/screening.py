"""The user's checks: each failure stops the load, is logged, or has its rows set aside."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft.checks import AnyCheck, Check, RowCount, Unique
from airflow_etl_craft.errors import DataError, DefinitionError, rows_of
from airflow_etl_craft.publishing.scratch import Kept
from airflow_etl_craft.schema import Column, find_column, pick_column
from airflow_etl_craft.sqltext import Condition
from airflow_etl_craft.tables.checks import RowCheck, Subject, evaluate, findings
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.warehouses.base.writes import with_columns

REJECTED_FOR = "rejected_for"
_LONGEST_REASON = 1000


@dataclass(frozen=True)
class Screened:
    accepted: Source
    rows: int | None  # before any were rejected
    rejected: Source | None = None  # with REJECTED_FOR. None unless a check may reject.


@dataclass(frozen=True, kw_only=True)
class Screening:
    checks: Mapping[str, AnyCheck]
    reject_table: str | None
    max_rejected: float

    @property
    def texts(self) -> list[str]:
        """List what may name a column."""
        conditions = [check.condition for check in self.checks.values() if isinstance(check, Check)]
        return conditions + [name for c in self.checks.values() if isinstance(c, Unique) for name in c.columns]

    def apply(self, source: Source, key: Key | None = None) -> Screened:
        """Stage the rows if there is anything to look for in them. With `key`, a failure names a few."""
        if not (self.checks or source.unloaded or source.live):
            return Screened(source, source.count)
        db, (conditions, counts) = source.scratch.db, self._conditions(source)
        source = source.staged()
        _refuse_unless_live(source)
        relation = with_columns(source.relation, counts)
        checks = {RowCheck(Subject.USER, holds, f"{name!r} on "): name for name, holds in conditions.items()}
        failed = evaluate(db, Subject.USER.step, list(checks), relation)[0] if checks else []
        found = dict(zip((checks[one.check] for one in failed), findings(failed, key), strict=True))
        for name, check in self.checks.items():
            if isinstance(check, RowCount) and not check.holds_for(source.count or 0):
                found[name] = f"{name!r}, as the SELECT returned {rows_of(source.count or 0)}"
        if fatal := [finding for name, finding in found.items() if self.checks[name].on_fail == "fail"]:
            raise DataError(Subject.USER.refusal.format("; ".join(fatal)))
        for name, finding in found.items():
            outcome = "Those rows are rejected" if self.checks[name].on_fail == "reject" else "The load goes on"
            db.session.log.warning("A check failed: %s. %s.", finding, outcome)
        if not any(check.on_fail == "reject" for check in self.checks.values()):
            return Screened(source, source.count)
        return _split(source, relation, {n: conditions[n] for n in found if self.checks[n].on_fail == "reject"})

    def refuse_too_many(self, rejected: int, rows: int) -> None:
        if rejected > 1 and rejected / rows > self.max_rejected:
            raise DataError(
                f"the checks reject {rejected:,} of {rows:,} rows ({rejected / rows:.0%}), more than "
                f"max_rejected={self.max_rejected:g} allows. Check the source, or raise max_rejected."
            )

    def _conditions(self, source: Source) -> tuple[dict[str, str], dict[str, str]]:
        """Spell the condition of each check that is about rows, and the columns that those need."""
        db, conditions, counts = source.scratch.db, dict[str, str](), dict[str, str]()
        for name, check in self.checks.items():
            argument = f"check {name!r}"
            if isinstance(check, Check):
                conditions[name] = Condition.read(check.condition, db.sqlglot_dialect, argument).sql
            elif isinstance(check, Unique):
                columns = [pick_column(source.held, n, argument=argument, among="the SELECT") for n in check.columns]
                key, alike = Key(db, columns), f"_etl_alike_{len(counts)}"
                counts[alike] = f"COUNT(*) OVER (PARTITION BY {', '.join(key.groups('s'))})"
                conditions[name] = f"({alike} = 1 OR NOT ({' AND '.join(map(db.values.is_filled, key.names('s')))}))"
        return conditions, counts


def _refuse_unless_live(source: Source) -> None:
    if not source.live:
        return
    db, (flag, value) = source.scratch.db, source.live[0]
    is_live = " AND ".join(f"{db.values.column(flag, 's')} = '{value}'" for flag, value in source.live)
    query = f"SELECT COUNT(*) - COUNT(CASE WHEN {is_live} THEN 1 END) FROM {source.relation} AS s"
    if count := db.session.step("Check that every row is live", query).rows[0][0]:
        raise DataError(
            f"the SELECT reads a managed table, and returns {rows_of(count)} that it has deleted or replaced, "
            f"which this table would show as live. Add WHERE {flag.name} = '{value}'."
        )


def _split(source: Source, relation: str, failed: Mapping[str, str]) -> Screened:
    values = source.scratch.db.values
    if find_column(source.held, REJECTED_FOR):
        raise DefinitionError(
            f"the SELECT returns {REJECTED_FOR!r}, which rejected rows get. Leave it out, or rename it."
        )
    reason = Column(REJECTED_FOR, values.label_type(_LONGEST_REASON))
    rejected = replace(source, columns=(*source.columns, reason), unloaded=())
    if not failed:
        return Screened(source, source.count, rejected.holding(Kept(values.no_rows(rejected.columns), 0)))
    names = [f"CASE WHEN {holds} THEN '' ELSE {values.literal(f', {name}')} END" for name, holds in failed.items()]
    reasons = f"SUBSTR({values.concat(names)}, 3, {_LONGEST_REASON})"
    query = f"SELECT {values.columns(source.held, 's')}, {reasons} AS {REJECTED_FOR}\nFROM {relation} AS s"
    judged = source.scratch.keep("Find the rejected rows", query, None, [*source.held, reason])

    def part(columns: Sequence[Column], test: str) -> str:
        return f"(SELECT {values.columns(columns)} FROM {judged.name} WHERE {values.length(REJECTED_FOR)} {test} 0)"

    [(count,)] = source.scratch.db.session.ask(f"SELECT COUNT(*) FROM {part(rejected.columns, '>')} AS s", "Count them")
    accepted, bad = Kept(part(source.held, "="), judged.count - count), Kept(part(rejected.columns, ">"), count)
    return Screened(source.holding(accepted), judged.count, rejected.holding(bad))
