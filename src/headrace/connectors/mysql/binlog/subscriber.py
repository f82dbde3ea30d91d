"""Collects one mirror's keys from the row events of its table, and watches the tables that cascade into it."""

import hashlib
import zlib
from collections.abc import Sequence
from typing import cast

import pyarrow as pa

from headrace.connectors.database.changed_keys import ChangedKeys, KeyBudget
from headrace.connectors.mysql.binlog.events import Place
from headrace.connectors.mysql.binlog.rows import ACTIONS, RowReader, Stored, UnreadableError, Values, stored_columns
from headrace.connectors.mysql.binlog.status import Status
from headrace.connectors.mysql.binlog.tables import Cascade, Name, Tables, rows_estimated
from headrace.connectors.mysql.binlog.values import KeyColumn
from headrace.connectors.mysql.catalog import MySQLRelation
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.source import MySQLSource
from headrace.contract.changes import Subscription
from headrace.errors import RunError

_OTHER_DEFINITION = "its definition has changed"
_OLD_FORMAT = "/* mariadb-5.3 */"
"""Ends the declared type of a time whose size the binlog does not tell."""


class Subscriber:
    """One subscription, during one read of the binlog."""

    start: Place
    """Events count from here on. It is set only if the binlog is read for this subscription."""
    xa_start: Place
    """Those of XA transactions count from here on, which may be earlier."""
    keys: ChangedKeys

    def __init__(self, subscription: Subscription, status: Status, tables: Tables, connection: MySQLConnection) -> None:
        self.position = subscription.position
        self.is_gap = False
        self.schema = subscription.key
        self._status = status
        self._tables = tables
        self._source = cast("MySQLSource", subscription.source)
        self._key: list[KeyColumn] = []
        self._stored: list[Stored] = []
        self._readers: dict[tuple[Name, tuple[str, ...], bytes], RowReader] = {}
        self.cascades: list[Cascade] = []
        self.obstacle = status.obstacle or self._describe(connection)

    @property
    def names(self) -> list[Name]:
        """Its table, and those that cascade into it."""
        return list(dict.fromkeys([self.name, *(cascade.table for cascade in self.cascades)]))

    @property
    def digest(self) -> str:
        facts = [self._status.unlogged, *((name, self._tables[name]) for name in self.names)]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def prepare(self, connection: MySQLConnection, budget: KeyBudget, *, has_backlog: bool) -> None:
        """Get ready to collect keys. Only with a backlog is the size of the table worth a question."""
        schema = pa.schema((name, c.collected_type) for name, c in zip(self.schema.names, self._key, strict=True))
        rows = rows_estimated(connection, self.name) if has_backlog else None
        self.keys = ChangedKeys(schema, self._to_batch, rows, budget)

    def take(self, name: Name, described: bytes, kind: int, body: bytes) -> None:
        """Take a row event of one of its `names`, whose table map has `described` the columns."""
        try:
            for cascade in self.cascades:
                if cascade.table == name and self._sets_off(cascade, described, kind, body):
                    self.keys.give_up(f"a change of {'.'.join(name)} may have cascaded into it")
            if name == self.name and not self.keys.reason:
                self.keys.bytes_read += len(body)
                add = self.keys.add
                for key in self._reader(name, (), described).images(kind, body):
                    add(key)
        except UnreadableError as error:
            self.keys.give_up(str(error))
        except (LookupError, zlib.error):
            self.keys.give_up("the binlog has rows that do not fit its columns")

    @property
    def needs_server(self) -> bool:
        return any(column.needs_server for column in self._key)

    def spelled(self, keys: pa.Table, connection: MySQLConnection) -> pa.Table:
        """Return collected keys as they are read. Two strings of bytes may be one text."""
        columns = [column.finish(values, connection) for column, values in zip(self._key, keys.columns, strict=True)]
        return pa.table(columns, self.schema.names).group_by(self.schema.names, use_threads=False).aggregate([])

    def _describe(self, connection: MySQLConnection) -> str | None:
        """Look at the table's definition, and return its obstacle."""
        relation = cast("MySQLRelation", self._source.relation)
        if relation.name is None:
            return "the binlog has no rows of a view or a query"
        if not relation.has_snapshots:
            return f"it is stored by {relation.engine}, which has no snapshots"
        self.name = relation.name
        table = self._tables.load(connection, self.name)
        self.cascades = self._tables.cascades_into(connection, self.name)
        if obstacle := next(filter(None, (self._tables[name].obstacle for name in self.names)), None):
            return obstacle
        if old := next((column.name for column in table.columns if column.declared.endswith(_OLD_FORMAT)), None):
            return f"its column '{old}' has a format of MariaDB 5.3, which ALTER TABLE ... FORCE converts"
        read = {column.name: column for column in relation.columns}
        for name in self.schema.names:
            if (place := table.place_of(name)) is None:
                return _OTHER_DEFINITION
            self._key.append(KeyColumn(table.columns[place], read[name]))
        return next(filter(None, (column.obstacle for column in self._key)), None)

    def _sets_off(self, cascade: Cascade, described: bytes, kind: int, body: bytes) -> bool:
        if ACTIONS[kind] != ("update" if cascade.columns else "delete"):
            return False
        if not cascade.columns:
            return True
        try:
            images = self._reader(cascade.table, cascade.columns, described).images(kind, body)
            return any(before != after for before, after in zip(images, images, strict=True))
        except UnreadableError:
            return True

    def _reader(self, name: Name, columns: tuple[str, ...], described: bytes) -> RowReader:
        """Return the reader of some columns of a table. With none, it reads the key."""
        if reader := self._readers.get((name, columns, described)):
            return reader
        table, stored = self._tables[name], stored_columns(described)
        wanted = [table.place_of(column) for column in columns or self.schema.names]
        places = [place for place in wanted if place is not None]
        # The columns that the server keeps for some indexes follow all others.
        further = len(stored) - len(table.columns)
        if further > 0 and self._status.hides_keys:
            raise UnreadableError("the server hides a column of it")
        if further < 0 or places != wanted:
            raise UnreadableError(_OTHER_DEFINITION)
        if not columns:
            key = [stored[place] for place in places]
            if key != (self._stored or key) or not all(map(KeyColumn.fits, self._key, key)):
                raise UnreadableError(_OTHER_DEFINITION)
            self._stored = key
        reader = self._readers[name, columns, described] = RowReader(stored, places)
        return reader

    def _to_batch(self, keys: Sequence[Values]) -> pa.RecordBatch | None:
        try:
            arrays = list(map(KeyColumn.collect, self._key, zip(*keys, strict=True), self._stored))
        except (RunError, IndexError):
            # It is no value of the type that is read, or has a label that the column has lost.
            return None
        return pa.record_batch(arrays, self.schema.names)
