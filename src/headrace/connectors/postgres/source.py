"""Reads from PostgreSQL."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import psycopg
import pyarrow as pa

from headrace.connectors.database.columns import ITSELF
from headrace.connectors.database.names import SourceQuery, TableName, no_table
from headrace.connectors.database.overrides import by_column
from headrace.connectors.database.select import Select
from headrace.connectors.database.source import DatabaseSource
from headrace.connectors.postgres import binary, catalog, numerics
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.dialect import PostgresDialect
from headrace.connectors.postgres.server import explain
from headrace.connectors.postgres.snapshot import PostgresRelation, PostgresSnapshot
from headrace.connectors.postgres.splits import PageRange
from headrace.connectors.postgres.types import PostgresColumn, column_of, numeric_type
from headrace.contract import ScanPlan, ScanRequest, Snapshot, Source, with_variant
from headrace.errors import Code, RunError


class PostgresSource(DatabaseSource[PostgresColumn]):
    """A table, view or query of PostgreSQL as a source."""

    dialect = "postgres"
    speaks = PostgresDialect
    snapshot_class = PostgresSnapshot
    shares_snapshots = True
    driver_errors = (psycopg.Error,)

    def __init__(self, store: Any, subject: TableName | SourceQuery, types: Mapping[str, pa.DataType]) -> None:
        super().__init__(store, subject, types)
        self._digits: dict[str, numerics.Digits] = {}
        self._widened: dict[str, pa.DataType] = {}
        self._looked_up: catalog.CatalogTable | None = None
        """What `describe_together` found, until it is used."""

    def describe_together(self, sources: Sequence[Source]) -> None:
        named = [(s, s.subject) for s in sources if isinstance(s, PostgresSource) and isinstance(s.subject, TableName)]
        with self._reading() as connection:
            found = catalog.find_tables(connection, [name for _, name in named])
        for source, name in named:
            source._looked_up = found.get(name)

    def _table(self, name: TableName) -> catalog.CatalogTable:
        table, self._looked_up = self._looked_up, None
        if table:
            return table
        with self._reading() as connection:
            candidates = catalog.ask_tables(connection, name)
            connection.rollback()
            if (table := catalog.choose_table(connection, name, candidates)) is None:
                known = [TableName(*row) for row in connection.execute(catalog.ALL_TABLES)]
                raise no_table(name, str(self.store), known)
        return table

    def describe(self, *, sample: bool) -> PostgresRelation:
        table = None
        if isinstance(self.subject, SourceQuery):
            with self._reading() as connection:
                sql, attributes = self.subject.derived_table, catalog.query_attributes(connection, self.subject)
        else:
            table = self._table(self.subject)
            sql, attributes = table.sql, table.attributes
        self.uses_whole_database = not (table and table.stands_alone)
        nullable = table.nullable if table else ()
        types = by_column(self.types, (attribute.name for attribute in attributes))
        columns = []
        for place, attribute in enumerate(attributes, 1):
            column = column_of(attribute, types.get(attribute.name), self._widened.get(attribute.name))
            column = replace(column, required=column.required and column.name not in nullable)
            if attribute.number not in (0, place) or attribute.type.name == "bpchar":
                # The column was added again, which gave it a new number, or it is char(n), which pads its text.
                column = replace(column, field=with_variant(column.field, f"{attribute.number} {attribute.declared}"))
            columns.append(column)
        key = tuple(table.key) if table and {*table.key}.isdisjoint(nullable) else ()
        return PostgresRelation(sql, tuple(columns), key, table)

    @cached_property
    def checksum_obstacle(self) -> str | None:  # type: ignore[override]
        if self.uses_whole_database and "'Foreign Scan'" in str(self._explain(f"SELECT FROM {self.relation.sql}")):
            return "it reads a foreign table, whose rows may change within a snapshot"
        return None

    def widen(self, request: ScanRequest, copied: Collection[str], scales: Mapping[str, int]) -> pa.Schema | None:
        wanted = {*request.columns} - {*by_column(self.types, (column.name for column in self.relation.columns))}
        columns = [column for column in self.relation.columns if column.name in wanted and numerics.is_open(column)]
        if not columns:
            return None
        as_stored = self.speaks(replace(column, fetched=ITSELF) for column in self.relation.columns)
        plain = replace(request, distinct=False, limit=None if request.distinct else request.limit, probes=())
        with self._reading() as connection:
            rows = Select(plain, self.relation.sql, as_stored, self.dialect).rows()
            found = numerics.measure(connection, rows, columns)
        before = dict(self._widened)
        for column, digits in zip(columns, found, strict=True):
            digits |= self._digits.get(column.name, digits)
            self._digits[column.name] = digits = digits.padded_to(scales.get(column.name, 0))
            usual, _ = numeric_type(column.attribute)
            kind = digits.decimal(usual) or (pa.string() if column.name in copied else None)
            if kind and kind != before.get(column.name, usual):
                self._widened[column.name] = kind
        return None if self._widened == before else self.schema()

    def encoding(self, request: ScanRequest) -> str | None:
        # A guard names its column several times, and a view or a query would compute the column each time.
        assert isinstance(self.relation, PostgresRelation)
        if not (self.relation.table and self.relation.table.is_table):
            return None
        select = self.select(request)
        if request.distinct or request.order or request.probes or not select.is_exact or select.limit != request.limit:
            return None
        known = {column.name: column for column in self.relation.columns}
        return binary.encoding_of(binary.sent_as(known[name]) for name in request.columns)

    def estimate(self, plan: ScanPlan) -> int | None:
        return int(self._explain(self.select(plan.request).rows())["Plan Rows"])

    def open(self, *, track_commits: bool = False) -> Snapshot:
        try:
            return super().open(track_commits=track_commits)
        except RunError as error:
            if isinstance(error.__cause__, psycopg.errors.UndefinedTable | psycopg.errors.InvalidSchemaName):
                # Describing it again tells which table was meant.
                self.describe(sample=False)
            raise

    def open_split(self, split: object) -> Snapshot | None:
        """Join a split's snapshot; None if no connection or lock is to be had. A lasting fault fails the first too."""
        if not isinstance(split, PageRange):
            return self.open()
        if not self.store.pool.has_room():
            return None
        with suppress(RunError), ExitStack() as stack:
            snapshot = stack.enter_context(PostgresSnapshot(self))
            with self.errors():
                snapshot.begin_beside(split)
            stack.pop_all()
            return snapshot
        return None

    def _explain(self, sql: str) -> Any:
        with self._reading() as connection:
            reply = connection.ask(f"EXPLAIN (FORMAT json) {sql}")
            connection.rollback()
        ((explained,),) = reply
        return explained[0]["Plan"]

    @contextmanager
    def _reading(self) -> Iterator[PostgresConnection]:
        with self.looking() as connection:
            connection.begin("READ ONLY")
            yield connection

    def diagnose(self, error: psycopg.Error, connection: object) -> tuple[Code, str, str]:
        cause = explain(error)
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return Code.READ_FAILED, cause, "Ask for SELECT on it, and USAGE on its schema."
        if isinstance(error, psycopg.OperationalError):
            return Code.READ_FAILED, cause, "Check the server, and run again."
        return Code.QUERY_FAILED, cause, "A 'query' and a native filter are in PostgreSQL's own SQL, and can only read."
