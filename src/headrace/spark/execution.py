"""Runs a plan on Spark. Sources and row-wise joints run in DuckDB on each part; other joints are Spark SQL.

What runs where, and what is refused, is decided when the project is compiled.
"""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, cast
from uuid import uuid4

import pyarrow as pa
from pyspark.sql import functions

from headrace.contract import Snapshot, parse_options
from headrace.contract.engine import BindError, Column
from headrace.engines.duckdb.types import arrow_schema
from headrace.errors import Code, ProjectError
from headrace.plan.compile import Compiled, CompiledJoint, types_of
from headrace.plan.scans import PlannedScan
from headrace.plan.sources import ResolvedSource
from headrace.run.execution import Execution, padded, scanned_sql, unread
from headrace.run.planning import Plan
from headrace.run.scan import Scan, scan_schema
from headrace.run.session import Session
from headrace.run.stream import EVERYTHING, ROW, ROWS, Batches, Rows
from headrace.spark.options import SparkOptions
from headrace.spark.session import Spark, explained
from headrace.spark.sql import Refused, carrier, translate
from headrace.spark.stream import SparkStream, TaskReport
from headrace.spec.model import SqlJoint
from headrace.sql.quoting import fold, quote_name, quote_names
from headrace.sql.relations import Barrier, Read, Where

_MOST_READERS = 1_000
"""The cluster's size may change, so each connector's own cap decides."""
_LOCAL_PATH = re.compile(r"(^| )(/|file:|sqlite:)")
_ROW_WISE_BARRIERS = ("volatile expression", "unnest")


