import subprocess
import sys
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import SortKey
from headrace.errors import Code
from headrace.filters import Compare
from tests.connectors.database.stores import FileStore, checkpoint, column, fails, scan


@pytest.fixture
def store(tmp_path) -> FileStore:
    return FileStore("duckdb", tmp_path)


def test_enums_uuids_and_json_are_compared_as_the_text_read(store):
    store.sql(
        "CREATE TABLE t (level ENUM ('low', 'high'), id UUID, doc JSON)",
        "INSERT INTO t VALUES ('low', uuid(), '[]'), ('high', uuid(), '{}')",
    )
    for name in ("level", "id", "doc"):
        assert column(store.source(), "level", Compare(name, "=", pa.scalar("none"))) == []
    assert column(store.source(), "level", Compare("level", "<", pa.scalar("low"))) == ["high"]
    assert column(store.source(), "level", order=(SortKey("level"),), limit=1) == ["high"]
    with fails(Code.LOSSY_WRITE):
        store.write({"level": ["none"]})


def test_a_hugeint_keeps_every_digit_or_is_an_error(store):
    store.sql("CREATE TABLE t (v HUGEINT)", f"INSERT INTO t VALUES ({10**37 + 1})")
    assert column(store.source(), "v") == [Decimal(10**37 + 1)]
    store.sql(f"INSERT INTO t VALUES ({10**38 + 1})")
    with fails(Code.BAD_VALUE, "VARCHAR"):
        scan(store.source())
    assert column(store.source(types={"v": "VARCHAR"}), "v") == [str(10**37 + 1), str(10**38 + 1)]


def test_nested_and_native_types_survive_a_copy(store):
    store.sql(
        "CREATE TABLE t AS SELECT uuid() AS id, '[1]'::JSON AS doc, [[1], []] AS lists, "
        "{'at': [now()], 'x': 'nan'::DOUBLE} AS struct, MAP {'k': 1.5} AS map"
    )
    rows, _ = scan(store.source())
    store.write(rows, table="copy")
    assert store.write(rows, "merge", table="copy", keys=("id",)) == 0
    assert store.sql("DESCRIBE copy") == store.sql("DESCRIBE t")
    assert store.sql("SELECT count(*) FROM (FROM t INTERSECT FROM copy)") == [(1,)]


def test_a_checkpoint_keeps_the_tables_comment(store):
    store.sql("CREATE TABLE t (id BIGINT)", "COMMENT ON TABLE t IS 'Orders.'")
    store.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    store.write({"id": [2]}, checkpoint=checkpoint("v1", "v2"))
    assert store.sql("SELECT comment FROM duckdb_tables() WHERE table_name = 't'") == [
        ("Orders. [loaded by Headrace]",)
    ]


def test_a_file_that_another_process_is_writing_is_reported(store):
    script = f"import duckdb; held = duckdb.connect({str(store.path)!r}); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with fails(Code.UNREACHABLE, "locked", "lock_timeout"):
            store.source(lock_timeout=0).schema()
        writer.stdin.write(b"\n")
        writer.stdin.flush()
        assert store.write({"id": [1]}) == 1


def test_a_first_load_of_many_rows_gets_no_key_and_arrives_in_whole_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.connectors.duckdb.sink._MOST_KEYED_ROWS", 200_000)
    store = FileStore("duckdb", tmp_path)
    with store.sink("replace", primary_key=("k",)) as sink:
        sink.commit([sink.stage(pa.table({"k": pa.arange(0, 250_000)}).to_reader(100_000))], None)
    assert store.sql("SELECT count(DISTINCT k), count(*) FROM t") == [(250_000, 250_000)]
    assert store.sql("FROM duckdb_constraints()") == []
