"""The first run sets the log up, or says exactly what an administrator has to do."""

import json

import pytest

import headrace
from headrace.connectors.postgres.log import setup
from tests.incremental.shop import refused
from tests.logs.postgres.logged import warnings
from tests.support.commands import in_process

pytestmark = pytest.mark.postgres


def statements_of(action) -> list[str]:
    """Returns the statements in the one error of a run."""
    with pytest.raises(headrace.RunFailed) as failed:
        action()
    [error] = failed.value.result.diagnostics
    assert error.code == "HR-312", error
    return [line.strip() for line in error.hint.splitlines()[1:]]


@pytest.fixture
def reader(mirror) -> str:
    """A role that may only read, as which the mirror connects."""
    role = f"{mirror.database.name}_reader"
    mirror.create()
    mirror.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{mirror.database.options['password']}'")
    mirror.execute(f"GRANT SELECT ON t TO {role}")
    mirror.options(user=role)
    return role


def test_the_first_run_says_what_it_made_and_writes_nothing_else(mirror):
    mirror.create()
    objects = "SELECT oid FROM pg_class UNION ALL SELECT oid FROM pg_proc UNION ALL SELECT oid FROM pg_trigger"
    before = set(mirror.column(objects))
    assert mirror.explained()[0] == "log" and mirror.slots() == mirror.publications() == []
    [found] = mirror.run().diagnostics
    [name] = mirror.slots()
    assert found.code == "HR-312" and name.startswith("headrace_") and name in found.message and "disk" in found.message
    assert mirror.publications() == [name] and set(mirror.column(objects)) == before
    mirror.execute(*found.hint.partition("or: ")[2].split("; "))
    assert mirror.slots() == mirror.publications() == []


def test_an_administrator_runs_the_printed_statements(mirror, reader):
    statements = statements_of(mirror.run)
    assert mirror.slots() == mirror.publications() == [] and not mirror.project.load().state().states[0].mirror
    mirror.execute(*statements)
    assert warnings(mirror.run()) == ["HR-312"]
    mirror.execute("UPDATE t SET n = 0 WHERE id = 10")
    assert mirror.by_log() == 1 and len(mirror.slots()) == 1

    mirror.execute(f"CREATE TABLE u (id int PRIMARY KEY); GRANT SELECT ON u TO {reader}")
    mirror.source(table="u")
    [found] = [found for found in mirror.run("SELECT * FROM u").diagnostics if found.code == "HR-312"]
    mirror.execute(found.hint.partition("run: ")[2])
    mirror.run("SELECT * FROM u")
    assert mirror.by_log("SELECT * FROM u") == 0

    mirror.execute(f"ALTER ROLE {reader} NOREPLICATION")
    assert sorted(mirror.by_comparing("no slot", "SELECT * FROM u")) == ["HR-312", "HR-314"]


