"""A sink's table in MySQL or MariaDB."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa
import pymysql
from pymysql.constants import ER
from pymysql.cursors import SSCursor

from headrace.connectors.database.bookkeeping import CHECKPOINTS, LEDGER
from headrace.connectors.database.failures import write_failed
from headrace.connectors.database.names import TableName, pick
from headrace.connectors.database.select import Batches, Statement
from headrace.connectors.database.spilled import SpilledRows
from headrace.connectors.database.swapping import NO_TABLE
from headrace.connectors.database.target import scratch_name
from headrace.connectors.mysql.altering import AlterableTable, Column, new_marker
from headrace.connectors.mysql.definition import ROW, index_clauses
from headrace.connectors.mysql.fitting import doubtful, fitted, require_kept
from headrace.connectors.mysql.joins import Join
from headrace.connectors.mysql.loading import load
from headrace.connectors.mysql.references import REFERENCES, References
from headrace.connectors.mysql.result import read_result
from headrace.connectors.mysql.server import number_of
from headrace.connectors.mysql.session import WritingSession, literal
from headrace.contract import Write
from headrace.errors import RunError
from headrace.sql.quoting import fold, quote_name, quote_names

_DATABASES = "SELECT schema_name FROM information_schema.schemata WHERE lower(schema_name) = lower({})"
_TABLES = """
SELECT table_name, engine FROM information_schema.tables
WHERE table_schema = {} AND (lower(table_name) = lower({}) OR table_name IN ({}))
"""
_OWNER = "table_name varchar(64) NOT NULL, marker varchar(16) NOT NULL"
_OPTIONS = "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"
_WITH_TRANSACTIONS = ("InnoDB", "ROCKSDB")
_STILL_REFERENCED = (ER.ROW_IS_REFERENCED, ER.ROW_IS_REFERENCED_2, 3730)
_NUMBER = f"{ROW} bigint NOT NULL AUTO_INCREMENT PRIMARY KEY"


class MySQLSinkTable(AlterableTable):
    """A sink's table in MySQL or MariaDB. The session reads names in double quotes, as standard SQL has them."""

    same = "<=>"
    references_sql = REFERENCES
    bookkeeping_definitions = (
        f"({_OWNER}, version text NOT NULL, document longtext NOT NULL, PRIMARY KEY (table_name, marker)) {_OPTIONS}",
        f"({_OWNER}, entry bigint NOT NULL, source text, basis int, fingerprint text, marks longtext, status text, "
        f"PRIMARY KEY (table_name, marker, entry)) {_OPTIONS}",
    )

    def __init__(self, session: WritingSession, wanted: TableName, write: Write) -> None:
        self.connection = session
        self.write = write
        self.temporaries: list[str] = []
        self._joins: dict[str, Join] = {}
        given = wanted.namespace or ""
        found = pick(given, (name for (name,) in session.query(_DATABASES.format(literal(given)))))
        self.has_database, self._database = found is not None, found or given
        self.qualifiers = (self._database,)
        self._successor, self._predecessor = (f"_headrace_{age}_{digest(wanted)}" for age in ("new", "old"))
        own = ", ".join(map(literal, (CHECKPOINTS, LEDGER, self._successor, self._predecessor)))
        engines = dict(session.query(_TABLES.format(literal(self._database), literal(wanted.table), own)))
        self._tables = set(engines)
        name = pick(wanted.table, engines)
        self.is_present = name is not None
        self.name = self._stored_name = name or (wanted.table.lower() if session.lowers_table_names else wanted.table)
        self._references = References(session, (self._database, self.name))
        if name is not None and engines[name] not in _WITH_TRANSACTIONS:
            raise _without_transactions(name, engines[name])
        if self.is_present:
            # Inside a transaction, this keeps another table from taking the name.
            session.query(f"SELECT 1 FROM {self.table} LIMIT 0")
        self.marker = self.definition.marker if self.is_present else NO_TABLE

    @property
    def table(self) -> str:
        return self.beside(self._stored_name)

    @property
    def has_leftovers(self) -> bool:
        return not self._tables.isdisjoint((self._successor, self._predecessor))

    def exists(self, name: str) -> bool:
        return self.is_present if name == self.name else name in self._tables

    def execute(self, sql: str) -> int:
        return self.connection.execute(sql)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.query(sql)

    def literal(self, text: str) -> str:
        return literal(text)

    def stream(self, statement: Statement) -> Batches:
        with closing(self.connection.connection.driver.cursor(SSCursor)) as cursor:
            cursor.execute(statement.sql)
            yield from read_result(self.connection.connection, statement)

    def stored_values(self, column: Column) -> Iterator[pa.Array]:
        sql = f"SELECT {column.sql(column.fetched)} FROM {self.table} WHERE {column.sql()} IS NOT NULL"
        with closing(self.stream(Statement(sql, (column,)))) as batches:
            yield from (batch[0] for batch in batches)

    def create_beside(self, name: str, definition: str) -> None:
        self._create_database()
        self.execute(f"CREATE TABLE IF NOT EXISTS {self.beside(name)} {definition}")
        self._tables.add(name)

    def attachment(self) -> str | None:
        if self._stored_name != self.name:
            return None
        return "it has a history, by SYSTEM VERSIONING" if self.definition.is_versioned else self._references.attachment

    def successor(self) -> Self:
        self._create_database()
        other = copy(self)
        vars(other).pop("definition", None)
        other._stored_name, other.marker = self._successor, new_marker()
        self._tables.add(self._successor)
        if self.is_present:
            other.define(f"CREATE TABLE {other.table} LIKE {self.table}")
            other.put_marker(other.marker)
            if (number := self.definition.next_number) and not self.definition.row_key:
                other.define(f"ALTER TABLE {other.table} AUTO_INCREMENT = {number}")
        return other

    def swap_in(self, successor: Self) -> None:
        aside = f"{self.table} TO {self.beside(self._predecessor)}, " if self.is_present else ""
        self.execute(f"RENAME TABLE {aside}{successor.table} TO {self.table}")
        self._tables.remove(self._successor)
        if self.is_present:
            self._tables.add(self._predecessor)
        self.is_present, self.marker = True, successor.marker

    def drop_leftovers(self) -> None:
        for name in filter(self._tables.__contains__, (self._successor, self._predecessor)):
            try:
                self.execute(f"DROP TABLE IF EXISTS {self.beside(name)}")
            except pymysql.MySQLError as error:
                if name != self._predecessor or number_of(error) not in _STILL_REFERENCED:
                    raise
                self._swap_back()
                cause = "its columns would change, which takes a new table, but a foreign key refers to it."
                raise write_failed(self.name, cause, "Alter the table to fit the rows, and run again.") from error
            self._tables.remove(name)

    def holds(self, rows: SpilledRows) -> bool:
        known = {column.name: column for column in self.describe() or () if not column.generated}
        names = (pick(name, known) for name in rows.schema.names)
        pairs = ((known[name], place) for place, name in enumerate(names) if name)
        wanted = self.columns_for(rows)
        return all(
            (self.is_same(c, wanted[place]) and not c.key_length) or self.fits(c, rows, place) for c, place in pairs
        )

    def keeps(self, column: Column, arrays: Iterable[pa.Array]) -> bool:
        try:
            for values in arrays:
                self._fitted(values, column)
        except RunError:
            return False
        return True

    def load(self, table: str, batches: Iterable[pa.RecordBatch], columns: Sequence[Column]) -> int:
        def fit(batch: pa.RecordBatch) -> pa.RecordBatch:
            return pa.record_batch(list(map(self._fitted, batch.columns, columns)), [c.name for c in columns])

        return load(self.connection, table, map(fit, batches), columns)

    def insert(self, table: str, rows: SpilledRows, columns: Sequence[Column]) -> int:
        """Add rows. LOAD DATA on MySQL would make up a value for a NOT NULL column that they lack, with no warning."""
        given = {column.name for column in columns}
        for column in self.definition.columns if rows.count and table == self.table else ():
            if column.required and not column.has_default and column.name not in given:
                cause = f"the rows have no column '{column.name}', which is NOT NULL and has no default."
                raise write_failed(self.name, cause, "Give the rows that column, or the column a default.")
        with self._inserting(table):
            return super().insert(table, rows, columns)

    def relation(self, rows: SpilledRows, columns: Sequence[Column], keys: Sequence[Column]) -> str:
        """Put the rows in a temporary table with an index on the keys, as the sink's table may have none."""
        table = self._staging(columns, keys)
        self.insert(table, rows, [replace(column, generated=False) for column in columns])
        return table

    def same_key(self, keys: Sequence[Column], rows: SpilledRows) -> str:
        """Match keys by their bytes, and in their own collation too, which is the one that an index has."""
        indexed = (f"{key.sql(table='t')} <=> {key.sql(table='s')}" for key in keys if key.is_indexable)
        return " AND ".join(dict.fromkeys([*indexed, *map(self.same_value, keys)]))

    def has_spellings(self, key: Column) -> bool:
        return bool(pa.types.is_floating(key.type))

    def unmatched(self, staged: str, match: str) -> str:
        """Note the rows that match now, as a statement can name a temporary table only once."""
        found = self._numbers(f"SELECT DISTINCT s.{ROW} FROM {self._joins[staged].pairs(match)}")
        return f"NOT EXISTS (SELECT 1 FROM {found} AS f WHERE f.{ROW} = s.{ROW})"

    def empty(self) -> int | None:
        if self._stored_name != self.name:
            return 0
        with self._references.deleting():
            return super().empty()

    def delete(self, staged: str, match: str, rows: SpilledRows) -> int:
        """Delete rows. Many staged rows may share a key, so each key is looked up once."""
        join = self._joins[staged]
        distinct, names = self._staging(join.keys, join.keys), quote_names(key.name for key in join.keys)
        firsts = f"{self._numbers(join.first_rows())} AS f STRAIGHT_JOIN {staged} AS s ON s.{ROW} = f.{ROW}"
        self.execute(f"INSERT INTO {distinct} ({names}) SELECT {names} FROM {firsts}")
        # MariaDB finds no alias in such a DELETE unless the session has a database.
        self.execute(f"USE {quote_name(self._database)}")
        with self._references.deleting():
            return self.execute(f"DELETE t FROM {self._joins[distinct].pairs(match)}")

    def update(self, values: Mapping[str, str], staged: str, match: str, rows: SpilledRows) -> int:
        """Update rows. A timestamp in the key is set to itself, which stops ON UPDATE CURRENT_TIMESTAMP."""
        join = self._joins[staged]
        kept = {k.name: k.sql(table="t") for k in join.keys if pa.types.is_timestamp(k.type) and not k.generated}
        changes = ", ".join(f"t.{quote_name(name)} = {value}" for name, value in {**kept, **values}.items())
        with self._references.updating(list(filter(self.definition.is_indexed, values))):
            return self.connection.write(f"UPDATE {join.pairs(match)} SET {changes}")

    def insert_from(self, table: str, names: Sequence[str], select: str, rows: SpilledRows) -> int:
        with self._inserting(table):
            return self.connection.write(f"INSERT INTO {table} ({quote_names(names)}) {select}")

    def check(self) -> None:
        self._references.check()

    def _inserting(self, table: str) -> AbstractContextManager[None]:
        refers = table == self.table and self.definition.has_foreign_key
        return self._references.inserting() if refers else nullcontext()

    def _swap_back(self) -> None:
        """Undo a swap. A foreign key in a database that this user cannot see has followed the old table."""
        new, old = self.beside(self._successor), self.beside(self._predecessor)
        self.execute(f"RENAME TABLE {self.table} TO {new}, {old} TO {self.table}")
        self.execute(f"DROP TABLE {new}")

    def _create_database(self) -> None:
        if not self.has_database:
            self.execute(f"CREATE DATABASE IF NOT EXISTS {quote_name(self._database)}")
            self.has_database = True

    def _temporary(self, *parts: str) -> str:
        table = self.beside(scratch_name())
        self.create_widely(f"CREATE TEMPORARY TABLE {table} ({', '.join(parts)}) ENGINE=InnoDB")
        self.temporaries.append(table)
        return table

    def _staging(self, columns: Sequence[Column], keys: Sequence[Column]) -> str:
        table = self._temporary(_NUMBER, *(column.definition for column in columns), *index_clauses(keys))
        index = self.definition.index_for([key.name for key in keys if key.is_indexable])
        self._joins[table] = Join(self.table, table, tuple(keys), index)
        return table

    def _numbers(self, select: str) -> str:
        """Return a temporary table with the numbers of some staged rows."""
        table = self._temporary(f"{ROW} bigint NOT NULL PRIMARY KEY")
        self.execute(f"INSERT INTO {table} {select}")
        return table

    def _fitted(self, values: pa.Array, column: Column) -> pa.Array:
        """Return the values in the column's type, or raise unless it gives them back as they are."""
        values = fitted(values, column)
        if len(doubted := doubtful(values, column)):
            [plain] = self.columns_for(SpilledRows(pa.schema([(f"{ROW}_given", column.type)])))
            table = self._temporary(_NUMBER, plain.definition, column.definition)
            require_kept(self.connection, table, doubted, plain, column)
            self.execute(f"DROP TEMPORARY TABLE {self.temporaries.pop()}")
        return values


def digest(name: TableName) -> str:
    """Return a short name for a table, which is the same in whichever case it is written."""
    return hashlib.sha256(repr((fold(name.namespace or ""), fold(name.table))).encode()).hexdigest()[:32]


def _without_transactions(name: str, engine: str | None) -> RunError:
    if engine is None:
        return write_failed(name, "it is a view.", "Name the table under it.")
    cause = f"it is stored by {engine}, which has no transactions, so a failed load would leave some of its rows."
    return write_failed(name, cause, "Convert it with ALTER TABLE ... ENGINE=InnoDB.")
