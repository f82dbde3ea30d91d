"""MySQL's collations, types and modes give DuckDB's answers."""

import threading
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import ScanRequest
from headrace.errors import RunError
from tests.connectors.mysql.support import check_pushed, read, source_of
from tests.support.mariadb import PASSWORD, numbers


def endless_rows(db):
    """A join by an index: for a hash join, MySQL would store one whole side before it sent a row."""
    db.execute(f"CREATE TABLE n (k INT, KEY (k)) AS SELECT 0 AS k, seq FROM {numbers(1000)}")
    return "n a" + "".join(f" STRAIGHT_JOIN n {name} FORCE INDEX (k) ON {name}.k = a.k" for name in "bcd")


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
    if db.server.name and "ORACLE" in mode:
        mode = "TRADITIONAL,HIGH_NOT_PRECEDENCE"
    db.execute(f"SET GLOBAL sql_mode = '{mode}'")
    try:
        check_pushed(project, whole, [r"code = 'a\b'", "code = ''", r"code = 'a\'''", r"code LIKE 'a\_'"])
    finally:
        db.execute("SET GLOBAL sql_mode = DEFAULT")


def test_enums_years_and_narrow_floats_compare_as_they_are_read(db, project):
    u = "CHAR(36)" if db.server.name else "UUID"
    db.execute(
        f"CREATE TABLE t (id INT, level ENUM('low', 'high'), y YEAR, f FLOAT(7,2), u {u}, b BIT(4), flag TINYINT(1))",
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
    db.execute("CREATE TABLE t (v TEXT)", f"INSERT INTO t SELECT concat(repeat('a', 2000), 10 - seq) FROM {numbers(9)}")
    assert read(project, sql="SELECT v FROM __self ORDER BY v LIMIT 1")["v"][0].as_py()[-1] == "1"


def test_the_first_rows_in_an_order_may_hold_large_values(db, project):
    values = "seq, repeat('a', 400000), json_array(repeat('a', 400000 * seq))"
    db.execute("CREATE TABLE t (id INT, v MEDIUMTEXT, j JSON)", f"INSERT INTO t SELECT {values} FROM {numbers(8)}")
    rows = read(project, sql="SELECT * FROM __self ORDER BY id DESC LIMIT 2")
    assert sorted((row["id"], len(row["v"]), len(row["j"])) for row in rows.to_pylist()) == [
        (7, 400_000, 2_800_004),
        (8, 400_000, 3_200_004),
    ]


def test_views_queries_and_native_filters(db, project):
    db.execute(f"CREATE TABLE Base AS SELECT seq AS id FROM {numbers(20)}", "CREATE VIEW T AS SELECT * FROM Base")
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
    assert db.execute("SELECT id FROM t") == [(1,)]


@pytest.mark.parametrize("keys", [{"password": "wrong-Basalt-password"}, {"sslmode": "verify-ca", "sslrootcert": None}])
def test_a_refused_connection_shows_no_password(db, project, keys):
    project.catalog(shop={"type": "mysql", **db.options, **keys})
    with pytest.raises(RunError, match="HR-301") as caught:
        read(project)
    assert "Basalt" in PASSWORD and "Basalt" not in str(caught.value)


def test_rows_stream_and_the_snapshot_outlives_a_read_that_is_closed_early(db, tmp_path):
    db.execute("CREATE TABLE t (id INT, k INT, KEY (k)) AS SELECT 1 AS id, 0 AS k")
    rows = f"{endless_rows(db)} STRAIGHT_JOIN t FORCE INDEX (k) ON t.k = a.k"
    source, endless = source_of(db, tmp_path, query=f"SELECT id, 1 AS seq, now(6) AS at FROM {rows}")
    with source.open() as snapshot:
        db.execute("UPDATE t SET id = 2")
        for _ in range(2):
            batches = snapshot.read(endless.request)
            assert next(batches)[:1].to_pylist() == [{"id": 1, "seq": 1, "at": snapshot.clock.replace(tzinfo=None)}]
            batches.close()


def test_cancelling_stops_the_query_on_the_server(db, tmp_path):
    source, plan = source_of(db, tmp_path, query=f"SELECT seq FROM {numbers(3)} WHERE sleep(600 + seq) = 0")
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
    source, plan = source_of(db, tmp_path, query=f"SELECT a.seq FROM {endless_rows(db)}")
    with source.open() as snapshot, pytest.raises(RunError, match="HR-303"):
        batches = snapshot.read(plan.request)
        next(batches)
        [(thread,)] = db.execute("SELECT id FROM information_schema.processlist WHERE info LIKE 'SELECT `seq`%'")
        db.execute(f"KILL {thread}")
        sum(map(len, batches))


def test_a_join_sends_its_keys(db, project):
    db.execute(f"CREATE TABLE t (id INT PRIMARY KEY) AS SELECT seq AS id FROM {numbers(50_000)}")
    db.execute(f"CREATE TABLE few (id INT) AS SELECT seq AS id FROM {numbers(3)}")
    project.source("t", "shop")
    project.source("few", "shop")
    project.sink("joined", sql="SELECT t.id FROM t JOIN few USING (id)")
    assert [scan.rows_read for scan in project.load().run().scans] == [3, 3]
    assert sorted(project.output("joined")["id"].to_pylist()) == [1, 2, 3]


def test_an_incremental_run_reads_from_its_mark(db, project):
    at = "TIMESTAMP '2025-01-01 00:00:00' + INTERVAL seq DAY"
    db.execute(f"CREATE TABLE t AS SELECT seq AS id, {at} AS at FROM {numbers(9)}")
    project.source("t", "shop", watermark_columns=["at"])
    project.sink("stored", "t")
    project.load().run()
    db.execute("INSERT INTO t VALUES (10, '2025-01-10'), (11, '2025-01-11')")
    assert project.load().run().scans[0].rows_read == 3
    assert sorted(project.output("stored")["id"].to_pylist()) == list(range(1, 12))


def test_an_estimate_where_one_index_narrows_another(db, project, tmp_path):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, note TEXT, KEY (a), KEY (b))")
    db.execute(f"INSERT INTO t SELECT seq, seq MOD 20, seq MOD 997, '' FROM {numbers(20_000)}")
    db.execute("ANALYZE TABLE t")
    source, _ = source_of(db, tmp_path, table="t")
    plan = source.plan(ScanRequest(("id", "note"), native_filter="a = 1 AND b < 10"))
    assert db.server.name or "%" in str(db.execute(f"EXPLAIN {plan.text}"))
    assert 0 < source.estimate(plan) < 20_000
