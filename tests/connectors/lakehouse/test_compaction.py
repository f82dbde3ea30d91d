"""Small files are joined in commits that change no row and no checkpoint, whatever happens meanwhile."""

import json
import math
import os
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyiceberg.transforms import BucketTransform

from headrace.connectors.lakehouse import compaction
from headrace.connectors.lakehouse.failures import Overtaken
from headrace.contract import NewCheckpoint
from tests.connectors.database.stores import checkpoint, ledger
from tests.connectors.lakehouse.support import as_tuples

LEAST = "headrace.compaction.min-files"


def add(lake, *numbers: int) -> None:
    for number in numbers:
        lake.write({"id": [number], "v": [0]})


@pytest.fixture
def eager(monkeypatch):
    """Every commit compacts, from five files on."""
    monkeypatch.setattr(compaction, "EVERY_COMMITS", 1)
    monkeypatch.setattr(compaction, "_DEFAULT_LEAST_FILES", 5)


def meanwhile(monkeypatch, action) -> None:
    """Do something once, when a compaction has written its files."""
    compacted = compaction.compacted

    def interrupted(*arguments):
        change = compacted(*arguments)
        monkeypatch.setattr(compaction, "small_files", lambda *_: ())
        action()
        return change

    monkeypatch.setattr(compaction, "compacted", interrupted)


def test_each_partition_is_compacted_and_no_row_changes(lake):
    def rows(number: int) -> pa.Table:
        values = {"f": [-0.0, float("nan")], "d": [Decimal("1.10"), None], "s": [{"a": [number]}, None]}
        values |= {"at": [datetime(2025, 1, 1, 0, 0, 0, number, UTC)] * 2, "day": [date(2025, 1, 1), None]}
        return pa.table({"id": [number] * 2, "p": ["a/b", None], **values, **({"new": [1, 2]} if number > 5 else {})})

    commits = 20 if lake.kind == "iceberg" else 19  # Delta adds the column in a commit of its own.
    for number in range(commits):
        mark = checkpoint(str(number - 1) if number else None, str(number), entries=2)
        lake.write(rows(number), partition_by=("p", "day"), checkpoint=mark)
    expected = as_tuples(pa.concat_tables(map(rows, range(commits)), promote_options="default"))
    assert repr(as_tuples(lake.read()[0])) == repr(lake.rows()) == repr(expected)
    assert len(lake.store.files("t")) == 2
    assert pa.Table.from_batches(lake.sink().ledger(str(commits - 1))) == ledger(2)
    assert lake.bookkeeping() == ["checkpoint", "ledger"]
    if lake.kind == "delta":
        entry = map(json.loads, max(lake.root.glob("_delta_log/*.json")).read_text().splitlines())
        assert {own[kind]["dataChange"] for own in entry for kind in ("add", "remove") if kind in own} == {False}
    else:
        summary = lake.store.table("t").current_snapshot().summary
        assert (summary.operation.value, summary["total-records"], summary["total-data-files"]) == (
            "replace",
            "40",
            "2",
        )


