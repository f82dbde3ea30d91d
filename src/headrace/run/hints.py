"""Tells the sources that read their rows to learn their columns what they may leave unread.

With no types, no filter can be followed through other joints. So a hint holds only what the source joint says itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

import pyarrow as pa

from headrace.contract import Hint
from headrace.contract.engine import Binder, BindError
from headrace.errors import RunError
from headrace.filters import Compare, Operator
from headrace.plan.compile import CompiledJoint, compile_joints
from headrace.plan.source_sql import source_sql
from headrace.plan.sources import ResolvedSource
from headrace.run.session import Session
from headrace.sql.logic import conjuncts
from headrace.sql.predicates import Test
from headrace.sql.quoting import fold
from headrace.sql.relations import Clause
from headrace.sql.selection import Star

_OPERATORS: dict[str, tuple[str, ...]] = {name: (name,) for name in ("=", "<", "<=", ">", ">=")}
_OPERATORS |= {"between": (">=", "<="), "in": ("=",)}


def expect(session: Session, targets: Iterable[str], pushdown: bool, given: Mapping[str, Hint] | None = None) -> None:
    """Call this before compiling `targets` to read them. Without it, such a source is read whole.

    `given` has, by source, what the caller knows: the window of an incremental one, or a limit on its output.
    """
    for name in session.graph.ancestry(targets):
        source = session.storage.sources.get(name)
        if source and source.reads_ahead and (joint := _compiled(session, name, None)) and joint.source:
            hint = (given or {}).get(name, Hint())
            named = tuple(ref.name for ref in joint.source.base)
            watermarks = hint.watermarks or tuple(ref.name for ref in joint.source.watermarks)
            tick = partial(_tick, session, joint.joint.label)
            plain = replace(hint, named=named, watermarks=watermarks, limit=None, tick=tick)
            source.expect(_narrowed(session, joint.source, plain, hint.limit) if pushdown else plain)


def unread(session: Session, targets: Iterable[str]) -> set[str]:
    """Sources that `targets` do not need, and that compiling would read in full."""
    needed = set(session.graph.ancestry(targets))
    return {name for name, source in session.storage.sources.items() if source.reads_ahead and name not in needed}


def _narrowed(session: Session, source: ResolvedSource, hint: Hint, outer_limit: int | None) -> Hint:
    selection = source.joint.selection
    sure = [clause for clause in source.clauses if not _may_mean_an_output(source, clause)]
    hint = replace(hint, filters=tuple(found for clause in sure for found in _comparisons(clause, session.binder)))
    has_star = any(isinstance(item, Star) for item in selection.items)
    may_be_fields = any(declared.expression.bare_functions for declared in source.declared.values())
    if len(sure) == len(source.clauses) and not has_star and not may_be_fields:
        names = {fold(name): name for name in (*hint.named, *hint.watermarks)}
        hint = replace(hint, columns=tuple(names.values()) or None)
    limit = min((found for found in (selection.limit, outer_limit) if found is not None), default=None)
    is_volatile = any(ref.volatile for ref in source.declared)
    if limit is None or hint.watermarks or selection.order or is_volatile:
        return hint
    sent = None if source.clauses or selection.distinct else limit
    return replace(hint, limit=sent, enough=partial(_fills, session, source.joint.name, limit))


def _may_mean_an_output(source: ResolvedSource, clause: Clause) -> bool:
    """In a filter, the name of an output means the table's column if there is one, which is not known yet."""
    written = {fold(part) for name in source.declared[clause.value].expression.names for part in name.parts}
    return any(ref.computed or fold(ref.name) not in written for ref in clause.value.needs)


def _comparisons(clause: Clause, binder: Binder) -> Iterator[Compare]:
    for test in conjuncts(clause.predicate):
        if not isinstance(test, Test) or test.subject.period:
            continue
        column, operators = test.subject.ref.name, _OPERATORS.get(test.operator, ())
        if test.operator == "true":
            yield Compare(column, "=", pa.scalar(not test.negated))
        elif not test.negated and len(operators) == len(test.constants):
            for operator, constant in zip(operators, test.constants, strict=True):
                # A constant that DuckDB refuses is reported when the source is compiled.
                with suppress(BindError):
                    if (value := binder.coerce(None, [constant])[0]).is_valid:
                        yield Compare(column, cast("Operator", operator), value)


def _fills(session: Session, name: str, limit: int, count: int, rows: pa.RecordBatchReader) -> bool:
    """False too while the joint does not work on these rows: a later one may bring the column or type that it lacks."""
    joint = _compiled(session, name, rows.schema) if count >= limit else None
    if joint is None or joint.source is None or joint.obstacles:
        return False
    with session.engine() as engine:
        sql = source_sql(joint.source, engine.stream_in(rows.schema, iter(rows)), joint.source.clauses, limit)
        try:
            return bool(engine.execute(f"SELECT count(*) FROM ({sql})")[0][0] >= limit)
        except RunError:
            return False


def _compiled(session: Session, name: str, schema: pa.Schema | None) -> CompiledJoint | None:
    schemas = {} if schema is None else {name: schema}
    return compile_joints(session.pipeline, session.graph, [name], schemas, {}, session.binder).joints.get(name)


def _tick(session: Session, label: str, rows: int) -> None:
    session.control.check()
    if session.control.progress:
        session.control.progress(label, rows, None, False)
