"""What a table keeps does not grow with the number of runs, beyond what its owner asks for."""

import os

import pyarrow as pa
import pytest

from headrace.contract import LEDGER_SCHEMA, NewCheckpoint

AGE = "history.expire.max-snapshot-age-ms"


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
    run(iceberg, range(30))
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


def test_the_data_files_of_expired_snapshots_outlive_their_readers_by_a_day(iceberg):
    create(iceberg, {AGE: "0", "history.expire.min-snapshots-to-keep": "2"})
    run(iceberg, range(12), "merge")
    assert len(iceberg.data_files()) == 12
    for claim in iceberg.root.glob("data/_headrace/claims/*"):
        os.utime(claim, (0, 0))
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


def test_the_delta_log_is_checkpointed_and_cleaned_as_the_table_says(delta):
    run(delta, range(1))
    properties = {"delta.checkpointInterval": "5", "delta.logRetentionDuration": "interval 0 seconds"}
    delta.store.table("t").alter.set_table_properties(properties)
    run(delta, range(1, 20))
    assert len(list(delta.root.glob("_delta_log/*.json"))) <= 6
    assert delta.bookkeeping() == ["checkpoint", "ledger"]
    assert len(delta.rows()) == 20
