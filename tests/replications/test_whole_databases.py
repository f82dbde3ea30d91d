"""A library's database is mirrored with one command, or one short file, and stays true through days of changes."""

import json
from collections import Counter

import duckdb
import pytest

import headrace
from tests.support.commands import in_process
from tests.support.lakehouse import DeltaStore

LIBRARY = """
CREATE TYPE binding AS ENUM ('paper', 'cloth');
CREATE DOMAIN year AS int CHECK (VALUE > 1400);
CREATE TABLE book (id int PRIMARY KEY, title text, binding binding, printed year, topics text[], price numeric,
  words tsvector, cover bytea);
CREATE TABLE reader (id int PRIMARY KEY, email varchar(50), pin char(4), branch text);
CREATE TABLE loan (id int, book int REFERENCES book ON DELETE CASCADE, lent date, fee numeric(5, 2),
  PRIMARY KEY (lent, id)) PARTITION BY RANGE (lent);
CREATE TABLE loan_2024 PARTITION OF loan FOR VALUES FROM ('2024-01-01') TO ('2025-01-01');
CREATE TABLE loan_2025 PARTITION OF loan FOR VALUES FROM ('2025-01-01') TO ('2026-01-01');
CREATE SCHEMA door; CREATE TABLE door.visit (reader int, note text);
CREATE VIEW overdue AS SELECT * FROM loan WHERE fee > 1;
INSERT INTO book SELECT n, 'Book ' || n, (ARRAY['paper', 'cloth'])[n % 2 + 1]::binding, 1900 + n,
  ARRAY['t' || n % 3, 'a,b'], n / 8.0, to_tsvector('simple', 'book ' || n), int4send(n) FROM generate_series(1, 100) n;
INSERT INTO reader SELECT n, n || '@example.com', 1000 + n, 'b' || n % 2 FROM generate_series(1, 40) n;
INSERT INTO loan SELECT n, n % 100 + 1, DATE '2024-09-01' + n, n / 100.0 FROM generate_series(1, 300) n;
INSERT INTO door.visit VALUES (1, 'in'), (1, 'in'), (NULL, '')
"""
DAYS = (
    """DELETE FROM book WHERE id % 10 = 0;
    UPDATE book SET topics = topics || 'new'::text, price = price / 3 WHERE id < 5;
    UPDATE loan SET lent = lent + 100 WHERE id % 50 = 1; UPDATE reader SET branch = 'b0' WHERE id = 1;
    INSERT INTO door.visit VALUES (1, 'in'); ALTER TYPE binding ADD VALUE 'spiral';
    CREATE TABLE "Shelf Mark" (code text PRIMARY KEY, floor int); INSERT INTO "Shelf Mark" VALUES ('a', 1), ('A', 2)""",
    """ALTER TABLE book ADD copies int DEFAULT 2, DROP words; ALTER TABLE book RENAME title TO name;
    UPDATE book SET binding = 'spiral' WHERE id = 3; DROP VIEW overdue;
    ALTER TABLE loan ALTER fee TYPE numeric(9, 3); DROP TABLE loan_2024;
    CREATE TABLE loan_2026 PARTITION OF loan DEFAULT; INSERT INTO loan VALUES (1, 1, '2026-03-01', 0.125);
    TRUNCATE door.visit; DELETE FROM reader WHERE id > 30""",
)
TABLES = """SELECT relname, c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname IN ('public', 'door') AND relname !~ '^_headrace'"""


def rows_of(cursor):
    """The columns, and the rows as values that compare equal in every storage."""
    rows = (tuple(tuple(cell) if isinstance(cell, list) else cell for cell in row) for row in cursor.fetchall())
    return [column[0] for column in cursor.description], Counter(rows)


def postgres_tables(database):
    with database.connect() as connection:
        return {name: rows_of(connection.execute(f"TABLE {sql}")) for name, sql in database.execute(TABLES)}


def duckdb_tables(path):
    with duckdb.connect(path) as connection:
        names = [name for (name,) in connection.execute("SHOW TABLES").fetchall() if not name.startswith("_headrace")]
        return {name: rows_of(connection.execute(f'FROM "{name}"')) for name in names}


def delta_tables(folder):
    with duckdb.connect() as connection:
        return {
            table.name: rows_of(connection.register("t", DeltaStore(folder.parent).get(table.name)).execute("FROM t"))
            for table in folder.iterdir()
        }


@pytest.mark.parametrize("kind", ["duckdb", "delta", "postgres"])
def test_one_command_keeps_every_table_true(pg, postgres_server, tmp_path, kind):
    other = postgres_server.create_database()
    target, read = {
        "duckdb": (tmp_path / "copy.duckdb", lambda: duckdb_tables(tmp_path / "copy.duckdb")),
        "delta": (f"delta://{tmp_path}/delta", lambda: delta_tables(tmp_path / "delta")),
        "postgres": (other.url, lambda: postgres_tables(other)),
    }[kind]
    for day in (LIBRARY, *DAYS):
        pg.execute(day)
        status, output, _ = in_process("mirror", pg.url, target, "--json")
        assert status == 0, output
        assert read() == postgres_tables(pg)
    assert [sink["sink"] for sink in json.loads(output)["sinks"]] == ["visit", "Shelf Mark", "book", "loan", "reader"]
    assert in_process("mirror", pg.url, target, "--diff")[0] == 0
    assert not any(sink.rows_written or sink.rows_deleted for sink in headrace.mirror(pg.url, target).run().sinks)
    pg.execute("DELETE FROM reader WHERE id = 1")
    status, output, _ = in_process("mirror", pg.url, target, "--diff", "--json")
    assert (status, {c["sink"]: c["extra"] for c in json.loads(output)["comparisons"] if c["extra"]}) == (
        1,
        {"reader": 1},
    )


