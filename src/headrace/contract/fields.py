"""Facts that travel with a column, as Arrow field metadata."""

import pyarrow as pa

_HIDDEN = b"headrace.hidden"
_NATIVE_TYPE = b"headrace.native_type"


def mark_hidden(field: pa.Field) -> pa.Field:
    """A column such as `__file_name`, which exists when it is named and is no part of `*`."""
    return field.with_metadata({**(field.metadata or {}), _HIDDEN: b"true"})


def is_hidden(field: pa.Field) -> bool:
    return _HIDDEN in (field.metadata or {})


def with_native_type(field: pa.Field, storage: str, type_name: str) -> pa.Field:
    """Note the storage's own type, such as `uuid`. It reaches the sink if the column gets there unchanged."""
    return field.with_metadata({**(field.metadata or {}), _NATIVE_TYPE: f"{storage}:{type_name}".encode()})


def native_type(field: pa.Field, storage: str) -> str | None:
    noted: bytes = (field.metadata or {}).get(_NATIVE_TYPE, b"")
    kind, _, type_name = noted.decode().partition(":")
    return type_name if kind == storage else None
