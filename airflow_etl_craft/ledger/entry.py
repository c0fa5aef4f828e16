"""What the ledger holds for one load. This is a stored format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import IntEnum, StrEnum

from airflow_etl_craft.audit import BUILDS, MERGES, ActionName, TaskRun

KEYS_KEPT_FOR = timedelta(days=90)


class State(StrEnum):
    LANDED = "landed"
    IDLE = "idle"  # it succeeded, but left the table to later runs
    UNDONE = "undone"  # it landed, but the table has since been dropped, restored or rewritten
    PENDING = "pending"  # it is being written, where the entry cannot share its transaction
    REVOKED = "revoked"  # it was pending, and may no longer start its write


UNSETTLED = (State.PENDING, State.REVOKED)


class Mentions(StrEnum):
    """How to tell which keys a load's SELECT returned."""

    LISTED = "listed"
    # Every key that had a row in the table, except those that its chain shows as having left
    ALL_BUT = "all but"


class Mark(IntEnum):
    """What a row of the keys table says about a key."""

    LISTED = 0
    LEFT = 1  # from this load on, the loads of its chain did not see the key
    BACK = 2  # and from this one on, they did again
    REJECTED = 3  # this delete_missing load says nothing of the key


@dataclass(frozen=True, kw_only=True)
class Witness:
    """The stamps of a row that a load left in the table. If no row has them, someone has changed the table by hand."""

    task_run_id: str
    time: str | None = None


@dataclass(frozen=True, kw_only=True)
class Details:
    """What only loads need to know, and never search by."""

    scope: str | None = None  # the writer's where
    witness: Witness | None = None  # None if the writer had no rows afterwards
    erases: bool = False  # a hard delete, or a full refresh
    # Merges and deletes
    key: Sequence[str] = ()
    mentions: Mentions | None = None
    exceptions: int = 0  # how many keys are listed, or have left
    deletes_missing: bool = False
    spared: int = 0  # how many rejected keys are listed
    first_valid_from: str | None = None
    first_loaded: str | None = None  # when its task first loaded its effective_at
    blank: Sequence[str] = ()  # the columns in which it may have kept a stored value
    chain_started: str | None = None
    # What the SELECT drew on
    recipe: str | None = None
    stages: Sequence[str] = ()
    origins: Sequence[str] = ()  # those of the tables loaded downstream that its rows come from
    # Watermarks
    watermark: str | None = None  # the column and its kind
    mark: str | None = None  # where the next load starts: watermark_to, unless that is a rejected row's
    source_loads: int = 0  # how many loads its managed sources had, just before the SELECT ran
    last_source_load: str | None = None
    # While it is pending
    undoes: Sequence[int] = ()
    sender: str | None = None  # the comment on its statements
    before: str | None = None  # a checksum of the writer's rows, if it leaves no stamp to look for


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Each field but `counts` is a column."""

    table_name: str
    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    action: str
    data_time: datetime
    loaded_at: datetime  # later than that of every earlier load of the same rows
    counts: Mapping[str, int | None] = field(default_factory=dict)
    watermark_from: str | None = None
    watermark_to: str | None = None
    state: str = State.LANDED

    load_id: int
    task_run_id: str
    run_time: datetime  # the run's data time, even where effective_at takes its place
    effective_at: datetime | None = None
    logical_date: datetime | None = None
    writer: str  # a digest
    lane: str  # the same, or empty if the load may touch another writer's rows
    chain: int | None = None  # the id of the first load whose list of leavers this one carries on
    keeps_keys: bool = False  # whether it needs rows of the keys table, and they are still there
    owes_event: bool = False  # whether it changed rows, and Airflow has yet to announce that
    # The latest run, and the latest effective_at, of loads that it found in the table but not in the ledger
    unrecorded_run_time: datetime | None = None
    unrecorded_effective_at: datetime | None = None
    details: Details = field(default_factory=Details)

    @property
    def is_a_delete(self) -> bool:
        return self.action == ActionName.DELETE_ROWS

    @property
    def is_a_build(self) -> bool:
        return self.action in BUILDS

    @property
    def is_a_feed(self) -> bool:
        return self.action in MERGES and not self.details.mentions

    @property
    def is_a_refresh(self) -> bool:
        return self.details.erases and not self.is_a_delete

    @property
    def changed_rows(self) -> bool:
        return any(self.counts.get(name) != 0 for name in ("inserted_rows", "updated_rows", "deleted_rows"))

    @property
    def history_time(self) -> datetime:
        """When its changes took effect in SCD2."""
        return self.effective_at or self.loaded_at

    @property
    def first_loaded(self) -> datetime:
        return datetime.fromisoformat(self.details.first_loaded) if self.details.first_loaded else self.loaded_at

    def is_of_the_run(self, run: TaskRun) -> bool:
        return (self.dag_id, self.run_id) == (run.dag_id, run.run_id)

    def is_of_the_task(self, run: TaskRun) -> bool:
        return (self.dag_id, self.task_id, self.map_index) == (run.dag_id, run.task_id, run.map_index)

    def is_forgotten(self, now: datetime) -> bool:
        """Tell whether the list of its keys is pruned, or is about to be."""
        has_a_list = self.details.exceptions + self.details.spared > 0
        return has_a_list and not (self.keeps_keys and now - self.loaded_at <= KEYS_KEPT_FOR)
