"""MySQL's collations, types and modes give DuckDB's answers."""

import threading
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.connectors.mysql import MySQLConnector
from headrace.contract import ScanRequest, TableRef
from headrace.errors import RunError
from headrace.testing.oracle import answer, multiset
from tests.support.mariadb import PASSWORD


@pytest.fixture
def db(mariadb_server, project):
    database = mariadb_server.create_database()
    project.catalog(shop={"type": "mysql", "url": database.url.replace(":", "+pymysql:", 1)})
    return database


def read(project, **keys):
    project.source("t", "shop", **keys)
    return project.load().read("t").read_all()


def source_of(db, tmp_path, **ref):
    source = MySQLConnector(db.options, tmp_path).source(TableRef(**ref))
    return source, source.plan(ScanRequest(tuple(source.schema().names)))


def check_pushed(project, whole, filters):
    """Each filter gives the rows that DuckDB finds in `whole`, and no other row leaves the server."""
    for number, sql in enumerate(filters):
        project.source(f"s{number}", "shop", "t", filter=sql, columns=["id"])
    parts = [f"SELECT {number} AS filter, id FROM s{number}" for number in range(len(filters))]
    project.sink("found", sql=" UNION ALL ".join(parts))
    rows_read = sum(scan.rows_read for scan in project.load().run().scans)
    parts = [f"SELECT {number}, id FROM whole WHERE {sql}" for number, sql in enumerate(filters)]
    expected = answer(" UNION ALL ".join(parts), whole=whole)
    assert multiset(project.output("found")) == multiset(expected)
    assert rows_read == len(expected)


CODES = ["us", "US", "US ", "üs", "a\\b", "a!b", "", None]


@pytest.mark.parametrize(
    "declared", ["VARCHAR(9)", "VARCHAR(9) COLLATE utf8mb4_bin", "TEXT CHARSET latin1", "VARCHAR(9) CHARSET utf16"]
)
def test_text_compares_as_it_is_read(db, project, declared):
    db.execute(f"CREATE TABLE t (id INT, code {declared}, KEY (code(2)))")
    with db.connect() as connection:
        connection.cursor().executemany("INSERT INTO t VALUES (%s, %s)", list(enumerate(CODES)))
    filters = ["code = 'US'", "code <> 'US'", "code IN ('üs', '😀')", "code < 'a'", "code LIKE '_s'", "code LIKE 'a!%'"]
    check_pushed(project, pa.table({"id": range(len(CODES)), "code": CODES}), filters)


@pytest.mark.parametrize("mode", ["NO_BACKSLASH_ESCAPES,ANSI,PAD_CHAR_TO_FULL_LENGTH", "ORACLE,EMPTY_STRING_IS_NULL"])
def test_the_servers_sql_mode_changes_nothing(db, project, mode):
    db.execute("CREATE TABLE t (id INT, code CHAR(9))", r"INSERT INTO t VALUES (0, 'a\\b'), (1, ''), (2, 'a\\''')")
    whole = pa.table({"id": [0, 1, 2], "code": ["a\\b", "", "a\\'"]})
    db.execute(f"SET GLOBAL sql_mode = '{mode}'")
    try:
        check_pushed(project, whole, [r"code = 'a\b'", "code = ''", r"code = 'a\'''", r"code LIKE 'a\_'"])
    finally:
        db.execute("SET GLOBAL sql_mode = DEFAULT")


def test_enums_years_and_narrow_floats_compare_as_they_are_read(db, project):
    db.execute(
        "CREATE TABLE t (id INT, level ENUM('low', 'high'), y YEAR, f FLOAT(7,2), u UUID, b BIT(4), flag TINYINT(1))",
        "INSERT INTO t VALUES (0, 'low', 2025, 0.1, '00000000-0000-0000-0000-00000000000a', 5, 2)",
        "INSERT INTO t VALUES (1, 'high', 1999, 2.5, NULL, 0, 1)",
    )
    whole = read(project)
    assert whole[:1].to_pylist() == [
        {"id": 0, "level": "low", "y": 2025, "f": pa.scalar(0.1, pa.float32()).as_py(), "b": 5, "flag": 2}
        | {"u": "00000000-0000-0000-0000-00000000000a"}
    ]
    filters = ["level = 'none'", "level < 'low'", "level = '1'", "y = 25", "f = 0.1", "u = 'x'", "b > 4", "flag = 1"]
    check_pushed(project, whole, [*filters, "u = '00000000-0000-0000-0000-00000000000A'"])