class SparkExecution(Execution):
    """Holds a stream of rows on the executors for each joint."""

    def __init__(self, session: Session, plan: Plan) -> None:
        super().__init__(session, plan)
        self._spark = self.enter_context(Spark(_options(session)))
        self.enter_context(session.control.stopping(self._spark.interrupt))
        self._snapshots: dict[str, ExitStack] = {}
        self._streams: dict[str, SparkStream] = {}
        self._views: dict[str, str] = {}

    @staticmethod
    def check(session: Session, compiled: Compiled) -> None:
        """Add to the diagnostics each path that the executors lack, and each joint that Spark cannot run."""
        problems = compiled.diagnostics
        with problems.collect(session.chosen_engine.place):
            options = _options(session)
            for name in compiled.joints:
                location = session.storage.location(name) or ""
                if _LOCAL_PATH.search(location) and not (options.is_on_this_machine or options.shared_paths):
                    declared = compiled.joints[name].joint
                    message = f"'{declared.label}' is at the local path {location}, but Spark runs at {options.url}."
                    hint = "Use s3:// or a server. If every executor has this path, give the engine shared_paths: true."
                    problems.error(Code.SPARK_REFUSED, message, hint, declared.place)
        for name, joint in compiled.joints.items():
            with problems.collect(joint.joint.place):
                if joint.sql is None:
                    message = f"The Python joint '{name}' needs all its rows in one process."
                    raise ProjectError(Code.SPARK_REFUSED, message, "Run it with the DuckDB engine.")
                is_typed = all(
                    column.type for other in joint.upstream for column in compiled.joints[other].columns or ()
                )
                is_known = is_typed and all(compiled.joints[other].columns is not None for other in joint.upstream)
                if is_known and not joint.source and not _is_row_wise(joint):
                    _spark_sql(session, compiled, joint, dict.fromkeys(joint.upstream, "t"))

    def define(self, joint: CompiledJoint) -> None:
        name = joint.joint.name
        self._views.pop(name, None)
        if joint.source:
            stream = self._source(joint.source)
        elif _is_row_wise(joint):
            [other] = joint.upstream
            rows = padded(ROWS, self.columns(other), [column.name for column in self._live(other).values()])
            sql = f"WITH {quote_name(other)} AS NOT MATERIALIZED ({rows}) FROM ({joint.sql}\n)"
            stream = self._narrowed(name, self._streams[other], sql)
        else:
            views = {other: self._view(other) for other in joint.upstream}
            stream = self._from_spark(name, _spark_sql(self.session, self.plan.compiled, joint, views))
            if name not in self.plan.stored:
                self._views[name] = self._padded_view(name, stream.frame)
        self._streams[name] = self._kept(name, stream) if name in self.plan.stored else stream
        if name in self.plan.over_limit and name in self._snapshots:
            self._snapshots[name].close()

    def _source(self, source: ResolvedSource) -> SparkStream:
        name, selection, scan = source.joint.name, source.joint.selection, None
        if (rows := self.supplied.get(name)) is None:
            scan = self.plan_scan(name)
            self._snapshots[name] = held = self.enter_context(ExitStack())
            rows = self.scanned(self.scan(name, scan), held.enter_context(self.scan(name).snapshot()), scan)
        stream = cast("SparkStream", rows)
        limit = self.limit_of(source)
        stream = stream.in_one_part() if limit else stream
        sql = scanned_sql(source, scan, rows.schema.names, ROWS, limit)
        if not selection.distinct or limit:
            return self._narrowed(name, stream, sql)
        whole = self._query(self._query(stream, sql).spilled(), f"SELECT * EXCLUDE ({ROW}) FROM {ROWS}")
        view = self._named(self._into_spark(whole, dict(enumerate(self.columns(name)))))
        return self._from_spark(name, f"SELECT DISTINCT * FROM {view}")

    def _live(self, name: str) -> dict[int, Column]:
        """Return the outputs of a joint that something uses, by position. Its stream holds just these."""
        live = self.plan.live_columns(name)
        return {i: column for i, column in enumerate(self.columns(name)) if live is None or column.name in live}

    def _narrowed(self, name: str, stream: SparkStream, sql: str) -> SparkStream:
        names = quote_names(column.name for column in self._live(name).values())
        return self._query(stream, f"SELECT {names or 'true'} FROM ({sql})")

    def _query(self, stream: SparkStream, sql: str) -> SparkStream:
        return cast("SparkStream", stream.query(sql, self.session.now))

    def _kept(self, name: str, stream: SparkStream) -> SparkStream:
        return self._narrowed(name, stream.spilled(), EVERYTHING)

    def _view(self, name: str) -> str:
        """Name a view of a joint. Spark may scan it several times, unreported, so a source's rows are spilled first."""
        if name not in self._views:
            stream = self._streams[name]
            stream = stream if stream.hear is None else self._kept(name, stream)
            self._views[name] = self._padded_view(name, self._into_spark(stream, self._live(name)))
        return self._views[name]

    def _into_spark(self, stream: SparkStream, columns: Mapping[int, Column]) -> Any:
        carriers = {number: carrier(str(column.type)) for number, column in columns.items()}
        casts = ", ".join(f"CAST({quote_name(c.name)} AS {carriers[i][0]}) AS c{i}" for i, c in columns.items())
        declared = ", ".join(f"c{number} {kind}" for number, (_, kind) in carriers.items())
        carried = self._query(stream, f"SELECT {casts or 'true AS c'} FROM {ROWS}")
        return carried.mapped(_as_they_are, declared or "c BOOLEAN")

    def _padded_view(self, name: str, frame: Any) -> str:
        """Name a view with all outputs of a joint. As in DuckDB, one that `frame` lacks fails if it is used."""
        live = self._live(name)
        outputs = [
            functions.col(f"c{number}")
            if number in live
            else functions.raise_error(unread(column)).cast(carrier(str(column.type))[1]).alias(f"c{number}")
            for number, column in enumerate(self.columns(name))
        ]
        with explained():
            return self._named(frame.select(*outputs))

    def _named(self, frame: Any) -> str:
        with explained():
            frame.createTempView(view := f"headrace_{uuid4().hex}")
        self._spark.cleanups.append(partial(self._spark.session.catalog.dropTempView, view))
        return view

    def _from_spark(self, name: str, sql: str) -> SparkStream:
        live = self._live(name)
        carried = [Column(f"c{number}", carrier(str(column.type))[0]) for number, column in live.items()]
        schema = arrow_schema(carried or [Column("c", "BOOLEAN")])
        with explained():
            frame = self._spark.session.sql(sql).selectExpr(*(schema.names if live else ["true AS c"]))
        casts = ", ".join(f"CAST(c{number} AS {c.type}) AS {quote_name(c.name)}" for number, c in live.items())
        stream = SparkStream(self._spark, frame, partial(_cast_to, schema), schema)
        return self._query(stream, f"SELECT {casts or 'true'} FROM {ROWS}")

    def select(self, name: str, sql: str) -> Rows:
        return self._query(self._streams[name], sql)

    def columns(self, name: str) -> list[Column]:
        return list(self.plan.compiled.joints[name].columns or ())

    def scanned(self, scan: Scan, snapshot: Snapshot, planned: PlannedScan) -> Rows:
        def hear(report: TaskReport) -> None:
            scan.count(report.rows_read)
            scan.add(replace(report.meter, files_read=None, files_skipped=None))
            scan.warnings += (found.at(scan.joint.place) for found in report.warnings)

        schema = scan_schema(self.plan.compiled.schemas[scan.name], planned.plan)
        splits = scan.splits(snapshot, planned.plan, _MOST_READERS)
        # Tasks that share a file would each count it.
        snapshot.meter.files_read = snapshot.meter.files_skipped = None
        return SparkStream.reading(self._spark, scan.source, splits, schema, hear)


