"""Every write mode. What the table holds afterwards is read by its maker's library."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.connectors.lakehouse.matching import Matches
from headrace.contract import Versions
from headrace.errors import Code
from headrace.testing.oracle import answer, cast_like, multiset
from tests.connectors.database.stores import fails, ordered
from tests.connectors.lakehouse.support import as_tuples, where


def test_merge_matches_null_keys_and_counts_only_changes(lake):
    lake.store.put("t", pa.table({"a": [1, 1, None, None], "b": ["x", None, "x", None], "v": [1, 2, None, 4]}))
    rows = {"a": [1, 1, None, None, 2, 1], "b": ["x", None, "x", None, None, ""], "v": [1, 20, 30, None, 5, 6]}
    assert lake.write(rows, "merge", keys=("a", "b")) == 5
    assert lake.rows() == as_tuples(pa.table(rows))
    files = lake.data_files()
    assert lake.write(rows, "merge", keys=("A", "b")) == 0
    assert lake.data_files() == files


def test_merge_rewrites_only_the_files_in_which_a_row_changes(lake):
    lake.write({"k": [1, 2], "v": [0, 0]})
    untouched = lake.store.files("t")
    lake.write({"k": [3, 4], "v": [0, 0]})
    assert lake.write({"k": [1, 3], "v": [0, 1]}, "merge", keys=("k",)) == 1
    assert lake.rows() == [(1, 0), (2, 0), (3, 1), (4, 0)]
    assert len(lake.store.files("t") - untouched) == len(lake.store.files("t") & untouched) == 1


def test_merge_never_opens_a_file_that_cannot_hold_a_key(lake):
    lake.write({"k": [10, 20], "v": [0, 0]})
    [outside] = lake.store.files("t")
    lake.write({"k": [1, 30], "v": [0, 0]})
    content = outside.read_bytes()
    outside.write_bytes(b"")
    assert lake.write({"k": [1, 25], "v": [1, 1]}, "merge", keys=("k",)) == 2
    outside.write_bytes(content)
    assert lake.rows() == [(1, 1), (10, 0), (20, 0), (25, 1), (30, 0)]


def test_merge_adds_new_columns_and_clears_those_that_the_rows_lack(lake):
    lake.write({"k": [1, 2], "old": ["a", "b"]})
    noon = datetime(2025, 1, 1, 12)
    assert lake.write({"K": [2, 3], "new": [[noon], None]}, "merge", keys=("k",)) == 2
    assert lake.rows() == [(1, "a", None), (2, None, [noon]), (3, None, None)]


def test_merge_compares_nan_and_nested_values_as_duckdb_does(lake):
    def rows(last):
        values = (
            f"('nan'::DOUBLE, [{{'x': 'nan'::DOUBLE}}], 'nan'::DOUBLE), (0, [NULL], NULL), (1, [{{'x': {last}}}], 1)"
        )
        return answer(f"SELECT *, MAP {{'m': k}} AS m FROM (VALUES {values}) v(k, nested, f)")

    lake.write(rows(1), "merge", keys=("k",))
    assert lake.write(rows(1), "merge", keys=("k",)) == 0
    assert lake.write(rows(2), "merge", keys=("k",)) == 1
    assert multiset(lake.store.get("t")) == multiset(rows(2))


def test_a_large_merge_with_a_key_of_two_columns(lake):
    keys = "nullif(i, 7) AS a, nullif(i % 300, 7)::VARCHAR AS b"
    lake.write(answer(f"SELECT {keys}, 0 AS v FROM range(200000) r(i)"))
    rows = answer(f"SELECT {keys}, (i >= 150000 AND i % 2 = 1)::INT AS v FROM range(201000) r(i) WHERE i % 3 <> 0")
    expected = f"SELECT {keys}, (i >= 150000 AND i % 2 = 1 AND i % 3 <> 0)::INT FROM range(201000) r(i)"
    expected += " WHERE i < 200000 OR i % 3 <> 0"
    changed = sum(i % 3 != 0 and (i >= 200_000 or i % 2 == 1) for i in range(150_000, 201_000))
    assert lake.write(rows, "merge", keys=("a", "b")) == changed
    differences = f"(FROM t EXCEPT ALL ({expected})) UNION ALL (({expected}) EXCEPT ALL FROM t)"
    assert not answer(differences, t=lake.store.get("t"))


def test_a_merge_moves_a_row_to_its_new_partition(lake):
    lake.write({"k": [1, 2], "p": ["a", "a"]}, "merge", keys=("k",), partition_by=("p",))
    assert lake.write({"k": [2], "p": [None]}, "merge", keys=("k",)) == 1
    assert lake.rows() == [(1, "a"), (2, None)]
    assert as_tuples(lake.read(where("p", "=", "a"))[0]) == [(1, "a")]


@pytest.mark.parametrize("partition_by", [(), ("day",)])
def test_delete_insert_replaces_the_rows_that_share_the_keys(lake, partition_by):
    lake.store.append("t", pa.table({"day": ["a b/é", "a b/é", "b", None], "v": [1, 2, 3, 4]}), partition_by)
    rows = pa.table({"day": ["a b/é", None, None, "c"], "v": [10, 40, 41, 5]})
    assert lake.write(rows, "delete_insert", keys=("day",)) == 4
    assert lake.write(rows[:0], "delete_insert", keys=("day",)) == 0
    assert lake.rows() == ordered([("a b/é", 10), ("b", 3), (None, 40), (None, 41), ("c", 5)])


def test_scd2_makes_a_version_only_for_a_change(lake):
    def load(day, keys, values):
        bookkeeping = f"DATE '2025-01-0{day}' AS valid_from, NULL::DATE AS valid_to, true AS is_current"
        rows = answer(f"SELECT *, {bookkeeping} FROM given", given=pa.table({"k": keys, "v": values}))
        return lake.write(rows, "scd2", keys=("k",), versions=Versions())

    counts = [load(1, [1, None], ["A", None]), load(2, [1, None, 3], ["B", None, "C"]), load(3, [1], ["A"])]
    assert [*counts, load(4, [1], ["A"])] == [2, 3, 2, 0]
    first, second, third = (date(2025, 1, day) for day in (1, 2, 3))
    assert lake.rows() == [
        (1, "A", first, second, False),
        (1, "A", third, None, True),
        (1, "B", second, third, False),
        (3, "C", second, None, True),
        (None, None, first, None, True),
    ]


def test_a_key_that_the_rows_lack(lake):
    lake.write({"k": [1], "v": [1]})
    with fails(Code.UNKNOWN_COLUMN, "'k'"):
        lake.write({"v": [2]}, "merge", keys=("k",))


def test_replace_takes_columns_and_partitions_and_truncate_insert_keeps_them(lake):
    lake.write({"a": [1, 2], "b": ["x", "y"]}, "replace", partition_by=("b",))
    lake.write({"a": [3]}, "truncate_insert")
    assert (lake.rows(), lake.store.partitions("t")) == ([(3, None)], ["b"])
    lake.write({"a": [4], "c": [1.5]}, "truncate_insert", partition_by=("a",))
    assert (lake.rows(), lake.store.partitions("t")) == ([(4, None, 1.5)], ["a"])
    noon = datetime(2025, 1, 1, 12)
    lake.write({"at": [noon], "a": ["text"]}, "replace", partition_by=("a",))
    assert (lake.rows(), lake.store.partitions("t")) == ([(noon, "text")], ["a"])
    lake.write({"at": [noon]}, "replace")
    assert (lake.rows(), lake.store.partitions("t")) == ([(noon,)], [])
    assert as_tuples(lake.read()[0]) == [(noon,)]


def test_replace_with_the_same_columns_commits_the_staged_file_as_it_is(lake):
    rows = answer("SELECT [1] AS l, MAP {'a': {'x': [1]}} AS m, now() AS at")
    lake.write(rows)
    with lake.sink("replace") as sink:
        token = sink.stage(rows.to_reader())
        staged = lake.data_files() - lake.store.files("t")
        sink.commit([token], None)
    assert lake.store.files("t") == staged


def test_other_modes_cannot_change_the_partitions(lake):
    lake.write({"a": [1], "b": ["x"]})
    with fails(Code.WRITE_FAILED, "--full-refresh"):
        lake.write({"a": [1], "b": ["x"]}, partition_by=("b",))


@pytest.mark.parametrize("mode", ["append", "replace", "merge"])
def test_no_rows_make_no_data_file(lake, mode):
    lake.write(pa.table({"k": [1], "p": ["a"]})[:0], mode, keys=("k",), partition_by=("p",))
    assert (lake.rows(), lake.data_files(), lake.store.partitions("t")) == ([], set(), ["p"])


def test_partition_values_stay_inside_the_table_and_read_back_equal(lake):
    texts = ["../x", "a/b", "..", "São Paulo", "01234", "50%25", "a=b?#", " ", "NULL", "é" * 300, None]
    rows = pa.table({"a b": texts, "v": range(len(texts))})
    lake.write(rows, partition_by=("a b",))
    assert lake.rows() == as_tuples(lake.read()[0]) == as_tuples(rows)
    assert {file.resolve() for file in lake.store.files("t")} == set(lake.root.parent.rglob("*.parquet"))
    assert lake.write(rows, "delete_insert", keys=("a b",)) == len(lake.rows()) == len(rows)


def test_an_empty_partition_value(delta, iceberg):
    rows = {"p": ["", None], "v": [1, 2]}
    iceberg.write(rows, partition_by=("p",))
    assert iceberg.rows() == as_tuples(iceberg.read()[0]) == [("", 1), (None, 2)]
    with fails(Code.LOSSY_WRITE, "'p'", "NULL"):
        delta.write(rows, partition_by=("p",))


def test_partitions_of_each_type(lake):
    moment = datetime(1969, 12, 31, 23, 59, 59, 999999)
    values = [True, -7, Decimal("-0.50"), date(1, 1, 1), moment, moment.replace(tzinfo=UTC)]
    rows = pa.table({f"p{place}": [value, None] for place, value in enumerate(values)} | {"v": [1, 2]})
    lake.write(rows, partition_by=tuple(rows.column_names[:-1]))
    assert multiset(lake.store.get("t")) == multiset(lake.read()[0]) == multiset(rows)


def test_more_partitions_than_open_files(lake):
    rows = pa.table({"p": range(140), "v": range(140)})
    lake.write(rows, partition_by=("p",))
    assert as_tuples(lake.read()[0]) == as_tuples(rows)


def test_types_that_the_format_lacks_are_stored_in_the_nearest(lake):
    rows = answer("""
        SELECT 255::UTINYINT AS a, 65535::USMALLINT AS b, 4294967295::UINTEGER AS c, 127::TINYINT AS d,
            [18446744073709551615::UBIGINT] AS e, TIMESTAMP_NS '2025-01-01 10:00:00.000001' AS f,
            TIMESTAMP_S '2025-01-01 10:00:01' AS g, INTERVAL '-1 month 2 days 3 microseconds' AS h,
            {'at': TIME '10:00:00.0005', 'm': MAP {1::UTINYINT: [NULL, 'x']}} AS i, 'infinity'::DATE AS j
    """)
    for _ in range(2):
        lake.write(rows)
    for found in (lake.store.get("t"), lake.read()[0]):
        assert cast_like(found, rows).equals(pa.concat_tables([rows, rows]))


def test_nanoseconds_are_refused_and_leave_nothing(lake):
    lake.write({"id": [1]})
    with fails(Code.LOSSY_WRITE, "'at'"):
        lake.write(answer("SELECT i AS id, make_timestamp_ns(i // 199999) AS at FROM range(200000) r(i)"))
    assert (lake.rows(), lake.data_files(), lake.bookkeeping()) == ([(1,)], lake.store.files("t"), [])


def test_a_column_that_takes_no_null(lake):
    inner = pa.list_(pa.field("element", pa.int64(), nullable=False))
    lake.store.append("t", pa.table([[1], [[1]]], pa.schema([pa.field("k", pa.int64(), False), ("l", inner)])))
    for rows, column in (({"k": [None, 2]}, "'k'"), ({"l": [[2]]}, "'k'"), ({"k": [2], "l": [[2, None]]}, "'l'")):
        with fails(Code.LOSSY_WRITE, column):
            lake.write(rows)
    assert lake.write({"k": [1, 2], "l": [[3], None]}, "merge", keys=("k",)) == 2
    assert lake.rows() == [(1, [3]), (2, None)]


@pytest.mark.parametrize("mode", ["merge", "delete_insert"])
def test_columns_may_have_the_names_that_a_merge_uses_itself(lake, mode):
    names = ["n", "address", "row", "row_list", "0", "c1", "__row"]
    write = {"keys": ("n", "address"), "partition_by": ("row", "0")}
    lake.write({name: [1, 2] for name in names}, mode, **write)
    lake.write({name: [2, 3] if name in write["keys"] else [7, 8] for name in names}, mode, **write)
    assert lake.rows() == [(1,) * 7, (2, 2, *[7] * 5), (3, 3, *[8] * 5)]


@pytest.mark.parametrize("mode", ["merge", "delete_insert"])
def test_the_join_of_a_merge_keeps_to_its_half_of_the_memory_limit(lake, mode, monkeypatch):
    settings, join = [], Matches.join

    def spy(self, *arguments, **options):
        settings.extend(self._connection.sql("SELECT current_setting('memory_limit')").fetchall()[0])
        return join(self, *arguments, **options)

    monkeypatch.setattr(Matches, "join", spy)
    lake.write({"id": [1, 2], "v": [0, 0]})
    lake.write({"id": [2, 3], "v": [1, 1]}, mode, keys=("id",), memory_limit=256 << 20)
    assert (settings, lake.rows()) == (["128.0 MiB"], [(1, 0), (2, 1), (3, 1)])


def test_rows_too_wide_for_the_memory_limit_are_merged_all_the_same(delta, caplog):
    delta.write({"id": range(120), "body": ["a"] * 120})
    rows = pa.table({"id": range(120), "body": [f"{number:1000000}" for number in range(120)]})
    assert delta.write(rows, "merge", keys=("id",), memory_limit=1 << 20) == 120
    assert delta.store.get("t").sort_by("id").equals(rows)
    assert "too wide" in caplog.text
