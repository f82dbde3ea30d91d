import csv
import datetime as dt
import gzip
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.contract import Mode, mark_hidden, with_native_type
from headrace.errors import Code
from headrace.filters import Compare
from tests.connectors.filesystem.support import everything, fails, load, put, read, sink, stream

TABLES = [("t", "parquet"), ("t", "csv"), ("t", "tsv"), ("t.parquet", None), ("t.csv", None), ("t.csv.gz", None)]
every_table = pytest.mark.parametrize(("table", "options"), [(name, {"format": kind}) for name, kind in TABLES])

VALUES = {
    "VARCHAR": ["''", "'NULL'", "'NA'", "'007'", "e'a\\r\\nb'", "'\"'", "' x, y;\t'"],
    "BOOLEAN": ["true"],
    "BIGINT": ["-9223372036854775808"],
    "UBIGINT": ["18446744073709551615"],
    "DECIMAL(38,0)": [f"'{'9' * 38}'"],
    "DECIMAL(18,10)": ["0", "-0.00000001"],
    "DECIMAL(4,3)": ["1.234"],
    "FLOAT": ["1.1"],
    "DOUBLE": ["1", "'-0.0'", "0.30000000000000004", "'nan'", "'-inf'", "1e300", "5e-324"],
    "DATE": ["'2024-02-29'", "'infinity'", "'0044-03-15 (BC)'", "'12345-01-01'"],
    "TIME": ["'10:00:00'", "'00:00:00.5'", "'24:00:00'"],
    "TIMESTAMP": ["'2024-01-01 00:00:00'", "'0001-01-01 10:20:30.000001'", "'-infinity'"],
    "TIMESTAMP_MS": ["'2024-01-01 00:00:10.5'"],
    "TIMESTAMP_NS": ["'2024-01-01 00:00:00.000000001'", "'infinity'"],
    "TIMESTAMPTZ": ["'2024-01-01 10:00:00+02'", "'infinity'"],
    "INTERVAL": ["'-1 month 2 days 00:00:03.000004'"],
    "BLOB": ["'\\xFF\\x00a'", "''"],
    "INTEGER[]": ["[1, NULL]", "[]"],
    "STRUCT(a VARCHAR, b DATE)": ["{'a': 'x,\"y', 'b': '2024-01-01'}"],
    "MAP(VARCHAR, DOUBLE)": ["MAP {'k': 0.1}"],
}


@pytest.fixture(scope="module")
def database():
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'UTC'")
    return connection


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_every_type_is_written_exactly(tmp_path, database, kind, file_format):
    rows = ", ".join(f"(CAST({value} AS {kind}))" for value in [*VALUES[kind], "NULL"])
    original = database.sql(f"SELECT v FROM (VALUES {rows}) t(v)").to_arrow_table()
    expected = database.from_arrow(original).select("CAST(v AS VARCHAR)").fetchall()
    load(tmp_path, "t", original, options={"format": file_format})

    is_nested = pa.types.is_nested(original["v"].type)
    is_text = kind == "INTERVAL" or (file_format == "csv" and (is_nested or kind == "BLOB"))
    again = f"CAST(CAST({'CAST(v AS JSON)' if is_text and is_nested else 'v'} AS {kind}) AS VARCHAR)"
    ours = database.from_arrow(read(tmp_path, "t").table)
    assert ours.types == (["VARCHAR"] if is_text else database.from_arrow(original).types)
    assert ours.select(again).fetchall() == expected
    if file_format == "csv":
        files = database.read_csv(f"{tmp_path}/t/*.csv", all_varchar=True, allow_quoted_nulls=False, sep=",")
    else:
        files = database.read_parquet(f"{tmp_path}/t/**/*.parquet")
    assert files.select(again).fetchall() == expected


def test_what_a_csv_file_looks_like(tmp_path):
    load(tmp_path, "t.csv", {"a b": ["", None, "x,y"], "n": [1.0, None, 0.5], "at": [dt.datetime(2024, 1, 2)] * 3})
    lines = ["a b,n,at", '"",1.0,2024-01-02 00:00:00', ",,2024-01-02 00:00:00", '"x,y",0.5,2024-01-02 00:00:00']
    assert (tmp_path / "t.csv").read_text().splitlines() == lines
    load(tmp_path, "one.csv", {"tags": ["a;b", "c;d"]})
    assert read(tmp_path, "one.csv").columns == {"tags": ["a;b", "c;d"]}
    load(tmp_path, "t.tsv.gz", {"a": [1], "b": ["x,y"]})
    assert gzip.decompress((tmp_path / "t.tsv.gz").read_bytes()) == b"a\tb\n1\tx,y\n"


