"""Runs a plan in DuckDB, in this process: each joint is a view, or a table if it is stored."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial

import pyarrow as pa

from headrace.contract import EncodesRows, Snapshot
from headrace.contract.engine import Column
from headrace.contract.engine_files import HasLocalFiles
from headrace.engines.duckdb.types import arrow_schema
from headrace.filters import TRUE
from headrace.plan.compile import CompiledJoint
from headrace.plan.final_columns import final_sql, is_shaped
from headrace.plan.materialization import stored_for_unread_columns
from headrace.plan.scans import PlannedScan
from headrace.plan.sources import ResolvedSource
from headrace.run.engine_files import EngineRead, only_streams, opens_files, reading
from headrace.run.execution import Execution, padded, scanned_sql
from headrace.run.passthrough import Passthrough, passthrough_of
from headrace.run.planning import Plan
from headrace.run.scan import Scan, scan_schema
from headrace.run.session import Session
from headrace.run.stream import EVERYTHING, ROWS, Batches, EncodedRead, LocalRows, Rows
from headrace.spec.model import PythonJoint, SqlJoint
from headrace.sql.quoting import quote_name, quote_names


class LocalExecution(Execution):
    """Runs a plan in DuckDB. Rows that no step changes go from source to sink without passing through it."""

    def __init__(self, session: Session, plan: Plan) -> None:
        super().__init__(session, plan)
        self._opens_files = opens_files(session, plan)
        self._open_reads = self.enter_context(ExitStack())
        self._reads: dict[str, EngineRead] = {}
        """By source, a read that DuckDB will do itself, in the first statement that needs it."""
        self.engine = self.enter_context(session.engine(opens_files=self._opens_files))
        self.enter_context(session.control.stopping(self.engine.interrupt))
        self._stored = set(plan.stored)
        if plan.pushed:
            self._stored |= stored_for_unread_columns(plan.compiled, session.binder, plan.pushed.outputs, plan.stored)
        self._streams: dict[str, str] = {}
        """By source, the engine's name for what is read."""
        self._settled: dict[str, Rows | None] = {}
        """By source, what is read, if its filter has nothing left to do."""
        self._planned: dict[str, PlannedScan | None] = {}
        """By source, what it was asked; None if its rows were supplied."""

    def define(self, joint: CompiledJoint) -> None:
        name = joint.joint.name
        if isinstance(joint.joint, PythonJoint):
            from headrace.run.python_joints import call

            upstream = {other: self.rows(other).table() for other in joint.upstream}
            rows = call(self.session, joint.joint, upstream)
            sql = f"SELECT * FROM {self.engine.stream_in(rows.schema, iter(rows))}"
        else:
            sql = self._source_sql(joint.source) if joint.source else f"SELECT * FROM ({joint.sql}\n)"
        if joint.columns is None and isinstance(joint.joint, SqlJoint) and is_shaped(joint.joint):
            # As after Python, only the rows tell their names.
            sql = final_sql(joint.joint, sql, [column.name for column in self.engine.describe(sql)])
        if name in self._stored:
            try:
                with self._reading(name):
                    sql = self._store(joint, sql)
            finally:
                # A limit or an error leaves a read unfinished, and its connection may be needed for the next.
                self.engine.end_streams([self._streams[name]] if name in self._streams else [])
        self.engine.define(name, sql)

    def _store(self, joint: CompiledJoint, sql: str) -> str:
        """Compute the columns of a joint that are used. Returns the SQL for its view."""
        if (live := self.plan.live_columns(joint.joint.name)) is None:
            return f"SELECT * FROM {self.engine.store(sql)}"
        return padded(
            self.engine.store(f"SELECT {quote_names(live) or 'true'} FROM ({sql})"), joint.columns or (), live
        )

    def _source_sql(self, source: ResolvedSource) -> str:
        name, planned, read = source.joint.name, None, None
        if rows := self.supplied.get(name):
            schema, batches, encoded = rows.schema, rows.batches(), rows.encoded
        else:
            planned = self.plan_scan(name)
            schema = scan_schema(self.plan.compiled.schemas[name], planned.plan)
            scan = self.scan(name, planned)
            batches = scan.read(planned.plan)
            encoded = partial(scan.read_encoded, planned.plan, None) if isinstance(scan.source, EncodesRows) else None
            if self._opens_files and isinstance(scan.source, HasLocalFiles):
                read = self._open_reads.enter_context(EngineRead(scan, planned.plan))
                batches = read.batches()
        if read and read.sql:
            self._reads[name], table = read, f"({read.sql})"
        else:
            self._streams[name] = table = self.table_of(schema, batches)
        self._planned[name] = planned
        is_settled = planned is None or not (planned.local or planned.implied != TRUE)
        self._settled[name] = LocalRows(schema, lambda: batches, encoded) if is_settled else None
        return scanned_sql(source, planned, schema.names, table, self.limit_of(source))

    def table_of(self, schema: pa.Schema, batches: Batches) -> str:
        """Return the name of a table with what is read of a source."""
        return self.engine.stream_in(schema, batches)

    def _untouched(self, passthrough: Passthrough) -> LocalRows | None:
        """Return the rows of a joint that only picks columns of what was read; None for any other joint."""
        read, picked = self._settled.get(passthrough.source), passthrough.columns
        if not read or passthrough.steps or not passthrough.keeps_types(read.schema):
            return None
        encoded = self._encoded(passthrough)
        return LocalRows(passthrough.schema, lambda: (batch.select(picked) for batch in read.batches()), encoded)

    def _encoded(self, passthrough: Passthrough) -> EncodedRead | None:
        """Return a way to take a joint's rows undecoded, if it has each row and column of what is read just once."""
        read = self._settled.get(passthrough.source)
        if not (read and read.encoded and passthrough.is_applied_by(self._planned[passthrough.source])):
            return None
        if sorted(passthrough.columns) != sorted(read.schema.names) or not passthrough.keeps_types(read.schema):
            return None
        return partial(read.encoded, columns=passthrough.columns)

    def select(self, name: str, sql: str) -> Rows:
        """Start a query. Take its rows before the next call: the engine runs one at a time."""
        query = f"WITH {ROWS} AS NOT MATERIALIZED (FROM {quote_name(name)}) {sql}"
        passthrough = passthrough_of(self.plan.compiled, name, self._stored) if sql == EVERYTHING else None
        rows, encoded = (self._untouched(passthrough), self._encoded(passthrough)) if passthrough else (None, None)
        if not (self._opens_files or encoded):
            return rows or self._started(query)
        # Which way the rows are taken is not known yet, so nothing starts.
        to_parquet = partial(self._write_parquet, name, query) if self._opens_files else None
        if rows is None:
            schema = arrow_schema(self.engine.describe(query))
            return LocalRows(schema, partial(self._stream, name, query), encoded, to_parquet=to_parquet)
        is_read_by_engine = not self._reads.keys().isdisjoint(self.plan.compiled.graph.ancestry([name]))
        return replace(rows, to_parquet=to_parquet) if is_read_by_engine else rows

    def _started(self, query: str) -> Rows:
        reader = self.engine.stream_out(query)

        def batches() -> Batches:
            for batch in reader:
                self.session.control.check()
                yield batch

        return LocalRows(reader.schema, batches)

    def _stream(self, name: str, query: str) -> Batches:
        with self._reading(name):
            yield from self._started(query).batches()

    def _write_parquet(self, name: str, query: str, schema: pa.Schema, path: str) -> int:
        with self._reading(name):
            return self.engine.write_parquet(query, schema.names, path, only_streams=only_streams(self.plan, name))

    def _reading(self, name: str) -> AbstractContextManager[None]:
        """Account for the files that DuckDB reads itself, as the block computes a joint."""
        sources = self.plan.compiled.graph.ancestry([name]) if self._reads else ()
        return reading(self.session, self.engine, [self._reads.pop(each) for each in sources if each in self._reads])

    def columns(self, name: str) -> list[Column]:
        self.prepare(name)
        return self.engine.describe(f"SELECT * FROM {quote_name(name)}")

    def scanned(self, scan: Scan, snapshot: Snapshot, planned: PlannedScan) -> Rows:
        schema = scan_schema(self.plan.compiled.schemas[scan.name], planned.plan)
        encoded = partial(scan.read_encoded, planned.plan, snapshot)
        return LocalRows(schema, lambda: scan.read(planned.plan, snapshot), encoded)

    def release_supplied(self) -> None:
        self.engine.end_streams(self._streams[name] for name in self.supplied if name in self._streams)
