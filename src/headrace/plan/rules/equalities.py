"""What conditions say about some of their columns, for joins and correlated subqueries.

Law: where `a = b` holds, a test on b holds for a, and a is among the values that b's source returns.
Not so when the comparison changes a value's type: 7 joins '07', but '07' is not '7'.

    before: a.k = b.k AND b.k = 7 AND (a.x = 1 AND b.y = 2 OR a.x = 3)
    after:  a is read with k = 7, x = 1 OR x = 3, k among the keys of b
"""

from headrace.plan.requirements import BlockedFilters, Conditions, PushedPredicate, joined, moved
from headrace.sql.column_refs import ColumnRef, keeps_values
from headrace.sql.logic import TRUE, conjuncts
from headrace.sql.predicates import Atom, DynamicFilter, Opaque, Pair, Predicate


def narrowed(conditions: Conditions, owned: frozenset[ColumnRef], blocked: BlockedFilters) -> Conditions:
    """Return the conditions on `owned` columns alone that follow from `conditions`."""
    groups: dict[ColumnRef, dict[ColumnRef, PushedPredicate]] = {}
    for condition in conditions:
        for part in conjuncts(condition.predicate):
            if isinstance(part, Pair) and part.operator == "=" and keeps_values(part.left.type, part.right.type):
                group = {part.left: condition, part.right: condition}
                group |= groups.get(part.left, {}) | groups.get(part.right, {})
                groups |= dict.fromkeys(group, group)

    def stand_in(ref: ColumnRef) -> ColumnRef | Opaque:
        found = ref if ref in owned else next((other for other in groups.get(ref, ()) if other in owned), None)
        return found or Opaque("it also tests a column of another table")

    def change(atom: Atom) -> Predicate:
        changed = moved(atom, stand_in)
        is_spent = isinstance(changed, Pair) and changed.operator == "=" and changed.left is changed.right
        return TRUE if is_spent and changed != atom else changed

    found = list(blocked.weaken(conditions, change, owned))
    for ref, group in groups.items():
        if ref not in owned and isinstance(ours := stand_in(ref), ColumnRef):
            found += (PushedPredicate(DynamicFilter(ours, keys), group[ref].clauses) for keys in ref.outputs)
    alike: dict[Predicate, list[PushedPredicate]] = {}
    for condition in found:
        alike.setdefault(condition.predicate, []).append(condition)
    return tuple(map(joined, alike.values()))