@every_table
def test_append_and_replace(tmp_path, table, options):
    assert load(tmp_path, table, {"id": [1, 2], "a": ["x", ""]}, options=options) == 2
    assert load(tmp_path, table, {"b": [True], "ID": pa.array([3], pa.int8())}, options=options) == 1
    assert read(tmp_path, table).columns == {"id": [1, 2, 3], "a": ["x", "", None], "b": [None, None, True]}
    assert load(tmp_path, table, {"c": [0.5]}, Mode.REPLACE, options=options) == 1
    assert read(tmp_path, table).columns == {"c": [0.5]}
    assert sum(map(bool, everything(tmp_path).values())) == (2 if table == "t" else 1)


@every_table
def test_no_rows(tmp_path, table, options):
    nothing = {"id": pa.array([], pa.int64())}

    def data_files():
        return {name: content for name, content in everything(tmp_path).items() if "_headrace" not in name}

    def stored():
        found = sink(tmp_path, table, options=options).checkpoint()
        return found.exists, found.has_rows

    assert (stored(), everything(tmp_path)) == ((False, False), {})
    assert load(tmp_path, table, nothing, options=options) == 0
    assert (read(tmp_path, table).columns, stored()) == ({"id": []}, (True, False))
    load(tmp_path, table, {"id": [1]}, options=options)
    before = data_files()
    load(tmp_path, table, nothing, options=options)
    assert (data_files(), stored()) == (before, (True, True))
    load(tmp_path, table, nothing, Mode.REPLACE, options=options)
    assert (read(tmp_path, table).columns, stored()) == ({"id": []}, (True, False))


@every_table
def test_several_tokens(tmp_path, table, options):
    with sink(tmp_path, table, options=options) as target:
        tokens = [target.stage(stream({"id": [number]})) for number in (1, 2)]
        with fails(Code.NO_TABLE):
            read(tmp_path, table)
        assert not list(tmp_path.rglob("*.parquet")) + list(tmp_path.rglob("*.csv"))
        assert target.commit(tokens, None) == 2
    assert read(tmp_path, table).columns == {"id": [1, 2]}


@every_table
@pytest.mark.parametrize("is_new", [True, False])
def test_a_failed_load_leaves_nothing_behind(tmp_path, table, options, is_new):
    def batches():
        yield pa.record_batch({"id": range(300_000)})
        raise OSError("the source broke")

    if not is_new:
        load(tmp_path, f"a/b/{table}", {"id": [1]}, options=options)
    before = everything(tmp_path)
    with sink(tmp_path, f"a/b/{table}", Mode.REPLACE, options=options) as target, pytest.raises(OSError, match="broke"):
        target.stage(pa.RecordBatchReader.from_batches(pa.schema([("id", pa.int64())]), batches()))
    assert everything(tmp_path) == before


@pytest.mark.parametrize(("table", "options"), [("t", {}), ("t", {"format": "csv"}), ("t.parquet", {})])
def test_a_value_that_the_column_cannot_hold(tmp_path, table, options):
    load(tmp_path, table, {"n": [1]}, options=options)
    load(tmp_path, table, {"n": [2.0]}, options=options)
    before = everything(tmp_path)
    with fails(Code.LOSSY_WRITE, "'n'"):
        load(tmp_path, table, {"n": ["two"]}, options=options)
    assert everything(tmp_path) == before
    assert read(tmp_path, table).table["n"].combine_chunks() == pa.array([1, 2])


def test_field_metadata_stays_out_of_files(tmp_path):
    field = mark_hidden(with_native_type(pa.field("id", pa.string(), nullable=False), "postgres", "uuid"))
    load(tmp_path, "t.parquet", pa.table([["a"]], schema=pa.schema([field], {"note": "x"})))
    assert pq.read_schema(tmp_path / "t.parquet").equals(pa.schema([("id", pa.string())]), check_metadata=True)


def test_appending_to_what_another_program_wrote(tmp_path):
    pq.write_table(pa.table({"n": pa.array([1], pa.int32())}), put(tmp_path, "p/old.parquet", ""))
    load(tmp_path, "p", {"n": [2]})
    assert read(tmp_path, "p").table["n"].combine_chunks() == pa.array([1, 2], pa.int32())
    put(tmp_path, "c/old.csv", "n;x\n1,5;a\n")
    load(tmp_path, "c", {"n": [2.25]}, options={"format": "csv"})
    assert read(tmp_path, "c").columns == {"n": [1.5, 2.25], "x": ["a", None]}
    with fails(Code.WRITE_FAILED, "another format"):
        load(tmp_path, "c", {"n": [3]})


