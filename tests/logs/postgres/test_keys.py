"""The log gives the keys, and the table gives the rows."""

from uuid import UUID

import pytest

from headrace.connectors.database import changed_keys
from tests.mirrors.mirrored import ROWS, counts, rows_read
from tests.mirrors.targets import SINKS

pytestmark = pytest.mark.postgres


@pytest.mark.parametrize("sink", [sink for sink in SINKS if sink not in ("mysql", "file")])
def test_only_the_changed_rows_are_read(logged, sink):
    mirror = logged(sink)
    mirror.create()
    mirror.source(filter="n % 2 = 0 AND s <> 'closed'", columns=["id", "s"])
    answer = "SELECT id, s FROM t WHERE n % 2 = 0 AND s <> 'closed'"
    mirror.run(answer)
    mirror.execute("UPDATE t SET s = 'closed' WHERE id = 20", "UPDATE t SET n = 2 WHERE id = 30")
    mirror.execute("UPDATE t SET id = 41 WHERE id = 40", "DELETE FROM t WHERE id = 60")
    mirror.execute("UPDATE t SET s = 'other' WHERE id = 80")
    with mirror.database.statements() as statements:
        report = mirror.run(answer)
    assert (counts(report), rows_read(report)) == ((2, 1, 3), 3)
    assert not any("hashtextextended" in statement for statement in statements)
    assert mirror.by_log(answer) == 0


KEYS = {
    "bigint": (-(2**63), 2**63 - 1),
    "numeric(12, 3)": ("-0.001", "999999999.999"),
    "text": ("", "ü'\\\"%,\n{}"),
    "char(5)": ("a", " b"),
    "uuid": (str(UUID(int=1)), str(UUID(int=2**127))),
    "boolean": (False, True),
    "date": ("0001-01-01", "2024-02-29"),
    "time": ("00:00:00", "23:59:59.999999"),
    "timestamp": ("1969-12-31 23:59:59.5", "2024-01-01"),
    "timestamptz": ("1880-01-01 00:00+03", "2024-01-01 00:00:00.000001+05:45"),
    "mood": ("sad", "glad"),
    "inet": ("10.0.0.1", "::1/64"),
}


@pytest.mark.parametrize("kind", KEYS)
def test_a_key_of_each_type_is_read_as_the_table_gives_it(mirror, kind):
    mirror.execute("CREATE TYPE mood AS ENUM ('sad', 'glad')")
    mirror.create(f"n int, id {kind} PRIMARY KEY", list(enumerate(KEYS[kind])))
    mirror.sink("SELECT id AS key, n FROM t")
    project = mirror.project.load()
    project.run()
    mirror.execute("UPDATE t SET n = 7 WHERE n = 1", "DELETE FROM t WHERE n = 0")
    report = project.run()
    assert (report.mirrors[0].changes, counts(report), rows_read(report)) == ("log", (0, 1, 1), 1)
    assert mirror.target.read().values(["n"]) == [(7,)]


def test_a_key_that_no_filter_can_hold_is_compared(mirror):
    mirror.create("id date PRIMARY KEY, n int", [("2024-01-01", 1)])
    mirror.source(filter="n = 1", columns=["id", "n"])
    answer = "SELECT id::text, n FROM t WHERE n = 1"
    mirror.run(answer)
    mirror.execute("INSERT INTO t VALUES ('infinity', 2), ('2024-01-02', 1)")
    mirror.by_comparing("no filter can hold", answer)


@pytest.mark.parametrize("changed", ["a = b", "a % 2 = b % 2 AND a > 5"])
def test_a_key_of_several_columns(mirror, changed, monkeypatch):
    monkeypatch.setattr("headrace.run.mirrors.key_filters._MOST_GROUPS", 20)
    mirror.create("n int, b int, a int, PRIMARY KEY (a, b)", [(0, b, a) for a in range(40) for b in range(20)])
    mirror.run()
    mirror.execute(f"UPDATE t SET n = 1 WHERE {changed}")
    read = mirror.by_log()
    assert read == 20 if changed == "a = b" else read < 800


def test_key_columns_that_may_be_null_under_replica_identity_full(mirror):
    mirror.create()
    mirror.execute("ALTER TABLE t REPLICA IDENTITY FULL")
    mirror.sink(key_columns="n")
    mirror.run()
    mirror.execute("UPDATE t SET n = NULL WHERE id = 10", "UPDATE t SET n = 3 WHERE id = 20")
    assert mirror.by_log() == 3
    mirror.execute("DELETE FROM t WHERE n IS NULL")
    assert mirror.by_log() == 0


def test_large_unchanged_values_stay_whole(mirror):
    mirror.execute("CREATE TABLE t (id text PRIMARY KEY, n int, s text)")
    mirror.execute("ALTER TABLE t ALTER id SET STORAGE EXTERNAL, ALTER s SET STORAGE EXTERNAL")
    mirror.insert([("a" * 2500, 0, "x" * 50_000), ("b", 0, "y" * 50_000), ("c", 0, "")])
    mirror.run()
    mirror.execute("UPDATE t SET n = 1 WHERE id <> 'c'")
    mirror.execute("INSERT INTO t VALUES ('d', 0, repeat('z', 50000)); UPDATE t SET n = 2 WHERE id = 'd'")
    assert mirror.by_log() == 3


def test_partitions_and_children_are_one_table(mirror):
    mirror.execute(
        "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (100)",
        "CREATE TABLE high (n int, id int PRIMARY KEY); ALTER TABLE t ATTACH PARTITION high DEFAULT",
        "INSERT INTO t SELECT n, n FROM generate_series(1, 200) n",
    )
    mirror.run()
    mirror.execute("UPDATE t SET id = 500 WHERE id = 5", "DELETE FROM high WHERE id = 150")
    assert mirror.by_log() == 1


def test_when_most_keys_have_changed_the_table_is_compared(loaded):
    loaded.source(filter="n > 0")
    loaded.run()
    loaded.execute("ANALYZE t", "INSERT INTO t SELECT -n, 0, '' FROM generate_series(1, 25000) n")
    loaded.by_comparing("most of its keys have changed", "SELECT * FROM t WHERE n > 0")
    assert loaded.by_log("SELECT * FROM t WHERE n > 0") == 0


def test_too_many_keys_are_compared(loaded, monkeypatch):
    monkeypatch.setattr(changed_keys, "MOST_BYTES", 1000)
    loaded.execute("UPDATE t SET n = 0")
    loaded.by_comparing("too many keys")


def test_a_changed_pipeline_is_compared_once(loaded):
    loaded.source(filter="n > 100")
    loaded.by_comparing("its pipeline or its table", "SELECT * FROM t WHERE n > 100")
    loaded.execute("UPDATE t SET n = 200 WHERE id = 10")
    assert loaded.by_log("SELECT * FROM t WHERE n > 100") == 1


def test_an_emptied_sink_is_filled_again(loaded):
    loaded.target.empty()
    assert rows_read(loaded.run()) == ROWS


def test_a_write_by_the_log_voids_the_checksums_of_its_keys(loaded):
    loaded.execute("UPDATE t SET n = -1 WHERE id = 5000")
    loaded.by_log()
    loaded.database.drop_slots()
    loaded.execute("UPDATE t SET n = 500 WHERE id = 5000")
    report = loaded.run()
    assert counts(report) == (0, 1, 0) and rows_read(report) < ROWS / 3


def test_a_run_with_no_change_counts_no_files(loaded):
    assert [(scan.rows_read, scan.files_read) for scan in loaded.run().scans] == [(0, None)]
