"""The output of COPY, in CSV, as Arrow."""

import binascii
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json

from headrace.connectors.database.select import Statement
from headrace.connectors.database.text import convert, joined, parse
from headrace.connectors.postgres.types import INTERVAL, PostgresColumn

LEAD = b"-\n"
"""Starts every chunk and is skipped. At the very start, Arrow would drop a byte-order mark that is part of a value."""

_ISO_INTERVAL = (
    r"^P(?:(?P<years>-?\d+)Y)?(?:(?P<months>-?\d+)M)?(?:(?P<days>-?\d+)D)?"
    r"(?:T(?:(?P<hours>-?\d+)H)?(?:(?P<minutes>-?\d+)M)?(?:(?P<seconds>-?[\d.]+)S)?)?$"
)


def decode(chunk: bytearray, statement: Statement) -> pa.RecordBatch:
    """Parse a chunk, which is `LEAD` and then whole rows."""
    types = [c.type if not isinstance(c, PostgresColumn) or c.verbatim else pa.string() for c in statement.columns]
    try:
        arrays = _read_csv(chunk, types)
    except pa.ArrowInvalid:
        # A value such as NaN or infinity. Going through text again finds its column, and shows it.
        arrays = _read_csv(chunk, [pa.string()] * len(types))
    return statement.batch(arrays, lambda c, array: array if array.type == c.type else convert(c, array, _from_text))


def _read_csv(chunk: bytearray, types: Sequence[pa.DataType]) -> list[pa.Array]:
    names = [str(index) for index in range(len(types))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(chunk)),
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(chunk) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)),
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]


def _from_text(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_list(kind):
        return _lists(texts, kind)
    if pa.types.is_binary(kind):
        return _bytes(texts)
    if kind == INTERVAL:
        return _intervals(texts)
    return parse(texts, kind)


def _lists(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Parse lists. Each text is a JSON array of the elements' texts."""
    lines = joined('{"items":', texts.fill_null("null"), "}\n")
    document = lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]
    table = pyarrow.json.read_json(
        pa.BufferReader(document),
        pyarrow.json.ReadOptions(block_size=len(document) + 1, use_threads=False),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema([("items", pa.list_(pa.string()))])),
    )
    lists = table.column(0).combine_chunks()
    items = _from_text(lists.values, kind.value_type)
    return pa.ListArray.from_arrays(lists.offsets, items, kind, mask=lists.is_null())


def _bytes(texts: pa.Array) -> pa.Array:
    if pc.starts_with(texts, "\\x").false_count:
        raise ValueError("not bytea")
    digits = pc.utf8_slice_codeunits(texts, 2)
    validity, ends, data = digits.buffers()
    offsets = pa.Array.from_buffers(pa.int32(), len(digits) + 1, [None, ends])
    raw = pa.py_buffer(binascii.unhexlify(data[: offsets[-1].as_py()]))
    halved = pc.divide(offsets, pa.scalar(2, pa.int32()))
    return pa.Array.from_buffers(pa.binary(), len(digits), [validity, halved.buffers()[1], raw])


def _intervals(texts: pa.Array) -> pa.Array:
    found = pc.extract_regex(texts, _ISO_INTERVAL)
    if found.null_count > texts.null_count:
        raise ValueError("not a finite interval")
    years, months, days, hours, minutes, seconds = (pc.if_else(pc.equal(p, ""), "0", p) for p in found.flatten())

    def scaled(whole: pa.Array, by: int) -> pa.Array:
        return pc.multiply_checked(whole.cast(pa.int64()), by)

    all_months = pc.add(scaled(years, 12), scaled(months, 1))
    nanoseconds = pc.add_checked(scaled(hours, 3600 * 10**9), scaled(minutes, 60 * 10**9))
    nanoseconds = pc.add_checked(nanoseconds, scaled(pc.multiply(seconds.cast(pa.decimal128(8, 6)), 10**9), 1))
    # Arrow has no kernel that builds an interval, so its three numbers are laid end to end as bytes.
    parts = [all_months.cast(pa.int32()), days.cast(pa.int32()), nanoseconds]
    raw = [part.view(pa.binary(part.type.byte_width)).cast(pa.binary()) for part in parts]
    return pc.binary_join_element_wise(*raw, b"").cast(pa.binary(16)).view(INTERVAL)
