"""Arrow as the input of COPY, in CSV."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from headrace.connectors.database.failures import cannot_hold
from headrace.connectors.database.text import hexadecimal, joined
from headrace.connectors.postgres.types import INTERVAL

_MICROSECONDS_A_MINUTE = 60_000_000


def encode(batch: pa.RecordBatch) -> bytes:
    """Text is always quoted, so an empty string stays apart from NULL."""
    columns = _writable_columns(batch)
    output = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, batch_size=4096)
    pyarrow.csv.write_csv(pa.RecordBatch.from_arrays(columns, batch.schema.names), output, options)
    data: bytes = output.getvalue().to_pybytes()
    if b"\0" in data:
        _refuse_nul(batch.schema.names, columns)
    return data


def column_literals(batch: pa.RecordBatch) -> list[str]:
    """Each column as the text of an array."""
    columns = _writable_columns(batch)
    _refuse_nul(batch.schema.names, columns)
    return [array_literals(pa.ListArray.from_arrays([0, len(values)], values))[0].as_py() for values in columns]


def without_padding(values: pa.Array) -> pa.Array:
    """Decimals, or lists of them, as text with no zeros at the end of a fraction."""
    if pa.types.is_list(values.type):
        lists = pa.concat_arrays([values])
        return pa.ListArray.from_arrays(lists.offsets, without_padding(lists.values), mask=lists.is_null())
    if not pa.types.is_decimal(values.type):
        return values
    # Arrow spells small numbers with an exponent, and zero as 0E-10.
    return pc.replace_substring_regex(values.cast(pa.string()), r"(?:(\.\d*[1-9])0*|\.0*)(E.*)?$|^(0)E.*", r"\1\2\3")


def array_literals(lists: pa.Array) -> pa.Array:
    lists = pa.concat_arrays([lists])  # A slice still has all the items of the array that it was cut from.
    items = _writable(lists.values).cast(pa.string())
    escaped = pc.replace_substring(pc.replace_substring(items, "\\", "\\\\"), '"', '\\"')
    quoted = pa.ListArray.from_arrays(lists.offsets, joined('"', escaped, '"').fill_null("NULL"), mask=lists.is_null())
    return joined("{", pc.binary_join(quoted, ","), "}")


def _writable_columns(batch: pa.RecordBatch) -> list[pa.Array]:
    columns = []
    for name, values in zip(batch.schema.names, batch.columns, strict=True):
        try:
            columns.append(_writable(values))
        except ValueError as error:
            raise cannot_hold(name, str(error)) from error
    return columns


def _refuse_nul(names: list[str], columns: list[pa.Array]) -> None:
    for name, values in zip(names, columns, strict=True):
        if values.type == pa.string() and pc.match_substring(values, "\0").true_count:
            hint = f"Remove it with replace({name}, chr(0), ''), or write the column as bytes with encode({name})."
            raise cannot_hold(name, "PostgreSQL's text has no NUL character", hint)


def _writable(values: pa.Array) -> pa.Array:
    """The values in a type whose text, as Arrow spells it, PostgreSQL reads back as the same values."""
    if pa.types.is_list(values.type):
        return array_literals(values)
    if pa.types.is_binary(values.type):
        return joined("\\x", hexadecimal(values))
    if values.type == INTERVAL:
        return _intervals(values)
    if pa.types.is_timestamp(values.type):
        # The session is in UTC, and Arrow spells a timestamp much faster without a zone.
        return values.cast(pa.timestamp(values.type.unit))
    return values


def _intervals(values: pa.Array) -> pa.Array:
    raw = values.view(pa.binary(16))
    months, days, nanoseconds = (
        pc.binary_slice(raw, start, start + kind.byte_width).view(kind)
        for start, kind in ((0, pa.int32()), (4, pa.int32()), (8, pa.int64()))
    )
    microseconds = pc.divide(nanoseconds, 1000)
    if pc.not_equal(pc.multiply(microseconds, 1000), nanoseconds).true_count:
        raise ValueError("PostgreSQL's intervals have no nanoseconds")
    # Before version 15, the server takes no number of more than 32 bits in an interval.
    minutes = pc.divide(microseconds, _MICROSECONDS_A_MINUTE)
    rest = pc.subtract(microseconds, pc.multiply(minutes, _MICROSECONDS_A_MINUTE))
    month, day, minute, fraction = (part.cast(pa.string()) for part in (months, days, minutes, rest))
    return joined(month, " months ", day, " days ", minute, " minutes ", fraction, " microseconds")
