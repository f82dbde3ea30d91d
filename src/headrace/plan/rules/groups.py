"""Aggregates, windows, deduplication and DISTINCT.

Law: a filter on the keys of the groups removes whole groups, so it may come before the grouping.
Not so on any other column: the latest row of a key is chosen first, and only then filtered. ROLLUP has no key, as
its totals span the groups; nor has anything volatile.

    (SELECT k, sum(v) AS s FROM t GROUP BY k) WHERE k = 1 AND s > 9    t: k = 1
"""

from dataclasses import replace

from headrace.plan.demand import Demand, Stops
from headrace.sql.predicates import Atom, Opaque, Predicate, Test, slots_of
from headrace.sql.relations import Distinct, Gate
from headrace.sql.slots import Subject


def through_gate(step: Gate, demand: Demand, stops: Stops) -> list[Demand]:
    def on_keys(atom: Atom) -> Predicate:
        if step.keys is None or (isinstance(atom, Test) and atom.subject in step.keys):
            return atom
        for slot in slots_of(atom):
            if step.kind == "volatile expression":
                return Opaque("a volatile expression comes first; filter before it")
            if Subject(slot) not in step.keys:
                return Opaque(f"the {step.kind} comes first, and '{slot.name}' is not one of its keys")
        return atom

    if step.kind == "volatile expression" and not demand.conditions and demand.distinct is None:
        return [demand]
    return [Demand(stops.weaken(demand.conditions, on_keys))]


def through_distinct(step: Distinct, demand: Demand, stops: Stops) -> list[Demand]:
    counts_these_rows = demand.distinct in (None, step.columns)
    return [replace(demand if counts_these_rows else demand.unlimited(), distinct=step.columns)]
