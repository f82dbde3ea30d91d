"""Finds the latest version of an Iceberg table."""

from collections.abc import Mapping

from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError

from headrace.connectors.iceberg.catalog import CatalogSettings
from headrace.connectors.iceberg.head import IcebergVersion
from headrace.connectors.lakehouse.failures import reported
from headrace.connectors.lakehouse.table import LakehouseTable, TableVersion
from headrace.errors import Code, RunError, suggest


class IcebergTable(LakehouseTable):
    """The name of a table in an Iceberg catalog, which may not exist yet."""

    def __init__(self, catalog: CatalogSettings, identifier: tuple[str, ...]) -> None:
        self.location = f"{'.'.join(identifier)} in {catalog}"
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
                head.create_in(folder)
        return head

    def ignored_options(self) -> Mapping[str, str]:
        return self._catalog.ignored

    def missing(self) -> RunError:
        namespace = self._identifier[:-1]
        with reported(Code.READ_FAILED, self.location):
            known = self._catalog.read(
                lambda client: client.namespace_exists(namespace) and client.list_tables(namespace)
            )
        others = [name[-1] for name in known or () if name[-1] != self._identifier[-1]]
        hint = "Check the namespace, `uri`, and `catalog_name`: a SQL catalog keeps tables under the name it was given."
        hint = suggest(self._identifier[-1], others) if others else hint
        return RunError(Code.NO_TABLE, f"There is no Iceberg table {self.location}.", hint)
