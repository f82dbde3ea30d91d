import datetime as dt
import os

import pyarrow as pa
import pytest

from headrace.connectors.filesystem import FilesystemConnector
from headrace.contract import ScanRequest, TableRef, Window, is_hidden
from headrace.errors import Code
from headrace.filters import Compare, IsNull, Like, Or
from tests.connectors.filesystem.support import fails, put, read, scan, sink, source


@pytest.fixture
def lake(tmp_path):
    for number, name in enumerate(["t/a.csv", "t/deep/er/b.CSV", "one.csv", "odd [1].csv", "t/deep/c.csv"], 1):
        put(tmp_path, name, f"n\n{number}\n")
    for name in ["_SUCCESS", ".a.csv.crc", "~$book.csv", "_temporary/x.csv", ".cache/x.csv"]:
        put(tmp_path, f"t/{name}", "n\n99\n")
    put(tmp_path, "t/empty.csv", "")
    put(tmp_path, "t/header.csv", "n\n")
    return tmp_path


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("t", [1, 5, 2]),
        ("t/", [1, 5, 2]),
        ("one", [3]),
        ("one.csv", [3]),
        ("odd [1].csv", [4]),
        ("t/*.csv", [1]),
        ("t/*/*.csv", [5]),
        ("t/**/*.csv", [1, 5]),
        ("t/**", [1, 5, 2]),
        ("o*.csv", [4, 3]),
    ],
)
def test_what_a_name_stands_for(lake, table, rows):
    assert read(lake, table).columns == {"n": rows}


def test_a_namespace_is_a_folder_and_makes_the_name_literal(lake):
    connector = FilesystemConnector({"path": str(lake)}, lake / "elsewhere")
    assert scan(connector.source(TableRef("deep", "t"))).columns == {"n": [5, 2]}
    with fails(Code.NO_TABLE):
        connector.source(TableRef("*.csv", "t")).schema()


@pytest.mark.parametrize("table", [None, "one", "one.csv"])
def test_the_catalog_may_be_one_file(lake, table):
    assert scan(FilesystemConnector({"path": "one.csv"}, lake).source(TableRef(table))).columns == {"n": [3]}


def test_a_source_and_a_sink_agree_on_the_location(lake):
    assert source(lake, "t/").location == sink(lake, "t").location != sink(lake, "one.csv").location


def test_no_table(lake):
    put(lake, "bare/_SUCCESS", "")
    for table, hint in [("onee.csv", "Did you mean 'one.csv'"), ("bare", "Put data files"), ("x*/*.csv", "")]:
        with fails(Code.NO_TABLE, hint):
            read(lake, table)


def test_several_formats_are_not_guessed_at(lake):
    put(lake, "t/x.parquet", "PAR1")
    with fails(Code.AMBIGUOUS, "several formats"):
        read(lake, "t")
    result = read(lake, "t", options={"format": "csv"})
    assert result.columns == {"n": [1, 5, 2]}
    assert "t/x.parquet" in result.warnings


def test_format_names_what_the_extension_does_not(tmp_path):
    put(tmp_path, "t/000000_0", "n\n1\n")
    with fails(Code.AMBIGUOUS, "`format`"):
        read(tmp_path, "t/000000_0")
    assert read(tmp_path, "t", options={"format": "csv"}).columns == {"n": [1]}


def test_a_link_to_a_folder_above(lake):
    (lake / "t/deep/up").symlink_to(lake / "t")
    with fails(Code.READ_FAILED, "links to a folder above"):
        read(lake, "t")


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"delimeter": ";"}, Code.UNKNOWN_KEY),
        ({"delimiter": ";;"}, Code.BAD_SETTING),
        ({"delimiter": ";", "separator": ","}, Code.BAD_SETTING),
        ({"encoding": "klingon"}, Code.BAD_SETTING),
        ({"encoding": "base64"}, Code.BAD_SETTING),
        ({"date_format": "dd/mm/yyyy"}, Code.BAD_SETTING),
        ({"types": {"n": "INT); SELECT (1"}}, Code.BAD_SETTING),
        ({"types": {"n": "INT[]"}}, Code.BAD_SETTING),
        ({"skip": -1}, Code.BAD_SETTING),
    ],
)
def test_bad_options(tmp_path, options, code):
    with fails(code):
        source(tmp_path, "t", **options)


