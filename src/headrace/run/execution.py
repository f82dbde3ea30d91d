"""Sets the joints of a plan up in the engine, each when it is first needed, and streams their rows out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from headrace.contract.engine import Column
from headrace.errors import Diagnostic, HeadraceError, located
from headrace.filters import TRUE
from headrace.filters.duckdb_sql import to_sql
from headrace.plan.binding import JoinKeys
from headrace.plan.compile import CompiledJoint
from headrace.plan.source_sql import source_sql
from headrace.plan.sources import ResolvedSource
from headrace.run.feed import Feed, scan_schema
from headrace.run.planning import Plan
from headrace.run.results import ScanReport
from headrace.run.session import Session
from headrace.sql.quoting import quote_name, quote_names, typed_null
from headrace.sql.slots import Origin

MOST_KEYS = 200_000
"""More join keys than this are sent as a range."""


@dataclass(frozen=True)
class Rows:
    """Rows of a source's table that have been read elsewhere, and have passed its filter."""

    schema: pa.Schema
    batches: Callable[[], Iterator[pa.RecordBatch]]


class Execution:
    def __init__(self, session: Session, plan: Plan) -> None:
        self.session = session
        self.plan = plan
        self._stack = ExitStack()
        self.engine = self._stack.enter_context(session.engine())
        self._stack.enter_context(session.control.stopping(self.engine.interrupt))
        self.feeds: dict[str, Feed] = {}
        self._ready: set[str] = set()
        self._failed: dict[str, HeadraceError] = {}
        self._supplied: Mapping[str, Rows] = {}
        self.supplied_streams: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def feed(self, name: str) -> Feed:
        joint = self.plan.planners[name].source.joint
        self.feeds[name] = Feed(joint, self.session.storage.sources[name], self.session.control)
        return self.feeds[name]

    def supply(self, rows: Mapping[str, Rows]) -> None:
        """From now on these sources have these rows, and what reads them is computed anew."""
        self._supplied = rows
        for name in self.plan.compiled.graph.descendants(rows) if rows else ():
            self._ready.discard(name)
            self._failed.pop(name, None)

    def table(self, name: str) -> str:
        """The engine's name for the rows of a joint."""
        for other in self.plan.compiled.graph.ancestry([name]):
            if other in self._failed:
                raise self._failed[other]
            if other not in self._ready:
                joint = self.plan.compiled.joints[other]
                try:
                    with located(joint.joint.place):
                        self._define(joint)
                except HeadraceError as error:
                    self._failed[other] = error
                    raise
                self._ready.add(other)
        return quote_name(name)

    def stream(self, name: str, sql: str | None = None) -> pa.RecordBatchReader:
        """The rows of a joint, or of `sql` over them. A column that arrives unchanged keeps its source's metadata."""
        reader = self.engine.stream_out(sql or f"SELECT * FROM {self.table(name)}")
        compiled = self.plan.compiled
        origins = {column: slot.base for column, _, slot in compiled.joints[name].query.result.columns}
        schema = pa.schema(
            field.with_metadata(compiled.schemas[origin.source].field(origin.column).metadata or {})
            if (origin := origins.get(field.name))
            else field
            for field in reader.schema
        )

        def batches() -> Iterable[pa.RecordBatch]:
            for batch in reader:
                self.session.control.check()
                yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)

        return pa.RecordBatchReader.from_batches(schema, batches())

    def scans(self) -> tuple[ScanReport, ...]:
        self.engine.end_streams()
        return tuple(self.feeds[name].report() for name in self.plan.planners if name in self.feeds)

    def warnings(self) -> list[Diagnostic]:
        return [found for feed in self.feeds.values() for found in feed.warnings]

    def _define(self, joint: CompiledJoint) -> None:
        name = joint.joint.name
        sql = self._source_sql(joint.source) if joint.source else f"SELECT * FROM ({joint.sql}\n)"
        if name in self.plan.stored:
            outputs, pushed = joint.query.result.columns, self.plan.pushed
            if joint.columns is None or pushed is None:
                sql = f"SELECT * FROM {self.engine.store(sql)}"
            else:
                live = [column for column, _, slot in outputs if slot in pushed.live]
                table = self.engine.store(f"SELECT {quote_names(live) or 'true'} FROM ({sql})")
                sql = padded(table, joint.columns, live)
        self.engine.define(name, sql)

    def _source_sql(self, source: ResolvedSource) -> str:
        name = source.joint.name
        if rows := self._supplied.get(name):
            self.supplied_streams.append(table := self.engine.stream_in(rows.schema, rows.batches()))
            limit = None if source.watermarks else source.joint.selection.limit
            return source_sql(source, f"({base_sql(source, rows.schema.names, table)})", (), limit)
        keys = {origin: found for origin in self.plan.suppliers.get(name, ()) if (found := self._keys(origin))}
        scan = self.plan.planners[name].plan(keys)
        schema = scan_schema(self.plan.compiled.schemas[name], scan.plan)
        table = self.engine.stream_in(schema, self.feed(name).batches(scan.plan))
        where = "" if scan.implied == TRUE else f" WHERE {to_sql(scan.implied)}"
        base = f"({base_sql(source, schema.names, table)}{where})"
        return source_sql(source, base, scan.local, source.joint.selection.limit)

    def _keys(self, origin: Origin) -> JoinKeys | None:
        """None if their source failed: the join fails with it, and this source may have other consumers."""
        try:
            column, table = quote_name(origin.column), self.table(origin.source)
        except HeadraceError:
            return None
        values = self.engine.fetch(
            f"SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL LIMIT {MOST_KEYS + 1}"
        )
        if len(values) <= MOST_KEYS:
            return JoinKeys(values[0].combine_chunks())
        extremes = self.engine.fetch(f"SELECT unnest([min({column}), max({column})]) FROM {table}")
        return JoinKeys(extremes[0].combine_chunks(), is_range=True)


def base_sql(source: ResolvedSource, present: Collection[str], table: str, *more: str) -> str:
    columns = [*(Column(slot.name, slot.type) for slot in source.base), *(Column(name, None) for name in more)]
    return padded(table, columns, {*present, *more})


def padded(table: str, columns: Iterable[Column], present: Collection[str]) -> str:
    """A column that `table` lacks keeps its place as a typed NULL, so that the user's SQL still binds."""
    outputs = (
        quote_name(column.name) if column.name in present else f"{typed_null(column.type)} AS {quote_name(column.name)}"
        for column in columns
    )
    return f"SELECT {', '.join(outputs)} FROM {table}"
