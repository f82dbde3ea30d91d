"""WHERE, HAVING and QUALIFY.

Law: a row must pass these clauses and those further on, so the conditions add up.
A limit above counts the rows that pass, so it goes on only with clauses that are understood in full.

    SELECT * FROM t WHERE a = 1 LIMIT 5             t: a = 1, 5 rows
    SELECT * FROM t WHERE upper(b) = 'X' LIMIT 5    t: everything, until the engine stops reading
"""

from collections.abc import Iterable

from headrace.plan.requirements import BlockedFilters, Condition, ScanRequirements, is_whole, moved
from headrace.plan.rules.equalities import narrowed
from headrace.sql.logic import leaves
from headrace.sql.predicates import Opaque
from headrace.sql.relations import Clause, Where


def through_where(step: Where, demand: ScanRequirements, stops: BlockedFilters) -> list[ScanRequirements]:
    if not step.clauses:
        return [demand]
    own = conditions_of(step.clauses, stops)
    conditions = own + demand.conditions
    is_correlated = not all(condition.refs <= step.refs for condition in own)
    if is_correlated:
        conditions = narrowed(conditions, step.refs, stops)
    if is_whole(own, len(step.clauses)) and not is_correlated:
        return [ScanRequirements(conditions, demand.distinct, demand.limit, demand.order)]
    is_repeatable = all(clause.value.formula is not None for clause in step.clauses)
    return [ScanRequirements(conditions, demand.distinct if is_repeatable else None)]


def conditions_of(clauses: Iterable[Clause], stops: BlockedFilters) -> tuple[Condition, ...]:
    found: list[Condition] = []
    for clause in clauses:
        whole = Condition(clause.predicate, (clause,))
        atoms = (moved(atom, lambda ref: ref) for atom in leaves(clause.predicate))
        if opaque := next((atom for atom in atoms if isinstance(atom, Opaque)), None):
            stops.note(whole, opaque.reason, [clause.value])
        found += stops.weaken([whole], lambda atom: moved(atom, lambda ref: ref))
    return tuple(found)
