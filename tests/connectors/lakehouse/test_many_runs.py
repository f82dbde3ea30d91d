"""What a table keeps does not grow with the number of runs, beyond what its owner asks for."""

import os
import time

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import headrace
from headrace.connectors.delta import retention
from headrace.contract import LEDGER_SCHEMA, NewCheckpoint
from tests.connectors.lakehouse.support import stream

AGE = "history.expire.max-snapshot-age-ms"
FILES, LOG = "delta.deletedFileRetentionDuration", "delta.logRetentionDuration"
AT_ONCE = "interval 0 seconds"


def run(lake, numbers: range, mode: str = "append") -> None:
    """One incremental run for each number. A merge changes the one row that there is."""
    for number in numbers:
        ledger = LEDGER_SCHEMA.empty_table().to_reader
        checkpoint = NewCheckpoint(str(number - 1) if number else None, str(number), "{}", ledger)
        keys = ("id",) if mode == "merge" else ()
        lake.write({"id": [0 if keys else number], "v": [number]}, mode, checkpoint=checkpoint, keys=keys)


def create(lake, properties: dict[str, str]) -> None:
    lake.store.client.create_table("default.t", pa.schema({"id": pa.int64(), "v": pa.int64()}), properties=properties)


def metadata_files(lake) -> list:
    return list((lake.root / "metadata").iterdir())


def test_iceberg_metadata_stays_flat(iceberg):
    run(iceberg, range(1))
    iceberg.store.set_properties("t", {"headrace.compaction.min-files": "0"})
    run(iceberg, range(1, 30))
    early = metadata_files(iceberg)
    early_size = sum(file.stat().st_size for file in early)
    run(iceberg, range(30, 60))
    table, late = iceberg.store.table("t"), metadata_files(iceberg)
    assert len(late) <= len(early) + 5
    assert sum(file.stat().st_size for file in late) < 1.3 * early_size
    assert len(table.current_snapshot().manifests(table.io)) < 20
    assert iceberg.bookkeeping() == ["checkpoint", "ledger"]
    assert sorted(iceberg.rows()) == [(number, number) for number in range(60)]
    kept = [len(table.scan(snapshot_id=own.snapshot_id).to_arrow()) for own in table.snapshots()[::19]]
    assert kept == [41, 60]


def test_the_data_files_of_expired_snapshots_outlive_their_readers(iceberg):
    create(iceberg, {AGE: "0", "history.expire.min-snapshots-to-keep": "2"})
    run(iceberg, range(12), "merge")
    iceberg.sink().recover()
    assert len(iceberg.data_files()) == 12
    for claim in iceberg.root.glob("data/_headrace/claims/*"):
        os.utime(claim, (time.time() - 1000,) * 2)
    run(iceberg, range(12, 13), "merge")
    table = iceberg.store.table("t")
    assert len(iceberg.data_files()) == 3
    kept = [table.scan(snapshot_id=own.snapshot_id).to_arrow()["v"].to_pylist() for own in table.snapshots()]
    assert kept == [[number] for number in range(10, 13)]


@pytest.mark.parametrize(
    ("properties", "tagged", "snapshots"),
    [
        ({AGE: "0"}, False, 1),
        ({AGE: "0"}, True, 11),
        ({AGE: "3600000"}, False, 11),
        ({AGE: "0", "gc.enabled": "false"}, False, 11),
        ({}, False, 11),
    ],
    ids=str,
)
def test_history_stays_if_the_owner_asks_for_it_or_has_not_said(iceberg, properties, tagged, snapshots):
    create(iceberg, properties)
    run(iceberg, range(1))
    if tagged:
        table = iceberg.store.table("t")
        table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "audit").commit()
    run(iceberg, range(1, 11))
    assert len(iceberg.store.table("t").snapshots()) == snapshots
    assert len(iceberg.rows()) == 11


def test_snapshots_expire_around_tags_and_branches(iceberg):
    create(iceberg, {AGE: "0"})
    run(iceberg, range(4), "merge")
    ids = [own.snapshot_id for own in iceberg.store.table("t").snapshots()]
    iceberg.store.table("t").manage_snapshots().create_branch(ids[1], "trial").create_tag(ids[3], "audit").commit()
    run(iceberg, range(4, 14), "merge")
    for claim in iceberg.root.glob("data/_headrace/claims/*"):
        os.utime(claim, (0, 0))
    iceberg.sink().recover()
    table = iceberg.store.table("t")
    kept = [table.scan(snapshot_id=own.snapshot_id).to_arrow()["v"].to_pylist() for own in table.snapshots()]
    assert (kept, len(iceberg.data_files())) == ([[0], [1], [3], [13]], 4)


