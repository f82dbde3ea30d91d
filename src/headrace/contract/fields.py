"""Facts that travel with a column, as Arrow field metadata."""

import pyarrow as pa

_HIDDEN = b"headrace.hidden"
_NATIVE_TYPE = b"headrace.native_type"
_VARIANT = b"headrace.variant"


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


def with_variant(field: pa.Field, variant: str) -> pa.Field:
    """Note what tells a column from an earlier one of the same name, type and position, with other values."""
    return field.with_metadata({**(field.metadata or {}), _VARIANT: variant.encode()})


def variant_of(field: pa.Field) -> bytes | None:
    noted: bytes | None = (field.metadata or {}).get(_VARIANT)
    return noted


def lineage(schema: pa.Schema, name: str) -> tuple[object, ...]:
    """What changes when a column is given another type, or is dropped and added again."""
    field = schema.field(name)
    noted = field.metadata or {}
    return field.type, noted.get(_NATIVE_TYPE), variant_of(field), schema.get_field_index(name)
