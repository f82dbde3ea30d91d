"""Finds where SQL leaves its result open, so that two right runs may differ."""

from __future__ import annotations

from dataclasses import dataclass

from headrace.plan.compile import Compiled
from headrace.sql.relations import Limit, Read, Relation, Sort, Step
from headrace.sql.slots import Slot
from headrace.sql.vocabulary import ORDER_DEPENDENT, VOLATILE


@dataclass(frozen=True)
class Openness:
    reason: str
    settled: tuple[str, ...] | None = None
    """Columns whose values are settled all the same, as is then the number of rows. None when nothing is."""


def openness(compiled: Compiled, name: str) -> Openness | None:
    limits: list[Limit] = []
    for other in compiled.graph.ancestry([name]):
        joint = compiled.joints[other]
        if joint.source:
            expressions = [declared.expression for declared in joint.source.declared.values()]
            calls = set[str]().union(*(expression.syntax.calls() for expression in expressions))
        elif joint.sql is None:
            continue
        else:
            calls = compiled.graph.syntax[other].calls()
        if volatile := calls & (VOLATILE - {"error"}):
            return Openness(f"'{other}' calls {min(volatile)}(), which gives another value each time")
        if ordered := calls & ORDER_DEPENDENT:
            return Openness(f"'{other}' uses {min(ordered).upper()}, whose result may depend on the order of its rows")
        found = [step for step in joint.query.steps() if isinstance(step, Limit)]
        if not found and not joint.source and "limit" in compiled.graph.syntax[other].words():
            return Openness(f"'{other}' has a limit, and a limit without a total order means any N rows")
        limits += found
    if not limits:
        return None
    settled = _settled(compiled.joints[name].query.result, limits[0]) if len(limits) == 1 else None
    return Openness("a limit without a total order means any N rows", settled)


def _settled(result: Relation, limit: Limit) -> tuple[str, ...] | None:
    """When the limit is the last step, the number of rows is settled, and so are the values that it sorts by."""
    step: Step = result.step
    names: dict[Slot, str] = {slot: name for name, _, slot in result.columns}
    while isinstance(step, Read):
        names = {slot.needs[0]: name for slot, name in names.items() if slot in step.slots}
        step = step.target.step
    if step is not limit:
        return None
    keys = limit.input.keys if isinstance(limit.input, Sort) else ()
    return tuple(names[key.slot] for key in keys if key.slot in names)