def test_the_delta_log_is_checkpointed_and_cleaned_as_the_table_says(delta):
    run(delta, range(1))
    properties = {"delta.checkpointInterval": "5", "delta.logRetentionDuration": "interval 0 seconds"}
    delta.store.table("t").alter.set_table_properties(properties)
    run(delta, range(1, 20))
    assert len(list(delta.root.glob("_delta_log/*.json"))) <= 6
    assert delta.bookkeeping() == ["checkpoint", "ledger"]
    assert len(delta.rows()) == 20


@pytest.mark.parametrize(
    ("properties", "files", "entries"),
    [
        ({FILES: AT_ONCE, LOG: AT_ONCE}, 1, 1),
        ({FILES: "interval 1 hours", LOG: AT_ONCE, "delta.enableExpiredLogCleanup": "false"}, 4, 4),
        ({FILES: f"{AT_ONCE} 9 days", LOG: AT_ONCE}, 4, 4),
        ({FILES: AT_ONCE, LOG: f"{AT_ONCE} 9 days"}, 1, 4),
        ({}, 4, 4),
    ],
    ids=str,
)
def test_delta_files_go_only_as_the_owner_says(delta, caplog, properties, files, entries):
    configuration = properties | {"delta.checkpointInterval": "4"}
    rows = {"id": [0], "p": ["a b/%é"], "v": [0]}
    write_deltalake(delta.root, pa.table(rows), partition_by=["p"], configuration=configuration)
    with delta.sink() as slow:
        token = slow.stage(stream(rows | {"id": [1]}))
        for number in range(1, 4):
            delta.write(rows | {"v": [number]}, "merge", keys=("id",))
        # The slow run has a file too, and the last one to go may have left within the same millisecond.
        assert len(delta.data_files()) - 1 in (files, max(files, 2))
        assert len(list(delta.root.glob("_delta_log/*.json"))) == entries
        slow.commit([token], None)
    assert delta.rows() == [(0, "a b/%é", 3), (1, "a b/%é", 0)]
    assert (f"set {FILES} and {LOG}" in caplog.text) == (not properties)


def test_a_delta_file_that_expires_during_the_checkpoint_is_not_forgotten(delta, monkeypatch):
    run(delta, range(2), "merge")
    delta.store.set_properties("t", {FILES: AT_ONCE, "delta.checkpointInterval": "4"})
    vacuum, missed = DeltaTable.vacuum, iter([[]])
    monkeypatch.setattr(DeltaTable, "vacuum", lambda table, **how: next(missed, vacuum(table, **how)))
    delta.write({"id": [1]})
    assert delta.data_files() == delta.store.files("t")


def test_a_commit_does_not_take_the_place_of_a_log_entry_that_has_expired(delta):
    run(delta, range(1))
    delta.store.set_properties("t", {LOG: AT_ONCE, "delta.checkpointInterval": "2"})

    def overtake():
        while len(delta.rows()) < 5:
            delta.write({"id": [9], "v": [9]})
        return LEDGER_SCHEMA.empty_table().to_reader()

    delta.write({"id": [1], "v": [1]}, checkpoint=NewCheckpoint("0", "1", "{}", overtake))
    assert (delta.rows(), delta.sink().checkpoint().version) == ([(0, 0), (1, 1), *[(9, 9)] * 4], "1")


def test_a_failed_clean_up_is_a_warning(delta, monkeypatch, caplog):
    run(delta, range(1))
    delta.store.set_properties("t", {"delta.checkpointInterval": "1"})
    monkeypatch.setattr(retention, "clean_up", lambda *_: 1 / 0)
    assert delta.write({"id": [1]}) == 1
    assert "was not cleaned up" in caplog.text


def test_only_a_delta_table_that_is_made_by_following_keeps_a_short_history(tmp_path):
    (source := tmp_path / "t.csv").write_text("id\n1\n")
    headrace.copy(source, f"delta://{tmp_path}/once", to_table="t", mode="mirror").run()
    next(iter(headrace.copy(source, f"delta://{tmp_path}/often", to_table="t", mode="mirror").follow()))
    once, often = (DeltaTable(tmp_path / name / "t").metadata().configuration for name in ("once", "often"))
    assert not once and (often[FILES], often[LOG]) == ("interval 15 minutes", "interval 1 hours")
