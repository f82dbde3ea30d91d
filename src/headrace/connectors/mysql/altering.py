"""The DDL of a sink's table in MySQL, and the types that its columns take for new rows."""

import secrets
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
import pymysql
from pymysql.constants import ER

from headrace.connectors.database.failures import write_failed
from headrace.connectors.database.names import pick
from headrace.connectors.database.spilled import SpilledRows
from headrace.connectors.database.swapping import SwappingTable
from headrace.connectors.database.target import are_alike
from headrace.connectors.mysql.catalog import DENIED
from headrace.connectors.mysql.declarations import (
    BLOBS,
    KEY_BYTES,
    TEXTS,
    MySQLSinkColumn,
    as_key,
    new_column,
    sink_column,
)
from headrace.connectors.mysql.definition import (
    OWN_INDEX,
    ROW_KEY,
    Definition,
    index_clauses,
    key_column,
    marker_option,
    primary_key_clause,
)
from headrace.connectors.mysql.server import number_of
from headrace.connectors.mysql.session import WritingSession
from headrace.connectors.mysql.types import declared_type
from headrace.contract import Write
from headrace.sql.quoting import quote_name

Column = MySQLSinkColumn
_STRINGS = (*TEXTS, *BLOBS, "varchar", "varbinary")
_RESPELLED = ("enum", "set", "binary", "float", "double")
"""The types whose stored values ALTER TABLE may change with no error."""


