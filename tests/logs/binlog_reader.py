"""Reads a MySQL database's binlog through the connector, and keeps the positions as a run does."""

from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa

from headrace.connectors.mysql import MySQLConnector
from headrace.contract import ScanRequest, TableRef
from headrace.contract.changes import Changes, Subscription
from tests.support.mariadb import Database, MariaDBServer, global_setting


class Reader:
    """Follows tables of a database. One session, `execute`, writes to them."""

    def __init__(self, database: Database, **options) -> None:
        self.database = database
        self.is_mariadb = not database.server.name
        self.connector = MySQLConnector(database.options | options, Path())
        self.tables, self.positions = {}, {}
        self.session = database.connect()

    def execute(self, *statements: str) -> list[tuple]:
        with self.session.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def follow(self, table: str, *key: str, **options) -> None:
        source = self.connector.source(TableRef(table=table, options=options))
        schema = source.schema()
        self.tables[table] = source, pa.schema((name, schema.field(name).type) for name in key or ["id"])

    def start(self, *tables: str) -> None:
        """Makes tables with an id and a value, and takes the first positions."""
        for table in tables:
            self.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, v int)")
            self.follow(table)
        self.read()

    @property
    def subscriptions(self) -> list[Subscription]:
        return [Subscription(*self.tables[name], self.positions.get(name)) for name in self.tables]

    def begin(self):
        self.log = self.connector.change_log(self.subscriptions[0].source, None)
        self.log.begin(self.subscriptions, "")
        return self.log

    def read(self, log=None) -> dict[str, Changes]:
        with self.connector.pooled():
            changes = dict(zip(self.tables, (log or self.begin()).read(), strict=True))
        self.positions |= {name: found.position for name, found in changes.items()}
        return changes

    def keys(self, log=None) -> dict[str, list | str]:
        """The sorted values of the key's first column; or the reason, which starts with "gap" for a gap."""
        return {
            name: "gap: " * found.is_gap + found.reason if found.keys is None else sorted(found.keys[0].to_pylist())
            for name, found in self.read(log).items()
        }

    def compared(self) -> set[str]:
        return {name for name, found in self.read().items() if found.keys is None}

    def plain_keys(self, table: str) -> list[dict]:
        source, key = self.tables[table]
        with closing(source.open()) as snapshot:
            [split] = snapshot.splits(source.plan(ScanRequest(tuple(key.names))))
            return [row for batch in snapshot.read(split) for row in batch.to_pylist()]

    def setting(self, name: str, value: object):
        return global_setting(self.execute, name, repr(value))


@contextmanager
def reading(server: MariaDBServer):
    reader = Reader(server.create_database())
    try:
        yield reader
    finally:
        reader.session.close()
