"""Apache Iceberg tables, in any catalog that PyIceberg reaches."""

from collections.abc import Mapping
from pathlib import Path

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError

from headrace.connectors.iceberg.catalog import CatalogSettings
from headrace.connectors.iceberg.head import IcebergVersion
from headrace.connectors.lakehouse.failures import check_reference, reported
from headrace.connectors.lakehouse.sink import LakehouseSink
from headrace.connectors.lakehouse.source import LakehouseSource
from headrace.connectors.lakehouse.table import LakehouseTable, TableVersion
from headrace.contract import ListedTable, Sink, Source, TableRef, Write
from headrace.errors import Code, ProjectError, RunError, suggest
from headrace.sql.quoting import join_name, split_name

_DEFAULT_NAMESPACE = "default"


class IcebergConnector:
    """The connector of `iceberg` catalogs."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        self._catalog = CatalogSettings.of(options, root)

    def source(self, ref: TableRef) -> Source:
        return LakehouseSource(self._table(ref))

    def sink(self, ref: TableRef, write: Write) -> Sink:
        return LakehouseSink(self._table(ref), write)

    def tables(self) -> list[ListedTable]:
        with reported(Code.READ_FAILED, str(self._catalog)):
            found = self._catalog.read(_identifiers)
        if found is None:
            hint = "Check its `path` or `uri`. A relative path starts at the project."
            raise RunError(Code.UNREACHABLE, f"There is no Iceberg catalog at {self._catalog}.", hint)
        return [ListedTable(parts[-1], join_name(*parts), ".".join(parts[:-1])) for parts in found]

    def _table(self, ref: TableRef) -> "IcebergTable":
        parts = (ref.namespace, ref.table or "") if ref.namespace else split_name(ref.table or "")
        check_reference(ref, parts, "an Iceberg table")
        if not parts:
            hint = "Set `table`, such as sales.orders."
            raise ProjectError(Code.BAD_SETTING, "A joint of an iceberg catalog must name a table.", hint)
        return IcebergTable(self._catalog, parts if len(parts) > 1 else (_DEFAULT_NAMESPACE, *parts))


def _identifiers(catalog: Catalog) -> list[tuple[str, ...]]:
    """Return the tables of all namespaces, at any depth."""
    namespaces = list(catalog.list_namespaces())
    for parent in namespaces:
        # A server that has no nested namespaces may answer with the topmost ones again.
        namespaces += (child for child in catalog.list_namespaces(parent) if child[:-1] == parent)
    return sorted({table for namespace in namespaces for table in catalog.list_tables(namespace)})


class IcebergTable(LakehouseTable):
    """The name of a table in an Iceberg catalog, which may not exist yet."""

    def __init__(self, catalog: CatalogSettings, identifier: tuple[str, ...]) -> None:
        self.location = f"{'.'.join(identifier)} in {catalog}"
        self.ignored_options = catalog.ignored
        self._catalog = catalog
        self._identifier = identifier

    def head(self) -> TableVersion:
        with reported(Code.READ_FAILED, self.location):
            try:
                table = self._catalog.read(lambda client: client.load_table(self._identifier))
            except (NoSuchTableError, NoSuchNamespaceError):
                table = None
            return IcebergVersion(table, self._catalog, self._identifier, self.location)

    def head_to_write(self) -> TableVersion:
        head = self.head()
        if head.layout is None:
            # To be asked for a place, some catalogs have to create the table.
            folder, head = head.folder, self.head()
            if head.layout is None:
                head.folder = folder
        return head

    def missing(self) -> RunError:
        namespace = self._identifier[:-1]
        with reported(Code.READ_FAILED, self.location):
            known = self._catalog.read(lambda own: own.namespace_exists(namespace) and own.list_tables(namespace))
        others = [name[-1] for name in known or () if name[-1] != self._identifier[-1]]
        hint = "Check the namespace, `uri`, and `catalog_name`: a SQL catalog keeps tables under the name it was given."
        hint = suggest(self._identifier[-1], others) if others else hint
        return RunError(Code.NO_TABLE, f"There is no Iceberg table {self.location}.", hint)
