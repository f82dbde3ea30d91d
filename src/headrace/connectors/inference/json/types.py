"""Finds the types of cells, and converts cells to them."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.connectors.datafiles.types import is_number
from headrace.connectors.inference.datetimes import YEAR_FIRST
from headrace.connectors.inference.facts import Facts, Seen, first_bytes, joined, matches
from headrace.connectors.inference.json.cells import (
    NOT_FINITE,
    entries_of,
    lists_of,
    objects_of,
    unquoted,
    without_words,
)
from headrace.connectors.inference.misfits import misfits
from headrace.connectors.inference.numbers import NUMBERS, POINT, plain_facts
from headrace.connectors.inference.shapes import TEXT_MAP, Holds, Members, Shape, ShapeInference
from headrace.connectors.inference.values import MISFITS, observe, of_family, parse, spellings
from headrace.errors import Code, Diagnostic, warning
from headrace.sql.type_names import type_name

_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d(:?\d\d)?)?)?"
_QUOTE = ord('"')
_OPENINGS = {ord("{"): Holds.OBJECT, ord("["): Holds.LIST, ord("t"): Holds.TRUTH, ord("f"): Holds.TRUTH}


@dataclass(frozen=True)
class Notation:
    """How a source's JSON spells its values. The defaults are those of a file."""

    null_words: tuple[str, ...] = ()
    date_format: str | None = None
    decimal: str | None = None
    is_iso: bool = False
    """Whether only ISO 8601 is a date. Zeros at the end of its fraction then call for no nanoseconds."""
    most_keys: int = 200
    """As `ShapeInference.most_keys`."""


class JsonInference(ShapeInference):
    """Infers types from cells. Unless the notation `is_iso`, a string may be a date in any spelling that CSV takes."""

    def __init__(self, notation: Notation, earlier: pa.Schema | None = None) -> None:
        super().__init__(earlier)
        self.notation, self.most_keys = notation, notation.most_keys

    def inspect(self, values: pa.Array, shape: Shape) -> Members | None:
        cells = without_words(values, self.notation.null_words).drop_null()
        starts = first_bytes(cells)
        found = set(starts.unique().to_pylist())
        for start in found & _OPENINGS.keys():
            shape.kind |= _OPENINGS[start]
        if _QUOTE in found:
            self._add_strings(cells if len(found) == 1 else cells.filter(pc.equal(starts, _QUOTE)), shape)
        if digits := found - {_QUOTE, *_OPENINGS}:
            numbers = cells if digits == found else cells.filter(pc.is_in(starts, pa.array(digits, pa.uint8())))
            if plain := plain_facts(numbers):
                shape.kind |= Holds.NUMBER
                shape.numbers |= plain
            else:
                shape.add_numbers(numbers.unique(), Seen.VALUE)
        if shape.kind == Holds.LIST:
            items = lists_of(cells).values
            return {"": len(items)}, lambda _: items
        if shape.kind == Holds.OBJECT:
            objects = objects_of(cells)
            shape.objects += len(cells)
            return objects.counts(), objects.member
        return None

    def _add_strings(self, cells: pa.Array, shape: Shape) -> None:
        if Holds.TEXT in shape.kind:
            return
        if not pc.is_in(cells, pa.array(NOT_FINITE)).false_count:
            shape.kind |= Holds.NOT_FINITE
            shape.numbers |= Facts(Seen.NOT_FINITE | Seen.FRACTION)
            return
        candidates = of_family(spellings(None, self.notation.date_format).values(), pa.date32())
        # The first value rules out most columns.
        for some in (cells,) if shape.dates else (cells[:1], cells):
            texts = _texts(some, self.notation)
            dates = observe(texts, candidates, 0)
            if not dates.facts or _has_other_text(texts, self.notation):
                shape.kind |= Holds.TEXT
                return
        shape.add_dates(dates)


