"""Files that DuckDB reads and writes itself give what a stream of them gives."""

import datetime as dt
import json
import os
import resource
import signal
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
from headrace.errors import Code
from tests.connectors.filesystem.support import put
from tests.support.projects import ProjectFiles

NUMBERS = pa.table({"n": range(1000), "text": [f"k{number:04}" for number in range(1000)]})


def save(root, name, rows, **options):
    path = put(root, f"in/{name}", "")
    pq.write_table(pa.table(rows), path, **options)
    return path


def outcome(root, name, *, then="SELECT * FROM t", sink=None, **source):
    """Run a copy of the table `t`. Returns its rows, with their types, and its report; or its errors."""
    project = ProjectFiles(root / name, files={"type": "filesystem", "path": str(root / "in")})
    project.source("t", "files", **source)
    project.sink("copy", sql=then, **sink or {})
    try:
        report = project.load().run()
    except headrace.HeadraceError as error:
        return [(found.code, found.message, found.hint, found.file) for found in error.diagnostics]
    files = sorted((project.root / "out").rglob("*.parquet"))
    rows = pa.concat_tables(pq.ParquetFile(path).read() for path in files)
    # As text, a NaN equals itself, and -0.0 is not 0.0.
    values = [
        repr(column.cast(pa.string()).to_pylist() if pa.types.is_temporal(column.type) else column.to_pylist())
        for column in rows
    ]
    scans = [replace(scan, seconds=0) for scan in report.scans]
    return (
        rows.schema.remove_metadata(),
        values,
        scans,
        [replace(sink, seconds=0) for sink in report.sinks],
        report.diagnostics,
    )


@pytest.fixture
def both_ways(tmp_path, request):
    """Run a copy as a stream, and then with the engine opening files. Returns the outcome, and what the engine did."""

    def run(**options):
        streamed = outcome(tmp_path, "streamed", **options)
        uses = request.getfixturevalue("engine_files")
        assert outcome(tmp_path, "direct", **options) == streamed
        return streamed, sorted(uses)

    return run


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zstd", "data_page_version": "2.0", "write_page_index": True, "store_schema": False},
        {"compression": "gzip", "store_decimal_as_integer": True, "write_statistics": False},
        {"use_dictionary": False, "column_encoding": {"small": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY"}},
    ],
)
def test_every_plain_type_in_each_style(tmp_path, both_ways, options):
    columns = {
        "small": pa.array([-128, 127, None], pa.int8()),
        "huge": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "single": pa.array([-0.0, 0.0, float("nan")], pa.float32()),
        "double": [0.0, -0.0, float("-inf")],
        "money": pa.array([Decimal("-0.01"), Decimal("9" * 36), None], pa.decimal128(38, 2)),
        "cents": pa.array([Decimal("-0.01"), Decimal(99), None], pa.decimal128(4, 2)),
        "text": pa.array(["", "a\0😀", None], pa.large_string()),
        "choice": pa.array(["a", "a", None]).dictionary_encode(),
        "bytes": [b"\xff", b"", None],
        "day": pa.array([dt.date(1, 1, 1), dt.date(9999, 12, 31), None]),
        "time": pa.array([0, 86_399_999_999, None], pa.time64("us")),
        "fine": pa.array([-1, 1, None], pa.timestamp("ns")),
        "zoned": pa.array([-1, 1, None], pa.timestamp("us", "Asia/Tokyo")),
        "flag": [True, False, None],
    }
    save(tmp_path, "t.parquet", pa.concat_tables([pa.table(columns)] * 50), **options)
    assert both_ways()[1] == ["read", "write"]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (pa.array([1], pa.timestamp("ms")), {}),
        (pa.array([1], pa.timestamp("ms", "UTC")), {}),
        (pa.array([1], pa.timestamp("ns")), {"use_deprecated_int96_timestamps": True}),
        (pa.array([5000], pa.duration("us")), {}),
        (pa.array([bytes(16)], pa.uuid()), {}),
        (pa.array(["{}"], pa.json_()), {}),
        (pa.array([10**50 + 1], pa.decimal256(60, 0)), {}),
        (pa.array([1.5], pa.float32()).cast(pa.float16()), {}),
        (pa.nulls(1), {}),
        (pa.array([[1]]), {}),
        (pa.array([1]), {"compression": "lz4"}),
        (pa.array([1]), {"write_page_checksum": True}),
    ],
    ids=lambda case: str(getattr(case, "type", case)),
)
def test_other_columns_are_streamed(tmp_path, both_ways, values, options):
    save(tmp_path, "t.parquet", {"v": values}, **options)
    assert both_ways()[1] == []


def test_an_extension_type_is_streamed(tmp_path, both_ways):
    save(tmp_path, "t.parquet", {"v": pa.array([1], pa.int8()).cast(pa.bool8())})
    assert both_ways(then="SELECT typeof(v) AS kind, v FROM t")[0][1] == ["['BOOLEAN']", "[True]"]


