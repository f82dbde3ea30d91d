"""Delta and Iceberg tables for a function's engine. Their connectors read them, through the contract alone."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors import connector_class
from headrace.contract import Connector, ListsTables, ScanRequest, Source, TableRef
from headrace.errors import Code, RunError
from headrace.spec.functions import Lakehouse
from headrace.sql.quoting import fold


@dataclass(frozen=True)
class StoredTable:
    """A table of a lakehouse, as an Arrow stream that can be read any number of times."""

    source: Source

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.reader().__arrow_c_stream__(requested_schema)

    def reader(self) -> pa.RecordBatchReader:
        schema = self.source.schema()
        return pa.RecordBatchReader.from_batches(schema, self._batches(schema))

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        plan = self.source.plan(ScanRequest(tuple(schema.names)))
        with self.source.open() as snapshot:
            for split in snapshot.splits(plan):
                yield from snapshot.read(split)


class Lakehouses:
    """Finds tables by their paths, or in the lakehouses of a project."""

    def __init__(self, declared: Sequence[Lakehouse], root: Path) -> None:
        self._declared = declared
        self._root = root

    def delta(self, path: str) -> Connector:
        """Return the catalog of a folder. One on S3 has the credentials of the lakehouse that it lies in."""
        known = (found.options for found in self._declared if found.type == "delta")
        inside = (options for options in known if f"{path}/".startswith(f"{str(options.get('path')).rstrip('/')}/"))
        return connector_class("delta")({**next(inside, {}), "path": path}, self._root)

    def iceberg(self, name: str | None) -> tuple[tuple[str, ...], Connector]:
        """Return the project's Iceberg catalog, and its prefix in SQL. Of several, `name` must choose one."""
        found = [each for each in self._declared if each.type == "iceberg"]
        found = [each for each in found if each.prefix == (name,)] or found
        if not found:
            hint = "Declare an iceberg catalog or connection in the project."
            raise RunError(Code.UNKNOWN_NAME, "A function asks for Iceberg tables, and there is no catalog.", hint)
        if any(each.options != found[0].options for each in found):
            message = "A function asks for Iceberg tables, and the project has several catalogs."
            raise RunError(Code.AMBIGUOUS, message, "Name one as 'catalog' in the options of the function's source.")
        return found[0].prefix, connector_class("iceberg")(found[0].options, self._root)

    def named(self, parts: Sequence[str]) -> list[StoredTable]:
        """Return the tables that a name in SQL may mean. It starts with some of a lakehouse's prefix."""
        found = {}
        for lakehouse in self._declared:
            # An Iceberg table has a namespace of its own, so its name may do without the prefix.
            has_namespace = lakehouse.type == "iceberg" and len(parts) > 1
            if has_namespace or {*map(fold, lakehouse.prefix)} & {*map(fold, parts[:-1])}:
                connector = connector_class(lakehouse.type)(lakehouse.options, self._root)
                for name, table in tables_of(connector).items():
                    if ends_with((*lakehouse.prefix, *name), parts):
                        found[table.source.location] = table
        return list(found.values())


def tables_of(connector: Connector) -> Mapping[tuple[str, ...], StoredTable]:
    """Return each table of a catalog, by the parts of its name."""
    assert isinstance(connector, ListsTables)
    found = {}
    for table in connector.tables():
        above = table.namespace.replace("/", ".").split(".") if table.namespace else []
        found[*above, table.name] = StoredTable(connector.source(TableRef(table.table)))
    return found


def ends_with(name: Sequence[str], parts: Sequence[str]) -> bool:
    return [*map(fold, name[-len(parts) :])] == [*map(fold, parts)]