def typed_cells(cells: pa.Array, kind: pa.DataType, shape: Shape | None, notation: Notation) -> pa.Array:
    """Convert cells to `kind`. `shape` is the one that it was inferred from."""
    inside = shape.inside if shape else {}
    cells = without_words(cells, notation.null_words)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    if kind == pa.string():
        return unquoted(cells)
    if pa.types.is_struct(kind):
        objects = objects_of(cells)
        members = [typed_cells(objects.member(each.name), each.type, inside.get(each.name), notation) for each in kind]
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=cells.is_null())
    if kind == TEXT_MAP:
        offsets, keys, items = entries_of(cells)
        return pa.MapArray.from_arrays(offsets, keys, unquoted(items), type=kind, mask=cells.is_null())
    if pa.types.is_list(kind):
        lists = lists_of(cells)
        items = typed_cells(lists.values, kind.value_type, inside.get(""), notation)
        return pa.ListArray.from_arrays(lists.offsets, items, type=kind, mask=cells.is_null())
    known = spellings(notation.decimal, notation.date_format)
    spelling = known[shape.spelling] if shape and shape.spelling else of_family(known.values(), kind)[0]
    if not is_number(kind):
        texts = _texts(cells, notation)
        if shape and shape.spelling == YEAR_FIRST.name:
            # Of the values that have this spelling, Arrow takes only those that need no rewriting.
            with suppress(pa.ArrowInvalid):
                return texts.cast(kind)
        return parse(texts, spelling, kind)
    # `decimal` speaks of strings only: the point of a number is always a decimal point.
    is_string = pc.starts_with(cells, '"')
    if not is_string.true_count:
        return NUMBERS.parse(cells, kind)
    spelled = parse(unquoted(pc.if_else(is_string, cells, None)), spelling, kind)
    return pc.coalesce(NUMBERS.parse(pc.if_else(is_string, None, cells), kind), spelled)


def misfit_cells(cells: pa.Array, kind: pa.DataType, notation: Notation) -> pa.Array:
    """Return the mask of the cells that a declared type cannot hold."""
    with suppress(*MISFITS):
        typed_cells(cells, kind, None, notation)
        return pa.repeat(False, len(cells))
    cells = without_words(cells, notation.null_words)
    spelling = of_family(spellings(notation.decimal, notation.date_format).values(), kind)[0]
    if not is_number(kind):
        return misfits(unquoted(cells), spelling, kind)
    is_string = pc.starts_with(cells, '"')
    strings, numbers = unquoted(pc.if_else(is_string, cells, None)), pc.if_else(is_string, None, cells)
    return pc.or_(misfits(strings, spelling, kind), misfits(numbers, POINT, kind))


def misfit_reason(cells: pa.Array, column: str, kind: pa.DataType) -> pa.Array:
    """Say of each cell that it does not fit its column's type."""
    return joined(pc.utf8_slice_codeunits(cells, 0, 80), f" in column '{column}' is not {type_name(kind)}")


def mixed_warning(label: str, column: str, member: Sequence[str]) -> Diagnostic:
    path = "".join(f".{key}" if key else "[]" for key in member)
    message = f"{label}: column '{column}' is JSON text, as {column}{path} has values of several kinds."
    return warning(Code.FILE_DETECTED, message, "Read it with DuckDB's JSON functions, or set `flatten`.")


def _has_other_text(texts: pa.Array, notation: Notation) -> bool:
    """Tell whether some strings are no dates in this notation, though a CSV file's could be, or be NULL."""
    if notation.is_iso:
        return bool(matches(texts, _ISO).false_count)
    return bool(pc.equal(pc.utf8_trim_whitespace(texts), "").true_count)


def _texts(cells: pa.Array, notation: Notation) -> pa.Array:
    """Return the text of strings that may be dates."""
    if notation.is_iso:
        return pc.replace_substring_regex(unquoted(cells), r"(\.\d{6}\d*?)0+(\D|$)", r"\1\2")
    return unquoted(cells)


def is_standard(shape: Shape, kind: pa.DataType) -> bool | None:
    """Return a column's entry in `Source.inferred`, if it has one. Only a date can be in an unusual form."""
    if shape.dates and shape.spelling and pa.types.is_temporal(kind):
        return Seen.REWRITTEN not in shape.dates.facts[shape.spelling].seen
    if shape.kind and (kind == pa.bool_() or (is_number(kind) and kind != pa.int64())):
        return True
    return None
