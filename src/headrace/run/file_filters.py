"""Hands a source of files the conditions of its own filter that speak of nothing but a file's name, path and time."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

import pyarrow as pa

from headrace.contract.folders import FILE_COLUMNS, FileFilter, ReadsFolder
from headrace.engines.duckdb.database import Database
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.plan.compile import compile_joints
from headrace.plan.source_sql import spell
from headrace.plan.sources import ResolvedSource
from headrace.run.session import Session
from headrace.spec.model import SourceJoint
from headrace.sql.quoting import fold, quote_name
from headrace.sql.relations import Clause


def filter_files(session: Session, name: str) -> None:
    """Have a source leave out the files that its filter excludes. That is no pushdown: it says what the table is."""
    source, joint = session.storage.sources[name], session.pipeline.joints[name]
    if not (isinstance(joint, SourceJoint) and isinstance(source, ReadsFolder)):
        return
    if any("__file_" in fold(conjunct.expression.text) for conjunct in joint.selection.filter):
        compiled = compile_joints(session.pipeline, session.graph, [name], {}, {}, session.binder).joints.get(name)
        if compiled and compiled.source:
            source.filter_files(list(_filters(compiled.source, session.now)))


def is_about_files(source: ResolvedSource, clause: Clause) -> bool:
    """Whether a condition has one answer for all rows of a file. An output's name may also be a column of the table."""
    written = {fold(part) for name in source.declared[clause.value].expression.names for part in name.parts}
    names = written.intersection(FILE_COLUMNS)
    needs = clause.value.needs
    is_plain = all(fold(ref.name) in names and not ref.computed for ref in needs)
    return bool(needs) and is_plain and not clause.value.volatile


def _filters(source: ResolvedSource, now: datetime) -> Iterator[FileFilter]:
    for clause in filter(partial(is_about_files, source), source.clauses):
        sql = spell(clause.value, lambda ref: quote_name(ref.name))
        yield FileFilter(frozenset(fold(ref.name) for ref in clause.value.needs), partial(_passes, sql, now))


def _passes(condition: str, now: datetime, files: pa.RecordBatch) -> list[bool]:
    """Evaluate a condition for each file. One for which it fails stays, so that its rows meet the same error."""
    with DuckDBEngine(Database(now)) as engine, engine.lending(files) as table:
        answer = f"coalesce(TRY(CASE WHEN {condition}\nTHEN true ELSE false END), true)"
        return [passes for (passes,) in engine.execute(f"SELECT {answer} FROM {table}")]
