"""Runs a plan in DuckDB, in this process: each joint is a view, or a table if it is stored."""

from __future__ import annotations

import pyarrow as pa

from headrace.contract import ScanPlan, Snapshot
from headrace.contract.engine import Column
from headrace.engines.duckdb.types import arrow_schema
from headrace.filters import TRUE
from headrace.plan.compile import CompiledJoint
from headrace.plan.materialization import stored_for_unread_columns
from headrace.plan.sources import ResolvedSource
from headrace.run.execution import Execution, padded, scanned_sql
from headrace.run.feed import Feed, scan_schema
from headrace.run.planning import Plan
from headrace.run.python import call
from headrace.run.rows import EVERYTHING, ROWS, Batches, LocalRows, Rows
from headrace.run.session import Session
from headrace.spec.model import PythonJoint
from headrace.sql.quoting import quote_name, quote_names
from headrace.sql.relations import Read, TableScan, Where


class LocalExecution(Execution):
    is_local = True

    def __init__(self, session: Session, plan: Plan) -> None:
        super().__init__(session, plan)
        self.engine = self.stack.enter_context(session.engine())
        self.stack.enter_context(session.control.stopping(self.engine.interrupt))
        self._stored = set(plan.stored)
        if plan.pushed:
            self._stored |= stored_for_unread_columns(plan.compiled, session.binder, plan.pushed.outputs, plan.stored)
        self._supplied_streams: list[str] = []
        self._settled: dict[str, Rows | None] = {}
        """What was read of each source, if its filter has nothing left to do."""

    def define(self, joint: CompiledJoint) -> None:
        name = joint.joint.name
        if isinstance(joint.joint, PythonJoint):
            upstream = {other: self.rows(other).table() for other in joint.upstream}
            rows = call(joint.joint, self.session.pipeline.root, upstream)
            sql = f"SELECT * FROM {self.engine.stream_in(rows.schema, iter(rows))}"
        else:
            sql = self._source_sql(joint.source) if joint.source else f"SELECT * FROM ({joint.sql}\n)"
        if name in self._stored:
            if (live := self.plan.live_columns(name)) is None:
                sql = f"SELECT * FROM {self.engine.store(sql)}"
            else:
                table = self.engine.store(f"SELECT {quote_names(live) or 'true'} FROM ({sql})")
                sql = padded(table, joint.columns or (), live)
        self.engine.define(name, sql)

    def _source_sql(self, source: ResolvedSource) -> str:
        name, scan = source.joint.name, None
        if rows := self.supplied.get(name):
            schema, batches = rows.schema, rows.batches()
        else:
            scan = self.scan_of(name)
            schema, batches = (
                scan_schema(self.plan.compiled.schemas[name], scan.plan),
                self.feed(name).batches(scan.plan),
            )
        table = self.table_of(schema, batches)
        self._supplied_streams += [table] if rows else []
        is_settled = scan is None or not (scan.local or scan.implied != TRUE)
        self._settled[name] = LocalRows(schema, lambda: batches) if is_settled else None
        return scanned_sql(source, scan, schema.names, table)

    def table_of(self, schema: pa.Schema, batches: Batches) -> str:
        """Return the name of a table with what is read of a source."""
        return self.engine.stream_in(schema, batches)

    def _untouched(self, name: str) -> Rows | None:
        """The rows of a joint that only picks columns of what was read. They need not pass through the engine."""
        compiled = self.plan.compiled
        joints = [compiled.joints[other] for other in compiled.graph.ancestry([name])]
        if sum(bool(joint.source) for joint in joints) != 1 or not (read := self._settled.get(joints[0].joint.name)):
            return None
        for joint in joints:
            steps = joint.query.steps()
            is_filtered = not joint.source and any(isinstance(step, Where) for step in steps)
            if (
                is_filtered
                or joint.joint.name in self._stored
                or not all(isinstance(s, Read | Where | TableScan) for s in steps)
            ):
                return None
        picked = [ref.base.column for _, _, ref in joints[-1].query.result.columns if ref.base]
        schema = arrow_schema(joints[-1].columns or ())
        types = dict(zip(read.schema.names, read.schema.types, strict=True))
        if [types.get(column) for column in picked] != schema.types:
            return None
        return LocalRows(schema, lambda: (batch.select(picked) for batch in read.batches()))

    def select(self, name: str, sql: str) -> Rows:
        """Take the rows before the next call: the engine runs one query at a time."""
        if sql == EVERYTHING and (rows := self._untouched(name)):
            return rows
        reader = self.engine.stream_out(f"WITH {ROWS} AS NOT MATERIALIZED (FROM {quote_name(name)}) {sql}")

        def batches() -> Batches:
            for batch in reader:
                self.session.control.check()
                yield batch

        return LocalRows(reader.schema, batches)

    def columns(self, name: str) -> list[Column]:
        self.prepare(name)
        return self.engine.describe(f"SELECT * FROM {quote_name(name)}")

    def scanned(self, feed: Feed, snapshot: Snapshot, plan: ScanPlan) -> Rows:
        return LocalRows(
            scan_schema(self.plan.compiled.schemas[feed.joint.name], plan), lambda: feed.read(snapshot, plan)
        )

    def end_reads(self, *, only_supplied: bool = False) -> None:
        self.engine.end_streams(self._supplied_streams if only_supplied else None)