def _as_they_are(batches: Batches, _: TaskReport) -> Batches:
    return batches


def _cast_to(schema: pa.Schema, batches: Batches, _: TaskReport) -> Batches:
    return (batch.rename_columns(schema.names).cast(schema) for batch in batches)


def _options(session: Session) -> SparkOptions:
    engine = session.chosen_engine
    return parse_options(SparkOptions, engine.options, "a spark engine", lambda _: engine.place)


def _is_row_wise(joint: CompiledJoint) -> bool:
    """Whether it gives the same rows when it is run on each part of its one input."""
    steps = joint.query.steps()
    reads = [step.target for step in steps if isinstance(step, Read)]
    is_chain = len(joint.upstream) == 1 and len(reads) == len(joint.query.relations)
    is_plain = all(
        isinstance(s, Read | Where) or (isinstance(s, Barrier) and s.kind in _ROW_WISE_BARRIERS) for s in steps
    )
    return is_chain and is_plain and all(relation in reads for relation in joint.query.relations[:-1])


def _spark_sql(session: Session, compiled: Compiled, joint: CompiledJoint, views: Mapping[str, str]) -> str:
    """Translate a joint's query. `views` has Spark's name for each input."""
    assert isinstance(joint.joint, SqlJoint) and joint.sql is not None
    binder = session.binder

    def value_of(sql: str) -> str | None:
        try:
            value: str | None = binder.coerce("VARCHAR", [f"CAST(({sql}) AS VARCHAR)"])[0].as_py()
        except BindError:
            return None
        return value

    tables = {
        fold(name): (views[name], [(column.name, str(column.type)) for column in compiled.joints[name].columns or ()])
        for name in joint.upstream
    }
    try:
        if joint.columns is None:
            raise Refused("a query whose columns depend on its rows")
        return translate(joint.sql, tables, partial(types_of, binder), session.now, value_of=value_of)
    except Refused as error:
        message = f"Spark cannot run {error} with DuckDB's meaning, in '{joint.joint.label}'."
        hint = "Compute it in a source, or in a joint that works row by row: those run in DuckDB on the executors."
        raise ProjectError(Code.SPARK_REFUSED, message, hint, joint.joint.query.place.down(error.lines_down)) from error
