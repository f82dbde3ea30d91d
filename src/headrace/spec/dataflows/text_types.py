"""Tells which types Headrace finds in a source where DataCoolie sees text. A hash depends on that."""

from headrace.spec.dataflows.connection_keys import configuration
from headrace.spec.dataflows.connections import NamedConnection
from headrace.spec.documents import Entries

DATES = ("DATE",)
ALL = (*DATES, "BIGINT", "BOOLEAN")
"""All that a hash takes, of the types that are detected."""


def text_types(connection: NamedConnection, source: Entries) -> tuple[str, ...]:
    """Return those types. In DataCoolie all of a CSV file is text, unless its options ask for types."""
    if connection.format == "csv":
        layers = [connection.configure, configuration(source)]
        layers += [layer["read_options"] for layer in layers if isinstance(layer.get("read_options"), Entries)]
        is_typed = any(key in layer for layer in layers for key in ("inferSchema", "infer_types", "types"))
        return DATES if is_typed else ALL
    return DATES if connection.database_type == "sqlite" or connection.format in ("json", "jsonl", "api") else ()
