"""The SQL of a source joint: one SELECT where DuckDB's rules for names agree with a source's, else nested ones."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from headrace.plan.sources import ResolvedSource
from headrace.sql.column_refs import ColumnRef, closure
from headrace.sql.quoting import direction, fold, tidy_name
from headrace.sql.relations import Clause
from headrace.sql.selection import Selection

NameOf = Callable[[ColumnRef], str]

_LONGEST_FLAT_CHAIN = 4
"""DuckDB copies an alias's expression into each use, which is exponential in a long chain."""


def source_sql(source: ResolvedSource, table: str, clauses: Sequence[Clause], limit: int | None) -> str:
    """Return the SELECT of a source over `table`. `clauses` are the parts of its filter to apply here."""
    reused = _reused(source, clauses)
    if _fits_one_select(source, reused):
        names = {ref: name for name, ref in reversed(source.outputs)}
        rows = table + _where(clauses, _named)
        select = _select(source, _named, lambda ref: tidy_name(names.get(ref, ref.name)), rows)
    else:
        select = _nested(source, table, clauses, reused)
    return f"{select} LIMIT {limit}" if limit else select


def passing_sql(source: ResolvedSource, table: str, clauses: Sequence[Clause], column: str) -> str:
    """Return the SELECT of one column of `table`, in the rows that pass `clauses`."""
    joint = replace(source.joint, selection=Selection(()))
    bare = replace(source, joint=joint, outputs=((column, ColumnRef(column)),), order=())
    return _nested(bare, table, clauses, _reused(bare, clauses))


def _reused(source: ResolvedSource, clauses: Sequence[Clause]) -> set[ColumnRef]:
    written = [ref for _, ref in source.outputs] + [key.ref for key in source.order] + [c.value for c in clauses]
    return {need for ref in closure(written) for need in ref.needs if need.computed}


def _depths(source: ResolvedSource) -> dict[ColumnRef, int]:
    depths: dict[ColumnRef, int] = {}
    for ref in source.declared:
        depths[ref] = 1 + max((depths.get(need, 0) for need in ref.needs), default=0)
    return depths


def spell(ref: ColumnRef, name_of: NameOf) -> str:
    """Return the SQL that computes `ref` from the columns that it needs."""
    if ref.formula is None:
        return name_of(ref)
    return "".join(piece if isinstance(piece, str) else name_of(piece) for piece in ref.formula)


def _named(ref: ColumnRef) -> str:
    return tidy_name(ref.name)


def _fits_one_select(source: ResolvedSource, reused: set[ColumnRef]) -> bool:
    base = {fold(ref.name) for ref in source.base}
    outputs = {fold(name): ref for name, ref in source.outputs}
    shadowed = any(fold(ref.name) in base or ref.volatile or outputs.get(fold(ref.name)) is not ref for ref in reused)
    plain_keys = all(
        key.ref in outputs.values() or not (key.ref.computed or fold(key.ref.name) in outputs) for key in source.order
    )
    is_shallow = max(_depths(source).values(), default=0) <= _LONGEST_FLAT_CHAIN
    return plain_keys and is_shallow and not (shadowed or _repeated(source))


def _repeated(source: ResolvedSource) -> set[ColumnRef]:
    return {ref for ref, count in Counter(ref for _, ref in source.outputs).items() if ref.computed and count > 1}


def _select(source: ResolvedSource, name_of: NameOf, key_of: NameOf, rows: str, ready: Iterable[ColumnRef] = ()) -> str:
    items = [source.unexpanded.text] if source.unexpanded else []
    for name, ref in source.outputs:
        sql = name_of(ref) if ref in ready else spell(ref, name_of)
        items.append(sql if sql == tidy_name(name) else f"{sql} AS {tidy_name(name)}")
    keys = ", ".join(key_of(key.ref) + direction(key.descending, key.nulls_first) for key in source.order)
    distinct = "DISTINCT " if source.joint.selection.distinct else ""
    select = f"SELECT {distinct}{', '.join(items)} FROM {rows}"
    return f"{select} ORDER BY {keys}" if keys else select


def _where(clauses: Sequence[Clause], name_of: NameOf) -> str:
    # A clause that is an OR had parentheses of its own if it stood beside another.
    return " WHERE " + " AND ".join(spell(clause.value, name_of) for clause in clauses) if clauses else ""


def _nested(source: ResolvedSource, table: str, clauses: Sequence[Clause], reused: set[ColumnRef]) -> str:
    """Return nested SELECTs, each adding columns under names that hide nothing. The filter comes early."""
    kept = reused | {key.ref for key in source.order if key.ref.computed} | _repeated(source)
    depths = _depths(source)
    labels = {ref: f"__{i + 1}_{ref.name}" for i, ref in enumerate(source.declared)}

    def name_of(ref: ColumnRef) -> str:
        return tidy_name(labels.get(ref, ref.name))

    early = next((i for i, c in enumerate(clauses) if any(need.computed for need in c.value.needs)), len(clauses))
    for_filter = kept & closure(clause.value for clause in clauses)
    pending: Sequence[Clause] = clauses[:early]
    for refs, then in ((for_filter, clauses[early:]), (kept - for_filter, ())):
        for depth in sorted({depths[ref] for ref in refs}):
            layer = (ref for ref in source.declared if ref in refs and depths[ref] == depth)
            added = ", ".join(f"{spell(ref, name_of)} AS {name_of(ref)}" for ref in layer)
            table, pending = f"(SELECT *, {added} FROM {table}{_where(pending, name_of)})", ()
        pending = [*pending, *then]
    rows = f"{table} AS __rows{_where(pending, name_of)}"
    return _select(source, name_of, lambda ref: f"__rows.{name_of(ref)}", rows, kept)
