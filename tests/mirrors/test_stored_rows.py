"""What a sink was given comes back from its table as it was, and a filter on it means what it means in DuckDB."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.filters import And, Compare, In, IsNull, Like, Or
from headrace.filters.duckdb_sql import to_sql
from headrace.run.mirrors.conversion import converted, normalized
from headrace.run.mirrors.stored_rows import UNFIT
from headrace.run.stream import LocalRows
from headrace.testing.oracle import answer
from headrace.testing.values import TYPES, table_of_all
from tests.support.projects import ProjectFiles
from tests.support.stores import open_store

SINKS = ("parquet", "csv", "jsonl", "postgres", "mysql", "duckdb", "sqlite", "delta", "iceberg")
SCALARS = {
    "tiny": "CAST(-128 + id AS TINYINT)",
    "unsigned": "CAST(4294967295 - id AS UINTEGER)",
    "huge": "CAST('-99999999999999999999999999999999999999' AS HUGEINT) + id",
    "uuid": "CAST(md5(CAST(id AS VARCHAR)) AS UUID)",
    "json": """CAST('{"b": 1.50,  "a": [' || id || ']}' AS JSON)""",
    "nothing": "NULL",
    "zero": "CAST('-0.0' AS FLOAT)",
    "seconds": "CAST('2025-01-01 10:00:01' AS TIMESTAMP_S)",
    "whole_nanos": "CAST('2025-01-01 10:00:00.123456' AS TIMESTAMP_NS)",
    "code": "lpad(CAST(id AS VARCHAR), 4, '0')",
}
NANOSECONDS = {"nanos": "CAST('2025-01-01 10:00:00.123456789' AS TIMESTAMP_NS)"}
COMPOUND = {
    "span": "to_months(CAST(id AS INTEGER)) - INTERVAL 3 DAY + to_microseconds(id * 7654321987)",
    "list": "[[id, NULL], [], NULL][id % 3 + 1]",
    "texts": r"""['', 'NULL', 'a"b', '\', '{,}', NULL]""",
    "doubles": "CAST(['-0.0', 'nan', 'inf', '0.1', '1e308'] AS DOUBLE[])",
    "lists": "[[id], [], NULL]",
    "struct": "{'zz': id, 'A': CAST(NULL AS DATE), 'n': 1.50, 't': TIMESTAMPTZ '2025-01-01 10:00:00+02'}",
    "nested_doubles": "{'f': [1e22, CAST('-0.0' AS DOUBLE), 0.1]}",
    "structs": r"[{'b': '\x00\xFF'::BLOB, 'i': INTERVAL 1 DAY}, NULL]",
    "map": "MAP {'a': id, 'b': NULL}",
    "unsorted_map": "MAP {10: 'x', 2: 'y'}",
}


@pytest.fixture
def project(kind, request, tmp_path):
    store = open_store(kind, tmp_path, request.getfixturevalue)
    return ProjectFiles(tmp_path / "project", store=store.catalog)


def load(project, rows, sql="FROM given"):
    """Replace the table `t`. Returns the rows that its pipeline gives."""
    (project.root / "out").mkdir(exist_ok=True)
    pq.write_table(rows, project.root / "out" / "given.parquet")
    project.source("given", "out", "given.parquet")
    project.sink("t", catalog="store", sql=sql, write_strategy="replace")
    project.load().run()
    return project.load().read("t").read_all()


def spelled(rows):
    return answer("SELECT CAST(COLUMNS(*) AS VARCHAR) FROM given ORDER BY given.id", given=rows).to_pydict()


@pytest.mark.parametrize("kind", SINKS)
def test_every_value_comes_back_as_it_was_given(project, kind):
    more = SCALARS | ({} if kind == "sqlite" else COMPOUND)
    more |= {} if kind in ("postgres", "mysql", "delta", "iceberg") else NANOSECONDS
    outputs = ", ".join(f'{sql} AS "{name}"' for name, sql in more.items())
    without = ("nan", "inf", "-inf") if kind == "mysql" else ()
    given = load(project, table_of_all(TYPES, without), f"SELECT *, {outputs} FROM given")
    with project.stored("t", given.schema) as table:
        assert bool(table.normalized) == (kind in ("postgres", "mysql", "sqlite"))
        found = table.rows().table()
        kept = table.as_kept(LocalRows(given.schema, lambda: iter(given.to_batches()))).table()
    assert found.schema.types == [*given.schema.types, pa.bool_()]
    expected, found = spelled(kept), spelled(found)
    assert {name: (expected[name], found[name]) for name in expected if expected[name] != found[name]} == {}
    assert set(found[UNFIT]) == {"false"}


