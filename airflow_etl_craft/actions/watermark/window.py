"""The range of a watermark's values that one load covers."""

from dataclasses import dataclass, replace
from typing import Any

from airflow_etl_craft.actions.options import WatermarkOptions
from airflow_etl_craft.actions.watermark.history import History
from airflow_etl_craft.actions.watermark.scale import Point, Scale
from airflow_etl_craft.actions.watermark.upstream import Since, Upstream
from airflow_etl_craft.publishing.plan import Record
from airflow_etl_craft.publishing.recorder import Recorder
from airflow_etl_craft.schema import pick_column
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, all_of


@dataclass(frozen=True)
class Window:
    """Ranges follow one another in the order of the runs' dates, and overlap at their ends. None is no limit."""

    scale: Scale
    history: History
    upstream: Upstream
    start: Point | None = None
    skips_start: bool = False  # whether every row with that value is known to be loaded
    limit: Point | None = None
    since: Since | None = None
    # These two rise as the rows are seen.
    end: Point | None = None
    mark: Point | None = None  # where the next run starts. A rejected row must not push it on.

    @classmethod
    def find(
        cls, past: Past, recorder: Recorder, source: Source, options: WatermarkOptions, *, refreshes: bool
    ) -> Window:
        job = past.target.job
        scale = Scale(job.db.values, pick_column(source.held, options.column, argument="watermark", among="the SELECT"))
        scale.check(options.lookback)
        history = History(past, recorder, scale.name)
        window = cls(scale, history, Upstream.look_at(job, source.select, scale.column))
        window = window if refreshes else window._after_earlier_runs(options)._as_it_was_before()
        if window.limit is None and (following := history.following):
            # What lies beyond is for later runs, which would otherwise pass over what this one finds stale.
            return replace(window, limit=scale.read(following.watermark_to))
        return window

    def _after_earlier_runs(self, options: WatermarkOptions) -> Window:
        reached = None
        for load in filter(self.history.is_a_mark, self.history.earlier()):
            if (mark := self.scale.read(load.details.mark)) is None:
                break
            reached, start = mark if reached is None else reached, self.scale.back(mark, options.lookback)
            if not self.upstream.ledgers:
                return replace(self, start=start, end=reached, mark=reached)
            if since := self.upstream.since(load.details, mark):
                is_clear = since.mark_is_a_stamp and start == reached and (since.first is None or since.first > mark)
                start = min(start, since.first or start)
                return replace(self, start=start, skips_start=is_clear, since=since, end=reached, mark=reached)
        return replace(self, end=reached, mark=reached)

    def _as_it_was_before(self) -> Window:
        """A retry covers its own range again."""
        if not (tried := next(iter(self.history.repeats), None)):
            return self
        start, end, mark = map(self.scale.read, (tried.watermark_from, tried.watermark_to, tried.details.mark))
        window = replace(self, limit=end, end=_higher(self.end, end), mark=_higher(self.mark, mark))
        if self.start is not None and (start is None or start < self.start):
            return replace(window, start=start, skips_start=False)
        return window

    def covers(self, value: str) -> str:
        start = (
            EVERY_ROW
            if self.start is None
            else f"{value} >{'' if self.skips_start else '='} {self.scale.spell(self.start)}"
        )
        return all_of(start, EVERY_ROW if self.limit is None else f"{value} <= {self.scale.spell(self.limit)}")

    def narrowing(self, source: Source) -> Source:
        covers = self.covers(self.scale.spelled)
        return source if covers == EVERY_ROW else replace(source, where=f"({covers} OR {self.scale.spelled} IS NULL)")

    def having_seen(self, source: Source) -> Window:
        highest = self.scale.highest(source)
        return replace(self, end=_higher(self.end, highest), mark=_higher(self.mark, highest))

    def having_accepted(self, source: Source, before: Window) -> Window:
        return replace(self, mark=_higher(before.mark, self.scale.highest(source)))

    @property
    def bounds(self) -> dict[str, Any]:
        return {"watermark_from": self.scale.report(self.start), "watermark_to": self.scale.report(self.end)}

    def noted_in(self, record: Record) -> Record:
        scale, latest = self.scale, self.upstream.latest
        entry = replace(record.entry, watermark_from=scale.write(self.start), watermark_to=scale.write(self.end))
        return replace(record, entry=entry).with_details(
            watermark=scale.name,
            mark=scale.write(self.mark),
            source_loads=self.upstream.loads,
            last_source_load=latest and latest.isoformat(),
        )


def _higher(one: Point | None, other: Point | None) -> Point | None:
    return max((point for point in (one, other) if point is not None), default=None)
