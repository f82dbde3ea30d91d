"""A mirror with `changes: log` from MySQL equals its table after each run, and reads little where the binlog tells."""

import pytest

import headrace
from tests.mirrors.mirrored import Mirrored, rows_read
from tests.mirrors.targets import open_target
from tests.support.mariadb import HOST, PASSWORD


@pytest.fixture
def mirror(project, log_mariadb):
    database = log_mariadb.create_database()
    with database.connect() as connection:
        mirrored = Mirrored(project, "mysql", database, connection, open_target("sqlite", project.root, None))
        mirrored.source(changes="log")
        yield mirrored


def outcome(mirror, *statements: str, answer: str = "SELECT * FROM t") -> tuple:
    """Returns the rows read by the log, or else the reason for comparing; and the codes of any warnings."""
    mirror.execute(*statements)
    report = mirror.run(answer)
    [how] = report.mirrors
    return rows_read(report) if how.changes == "log" else how.reason, *(found.code for found in report.diagnostics)


def test_only_the_changed_rows_are_read_under_a_filter(mirror):
    answer = "SELECT * FROM t WHERE n > 5"
    mirror.create("id int, n int, s varchar(20) charset latin1, PRIMARY KEY (s, id)")
    mirror.source(changes="log", filter="n > 5")
    assert mirror.project.load().explain().mirrors[0].changes == "log"
    mirror.run(answer)
    changes = ("UPDATE t SET n = 12 - n WHERE id IN (10, 110)", "UPDATE t SET s = 'Röw 20 ' WHERE id = 200")
    assert outcome(mirror, *changes, "DELETE FROM t WHERE id = 300", answer=answer) == (2,)
    assert outcome(mirror, answer=answer) == (0,)


def test_what_the_binlog_does_not_name_is_found_by_comparing(mirror):
    mirror.execute("CREATE TABLE p (id int PRIMARY KEY)", "INSERT INTO p VALUES (1), (2)")
    columns = "id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE"
    mirror.create(columns, [(1, 1), (2, 2)])
    mirror.execute("XA START 'x'", "INSERT INTO t VALUES (3, 2)", "XA END 'x'", "XA PREPARE 'x'")
    mirror.project.load().run()
    outcome(mirror, "XA COMMIT 'x'")
    assert "cascaded" in outcome(mirror, "DELETE FROM p WHERE id = 1")[0]
    assert "TRUNCATE" in outcome(mirror, "TRUNCATE t")[0]
    assert "statement" in outcome(mirror, "SET binlog_format = STATEMENT", "INSERT INTO t VALUES (4, 2)")[0]
    reset = "RESET BINARY LOGS AND GTIDS" if mirror.database.server.name else "RESET MASTER"
    reason, code = outcome(mirror, "SET binlog_format = ROW", "INSERT INTO t VALUES (5, 2)", reset)
    assert "reset" in reason and code == "HR-313"
    assert outcome(mirror, "INSERT INTO t VALUES (6, 2)") == (1,)


def test_a_bad_set_up_fails_a_first_run_and_makes_a_later_one_compare(mirror):
    user = f"runs_{mirror.database.name}"
    mirror.create(rows=[(1, 1, "a")])
    mirror.execute(f"CREATE USER {user}@'{HOST}' IDENTIFIED BY '{PASSWORD}'", f"GRANT SELECT ON t TO {user}@'{HOST}'")
    mirror.project.catalog(shop={"type": "mysql", **mirror.database.options, "user": user})
    with pytest.raises(headrace.RunFailed) as failed:
        mirror.run()
    [error] = failed.value.result.diagnostics
    assert error.code == "HR-312"
    outcome(mirror, *error.hint.splitlines()[1:])
    try:
        for statement in ("SET GLOBAL binlog_format = MIXED", "UPDATE t SET n = 2"):
            reason, code = outcome(mirror, statement)
            assert "binlog_format is MIXED" in reason and code == "HR-312"
    finally:
        mirror.execute("SET GLOBAL binlog_format = ROW")