def test_files_stay_few_and_a_row_is_seldom_rewritten():
    sizes, written, most, commits = [], 0, 0, 20_000
    for _ in range(commits // compaction.EVERY_COMMITS):
        sizes += [SimpleNamespace(data=SimpleNamespace(size=100)) for _ in range(compaction.EVERY_COMMITS)]
        most = max(most, len(sizes))
        if group := compaction._group(sizes, 16):
            total, gone = sum(file.data.size for file in group), set(map(id, group))
            sizes = [
                *(file for file in sizes if id(file) not in gone),
                SimpleNamespace(data=SimpleNamespace(size=total)),
            ]
            written += total
    assert most < 50 and written < 100 * commits * math.log(commits, 4)


@pytest.mark.usefixtures("eager")
class TestEagerly:
    def test_files_of_other_writers_stay(self, lake):
        lake.store.append("t", pa.table({"id": [0], "v": [0]}))
        foreign = lake.store.files("t")
        add(lake, 1, 2, 3, 4, 5, 6)
        assert foreign < lake.store.files("t") and len(lake.store.files("t")) <= 3
        assert lake.rows() == [(number, 0) for number in range(7)]

    def test_transformed_partitions_are_kept_apart(self, iceberg):
        table = iceberg.store.client.create_table("default.t", pa.schema({"id": pa.int64()}))
        table.update_spec().add_field("id", BucketTransform(2)).commit()
        for _ in range(5):
            iceberg.write({"id": range(8)})
        assert len(iceberg.store.files("t")) == 2
        assert [len(table.refresh().scan(f"id = {number}").to_arrow()) for number in range(8)] == [5] * 8

    @pytest.mark.parametrize(("least", "warns"), [("0", False), ("many", True)])
    def test_the_table_can_turn_it_off(self, lake, caplog, least, warns):
        add(lake, 0)
        lake.store.set_properties("t", {LEAST: least})
        add(lake, 1, 2, 3, 4)
        assert (len(lake.store.files("t")), LEAST in caplog.text) == (5, warns)

    def test_it_commits_after_a_writer_that_left_its_files_alone(self, lake, monkeypatch):
        add(lake, 0, 1, 2, 3)
        meanwhile(monkeypatch, lambda: lake.write({"id": [5], "v": [0]}, checkpoint=checkpoint(None, "theirs")))
        add(lake, 4)
        assert (lake.rows(), len(lake.store.files("t"))) == ([(number, 0) for number in range(6)], 2)
        assert lake.sink().checkpoint().version == "theirs"

    def test_it_gives_way_to_a_writer_that_changed_one_of_its_files(self, lake, monkeypatch):
        add(lake, 0, 1, 2, 3)
        meanwhile(monkeypatch, lambda: lake.store.table("t").delete("id = 2"))
        add(lake, 4)
        assert lake.rows() == [(number, 0) for number in (0, 1, 3, 4)]
        assert (len(lake.data_files()), lake.bookkeeping()) == (5, [])

    def test_a_run_that_it_overtakes_still_commits(self, lake):
        lake.write({"id": [0], "v": [0]}, checkpoint=checkpoint(None, "v1"))
        add(lake, 1, 2, 3)
        others = iter([(4,)])

        def overtake():
            add(lake, *next(others, ()))
            return ledger(1).to_reader()

        mark = NewCheckpoint("v1", "v2", "{}", overtake)
        assert lake.write({"id": [1], "v": [1]}, "merge", keys=("id",), checkpoint=mark) == 1
        assert lake.rows() == [(0, 0), (1, 1), (2, 0), (3, 0), (4, 0)]

    def test_a_commit_that_was_sent_twice_is_found_after_its_file_was_compacted(self, delta, monkeypatch):
        add(delta, 0, 1, 2)
        kind = type(delta.sink()._table.head())
        publish = kind.publish

        def twice(head, change):
            monkeypatch.setattr(kind, "publish", publish)
            publish(head, change)
            add(delta, 4)
            raise Overtaken

        monkeypatch.setattr(kind, "publish", twice)
        add(delta, 3)
        assert (delta.rows(), len(delta.store.files("t"))) == ([(number, 0) for number in range(5)], 1)

    def test_a_failure_is_a_warning_and_leaves_nothing(self, lake, caplog):
        add(lake, 0, 1, 2, 3)
        damaged = min(lake.data_files())
        content = damaged.read_bytes()
        damaged.write_bytes(b"")
        assert lake.write({"id": [4], "v": [0]}, checkpoint=checkpoint(None, "v1")) == 1
        assert "were not compacted" in caplog.text
        damaged.write_bytes(content)
        assert (len(lake.rows()), lake.data_files()) == (5, lake.store.files("t"))

    def test_the_files_of_one_that_was_killed_are_removed(self, lake, monkeypatch):
        def die():
            raise SystemExit

        add(lake, 0, 1, 2, 3)
        meanwhile(monkeypatch, die)
        never_closed = lake.sink()
        with pytest.raises(SystemExit):
            never_closed.commit([never_closed.stage(pa.table({"id": [4], "v": [0]}).to_reader())], None)
        assert len(lake.data_files()) == 6
        for claim in lake.root.glob("**/_headrace/claims/*"):
            os.utime(claim, (0, 0))
        lake.sink().recover()
        assert (lake.rows(), lake.data_files()) == ([(number, 0) for number in range(5)], lake.store.files("t"))
