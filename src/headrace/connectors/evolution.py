"""The rule for schema changes: which type a sink's column takes for new values, and how a change is reported."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace.connectors.datafiles.types import MOST_DIGITS, is_number, plain_type, widen
from headrace.connectors.lossless import are_empty_objects, cast_exactly, is_list, members, named_like
from headrace.contract import SchemaChange
from headrace.errors import Code, RunError
from headrace.sql.type_names import type_name

_STAND_INS = (pa.null(), pa.int32(), pa.string())
"""The types that sinks give to a column whose first rows had no value."""


class StoredValues:
    """The values that a table has in one column, or in one part of it. They are read only if a decision needs them.

    `read` streams them, and may leave NULLs out. Answers are remembered, so keep one object for all batches of a load.
    """

    def __init__(self, read: Callable[[], Iterable[pa.Array]]) -> None:
        self._read = read
        self.is_declared = False
        self._parts: dict[str, StoredValues] = {}
        self._answers: dict[tuple[object, pa.DataType], bool] = {}

    def are_blank(self, kind: pa.DataType) -> bool:
        """Whether all are NULL, or the empty value of `kind`: `[]` or `{}`."""
        return not self.is_declared and self._all(_are_blank, kind)

    def declared(self) -> "StoredValues":
        """The same values, of a column whose type was chosen. It never counts as blank, and so can only widen."""
        same = copy(self)
        same.is_declared = True
        return same

    def fit(self, kind: pa.DataType) -> bool:
        """Whether all stay the same in `kind`."""
        return self._all(_fits, kind)

    def part(self, name: str) -> "StoredValues":
        """The values of one of their `members`."""

        def read() -> Iterator[pa.Array]:
            return (inner[name] for inner in map(members, self._read()) if name in inner)

        part = self._parts.setdefault(name, StoredValues(read))
        return part.declared() if self.is_declared else part

    def _all(self, test: Callable[[pa.Array, pa.DataType], bool], kind: pa.DataType) -> bool:
        if (test, kind) not in self._answers:
            self._answers[test, kind] = all(test(values, kind) for values in self._read())
        return self._answers[test, kind]


def evolved_type(kind: pa.DataType, values: pa.Array, stored: StoredValues) -> pa.DataType | None:
    """The type that holds both a column's stored values and the new `values`, or None if every type loses something.

    It is the column's own `kind` unless the values need another. For a stream, pass each result in with the next batch.
    `cast_exactly` takes both the stored and the new values to the result.
    """
    own, given = plain_type(kind), plain_type(values.type)
    if own == given:
        return kind
    if _nesting(own) and _nesting(own) == _nesting(given):
        inside = _evolved_members(own, values, stored)
        return kind if inside == own else inside
    fits = _fits(values, kind)
    if values.null_count == len(values) or (fits and (own not in _STAND_INS or _are_integers(own, given))):
        return kind
    if not _are_integers(own, given) and stored.are_blank(given):
        return given
    if fits:
        return kind
    if not stored.is_declared and _are_json_of(own, values):
        # This is how objects and arrays come once a member has had values of several kinds.
        return pa.string()
    wider = _wider_number(own, given)
    if wider is None or not _fits(values, wider):
        return None
    return wider if holds_all(wider, own) or stored.fit(wider) else None


def holds_all(wider: pa.DataType, kind: pa.DataType) -> bool:
    """Whether one type of number holds every value of another, so that no value needs a look."""
    if types.is_floating(wider):
        return bool(not types.is_decimal(kind) and kind.bit_width < wider.bit_width)
    return bool(widen(wider, kind) == wider)


def schema_changes(before: Iterable[pa.Field], after: Iterable[pa.Field]) -> tuple[SchemaChange, ...]:
    """The columns and fields that were added, given another type, or dropped. Their order is no change."""
    return tuple(_changes("", before, after))


def refuse_changes(changes: Sequence[SchemaChange]) -> None:
    """Raise SCHEMA_CHANGED if there are changes. For a sink whose `Write.evolves` is false."""
    if changes:
        message = f"The sink's columns would change: {'; '.join(map(_described, changes))}."
        hint = "Nothing was written. Alter the table, keep the rows to its columns, or set `on_schema_change: evolve`."
        raise RunError(Code.SCHEMA_CHANGED, message, hint).outlined()


def plain_type_name(kind: pa.DataType) -> str:
    """Return DuckDB's name for the plain type that holds the same values."""
    return type_name(plain_type(kind))


