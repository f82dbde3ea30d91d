"""What an engine does with a plan: it sets each joint up when it is first needed, and gives out its rows."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from pkgutil import resolve_name

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors import missing_extra
from headrace.contract import Snapshot
from headrace.contract.engine import Column
from headrace.errors import UNREAD_COLUMN, HeadraceError, located
from headrace.filters import TRUE
from headrace.filters.duckdb_sql import to_sql
from headrace.plan.binding import JoinKeys
from headrace.plan.compile import Compiled, CompiledJoint
from headrace.plan.scans import PlannedScan
from headrace.plan.source_sql import source_sql
from headrace.plan.sources import ResolvedSource
from headrace.run.engines import EXECUTIONS, LOCAL
from headrace.run.planning import Plan
from headrace.run.scan import Scan
from headrace.run.session import Session
from headrace.run.stream import EVERYTHING, ROWS, Rows
from headrace.sql.column_refs import Origin
from headrace.sql.quoting import quote_name, typed_error

MOST_KEYS = 200_000
"""More join keys than this are sent as a range."""
SAMPLED_KEYS = 15_000
"""About this many tell whether all keys would skip anything, among a few thousand row groups."""
_NEARLY_ALL = 0.98


class Execution(ExitStack, ABC):
    """One plan, running in one engine. Closing it ends every read."""

    def __init__(self, session: Session, plan: Plan) -> None:
        super().__init__()
        self.session = session
        self.plan = plan
        self.supplied: Mapping[str, Rows] = {}
        self._increments: Collection[str] = ()
        self._scans: dict[str, Scan] = {}
        self._ready: set[str] = set()
        self._failed: dict[str, HeadraceError] = {}

    @staticmethod
    def check(session: Session, compiled: Compiled) -> None:
        """Add to the diagnostics what this engine cannot run."""

    @abstractmethod
    def define(self, joint: CompiledJoint) -> None:
        """Create the view or table for a joint. Those of its upstream must exist."""

    @abstractmethod
    def select(self, name: str, sql: str) -> Rows:
        """Apply `sql` to each part of a defined joint's rows, which it calls ROWS."""

    @abstractmethod
    def columns(self, name: str) -> list[Column]:
        """Return the columns of a joint."""

    @abstractmethod
    def scanned(self, scan: Scan, snapshot: Snapshot, planned: PlannedScan) -> Rows:
        """Return the rows of a read, which happens where this engine works."""

    def release_supplied(self) -> None:
        """Stop taking rows from what `supply` gave, so that its owner can read on."""

    def scan(self, name: str, planned: PlannedScan | None = None) -> Scan:
        """Return the scan of a source. `planned` is what it is about to ask, for the report."""
        scan = self._scans.setdefault(name, Scan(self.session, name))
        if planned:
            scan.explained = self.plan.explained(name, planned)
        return scan

    def scans(self) -> list[Scan]:
        """Return the scans that were begun, in the order of the graph. Their figures are final after `close`."""
        return [self._scans[name] for name in self.plan.planners if name in self._scans]

    def supply(self, rows: Mapping[str, Rows], increments: Collection[str] = ()) -> None:
        """Use these rows, which have passed their filters, for these sources. What reads them is defined anew.

        Those of the sources in `increments` have met their limit too.
        """
        self._increments = increments
        if rows:
            for name in self.plan.compiled.graph.descendants({*rows, *self.supplied}):
                self._ready.discard(name)
                self._failed.pop(name, None)
            self.supplied = {**self.supplied, **rows}

    def prepare(self, name: str) -> None:
        """Define a joint and all that it reads. One that failed before fails again, without a second try."""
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
        """Prepare a joint, and `select` from it. Its columns are `with_source_metadata`."""
        self.prepare(name)
        rows = self.select(name, sql)
        return rows.labelled(with_source_metadata(self.plan.compiled, name, rows.schema))

    def limit_of(self, source: ResolvedSource) -> int | None:
        """Return the limit that the engine has to apply to a source."""
        return None if source.joint.name in self._increments else source.joint.selection.limit

    def plan_scan(self, name: str) -> PlannedScan:
        """Settle what a source is asked. This reads the sources whose join keys it waits for."""
        planner, origins = self.plan.planners[name], list(filter(self._has_keys, self.plan.suppliers.get(name, ())))
        if planner.takes_join_keys or not origins:
            return planner.plan({origin: self._keys(origin) for origin in origins})
        # Keys that only skip parts of a table are not worth collecting if a sample of them skips next to nothing.
        strides = {origin: max(self._rows_behind(origin.source) // SAMPLED_KEYS, 1) for origin in origins}
        keys = {origin: self._keys(origin, one_in=stride) for origin, stride in strides.items()}
        if sampled := [origin for origin in origins if strides[origin] > 1]:
            source, plain = self.session.storage.sources[name], planner.plan()
            if (source.estimate(planner.plan(keys).plan) or 0) >= _NEARLY_ALL * (source.estimate(plain.plan) or 0):
                return plain
            keys |= {origin: self._keys(origin) for origin in sampled}
        return planner.plan(keys)

    def _has_keys(self, origin: Origin) -> bool:
        """Prepare what gives some keys. If that fails, the read that waits for them goes on without, and is larger.

        A join fails with its source, and other joints go on. A query for keys may fail on a row that the join never
        comes to.
        """
        try:
            self.prepare(origin.source)
        except HeadraceError:
            return False
        return True

    def _rows_behind(self, name: str) -> int:
        """Return the most rows that were read of one source of a joint, as a guess at its size that takes no query."""
        scans = (self._scans.get(other) for other in self.plan.compiled.graph.ancestry([name]))
        return max((scan.report.rows_read for scan in scans if scan), default=0)

    def _keys(self, origin: Origin, one_in: int = 1) -> JoinKeys:
        """Return a column's values, or their range. With `one_in`, just a sample of the values."""
        column = quote_name(origin.column)
        sample = f" AND hash({column}) % {one_in} = 0" if one_in > 1 else ""
        distinct = f"SELECT DISTINCT {column} FROM {ROWS} WHERE {column} IS NOT NULL{sample} LIMIT {MOST_KEYS + 1}"
        values = pc.unique(self.select(origin.source, distinct).table()[0])
        if len(values) <= MOST_KEYS:
            return JoinKeys(values)
        extremes = self.select(origin.source, f"SELECT unnest([min({column}), max({column})]) FROM {ROWS}").table()[0]
        ordered = extremes.drop_null().combine_chunks().sort()
        return JoinKeys(ordered.take([0, len(ordered) - 1]), is_range=True)


def execution_class(session: Session) -> type[Execution]:
    """Import the execution of the session's engine."""
    kind = session.chosen_engine.type
    try:
        found: type[Execution] = resolve_name(EXECUTIONS.get(kind, EXECUTIONS[LOCAL]))
    except ModuleNotFoundError as error:
        raise missing_extra(f"The {kind.title()} engine", kind, error) from error
    return found


def with_source_metadata(compiled: Compiled, name: str, schema: pa.Schema) -> pa.Schema:
    """Give each column of a joint that arrives unchanged the metadata that it has in its source."""
    origins = {column: ref.base for column, _, ref in compiled.joints[name].query.result.columns}
    return pa.schema(
        field.with_metadata(compiled.schemas[origin.source].field(origin.column).metadata or {})
        if (origin := origins.get(field.name))
        else field
        for field in schema
    )


def scanned_sql(
    source: ResolvedSource, scan: PlannedScan | None, present: Collection[str], table: str, limit: int | None
) -> str:
    """Return the SQL of a source over what was read of its table. Without a `scan`, the rows were supplied."""
    where = f" WHERE {to_sql(scan.implied)}" if scan and scan.implied != TRUE else ""
    return source_sql(source, f"({base_sql(source, present, table)}{where})", scan.local if scan else (), limit)


def base_sql(source: ResolvedSource, present: Collection[str], table: str, *more: str) -> str:
    """Select all columns of a source's table, and `more`, from what was read of it."""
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
    """Return the message of the error that stands in for a column."""
    return f"{UNREAD_COLUMN} '{column.name}', and the SQL uses it."