def test_appending_keeps_a_csv_files_values_as_they_are(tmp_path):
    path = put(tmp_path, "t.csv", "n;day\n1,50;01/02/2024\n")
    path.chmod(0o600)
    with fails(Code.WRITE_FAILED, "delimiter"):
        load(tmp_path, "t.csv", {"n": [2]})
    load(tmp_path, "t.csv", {"n": [2]}, options={"delimiter": ";"})
    assert list(csv.reader(path.open(), delimiter=";")) == [["n", "day"], ["1,50", "01/02/2024"], ["2", ""]]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_folders_files_are_read_as_they_were_written(tmp_path):
    rows = {"1": ["7", None, "NA"], " b; c": [Decimal("1.234"), None, None]}
    load(tmp_path, "t", rows, options={"format": "csv", "delimiter": ";"})
    load(tmp_path, "t", {"1": ["8"]}, options={"format": "csv"})
    result = read(tmp_path, "t", options={"decimal": ",", "null_values": "NA"})
    assert result.columns == {"1": ["7", None, "NA", "8"], " b; c": [Decimal("1.234"), None, None, None]}


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
@pytest.mark.parametrize(
    "keys",
    [
        pa.array(["../x", "a/b", "", None, "01234", "..", "NULL", "__HIVE_DEFAULT_PARTITION__", "a=b", "é %41", "_x"]),
        pa.array(["1", "2"]),
        pa.array([9, 10, None], pa.int16()),
        pa.array([True, False]),
        pa.array([Decimal("1.234"), Decimal("-0.500")]),
        pa.array([0.5, -1e300]),
        pa.array([0, 1], pa.date32()),
        pa.array([0, 1], pa.timestamp("us", "UTC")),
        pa.array([None], pa.date32()),
    ],
    ids=lambda keys: str(keys.type),
)
def test_partition_values_read_back_equal(tmp_path, keys, file_format):
    rows = pa.table({"_k/ey": keys, "id": range(len(keys))})
    load(tmp_path, "t", rows, partition_by=("_k/ey",), options={"format": file_format})
    assert {path.parent.parent for path in tmp_path.rglob(f"*.{file_format}")} == {tmp_path / "t"}
    assert read(tmp_path, "t").table.sort_by("id") == rows
    if keys[0].is_valid:
        result = read(tmp_path, "t", Compare("_k/ey", "=", keys[0]), columns=["id"])
        assert (result.columns, result.meter.files_read) == ({"id": [0]}, 1)


def test_many_partitions_as_duckdb_sees_them(tmp_path, database):
    rows = pa.table({"a": [n % 100 for n in range(1000)], "b": ["x", None] * 500, "id": range(1000)})
    load(tmp_path, "t", rows[:0], partition_by=("a", "b"))
    load(tmp_path, "t", rows, partition_by=("a", "b"))
    files = database.read_parquet(f"{tmp_path}/t/**/*.parquet", hive_partitioning=True)
    assert files.select("a, b, id").order("id").to_arrow_table().to_pydict() == rows.to_pydict()
    with fails(Code.WRITE_FAILED, "partitioned by a, b"):
        load(tmp_path, "t", rows)
    load(tmp_path, "t", rows, Mode.REPLACE)
    assert not list(tmp_path.glob("t/a=*"))


def test_a_partition_name_that_is_too_long_is_undone(tmp_path):
    with fails(Code.WRITE_FAILED):
        load(tmp_path, "t", {"k": ["a", "x" * 300], "id": [1, 2]}, partition_by=("k",))
    assert everything(tmp_path) == {}


def test_replace_deletes_only_the_tables_data_files(tmp_path):
    for name in ("README.md", "notes.csv", ".hidden.parquet", "old.parquet", "k=1/old.parquet"):
        put(tmp_path, f"t/{name}", "x")
    load(tmp_path, "t", {"id": [1]}, Mode.REPLACE)
    left = {path.name for path in (tmp_path / "t").iterdir() if not path.name.startswith("part-")}
    assert left == {"README.md", "notes.csv", ".hidden.parquet", "_headrace"}
    assert read(tmp_path, "t").columns == {"id": [1]}


@pytest.mark.parametrize("inner", ["orders", "k=1"])
def test_replace_leaves_a_table_inside_the_folder(tmp_path, inner):
    load(tmp_path, f"sales/{inner}", {"id": [1]})
    before = everything(tmp_path)
    with fails(Code.WRITE_FAILED, "not its partitions"):
        load(tmp_path, "sales", {"id": [2]}, Mode.REPLACE)
    assert everything(tmp_path) == before


@pytest.mark.parametrize("table", [None, "", ".", "..", "../t", "a/../..", "/t", "t/*", "t/_headrace", "a\0"])
def test_names_that_are_no_table(tmp_path, table):
    with fails(Code.BAD_SETTING):
        sink(tmp_path, table, Mode.REPLACE)


@pytest.mark.parametrize(
    ("table", "write"),
    [
        ("t", {"mode": Mode.MERGE}),
        ("t", {"mode": Mode.TRUNCATE_INSERT}),
        ("t.csv", {"incremental": True}),
        ("t.parquet", {"partition_by": ("k",)}),
        ("t.xlsx", {}),
        ("t.parquet.gz", {}),
    ],
)
def test_what_is_not_supported(tmp_path, table, write):
    with fails(Code.UNSUPPORTED):
        sink(tmp_path, table, **write)