def test_a_timestamp_from_an_old_writer_keeps_its_zone(tmp_path, both_ways):
    path = save(tmp_path, "t.parquet", {"v": pa.array([1], pa.timestamp("us", "UTC"))}, store_schema=False)
    whole, logical_type = path.read_bytes(), bytes.fromhex("4c8c111c2c00000000")
    assert whole.count(logical_type) == 1
    footer_size = int.from_bytes(whole[-8:-4], "little") - len(logical_type)
    path.write_bytes(whole[:-8].replace(logical_type, b"") + footer_size.to_bytes(4, "little") + b"PAR1")
    assert both_ways()[0][0].types == [pa.timestamp("us", "UTC")]


def test_the_shapes_of_geoparquet_stay_bytes(tmp_path, both_ways):
    point = bytes.fromhex("0101000000000000000000f03f0000000000000040")
    geo = {"version": "1.0.0", "primary_column": "v", "columns": {"v": {"encoding": "WKB", "geometry_types": []}}}
    pq.write_table(pa.table({"v": [point]}, metadata={"geo": json.dumps(geo)}), put(tmp_path, "in/t.parquet", ""))
    (_, values, *_), uses = both_ways()
    assert (values, uses) == ([repr([point])], ["read", "write"])


def test_json_is_written_as_text(tmp_path, both_ways):
    save(tmp_path, "t.parquet", NUMBERS[:2])
    sql = "SELECT to_json(text) AS a, union_value(k := n) AS b, CAST(text AS VARIANT) AS c FROM t"
    (schema, *_), uses = both_ways(then=sql)
    assert (schema.types, uses) == ([pa.string()] * 3, ["read", "write"])


def test_large_row_groups_are_streamed(tmp_path, engine_files):
    save(tmp_path, "t.parquet", {f"c{number}": pa.nulls(1_000_000, pa.string()) for number in range(5)})
    counts = ", ".join(f"count(c{number}) AS c{number}" for number in range(5))
    assert outcome(tmp_path, "direct", then=f"SELECT {counts} FROM t")[1] == ["[0]"] * 5
    assert engine_files == ["write"]


def test_a_column_that_is_not_read_may_have_any_type(tmp_path, both_ways):
    odd = {"v": pa.array([10**50], pa.decimal256(60, 0)), "w": pa.nulls(1), "x": pa.array([[{"a": 1}]])}
    save(tmp_path, "t.parquet", {**odd, "n": [1]})
    assert both_ways(columns=["n"])[1] == ["read", "write"]


@pytest.mark.parametrize("name", ["t/a[1].parquet", "t/*.parquet", "t/a\\b.parquet"])
def test_a_path_is_never_a_pattern(tmp_path, both_ways, name):
    save(tmp_path, name, {"n": [1]})
    save(tmp_path, "t/a1.parquet", {"n": [2]})
    assert both_ways(then="SELECT n FROM t ORDER BY n")[0][1] == ["[1, 2]"]


@pytest.mark.parametrize("names", [["file_row_number", "n"], ["x", "X"], ["", "n"], ["filename", 'a"b.c']])
def test_awkward_names(tmp_path, both_ways, names):
    save(tmp_path, "t.parquet", pa.table([[7], [8]], names))
    assert both_ways()[0][1] == ["[7]", "[8]"]


def test_partitions_missing_columns_and_skipped_row_groups(tmp_path, both_ways):
    save(tmp_path, "t/day=2025-01-01/who=O'Brien/a.parquet", NUMBERS, row_group_size=100)
    save(tmp_path, "t/day=2025-01-02/who=__HIVE_DEFAULT_PARTITION__/b.parquet", NUMBERS[:5].select(["text", "n"]))
    save(tmp_path, "t/day=2025-01-03/who=c/c.parquet", NUMBERS[5:9])
    save(tmp_path, "t/day=2025-01-04/who=d/d.parquet", NUMBERS[:2].select(["n"]))
    save(tmp_path, "t/day=2025-01-05/who=e/e.parquet", NUMBERS[500:510])
    (_, values, [scan], *_), uses = both_ways(sql="SELECT *, __file_name FROM __self WHERE n < 7 OR n IN (250, 999)")
    assert (values[0], uses) == (repr([*range(7), 250, 999, *range(7), 0, 1]), ["read", "write"])
    assert (scan.rows_read, scan.files_read, scan.files_skipped) == (18, 4, 1)


def test_a_column_whose_type_differs_between_files_is_streamed(tmp_path, both_ways):
    save(tmp_path, "t/1.parquet", {"v": [1]})
    save(tmp_path, "t/2.parquet", {"v": [0.5]})
    (_, values, *_), uses = both_ways(then="SELECT v + 1 AS v FROM t")
    assert (values, uses) == (["[2.0, 1.5]"], ["write"])


