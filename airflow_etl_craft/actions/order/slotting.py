"""Slotting what an older date says into SCD2 history: finding each key's neighbours, and describing the writes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft.actions.judge import Judge
from airflow_etl_craft.actions.order import mentions
from airflow_etl_craft.actions.order.dates import Dates
from airflow_etl_craft.actions.order.mentions import BORN, FIRST_AT, Mentioned
from airflow_etl_craft.actions.order.pieces import ID, KEYS_ORIGIN, SAYS, Mode, Next, Says, lay_out
from airflow_etl_craft.actions.verdicts import HASH, VERDICT, Judged, Verdict, among, first_match
from airflow_etl_craft.audit import ADOPTED
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Column
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.warehouses.base.hashing import row_hash
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, NO_ROW, Changes, Rows, one_if, with_columns

_NUMBERS_ITSELF = re.compile("identity|auto_increment|nextval|uuid", re.IGNORECASE)
_INTERVAL = {
    "origin": "s._etl_new_origin",
    "valid_from": "s._etl_new_from",
    "valid_to": "s._etl_new_to",
    "delete_flag": "s._etl_new_flag",
    "active_flag": "CASE WHEN s._etl_new_to IS NULL THEN 'Y' ELSE 'N' END",
}


@dataclass(frozen=True, kw_only=True)
class Slot:
    judge: Judge
    dates: Dates
    mode: Mode
    key: Key
    columns: Sequence[Column]  # of a version
    added: Sequence[Column] = ()  # those that the table does not have yet
    hashed: Sequence[Column] | None = None  # None for a delete, which goes by the stored hash_key
    origin: str | None = None  # first_valid_from. Without it, a key keeps the one that it has.

    def stored(self, where: str) -> str:
        return self.judge.target.view(where, coming=self.added)

    def saying(self, says: Says, found: str) -> str:
        """Spell a query for what the date says of the keys in a FROM clause, whose stored versions are ``t``."""
        values, order = self.judge.target.values, self.judge.target.audit.of("t").valid_from
        latest = f"ROW_NUMBER() OVER (PARTITION BY {', '.join(self.key.groups('t'))} ORDER BY {order} DESC)"
        versions = f"SELECT {values.columns(self.columns, 't')}, {latest} AS _etl_latest\nFROM {found}"
        no_hash = values.cast("NULL", values.label_type(32))
        return (
            f"SELECT {values.columns(self.columns)}, {no_hash} AS {HASH}, {says} AS {SAYS}\n"
            f"FROM ({versions}) AS s WHERE _etl_latest = 1"
        )

    def withdrawing(self, found: str, *, unless: str) -> str:
        """As `saying`, for keys that an earlier load of the date changed. Another task's word on one may stand."""
        said = self.saying(Says.NOTHING, found)
        if not self.dates.beside:
            return said
        others = Mentioned(self.judge.past, self.judge.scratch, self.dates.beside)
        ever = self.judge.target.job.ledger.spell(self.dates.beside[0].loaded_at)
        answers = others.look_up(with_columns(f"({said})", {BORN: ever}), self.columns)
        listed = self.judge.target.values.columns(self.columns)
        return f"SELECT {listed}, {HASH}, {SAYS} FROM {answers} AS s WHERE NOT ({unless})"

    def count(self, queries: Sequence[str]) -> int:
        union = "\nUNION ALL\n".join(queries)
        return int(self.key.db.session.step("Count the differences", f"SELECT COUNT(*) FROM ({union}) AS s").rows[0][0])

    def changes(self, queries: Sequence[str]) -> tuple[Changes, Result]:
        """`queries` return `columns`, HASH and SAYS for the keys of which the date says something new."""
        judge, union = self.judge, "\nUNION ALL\n".join(queries)
        said = judge.scratch.keep(
            "List what the date says", f"SELECT s.*, ROW_NUMBER() OVER () AS {ID} FROM ({union}) AS s"
        )
        if not said.count:
            return Changes(), Result(stale_rows=0)
        versions = judge.scratch.keep("Read those keys' versions", self._versions(said.name)).name
        placed = self._place(said.name, versions)
        rows = (
            f"(SELECT s.{ID}, s.{SAYS}, s.{HASH} AS _etl_said, s._etl_at, s._etl_until, s._etl_next, v.{LOCATOR},\n"
            f"  v.{HASH} AS _etl_content,\n"
            "  v._etl_place, v._etl_from, v._etl_to, v._etl_flag, v._etl_created, v._etl_foreign, v._etl_origin\n"
            f"FROM {placed.relation} AS s LEFT JOIN {versions} AS v ON v.{ID} = s.{ID}\nWHERE {among(Verdict.CHANGED)})"
        )
        laid_out = judge.keep("Lay out each key's history", lay_out(judge.target.values, rows, self.mode, self._origin))
        return self._writes(laid_out, said.name, versions), Result(
            inserted_rows=laid_out.count(Verdict.NEW, Verdict.REMAINDER),
            updated_rows=laid_out.count(Verdict.CHANGED, Verdict.NEIGHBOUR),
            deleted_rows=laid_out.count(Verdict.DELETED, Verdict.REMOVED),
            stale_rows=placed.count(Verdict.STALE),
        )

    @property
    def _origin(self) -> str | None:
        return self.judge.target.audit.origin and (self.origin or KEYS_ORIGIN)

    def _versions(self, said: str) -> str:
        values, t = self.judge.target.values, self.judge.target.audit.of("t")
        in_order = f"{t.valid_from}, {t.valid_to} IS NULL, {t.valid_to}, {t.create_date}"
        content = t.spell("hash_key") if self.hashed is None else row_hash(values, self.hashed, "t")
        # Another tool's history ends a vanished key without a flag, so no load has recorded missing it.
        ended_before_us = f"{t.pipeline_id} = {values.literal(ADOPTED)} AND {t.valid_to} IS NOT NULL"
        return (
            f"SELECT {values.columns(self.columns, 't')}, t.{LOCATOR}, s.{ID}, {content} AS {HASH},\n"
            f"  ROW_NUMBER() OVER (PARTITION BY s.{ID} ORDER BY {in_order}) AS _etl_place,\n"
            f"  {t.valid_from} AS _etl_from, {t.valid_to} AS _etl_to, {t.create_date} AS _etl_created,\n"
            f"  CASE WHEN {t.delete_flag} = 'Y' THEN 'Y' ELSE 'N' END AS _etl_flag,\n"
            f"  CASE WHEN NOT ({ended_before_us}) THEN {t.create_date} END AS {BORN},\n"
            f"  {t.origin or values.cast('NULL', t.column('valid_from').type)} AS _etl_origin,\n"
            f"  {one_if(self.judge.is_another_writers or NO_ROW)} AS _etl_foreign\n"
            f"FROM {said} AS s\nJOIN {self.stored(EVERY_ROW)} AS t ON {self.key.match('t', 's')}"
        )

    def _with_what_surrounds_them(self, said: str, versions: str) -> str:
        """Add when each key was born, when the date takes effect for it, and when its stored versions next change."""
        dates, values = self.dates, self.judge.target.values
        misplaced = " ".join(f"WHEN {dates.is_misplaced(time)} THEN {time}" for time in ("_etl_to", "_etl_from"))
        around = (
            f"SELECT {ID}, MIN({BORN}) AS {BORN}, MAX(CASE {misplaced} END) AS _etl_misplaced,\n"
            f"  MIN({dates.next_change('_etl_from', '_etl_to')}) AS _etl_change\nFROM {versions} AS v GROUP BY {ID}"
        )
        return (
            f"(SELECT s.*, v.{BORN}, {values.later(dates.spelled, 'v._etl_misplaced')} AS _etl_at,\n"
            "  CASE WHEN v._etl_misplaced IS NULL THEN v._etl_change END AS _etl_change\n"
            f"FROM {said} AS s LEFT JOIN ({around}) AS v ON v.{ID} = s.{ID})"
        )

    def _place(self, said: str, versions: str) -> Judged:
        """Find until when the date's word holds for each key."""
        judge, later = self.judge, Mentioned(self.judge.past, self.judge.scratch, self.dates.later)
        by_the_ledger = f"{mentions.IS_MENTIONED} AND (_etl_change IS NULL OR {FIRST_AT} <= _etl_change)"
        until = f"CASE WHEN {by_the_ledger} THEN {FIRST_AT} ELSE _etl_change END"
        cases: list[tuple[str | None, Verdict]] = [(f"{mentions.WAS_ERASED} OR {until} <= _etl_at", Verdict.STALE)]
        if not judge.allow_stale and (unknown_from := self.dates.unknown_from(later)):
            is_known = f"{until} <= {judge.target.audit.moment(unknown_from, 'valid_from')}"
            cases.append((f"NOT COALESCE({is_known}, FALSE)", Verdict.UNDECIDED))
        return judge.keep(
            "Find each key's next mention",
            f"SELECT {ID}, {SAYS}, {HASH}, _etl_at, {until} AS _etl_until,\n"
            f"  CASE WHEN NOT ({by_the_ledger}) THEN {Next.CHANGED}\n"
            f"    WHEN {mentions.WAS_RETURNED_FIRST} THEN {Next.RETURNED} ELSE {Next.GONE} END AS _etl_next,\n"
            f"  {first_match(cases, Verdict.CHANGED)} AS {VERDICT}\n"
            f"FROM {later.look_up(self._with_what_surrounds_them(said, versions), self.columns)} AS s",
            locates=False,
        )

    def _writes(self, laid_out: Judged, said: str, versions: str) -> Changes:
        target, values = self.judge.target, self.judge.target.values
        inserted = target.stamps(new=True, hash_key=f"s.{HASH}", **_INTERVAL)
        moved = target.stamps(new=False, **_INTERVAL) | {target.table.stamp_name("create_date"): "s._etl_new_created"}
        written = [column for column in self.columns if not column.computed]

        def spelled(columns: Iterable[Column]) -> dict[str, str]:
            return {column.name: values.column(column, "s") for column in columns}

        def taking_values(step: str, verdict: Verdict, assigned: dict[str, str]) -> Rows:
            source, on = (versions, " AND v._etl_place = s._etl_place") if verdict is Verdict.REMAINDER else (said, "")
            joined = (
                f"(SELECT s.*, {values.columns(self.columns, 'v')}, v.{HASH}\n"
                f"FROM {laid_out.relation} AS s JOIN {source} AS v ON v.{ID} = s.{ID}{on}\nWHERE {among(verdict)})"
            )
            return replace(laid_out.rows(step, assigned, verdict), relation=joined)

        # The earlier of two equal versions gives the columns that are not compared.
        earlier = spelled(column for column in written if column not in self.key.columns) | moved
        copied = spelled(column for column in written if not self._is_numbered(column))
        return Changes(
            deletes=(laid_out.rows("Remove versions", {}, Verdict.REMOVED),),
            updates=(
                laid_out.rows("Move neighbouring intervals", moved, Verdict.NEIGHBOUR, Verdict.DELETED),
                taking_values("Start equal versions earlier", Verdict.CHANGED, earlier),
            ),
            inserts=(
                taking_values("Insert new versions", Verdict.NEW, spelled(written) | inserted),
                taking_values("Resume versions", Verdict.REMAINDER, copied | inserted),
            ),
        )

    def _is_numbered(self, column: Column) -> bool:
        """Tell whether a copy of a version needs a value of its own. A merge copies only what its SELECT gives."""
        is_generated = bool(_NUMBERS_ITSELF.search(column.default or ""))
        return self.hashed is None and is_generated and column not in self.key.columns
