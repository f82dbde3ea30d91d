"""Reads values from the text that a database spells them in: exactly, or not at all."""

import binascii
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.database.columns import SqlColumn
from headrace.errors import Code, RunError
from headrace.sql.type_names import type_name

_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d+)?)?"
_ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"


def parse(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Read texts as values of `kind`, or raise ValueError. Only a floating-point type rounds."""
    if _suit_cast(texts, kind):
        with suppress(pa.ArrowInvalid):
            if pa.types.is_timestamp(kind):
                return texts.cast(pa.timestamp(kind.unit)).cast(kind)
            return texts.cast(kind)
    return parse_any_spelling(texts, kind)


def parse_any_spelling(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Do as `parse` does, several times more slowly, by checking and rewriting each text before Arrow casts it."""
    if pa.types.is_decimal(kind):
        return _decimals(texts, kind)
    if pa.types.is_integer(kind):
        return _decimals(texts, pa.decimal128(38, 0)).cast(kind)
    if pa.types.is_floating(kind):
        numbers = texts.cast(kind)
        _require(texts.filter(pc.is_inf(numbers)), "(?i)[+-]?inf(inity)?")
        return numbers
    if pa.types.is_boolean(kind):
        _require(texts, "(?i)t|true|1|f|false|0")
        return pc.match_substring_regex(texts, "(?i)^(t|true|1)$")
    if pa.types.is_date(kind):
        _require(texts, rf"{_DAY}([ T]00:00(:00(\.0+)?)?(Z|\+00(:?00)?)?)?")
        return pc.utf8_slice_codeunits(texts, 0, 10).cast(kind)
    if pa.types.is_time(kind):
        _require(texts, _CLOCK)
        return _timestamps(joined("1970-01-01 ", texts), pa.timestamp(kind.unit)).cast(kind)
    if pa.types.is_timestamp(kind):
        return _timestamps(texts, kind)
    return texts.cast(kind)


def joined(*parts: pa.Array | str) -> pa.Array:
    """Concatenate the parts row by row. The result is NULL where a part is."""
    return pc.binary_join_element_wise(*parts, "")


def hexadecimal(values: pa.Array) -> pa.Array:
    """Spell bytes with two digits each."""
    validity, ends, data = pa.concat_arrays([values]).buffers()
    offsets = pa.Array.from_buffers(pa.int32(), len(values) + 1, [None, ends])
    doubled = pc.multiply_checked(offsets, pa.scalar(2, pa.int32()))
    digits = pa.py_buffer(binascii.hexlify(data))
    return pa.Array.from_buffers(pa.string(), len(values), [validity, doubled.buffers()[1], digits])


def convert(column: SqlColumn, values: pa.Array, change: Callable[[Any, Any], pa.Array] = parse) -> pa.Array:
    """Call `change` with values and the column's type. Its ValueError becomes one that shows the first at fault."""
    try:
        return change(values, column.type)
    except ValueError as error:
        while len(values) > 1:
            half = len(values) // 2
            try:
                change(values[:half], column.type)
            except ValueError:
                values = values[:half]
            else:
                values = values[half:]
        raise bad_value(column, values[0].as_py()) from error


def bad_value(column: SqlColumn, value: object) -> RunError:
    shown = repr(value) if len(repr(value)) <= 80 else f"{repr(value)[:80]}..."
    ways = "VARCHAR"
    if pa.types.is_decimal(column.type) or pa.types.is_integer(column.type):
        ways = "VARCHAR, DOUBLE (which rounds) or a DECIMAL(p,s) with room for it"
    elif pa.types.is_date(column.type):
        ways = "VARCHAR, or TIMESTAMP if it has a time of day"
    return RunError(
        Code.BAD_VALUE,
        f"The column '{column.name}' is read as {type_name(column.type)}, which cannot hold its value {shown}.",
        f"Give the source `options: {{types: {{{column.name}: TYPE}}}}`, where TYPE is {ways}. "
        "Or leave the column out, or the row with a native_filter.",
    )


def _suit_cast(texts: pa.Array, kind: pa.DataType) -> bool:
    """Return whether Arrow's own cast either reads the texts exactly, or fails."""
    if pa.types.is_integer(kind):
        # It would take 0x10.
        return _consist_of(texts, "0123456789-")
    if pa.types.is_decimal(kind):
        # It would wrap around beyond 38 digits.
        longest = pc.max(pc.binary_length(texts)).as_py() or 0
        characters = "0123456789-." if kind.scale else "0123456789-"
        return kind.bit_width >= 128 and longest + kind.scale <= 38 and _consist_of(texts, characters)
    if pa.types.is_timestamp(kind):
        # It would take an hour without minutes. A text with a zone fails.
        return (pc.min(pc.binary_length(texts)).as_py() or 0) >= len("2025-01-01 00:00")
    return bool(pa.types.is_date(kind) or pa.types.is_boolean(kind))


def _consist_of(texts: pa.Array, characters: str) -> bool:
    return not pc.max(pc.binary_length(pc.ascii_ltrim(texts, characters))).as_py()


def _require(texts: pa.Array, pattern: str) -> None:
    if pc.match_substring_regex(texts, f"^(?:{pattern})$").false_count:
        raise ValueError(f"not of the form {pattern}")


def _decimals(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Parse decimals. Arrow's own cast wraps around on too many digits, so they are counted first."""
    scientific = pc.match_substring_regex(texts, r"^[+-]?\d+(\.\d*)?[eE][+-]?\d{1,3}$").fill_null(False)
    if scientific.true_count:
        plain = [format(Decimal(text), "f") for text in texts.filter(scientific).to_pylist()]
        texts = pc.replace_with_mask(texts, scientific, pa.array(plain, pa.string()))
    whole = rf"[+-]?0*\d{{0,{kind.precision - kind.scale}}}"
    if pc.match_substring_regex(texts, rf"^{whole}(\.\d{{0,{kind.scale}}})?$").false_count:
        _require(texts, rf"{whole}(\.\d{{0,{kind.scale}}}0*)?")
        texts = pc.replace_substring_regex(texts, rf"(\.\d{{{kind.scale}}})0+$", r"\1")
    return texts.cast(kind)


def _timestamps(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Parse ISO 8601, with a space or a T. A value with a zone is moved to UTC; one without is taken as UTC."""
    _require(texts, f"{_DAY}([ T]{_CLOCK}{_ZONE}?)?")
    if kind.unit != "us" or pc.match_substring_regex(texts, r"\.\d{7}").true_count:
        trimmed = pc.replace_substring_regex(texts, r"(\.\d+?)0+($|[Z+-])", r"\1\2")
        texts = pc.replace_substring_regex(trimmed, r"\.0($|[Z+-])", r"\1")
    zoned = pc.match_substring_regex(texts, f":.*{_ZONE}$")
    without_zone = pc.if_else(zoned, None, texts).cast(pa.timestamp(kind.unit))
    with_zone = pc.if_else(zoned, texts, None).cast(pa.timestamp(kind.unit, "UTC"))
    return pc.coalesce(without_zone.cast(kind), with_zone.cast(kind))
