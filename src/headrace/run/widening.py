"""Plans again with wider types, for sources whose declared types do not say how many digits their values have."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from headrace.errors import Code, Diagnostics, located, warning
from headrace.plan.compile import Compiled
from headrace.plan.lineage import mixed_columns
from headrace.plan.sources import ResolvedSource
from headrace.run.compiling import CompiledProject, with_schemas
from headrace.run.planning import Plan
from headrace.run.session import Session
from headrace.spec.model import SinkJoint, SqlJoint
from headrace.sql.column_refs import Origin, closure
from headrace.sql.quoting import fold
from headrace.sql.relations import Read

_MOST_DIGITS = 38


def widened(session: Session, project: CompiledProject, plan: Plan) -> CompiledProject | None:
    """Have each source look at the values that `plan` reads. Returns `project` with types that hold them, if others."""
    compiled, warnings = plan.compiled, []
    schemas: dict[str, pa.Schema] = {}
    for name in plan.planners:
        schemas |= _widen(session, plan, name, {})
    if not schemas:
        return None
    mixed = mixed_columns(compiled, compiled.graph.ancestry(plan.targets))
    while wider := _matched(session, plan, _rounding(compiled, schemas, mixed)):
        schemas |= wider
    for origin, scale in _rounding(compiled, schemas, mixed).items():
        message = f"The column '{origin.column}' has no room for the {scale} decimals of one that it is mixed with."
        hint = "The result may be rounded. Cast both to the type that you want."
        warnings.append(warning(Code.BAD_VALUE, message, hint, compiled.joints[origin.source].joint.place))
    for name, schema in schemas.items():
        for old, new in zip(compiled.schemas[name], schema, strict=True):
            if new.type != old.type and new.type == pa.string():
                message = f"The column '{new.name}' has a value that no DECIMAL holds, so it is read as text."
                hint = f"To compute on it, give the source `options: {{types: {{{new.name}: DOUBLE}}}}`, which rounds."
                warnings.append(warning(Code.BAD_VALUE, message, hint, compiled.joints[name].joint.place))
    project = replace(project, diagnostics=Diagnostics([*project.diagnostics, *warnings]))
    readers = [name for name in project.graph.descendants(schemas) if name in project.joints]
    return with_schemas(session, project, schemas, readers)


def _widen(session: Session, plan: Plan, name: str, scales: Mapping[str, int]) -> dict[str, pa.Schema]:
    planner = plan.planners[name]
    request = planner.plan().plan.request
    with located(planner.source.joint.place):
        copied = _copied_columns(plan.compiled, planner.source, plan.targets)
        # An incremental read may go past its limit, for the rows that tie with the last.
        request = replace(request, limit=None) if planner.incremental else request
        schema = session.storage.sources[name].widen(request, copied, scales)
    return {} if schema is None else {name: schema}


def _matched(session: Session, plan: Plan, scales: Mapping[Origin, int]) -> dict[str, pa.Schema]:
    """Ask the sources for these numbers of decimals. Returns the schemas that have changed."""
    schemas: dict[str, pa.Schema] = {}
    for name in plan.planners:
        if own := {origin.column: scale for origin, scale in scales.items() if origin.source == name}:
            schemas |= _widen(session, plan, name, own)
    return schemas


def _rounding(compiled: Compiled, schemas: Mapping[str, pa.Schema], mixed: list[set[Origin]]) -> dict[Origin, int]:
    """Return the columns that are mixed with a widened one and lack room for the greatest scale, each with that scale.

    Where no decimal holds two types, DuckDB keeps the digits before the point and rounds those after it.
    """
    found: dict[Origin, int] = {}
    for group in mixed:
        kinds = {o: schemas.get(o.source, compiled.schemas[o.source]).field(o.column).type for o in group}
        decimals = {origin: kind for origin, kind in kinds.items() if pa.types.is_decimal(kind)}
        if all(kind == compiled.schemas[o.source].field(o.column).type for o, kind in decimals.items()):
            continue
        scale = max(kind.scale for kind in decimals.values())
        for origin, kind in decimals.items():
            if kind.precision - kind.scale + scale > _MOST_DIGITS:
                found[origin] = max(scale, found.get(origin, 0))
    return found


def _copied_columns(compiled: Compiled, source: ResolvedSource, targets: tuple[str, ...]) -> set[str]:
    """Return the columns that nothing compares, orders or computes on, so that text would serve as well as a number."""
    if source.joint.selection.distinct:
        return set()
    used = closure([*source.declared, *source.watermarks, *(key.ref for key in source.order)])
    copied = {ref.name for ref in source.base if ref not in used}
    readers = {*compiled.graph.descendants([source.joint.name])} & {*compiled.graph.ancestry(targets)}
    for name in readers - {source.joint.name}:
        joint, query = compiled.joints[name].joint, compiled.joints[name].query
        outputs = query.result.columns
        only_selects = all(isinstance(step, Read) for step in query.steps()) and all(ref.base for *_, ref in outputs)
        if not (type(joint) in (SqlJoint, SinkJoint) and only_selects):
            return set()
        if isinstance(joint, SinkJoint):
            ordering = [*(joint.watermark.columns if joint.watermark else ()), joint.effective_column or ""]
            deciding = {fold(column) for column in (*joint.write.keys, *ordering)}
            copied -= {ref.base.column for column, _, ref in outputs if ref.base and fold(column) in deciding}
    return copied