@pytest.mark.parametrize("kind", ["csv", "postgres", "sqlite", "delta"])
def test_a_filter_applies_to_the_converted_values(project):
    names, numbers = ["a", "B", "é", "", None, "Z"], [1, None, 300, -4, 5, 2**40]
    load(project, pa.table({"id": range(6), "Name": names, "n": numbers, "text": ["1", "x", "1.5", "02", None, "3"]}))
    wanted = pa.table(
        {
            "id": range(6),
            "name": names,
            "n": pa.array([1, None, None, -4, 5, None], pa.int8()),
            "text": [1, None, None, 2, None, 3],
            "absent": pa.nulls(6, pa.int64()),
            UNFIT: [False, True, True, False, False, True],
        }
    )
    ranges = (And((Compare("id", ">=", pa.scalar(n)), Compare("id", "<", pa.scalar(n + 1)))) for n in range(0, 40, 2))
    for where in (
        Or((IsNull("name"), Compare("name", "<", pa.scalar("a")))),
        Or((IsNull("n"), Compare("n", "<", pa.scalar(0, pa.int8())))),
        Compare("n", ">", pa.scalar(0, pa.int8())),
        In("text", pa.array([2, 3])),
        And((IsNull("absent"), Like("name", "_"))),
        Compare("absent", "<>", pa.scalar(1)),
        Or(tuple(ranges)),
    ):
        with project.stored("t", wanted.drop_columns(UNFIT).schema) as table:
            found = table.rows(where).table().sort_by("id")
        assert found.to_pylist() == answer(f"FROM t WHERE {to_sql(where)} ORDER BY id", t=wanted).to_pylist()


def test_only_zeros_and_the_order_of_keys_are_normalized():
    values = answer("SELECT unnest([NULL, NULL, {a: [MAP {'b': '-0.0'::DOUBLE, 'a': -1.5}, NULL, MAP {'c': 1}]}]) AS v")
    found = answer("SELECT CAST(v AS VARCHAR) FROM t", t=pa.table({"v": normalized(values["v"].chunk(0)[1:])}))
    assert found[0].to_pylist() == [None, "{'a': [{a=-1.5, b=0.0}, NULL, {c=1.0}]}"]


FIELDS = pa.struct([("a", pa.int8())])


@pytest.mark.parametrize(
    ("stored", "kind", "expected"),
    [
        (pa.array([2.0, 1.5, float("nan")]), pa.int32(), 2),
        (pa.array(["2.0", "1.5", "abc", ""]), pa.int64(), 2),
        (pa.array([3, 2**53 + 1]), pa.float64(), 3.0),
        (pa.array([0.5, 0.1]), pa.float32(), 0.5),
        (pa.array([1, 2]), pa.bool_(), True),
        (pa.array([1.0, 0.001]), pa.decimal128(5, 2), 1),
        (pa.array([0, 1], pa.timestamp("ns")), pa.timestamp("us"), 0),
        (pa.array(["1970-01-01T00:00", "1970-01-01 10:00"]), pa.date32(), 0),
        (pa.array([[2.0], [1.0, 1.5]]), pa.list_(pa.int8()), [2]),
        (pa.array([{"A": 2}, {"A": 1, "b": 2}, {"A": 300}]), FIELDS, {"a": 2}),
        (pa.array(['{"a": 2}', '{"a": 1.5}', '{"a": 1, "b": 2}', "[1]", "x"]), FIELDS, {"a": 2}),
        (pa.array(["{}", '{"b": 2}', '{"a": "x"}']), FIELDS, {"a": None}),
        (pa.array([{1: 2}, {300: 2}], pa.map_(pa.int64(), pa.int64())), pa.map_(pa.int8(), pa.int8()), {1: 2}),
    ],
)
def test_only_the_first_value_converts_exactly(stored, kind, expected):
    found = converted(pa.concat_arrays([pa.nulls(1, stored.type), stored]), kind)
    assert found.values.equals(pa.array([None, expected, *[None] * (len(stored) - 1)], kind))
    assert found.unfit.to_pylist() == [False, False, *[True] * (len(stored) - 1)]
