"""Sinks in a database whose tables are all published."""

import pytest

from tests.connectors.database.stores import PostgresStore, checkpoint
from tests.support.postgres import PostgresServer

PUBLISH = "CREATE PUBLICATION everything FOR ALL TABLES"
KEYED = {"keys": ("id",)}


def test_every_mode_works_and_no_staging_table_is_published():
    with PostgresServer(settings="wal_level = logical\nsynchronous_commit = on") as server:
        store = PostgresStore(server.create_database())
        store.sql(PUBLISH, "SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
        version = None
        for number, mode in enumerate(["append", "merge", "delete_insert", "truncate_insert", "replace"]):
            options = KEYED if mode in ("merge", "delete_insert") else {}
            assert store.write(
                {"id": [1], "v": [number]}, mode, checkpoint=checkpoint(version, mode, entries=2), **options
            )
            assert store.rows() == [(1, number)]
            version = mode
        options = "'proto_version', '1', 'publication_names', 'everything'"
        changes = f"pg_logical_slot_peek_binary_changes('feed', NULL, NULL, {options})"
        relations = {
            data[5:].split(b"\0")[1] for (data,) in store.sql(f"SELECT data FROM {changes}") if data[:1] == b"R"
        }
    assert relations == {b"t", b"_headrace_checkpoints", b"_headrace_ledger"}


def test_the_ledger_of_the_first_release_goes_on_working(store):
    store.write({"id": [1]}, checkpoint=checkpoint(None, "v1", entries=2))
    assert store.sql(
        "SELECT count(*) FROM pg_index WHERE indrelid = '_headrace_ledger'::regclass AND indisprimary"
    ) == [(1,)]
    store.sql("ALTER TABLE _headrace_ledger DROP COLUMN entry", PUBLISH)
    store.write({"id": [2]}, checkpoint=checkpoint("v1", "v2", entries=3))
    assert (store.rows(), len(store.rows("_headrace_ledger"))) == ([(1,), (2,)], 3)


@pytest.mark.parametrize("layout", ["", "PARTITION BY LIST (id); CREATE TABLE part PARTITION OF t DEFAULT"])
def test_a_table_without_a_key_is_merged_and_keeps_its_replica_identity(store, layout):
    store.sql(f"CREATE TABLE t (id bigint, v bigint) {layout}; INSERT INTO t VALUES (1, 0)")
    store.sql(f"{PUBLISH} WITH (publish_via_partition_root)")
    assert store.write({"id": [1], "v": [1]}, "merge", **KEYED) == 1
    assert store.write({"id": [1], "v": [2]}, "delete_insert", **KEYED) == 1
    assert store.rows() == [(1, 2)]
    assert store.sql("SELECT DISTINCT relreplident FROM pg_class WHERE relname IN ('t', 'part')") == [("d",)]
