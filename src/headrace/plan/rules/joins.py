"""Joins.

Law: an input whose rows reach the result as they are can be filtered by what must hold of the result. An input that
only supplies matches can be filtered by what must hold of a match: the ON condition, and what holds of the other side.
Not the other way round: `WHERE b.id IS NULL` finds the rows that b does *not* match, and a condition on the left side
inside ON leaves its rows in the result.

    before: a LEFT JOIN b ON a.k = b.k AND a.x = 1 AND b.y = 2 WHERE a.k = 7 AND b.z IS NULL
    after:  a is read with k = 7; b with k = 7, y = 2, k among the keys of a
"""

from headrace.plan.requirements import BlockedFilters, Conditions, ScanRequirements
from headrace.plan.rules.equalities import narrowed
from headrace.plan.rules.outer_joins import kind_in_effect
from headrace.plan.rules.where import conditions_of
from headrace.sql.relations import Join, PlanStep

_KEPT = "it is in the ON of an outer or anti join, which keeps this side's rows anyway"
_FILLED = "an outer join fills this side with NULLs first, which may pass it; inside ON it is pushed"


def through_join(step: Join, required: ScanRequirements, blocked: BlockedFilters) -> list[ScanRequirements]:
    on, kind = conditions_of(step.on, blocked), kind_in_effect(step, required.conditions)
    if kind in ("inner", "semi"):
        holding = (*on, *required.conditions)
        holding += (*_known(step.left, holding), *_known(step.right, holding))
        return [ScanRequirements(narrowed(holding, side.refs, blocked)) for side in step.inputs]
    if kind in ("full", "asof"):
        blocked.note_all(on + required.conditions, f"the {kind.upper()} JOIN needs every row of both sides")
        return [ScanRequirements(), ScanRequirements()]
    kept, matched = (step.right, step.left) if kind == "right" else (step.left, step.right)
    blocked.note_all((c for c in on if c.refs <= kept.refs), _KEPT)
    blocked.note_all((c for c in required.conditions if c.refs <= matched.refs), _FILLED)
    for_kept = narrowed(required.conditions, kept.refs, blocked)
    for_matched = narrowed((*on, *for_kept, *_known(kept, for_kept)), matched.refs, blocked)
    sides = [ScanRequirements(for_kept), ScanRequirements(for_matched)]
    return sides[::-1] if kind == "right" else sides


def _known(step: PlanStep, holding: Conditions) -> Conditions:
    """What holds of every row of `step` that meets `holding`, because of the joins that made it."""
    found: Conditions = ()
    while isinstance(step, Join) and (kind := kind_in_effect(step, holding + found)) not in ("right", "full", "asof"):
        if kind == "inner":
            found += conditions_of(step.on, BlockedFilters())
        step = step.left
    return found
