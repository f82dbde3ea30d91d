"""Set operations.

Law: filtering the result is the same as filtering each branch. A limit holds for each branch of UNION ALL.
Not so where the union changes a branch's type: after a union with text, the number 7 is '7', and sorts as such.

    before: (SELECT a FROM t UNION ALL SELECT b FROM u) WHERE a = 1 LIMIT 5
    after:  5 rows of t are read with a = 1, and 5 of u with b = 1
"""

from functools import partial

from headrace.plan.requirements import BlockedFilters, ScanRequirements, carried
from headrace.sql.column_refs import ColumnRef, keeps_values
from headrace.sql.predicates import Opaque
from headrace.sql.relations import SetOperation


def through_union(step: SetOperation, required: ScanRequirements, blocked: BlockedFilters) -> list[ScanRequirements]:
    required = required if step.union_all else ScanRequirements(required.conditions)
    return [carried(required, partial(_in_branch, given), blocked) for _, given in step.branches]


def _in_branch(given: dict[ColumnRef, ColumnRef], ref: ColumnRef) -> ColumnRef | Opaque:
    if ref not in given:
        return Opaque(f"this branch of the union has no column '{ref.name}'")
    if given[ref].computed or keeps_values(given[ref].type, ref.type):
        return given[ref] if not given[ref].subject else Opaque(f"'{ref.name}' is computed in this branch")
    return Opaque(f"the union changes the type of '{ref.name}'; give every branch the same type")
