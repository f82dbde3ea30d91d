"""The SQL of a source joint: one SELECT where DuckDB's rules for names agree with a source's, else nested ones."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from headrace.plan.sources import ResolvedSource
from headrace.sql.quoting import direction, fold, tidy_name
from headrace.sql.relations import Clause
from headrace.sql.selection import Selection
from headrace.sql.slots import Slot, closure

_LONGEST_FLAT_CHAIN = 4
"""DuckDB copies an alias's expression into each use, which is exponential in a long chain."""


def source_sql(source: ResolvedSource, table: str, clauses: Sequence[Clause], limit: int | None) -> str:
    """`clauses` are the parts of the filter to apply here."""
    reused, depths = _reused(source, clauses), _depths(source)
    if _fits_one_select(source, reused, depths):
        select = _select(source, _named, lambda slot: _flat_key(source, slot), table, clauses)
    else:
        select = _nested(source, table, clauses, reused, depths)
    return f"{select} LIMIT {limit}" if limit else select


def passing_sql(source: ResolvedSource, table: str, clauses: Sequence[Clause], column: str) -> str:
    """One column of `table`, in the rows that pass `clauses`."""
    joint = replace(source.joint, selection=Selection(()))
    bare = replace(source, joint=joint, outputs=((column, Slot(column)),), order=())
    return _nested(bare, table, clauses, _reused(bare, clauses), _depths(bare))


def _reused(source: ResolvedSource, clauses: Sequence[Clause]) -> set[Slot]:
    written = [slot for _, slot in source.outputs] + [key.slot for key in source.order] + [c.value for c in clauses]
    return {need for slot in closure(written) for need in slot.needs if need.computed}


def _depths(source: ResolvedSource) -> dict[Slot, int]:
    depths: dict[Slot, int] = {}
    for slot in source.declared:
        depths[slot] = 1 + max((depths.get(need, 0) for need in slot.needs), default=0)
    return depths


def spell(slot: Slot, name_of: Callable[[Slot], str]) -> str:
    """The SQL that computes `slot` from the slots that it needs."""
    if slot.formula is None:
        return name_of(slot)
    return "".join(piece if isinstance(piece, str) else name_of(piece) for piece in slot.formula)


def _named(slot: Slot) -> str:
    return tidy_name(slot.name)


def _fits_one_select(source: ResolvedSource, reused: set[Slot], depths: dict[Slot, int]) -> bool:
    base = {fold(slot.name) for slot in source.base}
    outputs = {fold(name): slot for name, slot in source.outputs}
    shadowed = any(fold(slot.name) in base or slot.volatile for slot in reused)
    plain_keys = all(
        key.slot in outputs.values() or not (key.slot.computed or fold(key.slot.name) in outputs)
        for key in source.order
    )
    is_repeated = len({slot for slot in outputs.values() if slot.computed}) < sum(s.computed for s in outputs.values())
    return plain_keys and not (shadowed or is_repeated) and max(depths.values(), default=0) <= _LONGEST_FLAT_CHAIN


def _flat_key(source: ResolvedSource, slot: Slot) -> str:
    return next((tidy_name(name) for name, output in source.outputs if output is slot), _named(slot))


def _select(
    source: ResolvedSource,
    name_of: Callable[[Slot], str],
    key_of: Callable[[Slot], str],
    table: str,
    clauses: Sequence[Clause],
    ready: Iterable[Slot] = (),
) -> str:
    items = [source.unexpanded.text] if source.unexpanded else []
    for name, slot in source.outputs:
        sql = name_of(slot) if slot in ready else spell(slot, name_of)
        items.append(sql if sql == tidy_name(name) else f"{sql} AS {tidy_name(name)}")
    keys = ", ".join(key_of(key.slot) + direction(key.descending, key.nulls_first) for key in source.order)
    distinct = "DISTINCT " * source.joint.selection.distinct
    return (
        f"SELECT {distinct}{', '.join(items)} FROM {table}{_where(clauses, name_of)}{f' ORDER BY {keys}' * bool(keys)}"
    )


def _where(clauses: Sequence[Clause], name_of: Callable[[Slot], str]) -> str:
    # A clause that is an OR had parentheses of its own if it stood beside another.
    return " WHERE " + " AND ".join(spell(clause.value, name_of) for clause in clauses) if clauses else ""


def _nested(
    source: ResolvedSource, table: str, clauses: Sequence[Clause], reused: set[Slot], depths: dict[Slot, int]
) -> str:
    """Each layer adds columns under names that hide nothing. The filter comes as early as it can."""
    kept = reused | {key.slot for key in source.order if key.slot.computed}
    kept |= {
        slot
        for i, (_, slot) in enumerate(source.outputs)
        if slot.computed and slot in dict(source.outputs[:i]).values()
    }
    labels = {slot: f"__{i + 1}_{slot.name}" for i, slot in enumerate(source.declared)}

    def name_of(slot: Slot) -> str:
        return tidy_name(labels.get(slot, slot.name))

    early = next((i for i, c in enumerate(clauses) if any(need.computed for need in c.value.needs)), len(clauses))
    for_filter = kept & closure(clause.value for clause in clauses)
    pending: Sequence[Clause] = clauses[:early]
    for slots, then in ((for_filter, clauses[early:]), (kept - for_filter, ())):
        for depth in sorted({depths[slot] for slot in slots}):
            layer = (slot for slot in source.declared if slot in slots and depths[slot] == depth)
            added = ", ".join(f"{spell(slot, name_of)} AS {name_of(slot)}" for slot in layer)
            table, pending = f"(SELECT *, {added} FROM {table}{_where(pending, name_of)})", ()
        pending = [*pending, *then]
    return _select(source, name_of, lambda slot: f"__rows.{name_of(slot)}", f"{table} AS __rows", pending, kept)
