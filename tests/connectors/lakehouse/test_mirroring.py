"""What a mirror asks of a lakehouse table: changes by key, its columns, its version, and counts."""

import shutil
from datetime import time

import pyarrow as pa
import pytest

from headrace.contract import Outcome
from headrace.errors import RunError
from tests.connectors.database.stores import checkpoint, ordered
from tests.connectors.lakehouse.support import Lake, stream

IDS = pa.schema({"id": pa.int64()})


def change(lake: Lake, rows: pa.Table | dict, deleted: pa.Table | dict, **write) -> Outcome:
    with lake.sink("merge", keys=tuple(pa.table(deleted).column_names), **write) as sink:
        sink.commit([sink.stage_changes(stream(rows), stream(deleted))], None)
        return sink.outcome


def test_changes_delete_replace_and_add_rows(lake):
    lake.write({"id": [1, 2, 3, 3, 4, None, 6, 6], "v": [0.0, 2.0, 3.0, 3.5, 4.0, 5.0, 6.0, 6.5]})
    rows = {"id": [1, 3, 3, None, 6, 7, 7], "v": [-0.0, 3.0, 3.0, 9.0, 6.0, 7.0, 7.0]}
    assert change(lake, rows, {"id": [2, 3, 3, 99]}) == Outcome(inserted=4, updated=3, deleted=4)
    assert repr(lake.rows()) == repr(ordered([*zip(*rows.values(), strict=True), (4, 4.0)]))
    assert change(lake, pa.table(rows)[:0], {"id": [None, 1, 3, 4, 6, 7]}) == Outcome(0, 0, 8)
    assert lake.rows() == []


def test_changes_read_and_rewrite_only_the_files_of_their_keys(lake):
    files = []
    for first in (0, 10, 20):
        before = lake.data_files()
        lake.write({"id": pa.array([first, first + 2], pa.uint64()), "tag": ["a", None], "v": [1, 2]})
        files += lake.data_files() - before
    untouched = files[0].read_bytes()
    files[0].write_bytes(b"")
    rows = {"id": pa.array([11], pa.uint64()), "tag": ["a"], "v": [3]}
    assert change(lake, rows, {"id": pa.array([22], pa.uint64()), "tag": pa.nulls(1, pa.string())}) == Outcome(1, 0, 1)
    files[0].write_bytes(untouched)
    assert [(key, v) for key, _, v in lake.rows()] == [(0, 1), (10, 1), (11, 3), (12, 2), (2, 2), (20, 1)]
    assert len(lake.data_files()) == 5


def test_a_changed_row_moves_to_its_partition(lake):
    lake.write({"id": [1, 2], "part": ["a", "a"]}, partition_by=("part",))
    assert change(lake, {"id": [1], "part": ["b"]}, IDS.empty_table()) == Outcome(0, 1, 0)
    assert lake.rows() == [(1, "b"), (2, "a")]


def test_changes_never_create_a_table(lake):
    with pytest.raises(RunError, match="HR-403"):
        change(lake, {"id": [1]}, IDS.empty_table())


def test_a_table_has_the_columns_that_replace_would_give_it(lake):
    rows = pa.table({"id": pa.array([1], pa.uint8()), "at": [time(1)], "s": [{"a": ["x"]}], "part": ["a"]})
    assert not lake.sink("replace").has_columns_for(rows.schema)
    lake.write(rows, partition_by=("part",))
    sink = lake.sink("merge", keys=("id",), evolves=False)
    assert sink.has_columns_for(rows.schema)
    assert sink.as_source(rows.schema).schema().names == rows.column_names
    assert not lake.sink("replace", partition_by=("id",)).has_columns_for(rows.schema)
    others = [rows.select([1, 0, 2, 3]), rows.drop_columns("s"), rows.set_column(0, "id", [[1]])]
    others += [rows.rename_columns({"id": "ID"}), rows.append_column("new", [[1]])]
    assert not any(sink.has_columns_for(other.schema) for other in others)


def test_the_version_is_the_latest_and_tells_tables_apart(lake):
    lake.write({"id": [1]})
    source = lake.source()
    source.schema()
    first = source.version()
    assert source.version() == first
    lake.write({"id": [2]})
    second = source.version()
    shutil.rmtree(lake.root) if lake.kind == "delta" else lake.store.drop("t")
    lake.write({"id": [3]})
    assert len({first, second, source.version()}) == 3


def test_each_mode_counts_its_rows(lake):
    def load(mode: str, rows: dict) -> Outcome:
        with lake.sink(mode, keys=("id",)) as sink:
            sink.commit([sink.stage(stream(rows))], None)
            return sink.outcome

    assert load("replace", {"id": [1, 2], "v": [1, 2]}) == Outcome(2, 0, 0)
    assert load("merge", {"id": [1, 2, 3], "v": [1, 0, 3]}) == Outcome(1, 1, 0)
    assert load("append", {"id": [3], "v": [4]}) == Outcome(1, 0, 0)
    assert load("delete_insert", {"id": [3], "v": [5]}) == Outcome(1, 0, 2)
    assert load("truncate_insert", {"id": [3], "v": [5]}) == Outcome(1, 0, None)
    with lake.sink(incremental=True) as sink:
        sink.commit([], checkpoint(None, "v1"))
        assert sink.outcome == Outcome(0, 0, 0)


def test_a_rewritten_file_is_cut_so_that_the_next_change_rewrites_less(lake):
    lake.write({"id": pa.arange(0, 400_000), "v": pa.repeat(0, 400_000)})
    change(lake, {"id": [1], "v": [1]}, IDS.empty_table())
    before = lake.store.files("t")
    change(lake, {"id": [2], "v": [1]}, IDS.empty_table())
    assert len(before) > 2 and len(before - lake.store.files("t")) == 1
    assert lake.store.get("t").sort_by("id")["v"].to_pylist() == [0, 1, 1] + [0] * 399_997
