"""WHERE, HAVING and QUALIFY.

Law: a row must pass these clauses and those further on, so the conditions add up.
A limit above counts the rows that pass, so it goes on only with clauses that are understood in full.

    before: FROM t WHERE a = 1 LIMIT 5             after: 5 rows of t are read, with a = 1
    before: FROM t WHERE upper(b) = 'X' LIMIT 5    after: everything, until the engine stops reading
"""

from collections.abc import Iterable
from functools import partial

from headrace.plan.requirements import BlockedFilters, PushedPredicate, ScanRequirements, is_whole, moved
from headrace.plan.rules.equalities import narrowed
from headrace.sql.logic import leaves
from headrace.sql.predicates import Opaque
from headrace.sql.relations import Clause, Where


def through_where(step: Where, required: ScanRequirements, blocked: BlockedFilters) -> list[ScanRequirements]:
    if not step.clauses:
        return [required]
    own = conditions_of(step.clauses, blocked)
    conditions = own + required.conditions
    is_correlated = not all(condition.refs <= step.refs for condition in own)
    if is_correlated:
        conditions = narrowed(conditions, step.refs, blocked)
    if is_whole(own, len(step.clauses)) and not is_correlated:
        return [ScanRequirements(conditions, required.distinct, required.limit, required.order)]
    is_repeatable = all(clause.value.formula is not None for clause in step.clauses)
    return [ScanRequirements(conditions, required.distinct if is_repeatable else None)]


def conditions_of(clauses: Iterable[Clause], blocked: BlockedFilters) -> tuple[PushedPredicate, ...]:
    found: list[PushedPredicate] = []
    in_place = partial(moved, move=lambda ref: ref)
    for clause in clauses:
        whole = PushedPredicate(clause.predicate, (clause,))
        atoms = map(in_place, leaves(clause.predicate))
        if opaque := next((atom for atom in atoms if isinstance(atom, Opaque)), None):
            blocked.note(whole, opaque.reason, [clause.value])
        found += blocked.weaken((whole,), in_place)
    return tuple(found)
