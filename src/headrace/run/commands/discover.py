"""The `discover` command, which describes the tables of a catalog and reads no more than a sample."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from headrace.contract import Connector, Hint, ListedTable, PoolsConnections, ScanRequest, Source, TableRef, is_hidden
from headrace.engines.duckdb.binder import DuckDBBinder
from headrace.engines.duckdb.database import Database
from headrace.errors import Code, Diagnostics, HeadraceError, ProjectError, located
from headrace.run.control import Control
from headrace.run.replications import tables_of
from headrace.run.results import DiscoveredTable, Discovery
from headrace.run.storage import connector_for
from headrace.spec.discovery import Discovered, discovered
from headrace.spec.joints.writing import SourceFiles, new_profile
from headrace.spec.model import Pipeline
from headrace.spec.patterns import Pattern
from headrace.sql.quoting import join_name

_WATERMARKS = (
    re.compile("updat|modif|chang|edited", re.IGNORECASE),
    re.compile("creat|insert|ingest|loaded|event|timestamp|(^|_)ts$", re.IGNORECASE),
)
"""The names of times that are likely to rise with new rows, the better kind first."""
_ALL_ROWS = 2**60
"""As a limit, it has a storage that must count for its estimate count every row."""


def discover(pipeline: Pipeline, control: Control, text: str, pattern: str | None, write: bool) -> Discovery:
    """Describe the tables of the catalog, path or URL `text`. The project's joints need not be valid."""
    target = discovered(pipeline, text)
    files = SourceFiles(pipeline) if write else None
    Diagnostics(target.catalog.unset).raise_errors()
    with ExitStack() as stack:
        with located(target.catalog.place):
            connector = connector_for(target.catalog, pipeline)
            if isinstance(connector, PoolsConnections):
                stack.enter_context(connector.pooled())
            listed = [target.table] if target.table else tables_of(connector, target.catalog)
        chosen = _chosen(listed, pattern, f"'{text}'")
        catalog = _declared(pipeline, target, connector, chosen[0], files) if files and chosen else None
        binder = stack.enter_context(closing(DuckDBBinder(Database(datetime.now(UTC)))))
        names = dict(zip(listed, _names(connector, listed), strict=True))
        problems, tables = Diagnostics(), []
        for table in chosen:
            control.check()
            try:
                tables.append(_described(connector.source(TableRef(table.table)), table, names[table], binder))
            except HeadraceError as error:
                prefix = f"'{names[table]}' cannot be described: "
                problems += (replace(found, message=prefix + found.message) for found in error.diagnostics)
    if files and tables:
        catalog = catalog or files.add_profile(*new_profile(target.catalog, pipeline.root), problems)
        for found in tables:
            files.add_source(catalog, found.name, found.table, found.watermarks)
    return Discovery(diagnostics=tuple(problems), tables=tuple(tables), files=tuple(files.written if files else ()))


def _chosen(listed: Sequence[ListedTable], pattern: str | None, where: str) -> list[ListedTable]:
    """Return the tables that match. Here a wildcard also finds views."""
    if pattern is None:
        return [table for table in listed if table.is_in_scope]
    matched = Pattern(pattern).select([replace(table, is_view=False) for table in listed], where)
    wanted = {table.table for table in matched}
    return [table for table in listed if table.table in wanted]


def _declared(
    pipeline: Pipeline, target: Discovered, connector: Connector, table: ListedTable, files: SourceFiles
) -> str | None:
    """Return the project's catalog for the storage; None if there is no project yet."""
    if target.is_declared:
        return target.catalog.name
    if not files.has_profiles:
        return None
    location = connector.source(TableRef(table.table)).location
    for catalog in pipeline.catalogs.values():
        with Diagnostics().collect():
            is_alike = catalog.type == target.catalog.type
            if is_alike and _location(connector_for(catalog, pipeline), table.table) == location:
                return catalog.name
    name, entry, _ = new_profile(target.catalog, pipeline.root)
    hint = f"Add `{name}: {entry}` to the catalogs of its profile, and discover that catalog."
    raise ProjectError(Code.USAGE, "A source joint names a catalog, and the project has none for this storage.", hint)


def _location(connector: Connector, table: str) -> str | None:
    """Return where a joint with this `table` would read; None if it would be refused."""
    try:
        return connector.source(TableRef(table)).location
    except ProjectError:
        return None


def _names(connector: Connector, listed: Sequence[ListedTable]) -> list[str]:
    """Name each table as a joint would: without a default schema or an extension, where that is not ambiguous."""

    def short(table: ListedTable) -> str:
        if table.namespace is None:
            return table.table if re.search(r"[*?\[]", table.name) else table.name
        plain = join_name(table.name)
        return plain if _location(connector, plain) == _location(connector, table.table) else table.table

    counts = Counter(names := [short(table) for table in listed])
    return [name if counts[name] == 1 else table.table for name, table in zip(names, listed, strict=True)]


def _described(source: Source, table: ListedTable, name: str, binder: DuckDBBinder) -> DiscoveredTable:
    if source.reads_ahead:
        # Only its rows tell its columns, so the first page is read.
        source.expect(Hint(enough=lambda *_: True))
    fields = source.schema(sample=not source.reads_ahead)
    schema = pa.schema(field for field in fields if not is_hidden(field))
    rows = table.rows_estimated
    if rows is None and not table.is_view:
        rows = source.estimate(source.plan(ScanRequest(tuple(schema.names[:1]), limit=_ALL_ROWS)))
    key = source.primary_key()
    return DiscoveredTable(
        name=name,
        namespace=table.namespace,
        table=table.table,
        is_view=table.is_view,
        schema=tuple(binder.columns(schema)) if schema.names else (),
        key=key,
        rows_estimated=None if rows == _ALL_ROWS else rows,
        watermarks=tuple(dict.fromkeys(_likely_watermarks(schema, key))),
    )


def _likely_watermarks(schema: pa.Schema, key: tuple[str, ...]) -> Iterator[str]:
    times = [field.name for field in schema if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type)]
    for words in _WATERMARKS:
        yield from filter(words.search, times)
    if len(key) == 1 and pa.types.is_integer(schema.field(key[0]).type):
        yield key[0]
