"""Several consumers of one joint or CTE.

Law: a row is needed if any consumer needs it, so their conditions are joined by OR, and one consumer without a
condition leaves none. The largest limit serves all, but only if they count the same rows in the same order.

    a = 1 AND b = 2    |    a = 1 AND c = 3    gives    a = 1 AND (b = 2 OR c = 3)
"""

from headrace.plan.requirements import BlockedFilters, Condition, ScanRequirements
from headrace.sql.logic import all_of, any_of, leaves

MOST_ATOMS = 10_000
"""Past this an OR is left to the engine: a chain of shared joints could double it at each link."""

_SHARED = "the read is shared, so it returns the rows that any of its consumers needs"


def merged(demands: list[ScanRequirements], stops: BlockedFilters) -> ScanRequirements:
    if len(demands) < 2:
        return demands[0] if demands else ScanRequirements()
    held = [{condition.predicate: condition for condition in demand.conditions} for demand in demands]
    common = [predicate for predicate in held[0] if all(predicate in other for other in held)]
    conditions = [_joined([other[predicate] for other in held]) for predicate in common]
    rests = [[c for predicate, c in other.items() if predicate not in common] for other in held]
    differing = [condition for rest in rests for condition in rest]
    either = any_of(all_of(condition.predicate for condition in rest) for rest in rests)
    if not all(rests):
        stops.stop_all(
            ScanRequirements(tuple(differing)), "the read is shared with a consumer that needs the other rows too"
        )
    elif sum(1 for _ in leaves(either)) > MOST_ATOMS:
        stops.stop_all(
            ScanRequirements(tuple(differing)), "joined with the filters of the other consumers, it is too large"
        )
    else:
        conditions.append(Condition(either, _joined(differing).clauses, _SHARED))

    kinds = [demand.distinct for demand in demands if demand.distinct is not None]
    distinct = frozenset().union(*kinds) if len(kinds) == len(demands) else None
    limits = [demand.limit for demand in demands if demand.limit is not None]
    if differing or len(limits) < len(demands) or len({(d.order, d.distinct) for d in demands}) > 1:
        return ScanRequirements(tuple(conditions), distinct)
    return ScanRequirements(tuple(conditions), distinct, max(limits), demands[0].order)


def _joined(conditions: list[Condition]) -> Condition:
    clauses = tuple(dict.fromkeys(clause for condition in conditions for clause in condition.clauses))
    return Condition(conditions[0].predicate, clauses, next(filter(None, (c.loss for c in conditions)), None))
