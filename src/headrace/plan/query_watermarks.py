"""Checks that the watermarks of a query on a lakehouse are those of its table."""

from headrace.errors import Code, ProjectError
from headrace.plan.compile import Compiled
from headrace.spec.model import SqlJoint
from headrace.sql.column_refs import ColumnRef
from headrace.sql.quoting import fold


def check_query_watermarks(compiled: Compiled, sink: str) -> None:
    """Raise if a query gives other values under a watermark's name: the marks would not tell which rows are new."""
    joints = compiled.ancestry([sink])
    marked = {ref.base for joint in joints if joint.source for ref in joint.source.watermarks}

    def is_marked(ref: ColumnRef) -> bool:
        return ref.base in marked if ref.base else not ref.computed and all(map(is_marked, ref.needs))

    for query in joints:
        if not (isinstance(query.joint, SqlJoint) and query.joint.watermarks and compiled.knows_sources_of(sink)):
            continue
        for name, _, ref in query.query.result.columns:
            if fold(name) in map(fold, query.joint.watermarks) and not is_marked(ref):
                message = f"The query of '{query.joint.label}' does not pass the watermark '{name}' on as it was read."
                hint = "Select it unchanged from the source's 'table'. Give each part of a UNION its own dataflow."
                raise ProjectError(Code.BAD_WATERMARK, message, hint, query.joint.place)