def _evolved_members(own: pa.DataType, values: pa.Array, stored: StoredValues) -> pa.DataType | None:
    kinds = {name: inner.type for name, inner in members(pa.nulls(0, own)).items()}
    for given, inner in members(values).items():
        if (name := named_like(given, kinds)) is None:
            kinds[given] = plain_type(inner.type)
        elif (kind := evolved_type(kinds[name], inner, stored.part(name))) is None:
            return None
        else:
            kinds[name] = kind
    if types.is_struct(own):
        return pa.struct(kinds.items())
    return pa.map_(*kinds.values()) if types.is_map(own) else pa.list_(*kinds.values())


def _wider_number(own: pa.DataType, given: pa.DataType) -> pa.DataType | None:
    """The type for both kinds of numbers. Exact fractions never become floats, nor floats exact."""
    if not (is_number(own) and is_number(given)) or (types.is_floating(given) and getattr(own, "scale", 0)):
        return None
    wider = widen(own, given)
    if is_number(wider):
        return wider
    return pa.decimal128(MOST_DIGITS, max(getattr(kind, "scale", 0) for kind in (own, given)))


def _nesting(kind: pa.DataType) -> str | None:
    return "struct" if types.is_struct(kind) else "map" if types.is_map(kind) else "list" if is_list(kind) else None


def _are_integers(*kinds: pa.DataType) -> bool:
    return all(map(types.is_integer, kinds))


def _are_blank(values: pa.Array, kind: pa.DataType) -> bool:
    return values.null_count == len(values) or (_nesting(kind) in ("struct", "map") and are_empty_objects(values))


def _are_json_of(kind: pa.DataType, values: pa.Array) -> bool:
    """Whether the values are JSON text of objects, for a struct; or of arrays, for a list."""
    pattern = r'(?s)^\{\s*(".*)?\}$' if types.is_struct(kind) else r"(?s)^\[.*\]$" if is_list(kind) else None
    return bool(pattern) and values.type == pa.string() and not pc.match_substring_regex(values, pattern).false_count


def _fits(values: pa.Array, kind: pa.DataType) -> bool:
    try:
        cast_exactly(values, pa.field("", kind))
    except RunError:
        return False
    return True


def _changes(prefix: str, before: Iterable[pa.Field], after: Iterable[pa.Field]) -> Iterator[SchemaChange]:
    old = {field.name: field.type for field in before}
    for field in after:
        name, was, kind = prefix + field.name, old.pop(field.name, None), field.type
        if was is None:
            yield SchemaChange(name, None, plain_type_name(kind))
        elif was != kind and (structs := _structs_in(was, kind)):
            yield from _changes(f"{name}.", *structs)
        elif was != kind and plain_type_name(was) != plain_type_name(kind):
            yield SchemaChange(name, plain_type_name(was), plain_type_name(kind))
    yield from (SchemaChange(prefix + name, plain_type_name(kind), None) for name, kind in old.items())


def _structs_in(one: pa.DataType, other: pa.DataType) -> tuple[pa.StructType, pa.StructType] | None:
    """The two types if they are structs, or the structs that both hold as items of lists or maps."""
    if is_list(one) and is_list(other):
        return _structs_in(one.value_type, other.value_type)
    if types.is_map(one) and types.is_map(other) and one.key_type == other.key_type:
        return _structs_in(one.item_type, other.item_type)
    return (one, other) if types.is_struct(one) and types.is_struct(other) else None


def _described(change: SchemaChange) -> str:
    if change.before is None:
        return f"'{change.column}' ({change.after}) is new"
    if change.after is None:
        return f"'{change.column}' would be dropped"
    return f"'{change.column}' would go from {change.before} to {change.after}"
