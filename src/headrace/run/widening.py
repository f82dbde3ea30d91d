"""Plans again with wider types, for sources whose declared types do not say how many digits their values have."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from headrace.errors import Code, located, warning
from headrace.plan.compile import Compiled
from headrace.plan.sources import ResolvedSource
from headrace.run.planning import Plan
from headrace.run.session import Session
from headrace.spec.model import SinkJoint, SqlJoint
from headrace.sql.quoting import fold
from headrace.sql.relations import Read
from headrace.sql.slots import closure


def widened(session: Session, plan: Plan, targets: list[str]) -> Compiled | None:
    """The joints compiled with types that hold the values which `plan` reads. None if no type has changed."""
    return with_schemas(session, plan.compiled, wider_schemas(session, plan, targets))


def wider_schemas(session: Session, plan: Plan, targets: list[str]) -> dict[str, pa.Schema]:
    """Have each source look at the values that `plan` reads. Returns the schemas that have changed, by source."""
    compiled, schemas = plan.compiled, {}
    for name, planner in plan.planners.items():
        source, request = session.storage.sources[name], planner.plan().plan.request
        with located(planner.source.joint.place):
            copied = _copied_columns(session, compiled, planner.source, targets)
            # An incremental read may go past its limit, for the rows that tie with the last.
            schema = source.widen(replace(request, limit=None) if planner.terms else request, copied)
        if schema is None:
            continue
        schemas[name] = schema
        for old, new in zip(compiled.schemas[name], schema, strict=True):
            if new.type != old.type and new.type == pa.string():
                message = f"The column '{new.name}' has a value that no DECIMAL holds, so it is read as text."
                hint = f"To compute on it, give the source `options: {{types: {{{new.name}: DOUBLE}}}}`, which rounds."
                session.diagnostics.append(warning(Code.BAD_VALUE, message, hint, planner.source.joint.place))
    return schemas


def with_schemas(session: Session, compiled: Compiled, schemas: Mapping[str, pa.Schema]) -> Compiled | None:
    """The joints compiled again with these schemas for their sources. None if they have them already."""
    merged = {name: schemas.get(name, schema) for name, schema in compiled.schemas.items()}
    if merged == compiled.schemas:
        return None
    again = session.compile_with(list(compiled.joints), merged)
    again.diagnostics.raise_errors()
    return again


def _copied_columns(session: Session, compiled: Compiled, source: ResolvedSource, targets: list[str]) -> set[str]:
    """The columns that nothing compares, orders or computes on, so that text would serve as well as a number."""
    if source.joint.selection.distinct:
        return set()
    used = closure([*source.declared, *source.watermarks, *(key.slot for key in source.order)])
    copied = {slot.name for slot in source.base if slot not in used}
    readers = {*compiled.graph.descendants([source.joint.name])} & {*compiled.graph.ancestry(targets)}
    for name in readers - {source.joint.name}:
        joint, query = compiled.joints[name].joint, compiled.joints[name].query
        outputs = query.result.columns
        only_selects = all(isinstance(step, Read) for step in query.steps()) and all(slot.base for *_, slot in outputs)
        if not (type(joint) in (SqlJoint, SinkJoint) and only_selects):
            return set()
        if isinstance(joint, SinkJoint):
            ordering = [*(joint.watermark.columns if joint.watermark else ()), joint.effective_column or ""]
            deciding = {fold(column) for column in (*joint.write.keys, *ordering)}
            copied -= {slot.base.column for column, _, slot in outputs if slot.base and fold(column) in deciding}
    return copied