def test_values_arrive_exactly(db, project):
    values = {
        "BIGINT UNSIGNED": ("18446744073709551615", 2**64 - 1),
        "INT(5) ZEROFILL": ("12", 12),
        "FLOAT": ("16777215", 16777215.0),
        "DECIMAL(5,2) UNSIGNED": ("999.99", Decimal("999.99")),
        "DECIMAL(3,3)": ("-0.999", Decimal("-0.999")),
        "DECIMAL(65,30)": ("-1.5", Decimal("-1.5")),
        "TIMESTAMP": ("'2025-01-01 00:00:00'", datetime(2025, 1, 1, tzinfo=UTC)),
        "BLOB": ("X'00ff'", b"\x00\xff"),
        "JSON": ("""'{"a": "😀"}'""", '{"a": "😀"}'),
        "SET('a', 'b')": ("'a,b'", "a,b"),
    }
    db.execute(
        f"CREATE TABLE t ({', '.join(f'`c``{number}` {kind}' for number, kind in enumerate(values))})",
        f"INSERT INTO t VALUES ({', '.join(sql for sql, _ in values.values())})",
    )
    assert list(read(project).to_pylist()[0].values()) == [value for _, value in values.values()]


@pytest.mark.parametrize(
    ("declared", "text"),
    [
        ("DATE", "0000-00-00"),
        ("DATETIME", "2025-00-10 00:00:00"),
        ("TIME", "100:00:00"),
        ("TIME", "-01:00:00"),
        ("DECIMAL(65,0)", "9" * 50),
    ],
)
def test_a_value_with_no_place_in_its_type_is_an_error_with_a_way_out(db, project, declared, text):
    db.execute(f"CREATE TABLE t (v {declared} NOT NULL)", f"INSERT INTO t VALUES ('{text}')")
    with pytest.raises(RunError, match=rf"(?s)'v'.*{text}.*types: .v: TYPE.*VARCHAR"):
        read(project)
    assert read(project, options={"types": {"v": "VARCHAR"}}).to_pylist() == [{"v": text}]
    assert not read(project, filter="v IS NULL", columns=[{"one": "1"}])


def test_long_text_is_not_sorted_by_its_start(db, project):
    db.execute("CREATE TABLE t (v TEXT)", "INSERT INTO t SELECT concat(repeat('a', 2000), 9 - seq) FROM seq_0_to_8")
    assert read(project, sql="SELECT v FROM __self ORDER BY v LIMIT 1")["v"][0].as_py()[-1] == "1"


def test_views_queries_and_native_filters(db, project):
    db.execute("CREATE TABLE Base AS SELECT seq AS id FROM seq_1_to_20", "CREATE VIEW T AS SELECT * FROM Base")
    assert len(read(project)) == 20
    query = """WITH b AS (SELECT * FROM Base) SELECT id, "50%s" AS p, DATE '2025-01-01' AS d FROM b ORDER BY id; # x"""
    rows = read(project, query=query, native_filter="id DIV 2 = 1 OR p = 'x' -- note", filter="id > 2")
    assert rows.to_pylist() == [{"id": 3, "p": "50%s", "d": date(2025, 1, 1)}]
    with pytest.raises(RunError, match=f"Did you mean '{db.name}.Base'"):
        read(project, table="bases")


def test_a_source_cannot_write(db, project):
    db.execute(
        "CREATE TABLE t AS SELECT 1 AS id",
        "CREATE FUNCTION wipe() RETURNS INT BEGIN DELETE FROM t; RETURN 1; END",
    )
    with pytest.raises(RunError, match="READ ONLY"):
        read(project, query="SELECT wipe() AS done")
    project.sink("back", "t", catalog="shop")
    assert "can only be read" in str(project.load().compile().diagnostics[0])
    assert db.execute("SELECT id FROM t") == [(1,)]


