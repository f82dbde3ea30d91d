"""A follow of PostgreSQL's log, through an outage and on a server that has no such log."""

import json
from itertools import islice

import headrace
from headrace.errors import Code
from tests.mirrors.targets import SQLiteTarget
from tests.support.commands import in_process
from tests.support.postgres import Database


def test_it_outlasts_an_outage_and_a_restart(log_database, tmp_path):
    def allow_connections(is_allowed: bool) -> None:
        admin = Database(log_database.server, "postgres")
        admin.execute(f"ALTER DATABASE {log_database.name} ALLOW_CONNECTIONS {is_allowed}")

    log_database.execute("CREATE TABLE copy (id int PRIMARY KEY); INSERT INTO copy VALUES (1), (2)")
    target = SQLiteTarget(tmp_path)
    # Past any pooler, which would make the round wait for the server.
    reports = headrace.mirror(log_database.admin_url, target.path, changes="log").follow(every=0)
    for change in ("DELETE FROM copy WHERE id = 1", "INSERT INTO copy VALUES (3)"):
        log_database.execute(change)
        allow_connections(False)
        assert [found.code for found in next(reports).diagnostics] == [Code.UNREACHABLE]
        allow_connections(True)
        assert all(report.ok for report in islice(reports, 2))
    log_database.execute("UPDATE copy SET id = 4 WHERE id = 2")
    log_database.server.restart()
    assert next(reports).diagnostics == ()
    assert sorted(target.read().rows) == [(3,), (4,)]


def test_a_log_that_cannot_be_set_up_ends_it(pg, tmp_path):
    pg.execute("CREATE TABLE t (id int PRIMARY KEY)")
    status, output, _ = in_process("mirror", pg.url, tmp_path / "t.sqlite", "--changes", "log", "--follow", "--json")
    assert (status, [found["code"] for found in json.loads(output)["diagnostics"]]) == (1, [Code.LOG_SETUP])
