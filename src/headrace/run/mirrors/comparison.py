"""Compares the whole table of a sink with what its pipeline gives now, for `diff`."""

from collections.abc import Iterator

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.lossless import fitted_schema
from headrace.contract import Mode
from headrace.errors import Code, Diagnostic, RunError, warning
from headrace.plan.compile import Compiled
from headrace.plan.mirrors import DELETED_AT
from headrace.plan.nondeterminism import nondeterminism
from headrace.plan.sinks import SinkPlan
from headrace.run.audit_columns import stamped
from headrace.run.delivery import OpenSink
from headrace.run.execution import Execution
from headrace.run.mirrors.audited import AuditedDifference
from headrace.run.mirrors.difference import Difference
from headrace.run.mirrors.stored_rows import UNFIT, open_stored
from headrace.run.results import SinkComparison
from headrace.run.stream import ROWS, LocalRows, Rows
from headrace.run.workspace import Workspace
from headrace.run.write_modes import column_named, one_row_a_key
from headrace.spec.column_names import AUDIT_COLUMNS
from headrace.sql.column_refs import closure
from headrace.sql.quoting import quote_name, quote_names
from headrace.sql.vocabulary import CLOCKS, VOLATILE

_SAMPLE_ROWS = 5
_UNREPEATABLE = (VOLATILE - {"error"}) | CLOCKS.keys()


@dataclass(frozen=True)
class Compared:
    """The outcome for one sink: what to report, and the rows that would mend its table."""

    report: SinkComparison
    difference: Difference
    exists: bool
    error: Diagnostic | None
    """Set if they differ."""


def compare_sink(work: Workspace, execution: Execution, plan: SinkPlan, sink: OpenSink) -> Compared:
    """Compute all rows of a sink and read its table. Warnings go to `work`."""
    session, compiled, joint = work.session, execution.plan.compiled, plan.joint
    rows = one_row_a_key(work, plan, execution.rows(sink.name))
    if joint.audit_columns:
        rows = stamped(rows, session)
    declared = plan.mirror.keys if plan.mirror else plan.write.keys if plan.is_keyed else ()
    keys = tuple(column_named(key, rows.schema) for key in declared)
    mark = DELETED_AT if plan.mirror and plan.mirror.settings.marks else None
    if mark:
        rows = rows.query(f"SELECT *, CAST(NULL AS TIMESTAMPTZ) AS {mark} FROM {ROWS}", session.now)
    old: Rows = LocalRows(rows.schema.append(pa.field(UNFIT, pa.bool_())), lambda: iter(()))
    columns = None
    if exists := sink.sink.checkpoint().exists:
        if (table := open_stored(session, joint, sink.sink, rows.schema)) is None:
            message = f"'{joint.label}' cannot be compared: the catalog '{joint.catalog}' cannot read its table."
            raise RunError(Code.UNSUPPORTED, message, "Name the other sinks.")
        old, rows = table.rows(), table.as_kept(rows)
        if plan.write.mode == Mode.REPLACE:
            columns = _other_columns(rows.schema, table.schema, table.sink_has_columns)
    ignored = [name for name in _unrepeatable(compiled, sink.name) if name not in keys]
    compare = AuditedDifference if joint.audit_columns else Difference
    unshown = (UNFIT, DELETED_AT, *(AUDIT_COLUMNS if joint.audit_columns else ()))
    difference = compare(rows, old, keys, work.scratch, session.now, mark, ignored)
    others = [session.pipeline.joints[name].label for name in session.storage.writers_beside(sink.name)]
    work.diagnostics += (found.at(joint.place) for found in _caveats(joint.label, ignored, others))
    report = SinkComparison(
        joint.label,
        missing=difference.inserted,
        extra=0 if others else difference.deleted,
        changed=difference.updated,
        rows=difference.rows_before,
        columns=columns,
        only_in_pipeline=_sample(work, difference.only_new(_SAMPLE_ROWS), keys, unshown),
        only_in_sink=() if others else _sample(work, difference.only_old(_SAMPLE_ROWS), keys, unshown),
    )
    error = _differs(work, compiled, plan, difference.has_unfit) if report.differs else None
    return Compared(report, difference, exists, error)


def _other_columns(rows: pa.Schema, table: pa.Schema, has_columns: bool | None) -> str | None:
    """Say how the columns of a table differ from those that `replace` would give it; None if they do not."""
    matched = fitted_schema(rows, table).names
    parts = [f"lacks '{name}'" for name in matched if name not in table.names]
    parts += [f"also has '{name}'" for name in table.names if name not in matched]
    if has_columns or (has_columns is None and not parts):
        return None
    return f"the table {', '.join(parts) or 'has its columns in other types, or in another order or layout'}"


def _unrepeatable(compiled: Compiled, name: str) -> list[str]:
    """Return the columns of a joint to which another run would give other values."""
    outputs = compiled.joints[name].query.result.columns
    return [column for column, _, ref in outputs if any(part.calls & _UNREPEATABLE for part in closure([ref]))]


def _caveats(label: str, ignored: list[str], writers: list[str]) -> Iterator[Diagnostic]:
    if ignored:
        message = f"These columns of '{label}' are not compared, as each run gives them other values: "
        yield warning(Code.NOT_COMPARED, f"{message}{', '.join(ignored)}.", None)
    if writers:
        message = f"Extra rows in the table of '{label}' are not counted, as '{writers[0]}' writes it too."
        yield warning(Code.NOT_COMPARED, message, None)


def _sample(
    work: Workspace, rows: Rows, keys: tuple[str, ...], unshown: tuple[str, ...]
) -> tuple[dict[str, str | None], ...]:
    names = [name for name in rows.schema.names if name not in unshown] or [DELETED_AT]
    texts = ", ".join(f"CAST({name} AS VARCHAR) AS {name}" for name in map(quote_name, names))
    ordered = f"FROM {work.scratch.stream_in(rows.schema, rows.batches())} ORDER BY {quote_names(keys or names)}"
    return tuple(work.scratch.fetch(f"SELECT {texts} FROM ({ordered})").to_pylist())


def _differs(work: Workspace, compiled: Compiled, plan: SinkPlan, has_unfit: bool) -> Diagnostic:
    joint, invocation = plan.joint, work.session.pipeline.invocation or ""
    message = f"The table of '{joint.label}' differs from what its pipeline gives now."
    if has_unfit:
        message += " Some of its values do not fit the types of the pipeline, and are shown as NULL."
    if plan.mirror or plan.write.mode == Mode.MERGE:
        hint = f"Mend it with: headrace diff {joint.label} --repair{invocation}"
    else:
        hint = "--repair mends only a mirror or a merge. If the source still has every row that is wanted, "
        hint += f"rebuild it: headrace run {joint.label} --full-refresh{invocation}"
    if open_part := nondeterminism(compiled, joint.name):
        hint = f"Two runs may give other rows: {open_part.cause.reason}. {hint}"
    return Diagnostic(Code.SINK_DIFFERS, message, hint, joint.place)