@pytest.mark.parametrize("keys", [{"password": "wrong-Basalt-password"}, {"sslmode": "require"}])
def test_a_refused_connection_shows_no_password(db, project, keys):
    project.catalog(shop={"type": "mysql", **db.options, **keys})
    with pytest.raises(RunError, match="HR-301") as caught:
        read(project)
    assert "Basalt" in PASSWORD and "Basalt" not in str(caught.value)


def test_rows_stream_and_the_snapshot_outlives_a_read_that_is_closed_early(db, tmp_path):
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    source, endless = source_of(db, tmp_path, query="SELECT id, seq, now(6) AS at FROM t, seq_1_to_100000000000")
    with source.open() as snapshot:
        db.execute("UPDATE t SET id = 2")
        for _ in range(2):
            batches = snapshot.read(endless.request)
            assert next(batches)[:1].to_pylist() == [{"id": 1, "seq": 1, "at": snapshot.clock.replace(tzinfo=None)}]
            batches.close()


def test_cancelling_stops_the_query_on_the_server(db, tmp_path):
    source, plan = source_of(db, tmp_path, query="SELECT seq FROM seq_1_to_3 WHERE sleep(600 + seq) = 0")
    sleeping = f"SELECT 1 FROM information_schema.processlist WHERE db = '{db.name}' AND state = 'User sleep'"

    def cancel():
        while not db.execute(sleeping):
            time.sleep(0.01)
        snapshot.cancel()

    with source.open() as snapshot:
        threading.Thread(target=cancel, daemon=True).start()
        with pytest.raises(RunError, match="cancelled"):
            list(snapshot.read(plan.request))
        assert not db.execute(sleeping)


def test_a_lost_connection_is_an_error(db, tmp_path):
    source, plan = source_of(db, tmp_path, query="SELECT seq FROM seq_1_to_100000000000")
    with source.open() as snapshot, pytest.raises(RunError, match="HR-303"):
        batches = snapshot.read(plan.request)
        next(batches)
        [(thread,)] = db.execute("SELECT id FROM information_schema.processlist WHERE info LIKE 'SELECT `seq`%'")
        db.execute(f"KILL {thread}")
        sum(map(len, batches))


def test_a_join_sends_its_keys(db, project):
    db.execute("CREATE TABLE t (PRIMARY KEY (id)) AS SELECT seq AS id FROM seq_1_to_50000")
    db.execute("CREATE TABLE few AS SELECT seq AS id FROM seq_1_to_3")
    project.source("t", "shop")
    project.source("few", "shop")
    project.sink("joined", sql="SELECT t.id FROM t JOIN few USING (id)")
    assert [scan.rows_read for scan in project.load().run().scans] == [3, 3]
    assert sorted(project.output("joined")["id"].to_pylist()) == [1, 2, 3]


def test_an_incremental_run_reads_from_its_mark(db, project):
    db.execute(
        "CREATE TABLE t AS SELECT seq AS id, TIMESTAMP '2025-01-01 00:00:00' + INTERVAL seq DAY AS at FROM seq_1_to_9"
    )
    project.source("t", "shop", watermark_columns=["at"])
    project.sink("stored", "t")
    project.load().run()
    db.execute("INSERT INTO t VALUES (10, '2025-01-10'), (11, '2025-01-11')")
    assert project.load().run().scans[0].rows_read == 3
    assert sorted(project.output("stored")["id"].to_pylist()) == list(range(1, 12))


def test_an_estimate_where_one_index_narrows_another(db, project, tmp_path):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, note TEXT, KEY (a), KEY (b))")
    db.execute("INSERT INTO t SELECT seq, seq MOD 20, seq MOD 997, '' FROM seq_1_to_20000")
    db.execute("ANALYZE TABLE t")
    source, _ = source_of(db, tmp_path, table="t")
    plan = source.plan(ScanRequest(("id", "note"), native_filter="a = 1 AND b < 10"))
    assert "%" in str(db.execute(f"EXPLAIN {plan.text}"))
    assert 0 < source.estimate(plan) < 20_000