def test_a_sources_options_go_over_its_catalogs(tmp_path):
    put(tmp_path, "t.csv", "a|b\n1|-\n")
    connector = FilesystemConnector({"path": ".", "delimiter": ";", "null_values": "-", "header": "false"}, tmp_path)
    opened = connector.source(TableRef("t", options={"separator": "|", "header": True}))
    assert scan(opened).columns == {"a": [1], "b": [None]}


def test_a_query_is_refused(tmp_path):
    with fails(Code.UNSUPPORTED):
        FilesystemConnector({"path": "."}, tmp_path).source(TableRef(query="SELECT 1"))


def test_file_columns_are_hidden_and_skip_files(lake):
    os.utime(lake / "t/a.csv", ns=(0, 4_000_000_000_000_001_000))
    assert [field.name for field in source(lake, "t").schema() if not is_hidden(field)] == ["n"]
    late = Compare("__file_modification_time", ">", pa.scalar(4 * 10**15, pa.timestamp("us", "UTC")))
    result = read(lake, "t", window=Window(late), columns=["__file_name", "__file_path", "__file_modification_time"])
    assert list(result.columns.values()) == [
        ["a.csv"],
        [str(lake / "t/a.csv")],
        [dt.datetime(2096, 10, 2, 7, 6, 40, 1, dt.UTC)],
    ]
    assert (result.meter.files_read, result.meter.files_skipped) == (1, 3)
    assert read(lake, "t", Like("__file_name", "%.CSV")).text == "1 of 4 files: t/deep/er/b.CSV"


@pytest.fixture
def hive(tmp_path):
    put(tmp_path, "t/month=9/zip=01234/city=S%C3%A3o%20Paulo/day=2025-01-01/x.csv", "n\n1\n")
    put(tmp_path, "t/month=10/zip=50667/city=__HIVE_DEFAULT_PARTITION__/day=2025-01-02/x.csv", "n\n2\n")
    return tmp_path


def test_partition_values(hive):
    assert read(hive, "t").columns == {
        "n": [2, 1],
        "month": [10, 9],
        "zip": ["50667", "01234"],
        "city": [None, "São Paulo"],
        "day": [dt.date(2025, 1, 2), dt.date(2025, 1, 1)],
    }
    assert read(hive, "t", options={"hive_partitioning": False}).columns == {"n": [2, 1]}
    assert read(hive, "t", options={"types": {"month": "VARCHAR"}}).columns["month"] == ["10", "9"]


@pytest.mark.parametrize(
    ("tree", "rows", "files"),
    [
        (Compare("month", ">", pa.scalar(9)), [2], 1),
        (Compare("zip", "=", pa.scalar("50667")), [2], 1),
        (IsNull("city"), [2], 1),
        (Compare("city", "<>", pa.scalar("x")), [1], 1),
        (Or((Compare("month", "=", pa.scalar(9)), Compare("n", "=", pa.scalar(0)))), [1], 2),
        (Compare("month", ">", pa.scalar(10)), [], 0),
    ],
)
def test_partitions_skip_files(hive, tree, rows, files):
    result = read(hive, "t", tree)
    assert result.columns["n"] == rows
    assert result.table.schema.field("zip").type == pa.string()
    assert (result.meter.files_read, result.meter.files_skipped) == (files, 2 - files)


def test_a_file_that_appears_is_read_if_the_schema_holds(lake):
    opened = source(lake, "t")
    schema = opened.schema()
    put(lake, "t/z.csv", "n\n6\n")
    assert scan(opened, schema=schema).columns == {"n": [1, 5, 2, 6]}
    put(lake, "t/z.csv", "n\n6.5\n")
    with fails(Code.READ_FAILED, "changed during the run"):
        scan(opened, schema=schema)


@pytest.mark.parametrize("change", [lambda path: path.write_text("n\n007\n"), lambda path: path.unlink()])
def test_a_file_that_changes_after_it_was_listed(lake, change):
    opened = source(lake, "one.csv")
    with opened.open() as snapshot:
        [split] = snapshot.splits(opened.plan(ScanRequest(("n",))))
        change(lake / "one.csv")
        with fails(Code.READ_FAILED, "one.csv was changed or removed"):
            list(snapshot.read(split))
