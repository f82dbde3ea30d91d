"""Several connections read one snapshot, and several processes stage one load."""

import pickle
import threading

import pyarrow as pa
import pytest

from headrace.connectors.postgres import PostgresConnector
from headrace.connectors.postgres.snapshot import PostgresSnapshot
from headrace.contract import ScanRequest, TableRef, Write
from tests.support.postgres import PASSWORD

ROWS = "CREATE TABLE t AS SELECT n AS id FROM generate_series(1, 3000) n; ANALYZE t"
TABLES = "SELECT relname, relpersistence FROM pg_class WHERE relnamespace = 'public'::regnamespace"


def split_into(pg, count):
    """Before version 14, PostgreSQL cannot scan a range of pages."""
    return count if pg.version >= 14 else 1


def test_splits_see_one_snapshot_and_one_now_while_rows_change(pg, tmp_path):
    pg.execute(ROWS)
    source = PostgresConnector(pg.options | {"connections": 3, "split_rows": 500}, tmp_path).source(TableRef("t"))
    source.schema()
    ids = []
    with source.open() as snapshot:
        same_now = f"now() = '{snapshot.clock}' -- a comment"
        splits = snapshot.splits(source.plan(ScanRequest(("id",), native_filter=same_now)))
        for split in splits:
            pg.execute("UPDATE t SET id = id + 10000 WHERE id % 2 = 0; INSERT INTO t VALUES (0)")
            with pickle.loads(pickle.dumps(source)).open() as other:
                ids.append([number for batch in other.read(split) for number in batch[0].to_pylist()])
    assert len(ids) == split_into(pg, 3) and all(ids)
    assert sorted(number for part in ids for number in part) == list(range(1, 3001))


@pytest.mark.parametrize(
    ("stated", "limit"),
    [({}, 8), ({"connections": 7}, 8), ({"connections": 12}, 13), ({"connections": 12, "max_connections": 8}, 8)],
)
def test_the_default_limit_has_room_for_the_stated_readers(stated, limit, tmp_path):
    assert PostgresConnector({"database": "shop", **stated}, tmp_path).max_connections == limit


def test_a_run_reads_side_by_side_within_the_cap(pg, project):
    pg.execute(ROWS)
    project.catalog(db={"type": "postgres", **pg.options, "connections": 2, "split_rows": 500})
    project.source("t", "db", filter="id > 10", watermark_columns="id")
    project.sink("copy", "t")
    with pg.statements() as statements:
        report = project.load().run()
    assert sum(statement.startswith('COPY (SELECT "id"') for statement in statements) == split_into(pg, 2)
    assert (report.scans[0].rows_read, report.sinks[0].watermark) == (2990, {"id": 3000})
    assert sorted(project.output("copy")["id"].to_pylist()) == list(range(11, 3001))


@pytest.mark.parametrize("change", ["ALTER TABLE t ADD note text", "REINDEX INDEX t_id"])
def test_a_read_goes_on_with_one_connection_when_a_change_queues_behind_it(pg, project, monkeypatch, change):
    pg.execute(f"{ROWS}; CREATE INDEX t_id ON t (id)")
    migration = threading.Thread(target=pg.execute, args=(change,))
    splits = PostgresSnapshot.splits

    def splits_then_migration(snapshot, plan):
        found = splits(snapshot, plan)
        migration.start()
        while migration.is_alive() and not pg.execute("SELECT 1 FROM pg_locks WHERE NOT granted"):
            pass
        return found

    monkeypatch.setattr(PostgresSnapshot, "splits", splits_then_migration)
    project.catalog(db={"type": "postgres", **pg.options, "connections": 3, "split_rows": 500})
    project.source("t", "db")
    assert sorted(project.load().read("t").read_all()["id"].to_pylist()) == list(range(1, 3001))
    migration.join()


@pytest.mark.parametrize("grant", ["SELECT", "SELECT (id)"])
def test_a_read_goes_on_with_what_its_role_is_allowed(pg, project, grant):
    role = f"limited_{pg.name}"
    pg.execute(f"{ROWS}; CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT 2")
    pg.execute(f"GRANT {grant} ON t TO {role}")
    limited = {"user": role, "port": pg.server.direct_port, "connections": 6, "split_rows": 500}
    project.catalog(db={"type": "postgres", **pg.options, **limited})
    project.source("t", "db")
    assert sorted(project.load().read("t").read_all()["id"].to_pylist()) == list(range(1, 3001))


def test_only_the_parts_whose_tokens_are_committed_arrive(pg, tmp_path):
    pg.execute('CREATE TABLE "_headrace_part_ofadeadload_0" ()')
    for _ in range(2):
        with PostgresConnector(pg.options, tmp_path).sink(TableRef("t"), Write()) as sink:
            tokens = [pickle.loads(pickle.dumps(sink)).stage(pa.table({"id": [n]}).to_reader()) for n in (1, 2, 2)]
            assert sink.commit(tokens[:2], None) == 2
    assert (pg.execute("SELECT id FROM t ORDER BY id"), pg.execute(TABLES)) == ([(1,), (1,), (2,), (2,)], [("t", "p")])
