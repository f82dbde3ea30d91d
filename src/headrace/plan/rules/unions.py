"""Set operations.

Law: filtering the result is the same as filtering each branch. A limit holds for each branch of UNION ALL.
Not so where the union changes a branch's type: after a union with text, the number 7 is '7', and sorts as such.

    (SELECT a FROM t UNION ALL SELECT b FROM u) WHERE a = 1 LIMIT 5    t: a = 1, 5 rows; u: b = 1, 5 rows
"""

from functools import partial

from headrace.plan.demand import Demand, Stops, carried
from headrace.sql.predicates import Opaque
from headrace.sql.relations import Combine
from headrace.sql.slots import Slot, keeps_values


def through_combine(step: Combine, demand: Demand, stops: Stops) -> list[Demand]:
    demand = demand if step.union_all else Demand(demand.conditions)
    return [carried(demand, partial(_in_branch, given), stops) for _, given in step.branches]


def _in_branch(given: dict[Slot, Slot], slot: Slot) -> Slot | Opaque:
    if slot not in given:
        return Opaque(f"this branch of the union has no column '{slot.name}'")
    if given[slot].computed or keeps_values(given[slot].type, slot.type):
        return given[slot] if not given[slot].subject else Opaque(f"'{slot.name}' is computed in this branch")
    return Opaque(f"the union changes the type of '{slot.name}'; give every branch the same type")
