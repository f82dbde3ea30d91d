"""Apache Iceberg tables, in any catalog that PyIceberg reaches."""

from collections.abc import Mapping
from pathlib import Path

from headrace.connectors.iceberg.catalog import CatalogSettings
from headrace.connectors.iceberg.table import IcebergTable
from headrace.connectors.lakehouse.references import check_reference
from headrace.connectors.lakehouse.sink import LakehouseSink
from headrace.connectors.lakehouse.source import LakehouseSource
from headrace.contract import Sink, Source, TableRef, Write
from headrace.errors import Code, ProjectError
from headrace.sql.quoting import split_name

__all__ = ["IcebergConnector"]

_DEFAULT_NAMESPACE = "default"


class IcebergConnector:
    """The connector of `iceberg` catalogs."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        self._catalog = CatalogSettings.of(options, root)

    def source(self, ref: TableRef) -> Source:
        return LakehouseSource(self._table(ref))

    def sink(self, ref: TableRef, write: Write) -> Sink:
        return LakehouseSink(self._table(ref), write)

    def _table(self, ref: TableRef) -> IcebergTable:
        parts = (ref.namespace, ref.table or "") if ref.namespace else split_name(ref.table or "")
        check_reference(ref, parts, "an Iceberg table")
        if not parts:
            hint = "Set `table`, such as sales.orders."
            raise ProjectError(Code.BAD_SETTING, "A joint of an iceberg catalog must name a table.", hint)
        return IcebergTable(self._catalog, parts if len(parts) > 1 else (_DEFAULT_NAMESPACE, *parts))