def test_duckdb_trusts_no_statistics(tmp_path, both_ways):
    save(tmp_path, "t.parquet", {"id": [1, 2], "x": [1.0, float("nan")]})
    (_, values, *_), uses = both_ways(then="SELECT id FROM t WHERE x > 5")
    assert (values, uses) == (["[2]"], ["read", "write"])


def test_later_sql_sees_no_row_that_the_source_drops(tmp_path, both_ways):
    save(tmp_path, "t.parquet", {"kind": ["number", "word"], "other": [1, 2], "v": ["7", "seven"]})
    sql = "SELECT v FROM t WHERE CAST(v AS INTEGER) > 0"
    assert both_ways(filter="kind = 'number' OR other = 1", then=sql)[0][1] == ["['7']"]


def test_rows_keep_their_order_across_many_row_groups(tmp_path, both_ways):
    save(tmp_path, "t.parquet", {"n": pa.arange(0, 400_000)}, row_group_size=30_000)
    (_, values, *_), uses = both_ways(then="SELECT n FROM t WHERE n % 2 = 1")
    assert (values, uses) == ([repr(list(range(1, 400_000, 2)))], ["read", "write"])


@pytest.mark.parametrize(
    ("sink", "uses"),
    [
        ({"table": "copy.parquet"}, ["read", "write"]),
        ({"write_strategy": "replace"}, ["read", "write"]),
        ({"write_strategy": {"mode": "append", "partition_by": ["odd"]}}, ["read"]),
    ],
)
def test_sinks(tmp_path, both_ways, sink, uses):
    save(tmp_path, "t.parquet", NUMBERS)
    assert both_ways(then="SELECT *, n % 2 AS odd FROM t", sink=sink)[1] == uses


def test_no_row_leaves_a_table_with_its_columns(tmp_path, both_ways):
    save(tmp_path, "t.parquet", NUMBERS)
    (schema, values, *_), uses = both_ways(then="SELECT * FROM t WHERE n % 7 = 8")
    assert (schema, values, uses) == (NUMBERS.schema, ["[]", "[]"], ["read", "write"])


def test_a_limit_stops_a_stream(tmp_path, both_ways):
    save(tmp_path, "t.parquet", NUMBERS)
    assert both_ways(then="SELECT * FROM t WHERE n % 7 = 1 LIMIT 2")[1] == []


@pytest.mark.parametrize("damage", ["zeros", "not UTF-8", "checksum"])
def test_a_damaged_file_names_itself(tmp_path, both_ways, damage):
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": damage == "checksum"}
    path = save(tmp_path, "t.parquet", NUMBERS, **options)
    whole = path.read_bytes()
    other = whole.replace(b"k0500", b"k050\xff" if damage == "not UTF-8" else b"k0501")
    path.write_bytes(whole[:4] + bytes(2000) + whole[2004:] if damage == "zeros" else other)
    [(code, message, _, file)], _ = both_ways(then="SELECT n + 1 AS n, text FROM t")
    assert (code, message.split()[0], file) == (Code.BAD_FILE, "t.parquet", "sources/t.yaml")


@pytest.mark.parametrize("sql", ["CAST(text AS INTEGER)", "error('no ' || text)"])
def test_a_query_that_fails(tmp_path, both_ways, sql):
    save(tmp_path, "t.parquet", NUMBERS)
    [(code, *_)], _ = both_ways(then=f"SELECT CAST({sql} AS VARCHAR) AS v FROM t")
    assert code == Code.QUERY_FAILED
    assert not (tmp_path / "direct/out").exists()


def test_a_file_that_changes_during_the_read_is_an_error(tmp_path, engine_files, monkeypatch):
    path = save(tmp_path, "t.parquet", NUMBERS)
    monkeypatch.setattr("headrace.engines.duckdb.engine.DuckDBEngine.track_progress", lambda _: os.utime(path, (1, 1)))
    [(code, message, *_)] = outcome(tmp_path, "direct")
    assert (code, message) == (Code.READ_FAILED, "t.parquet was changed or removed during the run.")


def test_sql_still_opens_no_file(tmp_path, both_ways):
    path = save(tmp_path, "t.parquet", NUMBERS)
    [(_, message, *_)], _ = both_ways(then=f"SELECT * FROM t, read_parquet('{path}')")
    assert "SQL cannot open files" in message


def test_a_full_disk(tmp_path):
    def limit_file_sizes():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    duckdb.execute(f"COPY (SELECT hash(n) AS v FROM range(2500000) t(n)) TO '{tmp_path}/t.parquet'")
    command = [sys.executable, "-m", "headrace", "copy", "t.parquet", "out.parquet"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=limit_file_sizes)
    assert (done.returncode, "there is no room left for it on the disk" in done.stderr) == (1, True), done.stderr
    assert not list(tmp_path.rglob("*.staged"))
