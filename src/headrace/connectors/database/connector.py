"""The steps from a catalog's options and a joint to a source or a sink."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

from headrace import secrets
from headrace.connectors.database.names import SourceQuery, TableName
from headrace.connectors.database.overrides import split_types
from headrace.connectors.database.sink import DatabaseSink
from headrace.connectors.database.source import DatabaseSource
from headrace.connectors.database.tables import FoundTable, TableList, listed
from headrace.contract import ListedTable, Sink, Source, TableRef, Write
from headrace.errors import Code, ProjectError
from headrace.sql.native import embeddable_query
from headrace.sql.quoting import fold, split_name


class DatabaseConnector(ABC):
    """Makes the sources and sinks of a database's catalog."""

    source_class: type[DatabaseSource[Any]]
    list_tables: Callable[[Any], Iterable[FoundTable]]
    """Asks a connection for the tables and views that are not the database's own."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        self._options = options
        self.root = root
        self.store(options)

    @property
    @abstractmethod
    def sink_class(self) -> type[DatabaseSink[Any, Any]]:
        """The class of its sinks."""

    @abstractmethod
    def store(self, options: Mapping[str, object]) -> Any:
        """Check options, and return the file or server that they name. Its `namespace` is the default schema."""

    def source(self, ref: TableRef) -> Source:
        types, options = split_types(ref.options)
        store = self.store({**self._options, **options})
        if ref.query is None:
            return self.source_class(store, self.table_name(ref, store.namespace), types)
        if ref.table is not None or ref.function is not None:
            message = "A source with a 'query' names nothing else to read."
            raise ProjectError(Code.BAD_SETTING, message, "Keep one of them.")
        return self.source_class(store, SourceQuery(embeddable_query(ref.query, self.source_class.dialect)), types)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        store = self.store({**self._options, **ref.options})
        return self.sink_class(store, self.table_name(ref, store.namespace), write)

    def tables(self) -> list[ListedTable]:
        store = self.store(self._options)
        with self.source_class(store, TableList(""), {}).looking() as connection:
            return listed(self.list_tables(connection), store.namespace)

    def table_name(self, ref: TableRef, namespace: str | None) -> TableName:
        """Return the table that a joint names. `namespace` is the catalog's, for a table that names none."""
        if not ref.table or ref.query is not None or ref.function is not None:
            hint = "Set 'table'. A source may have a 'query' instead."
            raise ProjectError(Code.BAD_SETTING, "A joint of a database catalog must name one table.", hint)
        parts = (ref.namespace, ref.table) if ref.namespace else split_name(ref.table)
        if len(parts) not in (1, 2) or "\0" in "".join(parts):
            hint = "Write 'table' or 'schema.table', with double quotes around a part that holds a dot."
            raise ProjectError(Code.BAD_SETTING, f"'{ref.table}' is not the name of a table.", hint)
        return TableName(parts[0] if len(parts) == 2 else namespace, parts[-1])


class ServerConnector(DatabaseConnector):
    """The connector of a database server. Its joints share the pool that is made for the catalog's own options."""

    server_class: Any
    whereabouts: Callable[[Any, Sequence[str]], tuple[str, Mapping[str, str]]]
    """Asks a connection what tells its server from all others, and in which schemas it finds these folded names."""
    _pool: Any = None

    def store(self, options: Mapping[str, object]) -> Any:
        server = self.server_class.of(options, self.root, self._pool)
        self._pool = server.pool
        self.max_connections: int = server.pool.limit
        self.pooled = server.pool.pooled
        return server

    def locate(self, tables: Sequence[Source | Sink]) -> list[str]:
        own = cast("Sequence[DatabaseSource[Any] | DatabaseSink[Any, Any]]", tables)
        names = [cast("TableName", each.subject) if isinstance(each, DatabaseSource) else each.name for each in own]
        with self.source_class(own[0].store, TableList(""), {}).looking() as connection:
            server, schemas = self.whereabouts(connection, [fold(name.table) for name in names if not name.namespace])
        return [fold(f"{server}/{n.namespace or schemas.get(fold(n.table), '')}.{n.table}") for n in names]


def url_password(url: str) -> str:
    """Return the password of a URL as it is written, or nothing, and keep it out of messages."""
    password = found[1] if (found := re.search(r"://[^:/@]*:(.*)@", url)) else ""
    secrets.remember(password)
    secrets.remember(unquote(password))
    return password
