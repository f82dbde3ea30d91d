"""A sink's own files as a source: what a mirror carries over must be what was written."""

import duckdb
import pyarrow as pa
import pytest

from headrace.contract import Mode
from headrace.filters import Compare
from tests.connectors.filesystem.support import load, put, read, scan, sink

AWKWARD = r"""
SELECT id, text, number::DOUBLE AS number, number::FLOAT AS single, exact::DECIMAL(38, 10) AS exact,
    day::DATE AS day, moment::TIMESTAMP AS moment, moment::TIMESTAMPTZ AS zoned, second::TIMESTAMP_S AS second,
    (second || '.000000001')::TIMESTAMP_NS AS fine, clock::TIME AS clock, bytes::BLOB AS bytes,
    span::INTERVAL AS span, id % 2 = 0 AS truth, 18446744073709551615::UBIGINT AS large
FROM (VALUES
    (1, '', '-0.0', '1234567890123456789012345678.0123456789', 'infinity', '0044-03-15 (BC) 10:00:00',
        '2024-01-02 03:04:05', '24:00:00', '', '1 month -2 days 3 microseconds'),
    (2, '007', 'NaN', '-0.0000000001', '0001-01-01', '2024-01-02 03:04:05.000006', NULL, '00:00:00.5',
        '\x00\xFF\x5C"', '-100 hours'),
    (3, ' a ', '-Infinity', '0', '12345-01-01', '-infinity', NULL, NULL, 'null', '0 seconds'),
    (4, '2024-01-02', '0.1', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (5, e'"x",\r\n\\ NaN', '1e30', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (6, 'null', '0.0', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (7, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)
) t(id, text, number, exact, day, moment, second, clock, bytes, span)
"""
NESTED = f"""
SELECT t.*, CASE WHEN id < 7 THEN t END AS whole, CASE WHEN id = 1 THEN [] WHEN id < 7 THEN [t, NULL] END AS listed,
    CASE WHEN id < 7 THEN MAP {{text: t}} END AS by_text, MAP {{id: [text]}} AS by_number, MAP {{[id]: 1}} AS by_list
FROM ({AWKWARD}) t
"""
TABLES = [("t", "parquet"), ("t", "csv"), ("t", "jsonl"), ("t.parquet", None), ("t.tsv.gz", None), ("t.jsonl", None)]


def rows_of(query):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        return connection.sql(query).to_arrow_table()


def spelled(rows):
    """DuckDB's text of each row, which tells -0.0 from 0.0, and NULL from 'NULL'."""
    with duckdb.connect() as connection:
        return sorted(connection.from_arrow(rows).set_alias("r").select("CAST(r AS VARCHAR)").fetchall())


def read_back(root, table, rows, *filters, **write):
    with sink(root, table, Mode.REPLACE, **write) as target:
        return target.has_columns_for(rows.schema), scan(target.as_source(rows.schema), *filters).table


@pytest.mark.parametrize(("table", "form"), TABLES)
@pytest.mark.parametrize(
    "query",
    [NESTED, "FROM (VALUES (NULL), (''), (' '), ('a;b'), ('1'), (NULL)) t(\"2024\")", f"FROM ({NESTED}) LIMIT 0"],
    ids=["awkward", "one column", "empty"],
)
def test_rows_come_back_as_they_were_written(tmp_path, table, form, query):
    rows = rows_of(query)
    load(tmp_path, table, rows, Mode.REPLACE, options={"format": form})
    has_columns, found = read_back(tmp_path, table, rows, options={"format": form})
    assert has_columns is (table != "t.jsonl" or len(rows) > 0)
    assert found.schema.types == rows.schema.types
    assert spelled(found) == spelled(rows)


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
def test_partition_values_come_back_and_are_filtered(tmp_path, form):
    rows = rows_of(f"SELECT * EXCLUDE (bytes, span, id), bytes FROM ({AWKWARD})")
    write = {"partition_by": tuple(rows.column_names[:-1]), "options": {"format": form}}
    load(tmp_path, "x=1", rows, Mode.REPLACE, **write)
    has_columns, found = read_back(tmp_path, "x=1", rows, **write)
    assert has_columns
    assert spelled(found) == spelled(rows)
    filters = Compare("text", ">", pa.scalar("007")), Compare("bytes", "=", pa.scalar(b'\0\xff\\"'))
    assert read_back(tmp_path, "x=1", rows, filters[0], **write)[1].num_rows == 2
    assert read_back(tmp_path, "x=1", rows, filters[1], **write)[1]["text"].to_pylist() == ["007"]


