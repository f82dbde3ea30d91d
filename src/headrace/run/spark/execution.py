"""Each joint is a lane. Sources and row-wise joints run in DuckDB on each part; other joints are Spark SQL."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

import pyarrow as pa

from headrace.contract import ScanPlan, Snapshot
from headrace.contract.engine import Column
from headrace.engines.duckdb.types import arrow_schema
from headrace.engines.spark.session import Spark, explained
from headrace.plan.compile import CompiledJoint
from headrace.plan.sources import ResolvedSource
from headrace.run.execution import Execution, padded, scanned_sql
from headrace.run.feed import Feed, scan_schema
from headrace.run.planning import Plan
from headrace.run.rows import ROWS, Batches, Rows
from headrace.run.session import Session
from headrace.run.spark.lanes import Lane, Report
from headrace.run.spark.placement import is_row_wise, spark_options, spark_sql
from headrace.sql.quoting import quote_name, quote_names
from headrace.sql.spark import carrier

_MOST_READERS = 1_000
"""The cluster's size may change, so each connector's own cap decides."""


class SparkExecution(Execution):
    is_local = False

    def __init__(self, session: Session, plan: Plan) -> None:
        super().__init__(session, plan)
        self._spark = self.stack.enter_context(Spark(spark_options(session)))
        self.stack.enter_context(session.control.stopping(self._spark.interrupt))
        self._snapshots = self.stack.enter_context(ExitStack())
        self._lanes: dict[str, Lane] = {}
        self._views: dict[str, str] = {}

    def define(self, joint: CompiledJoint) -> None:
        name = joint.joint.name
        self._views.pop(name, None)
        if joint.source:
            lane = self._source(joint.source, joint.columns or ())
        elif is_row_wise(joint):
            [other] = joint.upstream
            lane = self._query(self._lanes[other], f"WITH {quote_name(other)} AS (FROM {ROWS}) FROM ({joint.sql}\n)")
        else:
            views = {other: self._view(other) for other in joint.upstream}
            sql = spark_sql(self.session, self.plan.compiled, joint, views)
            lane = self._from_spark(sql, joint.columns or ())
            self._views |= {} if name in self.plan.stored else {name: self._named(lane.frame)}
        self._lanes[name] = self._kept(name, lane) if name in self.plan.stored else lane

    def _source(self, source: ResolvedSource, columns: Sequence[Column]) -> Lane:
        name, selection, scan = source.joint.name, source.joint.selection, None
        if (rows := self.supplied.get(name)) is None:
            scan, feed = self.scan_of(name), self.feed(name)
            rows = self.scanned(feed, self._snapshots.enter_context(feed.snapshot()), scan.plan)
        lane = cast("Lane", rows)
        is_limited = bool(selection.limit and not (scan is None and source.watermarks))
        lane = self._query(
            lane.in_one_part() if is_limited else lane, scanned_sql(source, scan, rows.schema.names, ROWS)
        )
        if selection.distinct and not is_limited:
            return self._from_spark(
                f"SELECT DISTINCT * FROM {self._into_spark(self._kept(name, lane), columns)}", columns
            )
        return lane

    def _query(self, lane: Lane, sql: str) -> Lane:
        return cast("Lane", lane.query(sql, self.session.now))

    def _kept(self, name: str, lane: Lane) -> Lane:
        columns = self.plan.compiled.joints[name].columns or ()
        live = self.plan.live_columns(name)
        live = [column.name for column in columns] if live is None else live
        narrow = self._query(lane, f"SELECT {quote_names(live) or 'true'} FROM {ROWS}")
        return self._query(narrow.kept(Path()), padded(ROWS, columns, live))

    def _view(self, name: str) -> str:
        """Spark may scan a view several times, and tells nothing of its tasks: so what reads a source is kept first."""
        if name not in self._views:
            lane = self._lanes[name]
            lane = lane if lane.hear is None else self._kept(name, lane)
            self._views[name] = self._into_spark(lane, self.plan.compiled.joints[name].columns or ())
        return self._views[name]

    def _into_spark(self, lane: Lane, columns: Sequence[Column]) -> str:
        carriers = [carrier(str(column.type)) for column in columns]
        casts = (f"CAST({quote_name(c.name)} AS {carriers[i][0]}) AS c{i}" for i, c in enumerate(columns))
        declared = ", ".join(f"c{number} {kind}" for number, (_, kind) in enumerate(carriers))
        return self._named(self._query(lane, f"SELECT {', '.join(casts)} FROM {ROWS}").mapped(_as_they_are, declared))

    def _named(self, frame: Any) -> str:
        with explained():
            frame.createTempView(view := f"headrace_{uuid4().hex}")
        self._spark.cleanups.append(partial(self._spark.session.catalog.dropTempView, view))
        return view

    def _from_spark(self, sql: str, columns: Sequence[Column]) -> Lane:
        carried = [Column(f"c{number}", carrier(str(column.type))[0]) for number, column in enumerate(columns)]
        schema = arrow_schema(carried)
        with explained():
            lane = Lane(self._spark, self._spark.session.sql(sql), partial(_cast_to, schema), schema)
        casts = (f"CAST(c{number} AS {c.type}) AS {quote_name(c.name)}" for number, c in enumerate(columns))
        return self._query(lane, f"SELECT {', '.join(casts)} FROM {ROWS}")

    def select(self, name: str, sql: str) -> Rows:
        return self._query(self._lanes[name], sql)

    def columns(self, name: str) -> list[Column]:
        return list(self.plan.compiled.joints[name].columns or ())

    def scanned(self, feed: Feed, snapshot: Snapshot, plan: ScanPlan) -> Rows:
        def hear(report: Report) -> None:
            feed.count(report.rows_read)
            feed.add(replace(report.meter, files_read=None, files_skipped=None))
            feed.warnings += (found.at(feed.joint.place) for found in report.warnings)

        schema = scan_schema(self.plan.compiled.schemas[feed.joint.name], plan)
        splits = feed.splits(snapshot, plan, _MOST_READERS)
        # Tasks that share a file would each count it.
        snapshot.meter.files_read = snapshot.meter.files_skipped = None
        return Lane.reading(self._spark, feed.source, splits, schema, hear)

    def end_reads(self, *, only_supplied: bool = False) -> None:
        if not only_supplied:
            self._snapshots.close()


def _as_they_are(batches: Batches, _: Report) -> Batches:
    return batches


def _cast_to(schema: pa.Schema, batches: Batches, _: Report) -> Batches:
    return (batch.rename_columns(schema.names).cast(schema) for batch in batches)
