"""What an engine does with a plan: it sets each joint up when it is first needed, and gives out its rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from typing import ClassVar, Self

import pyarrow as pa
import pyarrow.compute as pc

from headrace.contract import ScanPlan, Snapshot
from headrace.contract.engine import Column
from headrace.errors import UNREAD_COLUMN, Diagnostic, HeadraceError, located
from headrace.filters import TRUE
from headrace.filters.duckdb_sql import to_sql
from headrace.plan.binding import JoinKeys
from headrace.plan.compile import CompiledJoint
from headrace.plan.scans import PlannedScan
from headrace.plan.source_sql import source_sql
from headrace.plan.sources import ResolvedSource
from headrace.run.feed import Feed
from headrace.run.planning import Plan
from headrace.run.results import ScanReport
from headrace.run.rows import EVERYTHING, ROWS, Rows
from headrace.run.session import Session
from headrace.sql.column_refs import Origin
from headrace.sql.quoting import quote_name, typed_error

MOST_KEYS = 200_000
"""More join keys than this are sent as a range."""


class Execution(ABC):
    is_local: ClassVar[bool]

    def __init__(self, session: Session, plan: Plan) -> None:
        self.session = session
        self.plan = plan
        self.stack = ExitStack()
        self.feeds: dict[str, Feed] = {}
        self.asked: dict[str, PlannedScan] = {}
        self.supplied: Mapping[str, Rows] = {}
        self._ready: set[str] = set()
        self._failed: dict[str, HeadraceError] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    @abstractmethod
    def define(self, joint: CompiledJoint) -> None:
        """Those that it reads are defined."""

    @abstractmethod
    def select(self, name: str, sql: str) -> Rows:
        """`sql` over each part of a defined joint's rows, which it calls ROWS."""

    @abstractmethod
    def columns(self, name: str) -> list[Column]: ...

    @abstractmethod
    def scanned(self, feed: Feed, snapshot: Snapshot, plan: ScanPlan) -> Rows: ...

    def end_reads(self, *, only_supplied: bool = False) -> None:  # noqa: B027
        """Stop the reads that the SQL did not take to their end."""

    def feed(self, name: str) -> Feed:
        joint = self.plan.planners[name].source.joint
        self.feeds[name] = Feed(joint, self.session.storage.sources[name], self.session.control)
        return self.feeds[name]

    def supply(self, rows: Mapping[str, Rows]) -> None:
        """From now on these sources have these rows, which have passed their filters. What reads them is made anew."""
        for name in self.plan.compiled.graph.descendants({*rows, *self.supplied}) if rows else ():
            self._ready.discard(name)
            self._failed.pop(name, None)
        self.supplied = {**self.supplied, **rows}

    def prepare(self, name: str) -> None:
        for other in self.plan.compiled.graph.ancestry([name]):
            if other in self._failed:
                raise self._failed[other]
            if other not in self._ready:
                joint = self.plan.compiled.joints[other]
                try:
                    with located(joint.joint.place):
                        self.define(joint)
                except HeadraceError as error:
                    self._failed[other] = error
                    raise
                self._ready.add(other)

    def rows(self, name: str, sql: str = EVERYTHING) -> Rows:
        """As `select`. A column that arrives unchanged keeps its source's metadata."""
        self.prepare(name)
        rows, compiled = self.select(name, sql), self.plan.compiled
        origins = {column: ref.base for column, _, ref in compiled.joints[name].query.result.columns}
        schema = pa.schema(
            field.with_metadata(compiled.schemas[origin.source].field(origin.column).metadata or {})
            if (origin := origins.get(field.name))
            else field
            for field in rows.schema
        )
        return rows.through(iter, schema)

    def scans(self) -> tuple[ScanReport, ...]:
        self.end_reads()
        return tuple(self.feeds[name].report() for name in self.plan.planners if name in self.feeds)

    def warnings(self) -> list[Diagnostic]:
        return [found for feed in self.feeds.values() for found in feed.warnings]

    def scan_of(self, name: str) -> PlannedScan:
        """Reads the sources whose join keys it waits for."""
        keys = {origin: found for origin in self.plan.suppliers.get(name, ()) if (found := self._keys(origin))}
        self.asked[name] = self.plan.planners[name].plan(keys)
        return self.asked[name]

    def _keys(self, origin: Origin) -> JoinKeys | None:
        """None if their source failed: the join fails with it, and this source may have other consumers."""
        column = quote_name(origin.column)
        try:
            self.prepare(origin.source)
        except HeadraceError:
            return None
        distinct = f"SELECT DISTINCT {column} FROM {ROWS} WHERE {column} IS NOT NULL LIMIT {MOST_KEYS + 1}"
        values = pc.unique(self.select(origin.source, distinct).table()[0])
        if len(values) <= MOST_KEYS:
            return JoinKeys(values)
        extremes = self.select(origin.source, f"SELECT unnest([min({column}), max({column})]) FROM {ROWS}").table()[0]
        ordered = extremes.drop_null().combine_chunks().sort()
        return JoinKeys(ordered.take([0, len(ordered) - 1]), is_range=True)


def scanned_sql(source: ResolvedSource, scan: PlannedScan | None, present: Collection[str], table: str) -> str:
    """The SQL of a source over what was read of its table. Without a `scan`, the rows were supplied."""
    limit = None if scan is None and source.watermarks else source.joint.selection.limit
    where = f" WHERE {to_sql(scan.implied)}" if scan and scan.implied != TRUE else ""
    return source_sql(source, f"({base_sql(source, present, table)}{where})", scan.local if scan else (), limit)


def base_sql(source: ResolvedSource, present: Collection[str], table: str, *more: str) -> str:
    columns = [*(Column(ref.name, ref.type) for ref in source.base), *(Column(name, None) for name in more)]
    return padded(table, columns, {*present, *more})


def padded(table: str, columns: Iterable[Column], present: Collection[str]) -> str:
    """Select `columns` from `table`. One that it lacks keeps its place, so that SQL binds, and fails if it is used."""
    outputs = (
        quote_name(column.name)
        if column.name in present
        else f"{typed_error(column.type, unread(column))} AS {quote_name(column.name)}"
        for column in columns
    )
    return f"SELECT {', '.join(outputs)} FROM {table}"


def unread(column: Column) -> str:
    return f"{UNREAD_COLUMN} '{column.name}', and the SQL uses it."
