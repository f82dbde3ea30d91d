"""Tells the function of a dataflow about its connection, and about the project's lakehouses."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from headrace.errors import ProjectError
from headrace.spec.dataflows.connections import NamedConnection
from headrace.spec.functions import Lakehouse, surrounded
from headrace.spec.model import Catalog


def function_catalog(
    catalog: Catalog, own: NamedConnection, connections: Mapping[str, NamedConnection | None]
) -> Catalog:
    return surrounded(catalog, own.name, own.configure, _lakehouses(connections))


def _lakehouses(connections: Mapping[str, NamedConnection | None]) -> Iterator[Lakehouse]:
    """Yield those that are complete. The mistakes of the others are reported where they are used."""
    for found in connections.values():
        if found and found.kind == "lakehouse" and not (found.missing or found.unset):
            # The database of an Iceberg connection is part of each table's name in its catalog.
            prefix = found.qualifiers[:-1] if found.namespace else found.qualifiers
            with suppress(ProjectError):
                catalog = found.catalog()
                yield Lakehouse(catalog.type, dict(catalog.options), prefix)
