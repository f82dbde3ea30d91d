"""Finds the columns whose values matter, from the targets back to the sources.

For each SQL joint DuckDB itself says which columns of its inputs it computes with. Should that ever miss one, the run
fails: a column that is not read raises an error when it is used.
"""

from __future__ import annotations

from collections.abc import Iterable

from headrace.contract.engine import ROWS_ONLY, Binder
from headrace.plan.compile import Compiled, CompiledJoint
from headrace.spec.model import CheckJoint
from headrace.sql.quoting import quote_names
from headrace.sql.relations import Read
from headrace.sql.slots import Origin, Slot, closure


def live_outputs(
    compiled: Compiled, binder: Binder, targets: Iterable[str], keys: Iterable[Origin]
) -> dict[str, list[str] | None]:
    """Return the outputs that something uses, in order, for each joint that `targets` need.

    None stands for all, where their names are not known. `keys` are the outputs that may filter another read.
    """
    targets = set(targets)
    names = compiled.graph.ancestry(targets)
    used = {(origin.source, origin.column) for origin in keys}
    live: dict[str, list[str] | None] = {}
    for name in reversed(names):
        joint = compiled.joints[name]
        is_whole = name in targets and not _shows_input(joint)
        outputs = [column.name for column in joint.columns or () if is_whole or (name, column.name) in used]
        live[name] = None if joint.columns is None else outputs
        used |= _inputs_used(compiled, binder, joint, outputs)
        if outputs and (name, ROWS_ONLY) in used:
            # A reader's filter may sink below this joint's unions and CTEs. They then keep a column to count rows by.
            used |= _inputs_used(compiled, binder, joint, [])
    for name in names:
        if isinstance(check := compiled.joints[name].joint, CheckJoint) and check.shows_input:
            live[name] = live[check.subject]
    return live


def _shows_input(joint: CompiledJoint) -> bool:
    """Whether it is a check that shows its failing rows, with just the columns that are read anyway."""
    return isinstance(joint.joint, CheckJoint) and joint.joint.shows_input


def _inputs_used(compiled: Compiled, binder: Binder, joint: CompiledJoint, outputs: list[str]) -> set[tuple[str, str]]:
    inputs = {name: compiled.joints[name].columns or () for name in joint.upstream}
    everything = {(name, column.name) for name, columns in inputs.items() for column in columns}
    is_typed = all(columns and all(column.type for column in columns) for columns in inputs.values())
    if not (inputs and is_typed) or joint.sql is None or joint.columns is None:
        return everything
    if _plainly_uses_all(joint, outputs, len(everything)):
        return everything
    queries = {name for name in inputs if not compiled.joints[name].source}
    found = binder.columns_used(f"SELECT {quote_names(outputs) or 'true'} FROM ({joint.sql}\n)", inputs, queries)
    return everything | {(name, ROWS_ONLY) for name in queries} if found is None else found


def _plainly_uses_all(joint: CompiledJoint, outputs: list[str], input_count: int) -> bool:
    """Whether the formulas of the outputs name every input column, so that asking DuckDB would gain nothing."""
    read = {slot: slot.needs[0] for step in joint.query.steps() if isinstance(step, Read) for slot in step.columns}
    wanted = set(outputs)
    roots = (slot for name, _, slot in joint.query.result.columns if name in wanted)
    parts = closure(roots, stop=lambda slot: slot in read or slot.formula is None)
    return len(joint.query.relations) == 1 and len({read[slot] for slot in parts if slot in read}) == input_count


def live_slots(joint: CompiledJoint, outputs: list[str] | None) -> set[Slot]:
    """Return what a source needs for these outputs, apart from its filter, which the storage may take."""
    source = joint.source
    assert source is not None
    is_whole = outputs is None or source.joint.selection.distinct
    slots = [slot for name, slot in source.outputs if is_whole or name in (outputs or ())]
    return closure([*slots, *(key.slot for key in source.order)])
