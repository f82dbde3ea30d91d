"""Finds the columns by which a sink with `replace_by_watermark` tells the rows of a window."""

from collections.abc import Sequence

from headrace.errors import Code, ProjectError
from headrace.plan.compile import CompiledJoint
from headrace.plan.lineage import Lineage
from headrace.sql.column_refs import ColumnRef, Origin, keeps_values

_TIMES = ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")
_TIME_CASTS = {"::varchar", "::timestamp", "::timestamptz", "::timestamp with time zone"}
_OF_A_HINT = {"typeof", "strptime", "~~"}
"""A hint with a format parses a value only if it is no time yet."""


def window_columns(sink: CompiledJoint, inputs: Sequence[tuple[Lineage, tuple[str, ...]]]) -> tuple[str, ...]:
    """Return the sink's column for each watermark. `inputs` are its incremental sources, with their watermarks.

    It raises unless a read of the window brings back every row that the sink should have there.
    """
    place = sink.joint.where("write_strategy")
    if len(inputs) != 1 or inputs[0][0].is_united or inputs[0][0].needs_all_rows:
        message = f"'{sink.joint.label}' replaces by watermark, so its rows must each come from one incremental source."
        hint = "Give the source 'watermark_columns', and leave out unions and aggregates; or use a mirror."
        raise ProjectError(Code.BAD_WATERMARK, message, hint, place)
    [(lineage, watermarks)] = inputs
    types = {column.name: column.type for column in sink.columns or ()}
    held = ((_base_of(ref, types.get(name)), name) for name, _, ref in reversed(sink.query.result.columns))
    holders = {base.column: name for base, name in held if base and base.source == lineage.source}
    if lacking := [column for column in watermarks if column not in holders]:
        message = f"'{sink.joint.label}' replaces by watermark, but '{lacking[0]}' does not reach it as it was read."
        hint = "Keep the column, with the values and the type that the source gives it. It may be renamed."
        raise ProjectError(Code.BAD_WATERMARK, message, hint, place)
    return tuple(holders[column] for column in watermarks)


def _base_of(ref: ColumnRef, kind: str | None) -> Origin | None:
    """Return the table's column whose values `ref`, of the type `kind`, holds. Casts may have changed none."""
    casts: set[str] = set()
    while not ref.base:
        if ref.original:
            ref = ref.original
        elif _is_cast(ref):
            casts |= {name for name in ref.operators if name.startswith("::")}
            ref = ref.needs[0]
        else:
            return None
    if ref.type in _TIMES and kind in _TIMES:
        is_exact = casts <= _TIME_CASTS | ({"::date"} if ref.type == "DATE" else set())
    else:
        is_exact = not casts or (len(casts) == 1 and keeps_values(ref.type, kind))
    return ref.base if is_exact else None


def _is_cast(ref: ColumnRef) -> bool:
    """Whether a column only casts another, plainly or as a schema hint does."""
    is_plain = not ref.calls and all(name.startswith("::") for name in ref.operators)
    is_hint = "typeof" in ref.calls and ref.calls <= _OF_A_HINT
    return bool(ref.operators) and len(set(ref.needs)) == 1 and (is_plain or is_hint)
