"""Outer joins whose NULL-filled rows are of no use.

Law: a row that an outer join fills with NULLs fails any comparison of a filled column. If each useful row must pass
one, the join gives the same useful rows as a join that does not fill that side: LEFT and RIGHT as an inner join, FULL
as LEFT or RIGHT. The SQL still runs as an outer join, so a row whose match is not read gets NULLs, and fails likewise.
Not so for a test that NULL may pass: IS NULL, IS [NOT] DISTINCT FROM, a computed value such as `coalesce(b.k, 0)`, or
an OR with a part on other columns. Nor for ASOF, where a row whose match is not read takes the next one.

    before: a LEFT JOIN b ON a.k = b.k, c WHERE b.r = c.r
    after:  b is read with r among the keys of c, and a with k among the keys of b
"""

from headrace.plan.requirements import Conditions
from headrace.sql.column_refs import ColumnRef
from headrace.sql.logic import And, Or, leaves
from headrace.sql.predicates import Predicate, Test, refs_of
from headrace.sql.relations import Join, JoinKind

_KINDS: dict[tuple[bool, bool], JoinKind] = {
    (False, False): "inner",
    (False, True): "left",
    (True, False): "right",
    (True, True): "full",
}
"""By whether the left side, and whether the right side, is filled with NULLs."""


def kind_in_effect(step: Join, conditions: Conditions) -> JoinKind:
    """Return the kind of join that gives those rows of `step` that meet `conditions`."""
    if step.kind not in ("left", "right", "full"):
        return step.kind
    left, right = (any(_rejects_nulls(c.predicate, side.refs) for c in conditions) for side in step.inputs)
    return _KINDS[step.kind != "left" and not left, step.kind != "right" and not right]


def _rejects_nulls(predicate: Predicate, filled: frozenset[ColumnRef]) -> bool:
    """Whether no row passes in which all the `filled` columns are NULL."""
    if isinstance(predicate, And):
        return any(_rejects_nulls(part, filled) for part in predicate.parts)
    if isinstance(predicate, Or):
        return all(_rejects_nulls(part, filled) for part in predicate.parts)
    [atom] = leaves(predicate)
    if isinstance(atom, Test) and (atom.operator == "same" or (atom.operator == "null" and not atom.negated)):
        return False
    return not filled.isdisjoint(refs_of(atom))
