"""Several consumers of one joint or CTE.

Law: a row is needed if any consumer needs it, so their conditions are joined by OR, and one consumer without a
condition leaves none. The largest limit serves all, but only if they count the same rows in the same order.

    before: FROM t WHERE a = 1 AND b = 2; FROM t WHERE a = 1 AND c = 3
    after:  t is read once, with a = 1 AND (b = 2 OR c = 3)
"""

from headrace.plan.requirements import BlockedFilters, PushedPredicate, ScanRequirements, joined
from headrace.sql.logic import all_of, any_of, leaves

MOST_ATOMS = 10_000
"""Past this an OR is left to the engine: a chain of shared joints could double it at each link."""

_SHARED = "the read is shared, so it returns the rows that any of its consumers needs"


def merged(consumers: list[ScanRequirements], blocked: BlockedFilters) -> ScanRequirements:
    if len(consumers) < 2:
        return consumers[0] if consumers else ScanRequirements()
    held = [{condition.predicate: condition for condition in consumer.conditions} for consumer in consumers]
    common = [predicate for predicate in held[0] if all(predicate in other for other in held)]
    conditions = [joined([other[predicate] for other in held]) for predicate in common]
    rests = [[c for predicate, c in other.items() if predicate not in common] for other in held]
    differing = [condition for rest in rests for condition in rest]
    either = any_of(all_of(condition.predicate for condition in rest) for rest in rests)
    if not all(rests):
        blocked.note_all(differing, "the read is shared with a consumer that needs the other rows too")
    elif sum(1 for _ in leaves(either)) > MOST_ATOMS:
        blocked.note_all(differing, "joined with the filters of the other consumers, it is too large")
    else:
        conditions.append(PushedPredicate(either, joined(differing).clauses, _SHARED))

    kinds = [consumer.distinct for consumer in consumers if consumer.distinct is not None]
    distinct = frozenset().union(*kinds) if len(kinds) == len(consumers) else None
    limits = [consumer.limit for consumer in consumers if consumer.limit is not None]
    if differing or len(limits) < len(consumers) or len({(c.order, c.distinct) for c in consumers}) > 1:
        return ScanRequirements(tuple(conditions), distinct)
    return ScanRequirements(tuple(conditions), distinct, max(limits), consumers[0].order)