class AlterableTable(SwappingTable[Column]):
    """The half of a sink's table that makes and changes its columns and keys."""

    connection: WritingSession
    write: Write
    is_present: bool

    @abstractmethod
    def keeps(self, column: Column, arrays: Iterable[pa.Array]) -> bool:
        """Whether the column gives each of these values back as it is."""

    def fits(self, column: Column, rows: SpilledRows, place: int) -> bool:
        """Whether the column holds each value that the rows have in this place."""
        return self.keeps(column, (batch[place] for batch in rows.batches()))

    @cached_property
    def definition(self) -> Definition:
        return Definition(self.connection, self.table)

    def describe(self) -> Sequence[Column] | None:
        return self.definition.columns if self.is_present else None

    def columns_for(self, rows: SpilledRows) -> Sequence[Column]:
        return list(map(self._new_column, rows.schema))

    def primary_key(self) -> Sequence[str]:
        return self.definition.index("PRIMARY")

    def unique_keys(self) -> Sequence[Sequence[str]]:
        return self.definition.unique_keys()

    def key_user(self) -> str | None:
        """Leave foreign keys to `attachment`, which is asked only if the table is to change."""
        return None if self.definition.has_own_key else "the table was made again by hand"

    def is_bare(self, columns: Sequence[Column], key: Sequence[str]) -> bool:
        return self.definition.is_bare(key) and not self.attachment()

    def is_same(self, existing: Column, wanted: Column) -> bool:
        return super().is_same(existing, wanted) and existing.collation == wanted.collation

    def may_keep_type(self, existing: Column, wanted: Column) -> bool:
        return are_alike(existing.type, wanted.type)

    def may_evolve(self, column: Column) -> bool:
        plain = self._new_column(pa.field(column.name, column.type))
        is_plain = column.declared in (plain.declared, "tinyint(1)") or column.family in ("mediumint", "text")
        return is_plain and not pa.types.is_decimal256(column.type)

    def evolved(
        self, columns: Sequence[Column | None], rows: SpilledRows, write: Write
    ) -> Sequence[tuple[Column, Column]]:
        """Return the changes of type, and of length. There are none inside a transaction, which DDL would commit."""
        if self.in_transaction:
            return ()
        # A type that comes with the rows, such as YEAR, may not hold the stored values.
        plain = replace(rows, schema=pa.schema(field.remove_metadata() for field in rows.schema))
        changes = dict(super().evolved(columns, plain, write))
        for place, old in enumerate(columns):
            if old and not old.generated and old not in changes and (new := self._roomier(old, rows, place)):
                changes[old] = new
        return list(changes.items())

    def evolve(self, changes: Sequence[tuple[Column, Column]]) -> None:
        """Change the types. If a value has outgrown our primary key, an index takes the key's place."""
        found, new = self.definition, {old.name: column for old, column in changes}
        now = {column.name: column for column in found.columns} | new
        clauses = {name: f"MODIFY {c.sql()} {c.stored_as}{found.attributes(name)}" for name, c in new.items()}
        key, indexed = self.primary_key() if found.has_own_key else (), found.index(OWN_INDEX)
        if any(now[name].is_long for name in key):
            freed = [replace(now[name], key_length=None) for name in key]
            clauses |= {column.name: f"MODIFY {column.definition}" for column in freed}
            self._alter("DROP PRIMARY KEY", *clauses.values(), *_added(*self._row_key(), *index_clauses(freed)))
        elif new.keys() & set(indexed):
            self._alter(f"DROP KEY {OWN_INDEX}", *clauses.values(), *_added(*index_clauses([now[n] for n in indexed])))
        else:
            self._alter(*clauses.values())

    def retype(self, existing: Column, wanted: Column, rows: SpilledRows) -> None:
        place = rows.schema.get_field_index(wanted.name)
        if not (self.may_keep_type(existing, wanted) and self.fits(existing, rows, place)):
            indexed = self.definition.is_indexed(existing.name) and wanted.is_long
            self.evolve([(existing, replace(_bounded(wanted) if indexed else wanted, field=existing.field))])

    def drop_column(self, column: Column) -> None:
        """Drop a column, unless the server would take it out of an index of the table's owner."""
        if self.definition.is_indexed(column.name):
            cause = f"the rows have no column '{column.name}', and an index has it."
            raise write_failed(self.name, cause, "Drop the index, or give the rows that column.")
        self._alter(f"DROP COLUMN {column.sql()}")

    def add_column(self, column: Column) -> None:
        self._alter(f"ADD COLUMN {column.definition}")

    def create(self, rows: SpilledRows, key: Sequence[str]) -> int:
        """Make the table with its key. The keys by which later loads find its rows get an index."""
        columns = list(self.columns_for(rows))
        known = {column.name: column for column in columns}
        wanted = [known[name] for given in key or self.write.keys if (name := pick(given, known))]
        if key and (keyed := self._keyed(wanted, rows)):
            self._create({c.name: c.definition for c in columns} | {c.name: key_column(c) for c in keyed}, keyed, ())
        else:
            self._create({c.name: c.definition for c in columns}, (), wanted)
        return self.insert(self.table, rows, columns)

    def create_table(self, columns: Sequence[Column]) -> None:
        self._create({column.name: column.definition for column in columns}, (), ())

    def drop_key(self) -> None:
        key = [replace(c, key_length=None) for c in self.definition.columns if c.name in self.primary_key()]
        self._alter("DROP PRIMARY KEY", *(f"MODIFY {column.definition}" for column in key), *_added(*self._row_key()))

    @contextmanager
    def keying(self, key: Sequence[Column], rows: SpilledRows) -> Iterator[None]:
        """Add the key first: InnoDB stores rows in its order."""
        if keyed := self._keyed(key, rows):
            row_key = self.definition.row_key
            dropped = ["DROP PRIMARY KEY", f"DROP COLUMN {quote_name(row_key)}"] if row_key else []
            self._alter(*dropped, *(f"MODIFY {key_column(c)}" for c in keyed), *_added(primary_key_clause(keyed)))
        elif clauses := index_clauses(key):
            self._alter(*_added(*clauses))
        yield

    def add_marker(self) -> None:
        try:
            self.put_marker(marker := new_marker())
            self.marker = marker
        except pymysql.MySQLError as error:
            if number_of(error) not in DENIED:
                raise

    def put_marker(self, marker: str) -> None:
        self._alter(marker_option(marker, self.definition.comment))

    def _create(self, columns: dict[str, str], key: Sequence[Column], indexed: Sequence[Column]) -> None:
        keys = [primary_key_clause(key)] if key else [*self._row_key(), *index_clauses(indexed)]
        parts = ", ".join([*columns.values(), *keys])
        self.define(f"CREATE TABLE {self.table} ({parts}) ENGINE=InnoDB {marker_option(self.marker)}")
        self.is_present = True

    def _alter(self, *clauses: str) -> None:
        self.define(f"ALTER TABLE {self.table} {', '.join(clauses)}")

    def define(self, sql: str) -> None:
        vars(self).pop("definition", None)
        self.create_widely(sql)

    def create_widely(self, sql: str) -> None:
        """Run DDL. InnoDB refuses columns whose longest values would not fit a page, unless it is told to try."""
        try:
            self.connection.execute(sql)
        except pymysql.MySQLError as error:
            if number_of(error) != ER.TOO_BIG_ROWSIZE:
                raise
            try:
                self.connection.execute("SET SESSION innodb_strict_mode = OFF")
            except pymysql.MySQLError:
                raise error from None
            self.connection.execute(sql)

    def _row_key(self) -> list[str]:
        return [ROW_KEY] if self.connection.requires_primary_key else []

    def _keyed(self, key: Sequence[Column], rows: SpilledRows) -> list[Column] | None:
        """Return the columns of the primary key, or None if no primary key can hold the rows' values."""
        keyed = as_key(key) or []
        places = (rows.schema.get_field_index(pick(column.name, rows.schema.names)) for column in keyed)
        fits = all(self.fits(c, rows, place) for c, place in zip(keyed, places, strict=True) if c.key_length)
        return keyed if keyed and fits else None

    def _new_column(self, field: pa.Field) -> Column:
        return new_column(field, is_mariadb=self.connection.is_mariadb)

    def _roomier(self, old: Column, rows: SpilledRows, place: int) -> Column | None:
        """Return the type for values that have outgrown a string's length, or the type that their source had."""
        field = rows.schema.field(place).with_name(old.name)
        given = self._new_column(field)
        has_other_source = declared_type(field)[0] and given.family == old.family
        if given.type != old.type or (given.stored_as == old.stored_as) or old.stored_as.startswith("long"):
            return None
        if not (has_other_source or old.family in _STRINGS) or self.fits(old, rows, place):
            return None
        declared = given.declared if has_other_source else "longtext" if old.collation else "longblob"
        new = sink_column(old.name, declared, old.collation)
        is_in_own_key = self.definition.has_own_key and old.name in self.primary_key()
        if new.is_long and self.definition.is_indexed(old.name) and not is_in_own_key:
            new = _bounded(new)
        if old.family in _RESPELLED and not self.keeps(new, [values.unique() for values in self.stored_values(old)]):
            return None
        return new if new.sizes >= old.sizes or new.is_long else None


def new_marker() -> str:
    return secrets.token_hex(8)


def _bounded(column: Column) -> Column:
    """Return a text or blob as the longest string that an index covers."""
    family = "varchar" if column.collation else "varbinary"
    return sink_column(column.name, f"{family}({KEY_BYTES // column.bytes_a_character})", column.collation)


def _added(*clauses: str) -> list[str]:
    return [f"ADD {clause}" for clause in clauses]
