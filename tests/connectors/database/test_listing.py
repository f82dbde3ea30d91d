"""Each database lists its tables, under names that read exactly those tables."""

import sqlite3
from contextlib import closing

import duckdb
import pytest

import headrace
from headrace.connectors.duckdb import DuckDBConnector
from headrace.connectors.mysql import MySQLConnector
from headrace.connectors.postgres import PostgresConnector
from headrace.connectors.sqlite import SQLiteConnector
from headrace.contract import TableRef
from headrace.errors import Code, RunError

ODD = ["a.b", 'say "hi"', "with space", "select", "Üb*r?", "it's", '"quoted"', "line\nbreak"]


def odd_tables(names, mark='"'):
    """Statements that make tables, each with a key of its own name."""
    quoted = (mark + name.replace(mark, mark * 2) + mark for name in names)
    return [f"CREATE TABLE {name} (k{number} INTEGER PRIMARY KEY)" for number, name in enumerate(quoted)]


def keys(connector):
    found = (table for table in connector.tables() if table.is_in_scope)
    return {table.name: connector.source(TableRef(table=table.table)).primary_key() for table in found}


def odd_keys(names):
    return {name: (f"k{number}",) for number, name in enumerate(names)}


def test_postgres_lists_each_table_once(pg, tmp_path):
    pg.execute("""
        CREATE EXTENSION pg_buffercache; CREATE SEQUENCE numbers; CREATE SCHEMA "Sales";
        CREATE TABLE "Sales".paid (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF "Sales".paid FOR VALUES FROM (0) TO (5);
        CREATE TABLE high PARTITION OF "Sales".paid DEFAULT PARTITION BY HASH (id);
        CREATE TABLE higher PARTITION OF high FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO "Sales".paid SELECT generate_series(1, 9);
        CREATE TABLE cities (name text); CREATE TABLE cities_2020 () INHERITS (cities);
        CREATE TABLE capitals (state text) INHERITS (cities);
        INSERT INTO cities_2020 VALUES ('Bern');
        CREATE VIEW seen AS SELECT 1 AS one; CREATE MATERIALIZED VIEW kept AS SELECT 1 AS one; ANALYZE
    """)
    (tmp_path / "loaded.csv").write_text("id\n1\n")
    headrace.copy(str(tmp_path / "loaded.csv"), pg.url, watermarks="id").run()
    found = {str(table): table for table in PostgresConnector(pg.options, tmp_path).tables()}
    tables = {"Sales.paid", "public.cities", "public.capitals", "public.loaded"}
    assert {name for name, table in found.items() if not table.is_view} == tables
    assert found.keys() - tables == {"public.seen", "public.kept"}
    assert [found[name].rows_estimated for name in ("Sales.paid", "public.cities", "public.seen")] == [9, 1, None]
    assert keys(PostgresConnector(pg.options | {"schema": "sales"}, tmp_path)) == {"paid": ("id",)}


def test_postgres_names(pg, tmp_path):
    names = [*ODD, "twin", "Twin", "TWIN"]
    pg.execute("; ".join(odd_tables(names)))
    assert keys(PostgresConnector(pg.options, tmp_path)) == odd_keys(names)


def test_mysql(mariadb_server, tmp_path):
    database, other = mariadb_server.create_database(), mariadb_server.create_database()
    names = [*ODD, "twin", "Twin", "back`tick"]
    database.execute(*odd_tables(names, "`"), "CREATE VIEW seen AS SELECT 1 AS one", "CREATE TABLE _headrace_x (a INT)")
    if not mariadb_server.name:
        database.execute("CREATE SEQUENCE numbers")
    other.execute("CREATE TABLE elsewhere (a INT)")
    connector = MySQLConnector(database.options, tmp_path)
    assert keys(connector) == odd_keys(names) | {"seen": ()}
    assert [table.name for table in connector.tables() if table.is_view and table.is_in_scope] == ["seen"]
    assert f"{other.name}.elsewhere" in map(str, connector.tables())


def test_sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript(f"""
            {"; ".join(odd_tables(ODD))}; CREATE TABLE words_node (id INTEGER PRIMARY KEY AUTOINCREMENT);
            CREATE VIRTUAL TABLE words USING fts5(word); CREATE VIEW seen AS SELECT 1 AS one; ANALYZE
        """)
    others = {"words_node": ("id",), "words": (), "seen": ()}
    assert keys(SQLiteConnector({"path": "a.db"}, tmp_path)) == odd_keys(ODD) | others
    assert keys(SQLiteConnector({"path": "a.db", "schema": "a"}, tmp_path)) == {"b": ("k0",)}


def test_duckdb(tmp_path):
    with duckdb.connect(tmp_path / "x.duckdb") as connection:
        connection.execute("; ".join(odd_tables(ODD)) + "; CREATE SCHEMA a; CREATE VIEW a.b AS SELECT 1 AS one")
    assert keys(DuckDBConnector({"path": "x.duckdb"}, tmp_path)) == odd_keys(ODD) | {"b": ()}
    (view,) = (t for t in DuckDBConnector({"path": "x.duckdb", "schema": "A"}, tmp_path).tables() if t.is_in_scope)
    assert (view.table, view.is_view) == ("a.b", True)


@pytest.mark.parametrize("kind", [SQLiteConnector, DuckDBConnector])
def test_a_missing_file_is_an_error_and_is_not_created(kind, tmp_path):
    with pytest.raises(RunError) as raised:
        kind({"path": "none.db"}, tmp_path).tables()
    assert raised.value.diagnostics[0].code == Code.UNREACHABLE
    assert not list(tmp_path.iterdir())
