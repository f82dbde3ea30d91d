"""Says how far the order of a joint's rows is settled, when each source gives its rows in a known order.

SELECT a FROM t WHERE b                     settled: rows stay in order
SELECT k, sum(v) FROM t GROUP BY k          open
SELECT k, sum(v) AS s ... ORDER BY s        settled, but for rows that tie in s
"""

from headrace.plan.compile import Compiled
from headrace.sql.column_refs import ColumnRef
from headrace.sql.relations import (
    Barrier,
    Generated,
    Limit,
    OpaqueNode,
    PlanStep,
    Read,
    Sort,
    Subplan,
    TableScan,
    Where,
)

_Keys = tuple[ColumnRef, ...] | None
"""The columns whose values come in a settled order. None stands for all, and an empty tuple for an open order."""


def ordering_columns(compiled: Compiled, name: str) -> tuple[str, ...] | None:
    """Return the outputs whose values come in one order in every right run; None if that is true of whole rows."""
    known: dict[Subplan, _Keys] = {}
    keys: _Keys
    for joint in compiled.ancestry([name]):
        syntax = compiled.graph.syntax.get(joint.joint.name)
        for relation in joint.query.relations:
            if isinstance(relation.step, OpaqueNode) and syntax:
                keys = None if "order by" in syntax.calls() else ()
            else:
                keys = _keys(relation.step, known)
            # Ties in a key that is no output cannot be told, so such an order is taken to have none.
            known[relation] = keys if {ref for _, _, ref in relation.columns}.issuperset(keys or ()) else None
    result = compiled.joints[name].query.result
    if (keys := known[result]) is None:
        return None
    return tuple(column for column, _, ref in result.columns if ref in keys)


def _keys(step: PlanStep, known: dict[Subplan, _Keys]) -> _Keys:
    match step:
        case TableScan() | Generated():
            return None
        case Read(columns, target):
            if (keys := known.get(target, ())) is None:
                return None
            return tuple(copy for copy, (_, _, ref) in zip(columns, target.columns, strict=True) if ref in keys)
        case Sort(_, order):
            return tuple(key.ref for key in order)
        case Where(below) | Limit(below) | Barrier(below, _, "volatile expression" | "unnest"):
            return _keys(below, known)
        case OpaqueNode(_, reads):
            # Python is taken to give one answer to the same rows in the same order.
            return () if any(_keys(read, known) == () for read in reads) else None
    return ()