def test_a_short_file_filters_one_table_and_masks_another(pg, project):
    project.catalog(library={"type": "postgres", **pg.options}, copy={"type": "duckdb", "path": "copy.duckdb"})
    project.write(
        "replications/library.yaml",
        """
        from: library
        to: copy
        each:
          loan: {filter: "fee > 0.5"}
          reader: {columns: ["* EXCLUDE (pin) REPLACE (md5(email) AS email)"]}
        """,
    )
    loaded = project.load()
    for day in (LIBRARY, *DAYS):
        pg.execute(day)
        loaded.run()
        with pg.connect() as connection:
            expected = postgres_tables(pg) | {
                "loan": rows_of(connection.execute("SELECT * FROM loan WHERE fee > 0.5")),
                "reader": rows_of(connection.execute("SELECT id, md5(email) AS email, branch FROM reader")),
            }
        assert duckdb_tables(project.root / "copy.duckdb") == expected
    assert [comparison.differs for comparison in loaded.diff().comparisons] == [False] * 5
    [scan] = loaded.explain("library.loan").scans
    assert [found.pushdown for found in scan.filters] == ["exact"]
    assert "pin" not in loaded.explain("library.reader").scans[0].columns


def test_a_table_that_may_not_be_read_is_named_and_stops_no_other(pg, tmp_path):
    pg.execute(LIBRARY)
    role, path = f"clerk_{pg.name}", tmp_path / "copy.duckdb"
    pg.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'few'; GRANT SELECT ON book, loan, reader TO {role}")
    url = pg.url.replace(pg.url.split("//")[1].split("@")[0], f"{role}:few")
    assert in_process("mirror", url, path, "--exclude", "door.*")[0] == 0
    before = duckdb_tables(path)
    pg.execute(f"REVOKE SELECT ON reader FROM {role}; DELETE FROM book WHERE id = 1")
    status, _, errors = in_process("mirror", url, path)
    assert (status, "public.reader" in errors, "door.visit" in errors) == (1, True, True)
    now = postgres_tables(pg)
    assert duckdb_tables(path) == {"book": now["book"], "loan": now["loan"], "reader": before["reader"]}


def test_a_table_that_cannot_be_mirrored_is_named_and_stops_no_other(pg, tmp_path):
    refused = {
        "bare": "()",
        "twins": '(a int PRIMARY KEY, "A" int)',
        "keyless": "(a int)",
        "marked": "(a int PRIMARY KEY, __deleted_at int)",
        "endless": "(a date PRIMARY KEY); INSERT INTO endless VALUES ('infinity')",
    }
    pg.execute("; ".join(f"CREATE TABLE {name} {rest}" for name, rest in refused.items()))
    pg.execute("CREATE TABLE sound (a int PRIMARY KEY); INSERT INTO sound VALUES (1)")
    project = headrace.mirror(pg.url, tmp_path / "copy.duckdb", on_delete="mark")
    with pytest.raises(headrace.RunFailed) as raised:
        project.run()
    errors = [found.message for found in raised.value.diagnostics]
    assert [sum(name in message for message in errors) for name in refused] == [1] * len(refused)
    assert duckdb_tables(tmp_path / "copy.duckdb") == {"sound": (["a", "__deleted_at"], {(1, None): 1})}
    differences = project.diff()
    assert (differences.ok, [found.sink for found in differences.comparisons]) == (False, ["sound"])
    assert project.explain().ok
    assert project.compile().ok


def test_a_database_goes_from_mariadb_to_postgres_and_back(mariadb_server, pg):
    first, last = mariadb_server.create_database(), mariadb_server.create_database()
    days = (
        (
            "CREATE TABLE Album (id int unsigned PRIMARY KEY, title varchar(40), made year, kind enum('lp', 'ep'), "
            "extras set('poster', 'lyrics'), sleeve blob, price decimal(5, 2), is_live tinyint(1), changed datetime)",
            "INSERT INTO Album VALUES (4000000000, 'Köln', 1975, 'lp', 'poster,lyrics', x'00ff', 9.99, 1, "
            "'2025-01-05'), (2, '', NULL, 'ep', '', NULL, 0, 0, NULL)",
            "CREATE TABLE play (album int, seconds double)",
            "INSERT INTO play VALUES (2, 0.1), (2, 0.1)",
        ),
        (
            "DELETE FROM Album WHERE id = 2",
            "ALTER TABLE Album ADD label varchar(9) DEFAULT 'ECM'",
            "INSERT INTO play VALUES (NULL, 1e300)",
            "CREATE TABLE tag (name varchar(9) COLLATE utf8mb4_bin PRIMARY KEY) CHARSET utf8mb4",
            "INSERT INTO tag VALUES ('a'), ('A')",
        ),
    )
    legs = headrace.mirror(first.url, pg.url), headrace.mirror(pg.url, last.sink_url)
    for day in days:
        first.execute(*day)
        for leg in legs:
            leg.run()
        for (table,) in first.execute("SHOW TABLES"):
            assert Counter(last.execute(f"SELECT * FROM {table}")) == Counter(first.execute(f"SELECT * FROM {table}"))
    assert all(leg.diff().ok for leg in legs)
