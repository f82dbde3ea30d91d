"""Filters on a file's name apply before it is opened, and `format: mixed` reads each file by its extension."""

import pytest

from tests.folders.support import SUFFIXES, TIME, Drop

MIXED = {"format": "mixed"}


@pytest.fixture
def drop(tmp_path):
    return Drop(tmp_path, watermark_columns=())


def preview(drop, **options):
    return drop.load().preview("orders", **options).table.to_pylist()


@pytest.mark.parametrize(
    "condition",
    [
        "__file_name IN ('orders_1.csv', 'other.csv') AND id > 0",
        "__FILE_NAME NOT LIKE '%e%t%' AND NOT ends_with(__file_path, 'ragged.csv')",
        r"regexp_matches(__file_path, 'orders_\d\.csv$')",
        "__file_name LIKE 'orders%' AND CAST(__file_name[8] AS INT) < 2",
        f"{TIME} > '2023-11-14 22:13:21+00' AND __file_name LIKE '%.csv'",
    ],
)
def test_an_excluded_file_does_not_matter(drop, condition):
    drop.drop("orders_1.csv", "id\n1\n", 5)
    drop.drop("ragged.csv", "id,other\nx,1\n1,2,3\n")
    drop.drop("manifest.json", "{")
    drop.reads((), filter=condition)
    assert preview(drop, pushdown=False) == [{"id": 1}]


def test_a_run_counts_excluded_files_as_skipped(drop):
    drop.drop("orders.csv", "id\n1\n")
    drop.drop("broken.csv", 'id\n"')
    drop.reads((), filter="__file_name = 'orders.csv'")
    assert not drop.load().compile().diagnostics
    [scan] = drop.run().scans
    assert (scan.files_read, scan.files_skipped) == (1, 1)


@pytest.mark.parametrize("condition", ["__file_name LIKE 'orders%'", f"{TIME} > now()"])
def test_a_filter_that_excludes_every_file_gives_no_row_in_the_columns_of_the_newest(drop, condition):
    drop.drop("old.csv", 'id\n"')
    drop.reads((), filter=condition)
    assert "filter excludes every data file" in drop.failure()
    drop.drop("new.csv", "id\n1\n", 5)
    assert drop.load().preview("orders").table.to_pydict() == {"id": []}


@pytest.mark.parametrize("condition", ["__file_name = 'x.csv'", "__file_name <> 'b.csv' AND id <> 2"])
def test_a_column_of_the_files_goes_before_their_name(drop, condition):
    drop.drop("a.csv", "id,__file_name\n2,y.csv\n")
    drop.drop("b.csv", "id,__file_name\n1,x.csv\n")
    drop.reads((), filter=condition)
    assert preview(drop) == [{"id": 1, "__file_name": "x.csv"}]


def test_mixed_files_are_matched_by_name_and_widened(drop):
    for number, suffix in enumerate(SUFFIXES):
        drop.drop(f"{number}.{suffix}", [{"price": 1.5 if suffix == "avro" else 2, "id": number}])
    drop.drop("7.csv", "id;code;price\n7;1.50;\n")
    drop.drop("8.parquet", [{"ID": 8, "code": "x"}])
    drop.drop("notes.txt", "hello")
    assert "mixed, which reads each file by its extension" in drop.failure()
    drop.catalog(inbox={"type": "filesystem", "path": "in", **MIXED})
    drop.sink("beside", "orders", "inbox")
    [warning] = drop.run().diagnostics
    assert "notes.txt" in warning.message
    assert drop.rows("price") == [2, 2, 2, 2, 2, 1.5, 2, None, None]
    assert drop.rows("code")[7:] == ["1.50", "x"]
    assert list((drop.root / "in" / "beside").glob("*.parquet"))


def test_mixed_files_take_their_own_options_and_set_bad_rows_aside(drop):
    drop.reads(options=MIXED | {"delimiter": "|"}, on_bad_row={"catalog": "out", "table": "rejects"})
    drop.drop("a.csv", "id|v\n1|a,b\n2|x|y\n")
    drop.drop("b.parquet", [{"id": 3, "v": "c"}])
    drop.run()
    drop.spoil()
    drop.drop("c.jsonl", [{"id": 4, "v": 5}])
    drop.run()
    assert drop.rows("id, v") == [(1, "a,b"), (3, "c"), (4, "5")]
    assert drop.output("rejects")["row"].to_pylist() == ["2|x|y"]
