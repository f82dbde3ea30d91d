"""Gives a sink's rows their final columns: with clean names, and without audit columns of an earlier load."""

from collections.abc import Sequence
from dataclasses import replace

from headrace.errors import Code, ProjectError
from headrace.spec.column_names import AUDIT_COLUMNS, cleaned
from headrace.spec.model import SinkJoint, SqlJoint
from headrace.sql.quoting import fold, quote_name


def is_shaped(joint: SqlJoint) -> bool:
    return joint.column_names != "keep" or (isinstance(joint, SinkJoint) and joint.audit_columns)


def final_sql(joint: SqlJoint, sql: str, names: Sequence[str]) -> str:
    """Return the joint's query `sql`, whose columns are `names`, with its final columns."""
    replaced = AUDIT_COLUMNS if isinstance(joint, SinkJoint) and joint.audit_columns else ()
    final = {name: cleaned(name, joint.column_names) for name in names if fold(name) not in replaced}
    owners: dict[str, str] = {}
    for old, new in final.items():
        if (other := owners.setdefault(fold(new), old)) != old:
            message = f"The columns '{other}' and '{old}' of '{joint.label}' would both be named '{new}'."
            raise ProjectError(Code.DUPLICATE_COLUMN, message, "Rename or drop one.", joint.where("column_names"))
    if list(final.values()) == list(names):
        return sql
    outputs = ", ".join(f"{quote_name(old)} AS {quote_name(new)}" for old, new in final.items())
    return f"SELECT {outputs} FROM ({sql}\n)"


def with_final_keys(joint: SqlJoint, names: Sequence[str]) -> SqlJoint:
    """Return a sink whose settings name its final columns. They may name them as they are before or after."""
    if not isinstance(joint, SinkJoint):
        return joint
    before = {fold(name): name for name in names}

    def final(name: str) -> str:
        return cleaned(before.get(fold(name), name), joint.column_names)

    write, watermark = joint.write, joint.watermark
    return replace(
        joint,
        write=replace(write, keys=tuple(map(final, write.keys)), partition_by=tuple(map(final, write.partition_by))),
        watermark=watermark and replace(watermark, columns=tuple(map(final, watermark.columns))),
        effective_column=joint.effective_column and final(joint.effective_column),
    )
