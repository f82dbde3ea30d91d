"""Joins.

Law: an input whose rows reach the result as they are can be filtered by what must hold of the result. An input that
only supplies matches can be filtered by what must hold of a match: the ON condition, and what holds of the other side.
Not the other way round: `WHERE b.id IS NULL` finds the rows that b does *not* match, and a condition on the left side
inside ON leaves its rows in the result.

    a LEFT JOIN b ON a.k = b.k AND a.x = 1 AND b.y = 2 WHERE a.k = 7 AND b.z IS NULL
    a: k = 7
    b: k = 7, y = 2, k among the keys of a
"""

from headrace.plan.requirements import BlockedFilters, Condition, ScanRequirements
from headrace.plan.rules.equalities import narrowed
from headrace.plan.rules.where import conditions_of
from headrace.sql.relations import Join, Step


def through_join(step: Join, demand: ScanRequirements, stops: BlockedFilters) -> list[ScanRequirements]:
    on = conditions_of(step.on, stops)
    if step.kind in ("inner", "semi"):
        holding = (*on, *demand.conditions, *_known(step.left), *_known(step.right))
        return [ScanRequirements(narrowed(holding, side.refs, stops)) for side in step.inputs]
    if step.kind in ("full", "asof"):
        stops.stop_all(
            ScanRequirements(on + demand.conditions), f"the {step.kind.upper()} JOIN needs every row of both sides"
        )
        return [ScanRequirements(), ScanRequirements()]
    kept, matched = (step.right, step.left) if step.kind == "right" else (step.left, step.right)
    _note(on, kept, "it is in the ON of an outer or anti join, which keeps this side's rows anyway", stops)
    _note(demand.conditions, matched, "an outer join fills this side with NULLs first; inside ON it is pushed", stops)
    for_kept = narrowed(demand.conditions, kept.refs, stops)
    for_matched = narrowed((*on, *for_kept, *_known(kept)), matched.refs, stops)
    demands = [ScanRequirements(for_kept), ScanRequirements(for_matched)]
    return demands[::-1] if step.kind == "right" else demands


def _known(step: Step) -> tuple[Condition, ...]:
    """What holds of every row of `step` because of the joins that made it."""
    found: tuple[Condition, ...] = ()
    while isinstance(step, Join) and step.kind not in ("right", "full", "asof"):
        found += conditions_of(step.on, BlockedFilters()) if step.kind == "inner" else ()
        step = step.left
    return found


def _note(conditions: tuple[Condition, ...], side: Step, reason: str, stops: BlockedFilters) -> None:
    for condition in conditions:
        if condition.refs <= side.refs:
            stops.note(condition, reason)
