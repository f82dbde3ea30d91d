"""Files as the log records them, and what the log's records prove."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Context, Decimal
from math import isfinite

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from deltalake.transaction import AddAction, RemoveAction

from headrace.connectors.datafiles.types import as_text
from headrace.connectors.lakehouse.table import LiveFile, NewFile, Partition
from headrace.connectors.lakehouse.writing import NULL_PARTITION
from headrace.errors import Code, RunError
from headrace.filters.prune import Statistics

_EPOCH = datetime(1970, 1, 1)
_DIGITS_OF_A_DOUBLE = 15


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def add_action(new: NewFile, partitions: Sequence[Partition]) -> AddAction:
    known = {name: own for name, own in new.statistics.items() if not new.nans.get(name)}
    statistics = {
        "numRecords": new.file.rows,
        "minValues": _present({name: _bound(own.minimum, round_up=False) for name, own in known.items()}),
        "maxValues": _present({name: _bound(own.maximum, round_up=True) for name, own in known.items()}),
        "nullCount": _present({name: own.null_count for name, own in new.statistics.items()}),
    }
    values = {own.column: _partition_text(value) for own, value in zip(partitions, new.partition, strict=True)}
    return AddAction(new.name, new.file.data.size, values, _now_ms(), True, msgspec.json.encode(statistics).decode())


def remove_action(file: LiveFile, root: str) -> RemoveAction:
    values = {column: _partition_text(value) for column, value in file.constants.items()}
    return RemoveAction(file.data.path.removeprefix(f"{root}/"), True, _now_ms(), file.data.size, values)


def _partition_text(value: pa.Scalar) -> str | None:
    if not value.is_valid:
        return None
    if pa.types.is_timestamp(value.type):
        # Without a zone, other engines would read an instant in their own.
        text = _moment(value.value).isoformat(timespec="microseconds")
        return f"{text}Z" if value.type.tz else text.replace("T", " ")
    return str(as_text(pa.repeat(value, 1))[0].as_py())


def check_partition_values(column: str, values: pa.Array) -> None:
    """Refuse partition values that would not survive as the text that the log holds."""
    if values.type == pa.string():
        bad, reason = pc.is_in(values, pa.array(["", NULL_PARTITION])), "Delta reads it as NULL"
    elif pa.types.is_temporal(values.type):
        year = r"\A\d{4}-\d\d-\d\d(\z| \d)"
        values = as_text(pc.unique(values))
        bad, reason = pc.invert(pc.match_substring_regex(values, year)), "it is outside the years 1 to 9999"
    else:
        return
    if bad.true_count:
        message = f"The partition column '{column}' cannot hold '{values.filter(bad)[0]}': {reason}."
        hint = "Replace such values in the pipeline, or partition by another column."
        raise RunError(Code.LOSSY_WRITE, message, hint)


def proven(low: pa.Scalar | None, high: pa.Scalar | None, nulls: int | None, rows: int | None) -> Statistics:
    """Return what logged statistics prove. Writers cut text and timestamps, and some round decimals."""
    return Statistics(_widened(low, -1), _widened(high, 1), nulls, rows, truncated=True)


def _widened(bound: pa.Scalar | None, direction: int) -> pa.Scalar | None:
    if bound is None or not bound.is_valid or not pa.types.is_decimal(bound.type):
        return bound
    value, scale = bound.as_py(), bound.type.scale
    error = Decimal(direction).scaleb(max(-scale, value.adjusted() + 1 - _DIGITS_OF_A_DOUBLE))
    return pa.scalar(Context(prec=76).add(value, error), pa.decimal256(76, scale))


def _present(values: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def _bound(bound: pa.Scalar | None, *, round_up: bool) -> object:
    """Return a bound as a JSON value, or None if it has no spelling there."""
    if bound is None:
        return None
    try:
        if pa.types.is_timestamp(bound.type):
            ticks = bound.value + (-bound.value % 1000 if round_up else 0)
            return _moment(ticks).isoformat(timespec="milliseconds") + ("Z" if bound.type.tz else "")
        value = bound.as_py()
    except OverflowError:
        return None
    if isinstance(value, Decimal):
        return msgspec.Raw(format(value, "f"))
    return None if isinstance(value, float) and not isfinite(value) else value