@pytest.mark.parametrize(("table", "form"), TABLES)
def test_other_columns_are_told_apart(tmp_path, table, form):
    options = {"format": form}
    load(tmp_path, table, {"a": ["007"], "b": [1.0]}, Mode.REPLACE, options=options)
    others = [{"b": [1.0], "a": ["007"]}, {"A": ["007"], "b": [1.0]}, {"a": ["007"]}, {"a": ["007"], "b": [1]}]
    for rows in map(pa.table, [*others, {"a": [7], "b": [1.0]}]):
        has_columns, found = read_back(tmp_path, table, rows, options=options)
        assert not has_columns
        assert found["a"].to_pylist() == ["007"]


@pytest.mark.parametrize(("table", "form"), TABLES)
@pytest.mark.parametrize(
    ("old", "new"),
    [("'abc'", "INTERVAL 1 DAY"), ("{'a': 1, 'b': 2}", "{'a': 1}"), ("MAP {'a': 'x'}", "MAP {'a': 1}")],
)
def test_text_that_was_written_for_another_type_is_told_apart(tmp_path, table, form, old, new):
    load(tmp_path, table, rows_of(f"SELECT {old} AS v"), Mode.REPLACE, options={"format": form})
    has_columns, found = read_back(tmp_path, table, rows_of(f"SELECT {new} AS v"), options={"format": form})
    assert (has_columns, found.num_rows) == (False, 1)


@pytest.mark.parametrize("value", ["{'a': 1}", "[1]", "MAP {1: 1}", "INTERVAL 1 DAY", "1", "true"])
def test_any_text_is_told_from_values(tmp_path, value):
    rows = rows_of(f"SELECT {value} AS v")
    for text in ("", "é", "{}\n{}", "[1]\n[2]", '{"": 1}', '{"a": []}', "[" * 5000):
        load(tmp_path, "t.csv", {"v": [text]}, Mode.REPLACE)
        assert read_back(tmp_path, "t.csv", rows) == (False, pa.table({"v": [text]}))


def test_another_layout_is_told_apart(tmp_path):
    rows = pa.table({"a": [1], "b": [2]})
    load(tmp_path, "t", rows, Mode.REPLACE, options={"format": "csv"})
    assert not read_back(tmp_path, "t", rows, options={"format": "csv"}, partition_by=("a",))[0]
    assert not read_back(tmp_path, "t", rows, options={"format": "csv", "delimiter": ";"})[0]
    assert read_back(tmp_path, "t", rows) == (False, rows)
    put(tmp_path, "t.csv", "a;b\n1;2\n")
    assert read_back(tmp_path, "t.csv", rows) == (False, rows)
    put(tmp_path, "t.jsonl", '{"a":"1","b":2}\n')
    assert not read_back(tmp_path, "t.jsonl", rows)[0]


def test_files_of_another_program_keep_their_text(tmp_path):
    put(tmp_path, "t/day=2024-01-02/x.csv", "zip,other\n01234,1.10\n")
    rows = pa.table({"zip": ["01234"]})
    has_columns, found = read_back(tmp_path, "t", rows, options={"format": "csv"})
    assert not has_columns
    assert found.to_pylist() == [{"zip": "01234", "other": "1.10", "day": "2024-01-02"}]
    assert read(tmp_path, "t").table.num_rows == 1


def test_only_a_folder_keeps_a_checkpoint(tmp_path):
    assert sink(tmp_path, "t").keeps_checkpoint
    assert not sink(tmp_path, "t.csv").keeps_checkpoint
