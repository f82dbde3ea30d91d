"""Runs a plan in DuckDB, in this process: each joint is a view, or a table if it is read twice."""

from __future__ import annotations

from headrace.contract import ScanPlan, Snapshot
from headrace.contract.engine import Column
from headrace.plan.compile import CompiledJoint
from headrace.plan.sources import ResolvedSource
from headrace.run.execution import Execution, padded, scanned_sql
from headrace.run.feed import Feed, scan_schema
from headrace.run.planning import Plan
from headrace.run.python import call
from headrace.run.rows import ROWS, Batches, LocalRows, Rows
from headrace.run.session import Session
from headrace.spec.model import PythonJoint
from headrace.sql.quoting import quote_name, quote_names


class LocalExecution(Execution):
    is_local = True

    def __init__(self, session: Session, plan: Plan) -> None:
        super().__init__(session, plan)
        self.engine = self.stack.enter_context(session.engine())
        self.stack.enter_context(session.control.stopping(self.engine.interrupt))
        self._supplied_streams: list[str] = []

    def define(self, joint: CompiledJoint) -> None:
        name = joint.joint.name
        if isinstance(joint.joint, PythonJoint):
            upstream = {other: self.rows(other).table() for other in joint.upstream}
            rows = call(joint.joint, self.session.pipeline.root, upstream)
            sql = f"SELECT * FROM {self.engine.stream_in(rows.schema, iter(rows))}"
        else:
            sql = self._source_sql(joint.source) if joint.source else f"SELECT * FROM ({joint.sql}\n)"
        if name in self.plan.stored:
            if (live := self.plan.live_columns(name)) is None:
                sql = f"SELECT * FROM {self.engine.store(sql)}"
            else:
                table = self.engine.store(f"SELECT {quote_names(live) or 'true'} FROM ({sql})")
                sql = padded(table, joint.columns or (), live)
        self.engine.define(name, sql)

    def _source_sql(self, source: ResolvedSource) -> str:
        name = source.joint.name
        if rows := self.supplied.get(name):
            self._supplied_streams.append(table := self.engine.stream_in(rows.schema, rows.batches()))
            return scanned_sql(source, None, rows.schema.names, table)
        scan = self.scan_of(name)
        schema = scan_schema(self.plan.compiled.schemas[name], scan.plan)
        return scanned_sql(
            source, scan, schema.names, self.engine.stream_in(schema, self.feed(name).batches(scan.plan))
        )

    def select(self, name: str, sql: str) -> Rows:
        """Take the rows before the next call: the engine runs one query at a time."""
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
