"""Hands a source of files the conditions of its own filter that speak of nothing but a file's name, path and time."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial

import pyarrow as pa

from headrace.contract.engine import BindError
from headrace.contract.folders import FILE_COLUMNS, FILE_NAME, FILE_PATH, FILE_TIME, FileFilter, ReadsFolder
from headrace.engines.duckdb.database import Database
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.plan.compile import compile_joints
from headrace.plan.source_sql import spell
from headrace.plan.sources import ResolvedSource
from headrace.run.session import Session
from headrace.spec.model import SourceJoint
from headrace.sql.quoting import fold, quote_name
from headrace.sql.relations import Clause

_NO_FILE = f"SELECT NULL::VARCHAR AS {FILE_NAME}, NULL::VARCHAR AS {FILE_PATH}, NULL::TIMESTAMPTZ AS {FILE_TIME}"


def filter_files(session: Session, name: str) -> None:
    """Have a source leave out the files that its filter excludes. That is no pushdown: it says what the table is."""
    source, joint = session.storage.sources[name], session.pipeline.joints[name]
    if not (isinstance(joint, SourceJoint) and isinstance(source, ReadsFolder)):
        return
    if any("__file_" in fold(conjunct.expression.text) for conjunct in joint.selection.filter):
        compiled = compile_joints(session.pipeline, session.graph, [name], {}, {}, session.binder).joints.get(name)
        if compiled and compiled.source:
            source.filter_files(list(_filters(compiled.source, session)))


def is_about_files(source: ResolvedSource, clause: Clause) -> bool:
    """Whether a condition has one answer for all rows of a file. An output's name may also be a column of the table."""
    written = {fold(part) for name in source.declared[clause.value].expression.names for part in name.parts}
    names = written.intersection(FILE_COLUMNS)
    needs = clause.value.needs
    is_plain = all(fold(ref.name) in names and not ref.computed for ref in needs)
    return bool(needs) and is_plain and not clause.value.volatile


def _filters(source: ResolvedSource, session: Session) -> Iterator[FileFilter]:
    for clause in filter(partial(is_about_files, source), source.clauses):
        condition = spell(clause.value, lambda ref: quote_name(ref.name))
        # A file for which the condition fails stays, so that its rows meet the same error.
        answer = f"coalesce(TRY(CASE WHEN {condition}\nTHEN true ELSE false END), true)"
        # A condition that DuckDB refuses is reported when the source is compiled.
        with suppress(BindError):
            session.binder.describe(f"SELECT {answer} FROM ({_NO_FILE})")
            names = frozenset(fold(ref.name) for ref in clause.value.needs)
            yield FileFilter(names, partial(_passes, answer, session.now))


def _passes(answer: str, now: datetime, files: pa.RecordBatch) -> list[bool]:
    with DuckDBEngine(Database(now)) as engine, engine.lending(files) as table:
        return [passes for (passes,) in engine.execute(f"SELECT {answer} FROM {table}")]