def test_a_low_wal_level_gives_one_message_for_all_tables(pg, tmp_path):
    pg.execute("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
    statements = statements_of(headrace.mirror(pg.url, tmp_path / "out.sqlite", changes="log").run)
    assert statements[0].startswith("ALTER SYSTEM SET wal_level = logical;")
    assert not pg.execute("SELECT 1 FROM pg_publication")


def test_no_free_slot(mirror):
    mirror.create()
    [taken] = mirror.column("SELECT count(*) FROM pg_replication_slots")
    free = f"generate_series(1, current_setting('max_replication_slots')::int - {taken})"
    mirror.execute(f"SELECT pg_create_physical_replication_slot('taken_' || n) FROM {free} n")
    try:
        assert "max_replication_slots" in statements_of(mirror.run)[0] and mirror.publications() == []
    finally:
        mirror.execute(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name ~ '^taken'"
        )


@pytest.mark.parametrize("tables", ["TABLE t", "ALL TABLES", "TABLE t WITH (publish_via_partition_root)"])
def test_a_slot_and_a_publication_that_the_catalog_names(mirror, tables):
    slot = mirror.database.name
    mirror.execute("CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY HASH (id)")
    mirror.execute("CREATE TABLE part PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)")
    mirror.execute("INSERT INTO t VALUES (1, 1), (2, 2)", f"""CREATE PUBLICATION "It's, ours" FOR {tables}""")
    mirror.options(slot=slot, publication="It's, ours")
    mirror.execute(*statements_of(mirror.run))
    assert warnings(mirror.run()) == []
    mirror.execute("UPDATE t SET id = 3 WHERE id = 1")
    assert mirror.by_log() == 1
    assert warnings(mirror.project.load().reset_state(drop_slot=True)) == ["HR-314"]
    assert (mirror.slots(), mirror.publications()) == ([slot], ["It's, ours"])


def test_a_named_slot_that_is_dropped_later_leaves_the_mirror_true(mirror):
    mirror.create()
    mirror.options(slot=mirror.database.name, publication="ours")
    mirror.execute(*statements_of(mirror.run))
    mirror.run()
    mirror.database.drop_slots()
    mirror.execute("DELETE FROM t WHERE id = 10")
    assert mirror.by_comparing("no slot") == ["HR-312"]


def test_a_named_publication_gets_a_slot_of_its_own(mirror):
    mirror.create()
    mirror.execute("CREATE PUBLICATION ours FOR TABLE t")
    mirror.options(publication="ours")
    mirror.run()
    assert mirror.by_log() == 0
    mirror.project.load().reset_state(drop_slot=True)
    assert (mirror.slots(), mirror.publications()) == ([], ["ours"])


def test_a_publication_that_is_younger_than_its_slot(mirror):
    slot = mirror.database.name
    mirror.execute(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")
    mirror.create()
    mirror.execute("CREATE PUBLICATION ours FOR TABLE t")
    mirror.options(slot=slot, publication="ours")
    mirror.run()
    mirror.execute("UPDATE t SET n = 0 WHERE id = 10")
    assert mirror.by_log() == 1


def test_a_named_publication_that_leaves_changes_out(mirror):
    mirror.create()
    narrowed = "WHERE (id > 100)" if mirror.database.version >= 15 else "WITH (publish = 'insert')"
    mirror.execute(f"CREATE PUBLICATION ours FOR TABLE t {narrowed}")
    mirror.options(publication="ours")
    mirror.run()
    mirror.execute("DELETE FROM t WHERE id = 10")
    assert mirror.by_comparing("the publication ours") == ["HR-312"] and mirror.explained()[0] == "compare"


def test_one_connection_is_enough(mirror):
    mirror.create()
    mirror.options(max_connections=1)
    mirror.run()
    mirror.execute("UPDATE t SET n = 0 WHERE id = 10")
    assert mirror.by_log() == 1


def test_a_dataflow_reads_the_log(mirror, tmp_path):
    mirror.create()
    connections = [
        {"name": "shop", "connection_type": "database", "format": "sql", "configure": {"url": mirror.database.url}},
        {"name": "lake", "connection_type": "lakehouse", "format": "delta", "configure": {"base_path": "lake"}},
    ]
    flow = {
        "name": "t",
        "source": {"connection_name": "shop", "table": "t", "changes": "log"},
        "destination": {"connection_name": "lake", "table": "t", "load_type": "mirror"},
    }
    (file := tmp_path / "flows.json").write_text(json.dumps({"connections": connections, "dataflows": [flow]}))
    assert in_process("run", "-p", file)[0] == 0
    mirror.execute("UPDATE t SET n = 0 WHERE id = 10")
    report = json.loads(in_process("run", "-p", file, "--json")[1])
    assert (report["scans"][0]["rows_read"], report["sinks"][0]["rows_updated"]) == (1, 1)


def test_the_log_is_for_mirrors_of_a_database_server(mirror):
    mirror.sink(mode="append")
    assert "is for mirrors" in refused(mirror.run, "HR-104")
    mirror.sink()
    mirror.options(slot="ours")
    assert "needs a 'publication'" in refused(mirror.run, "HR-104")
    mirror.options()
    mirror.project.source("t", "target", changes="log")
    assert "a sqlite catalog has no such log" in refused(mirror.run, "HR-111")


def test_two_runs_that_set_the_log_up_at_once(loaded, monkeypatch):
    [name], find = loaded.slots(), setup.find_publication
    loaded.execute(f"DROP PUBLICATION {name}")
    other_run = f"CREATE PUBLICATION {name}"
    with monkeypatch.context() as patch:
        patch.setattr(setup, "find_publication", lambda *given: find(*given) or loaded.execute(other_run))
        assert "at the same time" in refused(loaded.run, "HR-403")
    loaded.execute("DELETE FROM t WHERE id = 10")
    loaded.run()
