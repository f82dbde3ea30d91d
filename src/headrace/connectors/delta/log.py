"""What a Delta log records: columns, features, and files with their statistics. An unknown feature is refused."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Context, Decimal
from math import isfinite
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, Schema
from deltalake.transaction import AddAction, RemoveAction

from headrace.connectors.datafiles.types import as_text
from headrace.connectors.lakehouse.failures import unsupported
from headrace.connectors.lakehouse.table import LiveFile, NewFile, Partition, TableLayout, stored_as
from headrace.connectors.lakehouse.writing import NULL_PARTITION
from headrace.contract import Mode, Write
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold

Json = Mapping[str, Any]

_TYPES = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.int32(),
}
_PARTS = ("elementType", "keyType", "valueType")
_PHYSICAL_NAME = "delta.columnMapping.physicalName"
_READ = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantType", "variantType-preview"),
}
_WRITTEN = _READ | {
    *("appendOnly", "changeDataFeed", "checkConstraints", "generatedColumns", "identityColumns", "invariants"),
}
"""A table often lists these without using them, so `check_writable` looks for their use."""

_COLUMN_RULES = {
    "delta.invariants": "column invariants",
    "delta.generationExpression": "generated columns",
    "delta.identity.start": "identity columns",
    "__CHAR_VARCHAR_TYPE_STRING": "CHAR or VARCHAR columns of limited length",
}
_RETENTION = "delta.setTransactionRetentionDuration"
_REWRITING = (Mode.MERGE, Mode.DELETE_INSERT, Mode.SCD2)
_EPOCH = datetime(1970, 1, 1)
_DIGITS_OF_A_DOUBLE = 15


class DeltaMetadata:
    """The columns and the features of one version of a table."""

    def __init__(self, table: DeltaTable, location: str) -> None:
        self._location = location
        self._protocol = table.protocol()
        if unknown := sorted(set(self._protocol.reader_features or ()) - _READ):
            hint = "Drop the feature, or read a copy without it."
            raise unsupported(location, f"the Delta feature {unknown[0]}", hint)
        metadata, declared = table.metadata(), json.loads(table.schema().to_json())
        self._settings = metadata.configuration
        self._mapping = self._settings.get("delta.columnMapping.mode", "none").lower()
        schema = pa.schema(map(self._field, declared["fields"]))
        self.layout = TableLayout(schema, tuple(Partition(name, name) for name in metadata.partition_columns))
        structs = [kind for kind in all_types(declared) if not isinstance(kind, str) and "fields" in kind]
        self._notes = [note for kind in structs for field in kind["fields"] for note in field["metadata"].items()]
        self.logged_names = {field["name"]: self._physical_name(field) for field in declared["fields"]}
        """What the log's statistics call each column."""

    def check_writable(self, write: Write, layout: TableLayout) -> None:
        settings, notes = self._settings, {key for key, _ in self._notes}
        turned_on = {key for key, value in settings.items() if value.lower() == "true"}
        used = {
            **{f"the Delta feature {name}": name not in _WRITTEN for name in self._protocol.writer_features or ()},
            **{feature: note in notes for note, feature in _COLUMN_RULES.items()},
            "column mapping": self._mapping != "none",
            "CHECK constraints": any(key.startswith("delta.constraints.") for key in settings),
            "delta.appendOnly": "delta.appendOnly" in turned_on and write.mode != Mode.APPEND,
            # Without change files, the feed would report every row of a rewritten file.
            "a change data feed": "delta.enableChangeDataFeed" in turned_on and write.mode in _REWRITING,
            # It would expire the pointer to the checkpoint.
            _RETENTION: _RETENTION in settings and write.incremental,
        }
        for feature, is_used in used.items():
            if is_used:
                hint = "Write to another table, or remove that feature from this one."
                raise unsupported(self._location, feature, hint)
        # Such metadata would not come back from Arrow as it is.
        if layout.partitions != self.layout.partitions and any(not isinstance(value, str) for _, value in self._notes):
            feature = "column metadata that is not text, and is to get other partitions"
            raise unsupported(self._location, feature, "Keep its partitions, or write to another table.")

    def _physical_name(self, field: Json) -> str:
        return str(field["name"] if self._mapping == "none" else field["metadata"][_PHYSICAL_NAME])

    def _field(self, field: Json) -> pa.Field:
        own = pa.field(field["name"], self._type(field["type"], field["name"]), field["nullable"])
        if self._mapping == "none":
            return own
        number = field["metadata"]["delta.columnMapping.id"] if self._mapping == "id" else None
        return stored_as(own, number=number, names=[self._physical_name(field)])

    def _type(self, kind: str | Json, column: str) -> pa.DataType:
        match kind:
            case {"type": "struct", "fields": list(fields)}:
                return pa.struct(map(self._field, fields))
            case {"type": "array", "elementType": element, "containsNull": nullable}:
                return pa.list_(pa.field("element", self._type(element, column), nullable))
            case {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": nullable}:
                return pa.map_(self._type(key, column), pa.field("value", self._type(value, column), nullable))
            case str() if kind in _TYPES:
                return _TYPES[kind]
            case str() if digits := re.fullmatch(r"decimal\((\d+), *(\d+)\)", kind):
                return pa.decimal128(int(digits[1]), int(digits[2]))
        raise unsupported(self._location, f"the type {kind} for '{column}'", "Store the column in another type.")


def redeclared(table: DeltaTable, layout: TableLayout) -> Schema:
    new, old = (json.loads(schema.to_json()) for schema in (Schema.from_arrow(layout.schema), table.schema()))
    return Schema.from_json(json.dumps(_with_notes(new, old)))


def _with_notes(kind: Any, old: Any) -> Any:
    """A type as the log declares it, whose fields have the comments and other metadata of their namesakes in `old`."""
    if isinstance(kind, str) or not isinstance(old, Mapping):
        return kind
    inner = {part: _with_notes(kind[part], old.get(part)) for part in _PARTS if part in kind}
    if "fields" in kind:
        known = {fold(field["name"]): field for field in old.get("fields", ())}
        pairs = ((field, known.get(fold(field["name"]), field)) for field in kind["fields"])
        inner["fields"] = [
            field | {"type": _with_notes(field["type"], own["type"]), "metadata": own["metadata"]}
            for field, own in pairs
        ]
    return kind | inner


def all_types(kind: Any) -> Iterator[Any]:
    """Yield a type as the log declares it, and those inside it."""
    yield kind
    if not isinstance(kind, str):
        for inner in [*(field["type"] for field in kind.get("fields", ())), *filter(None, map(kind.get, _PARTS))]:
            yield from all_types(inner)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def add_action(new: NewFile, partitions: Sequence[Partition], *, changes_rows: bool) -> AddAction:
    known = {name: own for name, own in new.statistics.items() if not new.nans.get(name)}
    statistics = {
        "numRecords": new.file.rows,
        "minValues": _present({name: _bound(own.minimum, round_up=False) for name, own in known.items()}),
        "maxValues": _present({name: _bound(own.maximum, round_up=True) for name, own in known.items()}),
        "nullCount": _present({name: own.null_count for name, own in new.statistics.items()}),
    }
    values = {own.column: _partition_text(value) for own, value in zip(partitions, new.partition, strict=True)}
    text = msgspec.json.encode(statistics).decode()
    return AddAction(new.name, new.file.data.size, values, _now_ms(), changes_rows, text)


def remove_action(file: LiveFile, root: str, *, changes_rows: bool) -> RemoveAction:
    values = {column: _partition_text(value) for column, value in file.constants.items()}
    return RemoveAction(file.data.path.removeprefix(f"{root}/"), changes_rows, _now_ms(), file.data.size, values)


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


def widened(bound: pa.Scalar | None, direction: int) -> pa.Scalar | None:
    """Move a logged bound outwards, as some writers round decimals."""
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
