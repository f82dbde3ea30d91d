"""The tables of one run show one instant, and a table that can no longer be seen at it is never emptied."""

import random
import threading

import duckdb
import pytest

import headrace

ACCOUNTS = 20
TOTAL = 2 * ACCOUNTS * 100
TRANSFER = ("UPDATE checking SET cents = cents - 7 WHERE id = 1", "UPDATE savings SET cents = cents + 7 WHERE id = 1")


class Before:
    """A progress callback that does something once, just before the job of a table starts."""

    def __init__(self, table, action):
        self.table, self.actions = table, [action]

    def __call__(self, *_):
        pass

    def step(self, job, step):
        if step == "open" and job.endswith(self.table) and self.actions:
            self.actions.pop()()


def open_accounts(database):
    rows = ", ".join(f"({number}, 100, 1)" for number in range(ACCOUNTS))
    for table in ("checking", "savings"):
        database.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, cents int, version int)")
        database.execute(f"INSERT INTO {table} VALUES {rows}")
    return database


@pytest.fixture(params=["postgres", "mysql"])
def bank(request):
    server = request.getfixturevalue("postgres_server" if request.param == "postgres" else "mariadb_server")
    return open_accounts(server.create_database())


def query(path, sql):
    with duckdb.connect(path) as connection:
        return connection.execute(sql).fetchall()


def total(path):
    return query(path, "SELECT sum(cents) FROM (FROM checking UNION ALL FROM savings)")[0][0]


def codes(report):
    return [found.code for found in report.diagnostics if found.code != "HR-501"]


def test_a_transfer_between_the_reads_of_two_tables_shows_in_neither(bank, tmp_path):
    project, path = headrace.mirror(bank.url, tmp_path / "bank.duckdb"), tmp_path / "bank.duckdb"
    for run in range(3):
        report = project.run(jobs=1, progress=Before("savings", lambda: [*map(bank.execute, TRANSFER)]))
        assert (total(path), codes(report)) == (TOTAL, [])
        assert query(path, "SELECT cents FROM savings WHERE id = 1") == [(100 + 7 * run,)]


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_run_adds_up_while_transfers_go_on(pg, postgres_server, jobs):
    target, over, chance = postgres_server.create_database(), threading.Event(), random.Random(jobs)
    project = headrace.mirror(open_accounts(pg).url, target.url)

    def transfer():
        with pg.connect(autocommit=True) as connection:
            while not over.wait(0.001):
                cents, first, second = chance.randint(1, 50), chance.randrange(ACCOUNTS), chance.randrange(ACCOUNTS)
                connection.execute(
                    f"UPDATE checking SET cents = cents - {cents} WHERE id = {first}; "
                    f"UPDATE savings SET cents = cents + {cents} WHERE id = {second}"
                )

    (writer := threading.Thread(target=transfer)).start()
    try:
        seen = set()
        for _ in range(6):
            assert codes(project.run(jobs=jobs)) == []
            [sums] = target.execute("SELECT (SELECT sum(cents) FROM checking), (SELECT sum(cents) FROM savings)")
            assert sum(sums) == TOTAL
            seen.add(sums)
    finally:
        over.set()
        writer.join()
    assert len(seen) > 1


def test_joints_that_are_written_by_hand_share_the_instant(bank, project):
    project.catalog(db={"type": "mysql" if bank.url.startswith("mysql") else "postgres", **bank.options})
    for table in ("checking", "savings", "one", "other"):
        project.source(table, "db", {"one": "checking", "other": "savings"}.get(table, table))
    project.sink("a_first", "checking")
    project.sink("b_second", "savings")
    project.sink("c_joined", sql="SELECT sum(cents) AS cents FROM (FROM one UNION ALL FROM other)")
    report = project.load().run(jobs=1, progress=Before("b_second", lambda: bank.execute(TRANSFER[1])))
    assert codes(report) == []
    assert sum(project.output("b_second")["cents"].to_pylist()) == TOTAL / 2
    assert project.output("c_joined")["cents"].to_pylist() == [TOTAL]


PARTITIONED = """DROP TABLE savings;
CREATE TABLE savings (id int PRIMARY KEY, cents int, version int) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF savings FOR VALUES FROM (0) TO (5); CREATE TABLE rest PARTITION OF savings DEFAULT;
INSERT INTO savings TABLE checking"""
MIGRATIONS = {
    "truncate": ("", "TRUNCATE savings; INSERT INTO savings TABLE checking"),
    "rewrite": ("", "ALTER TABLE savings ALTER cents TYPE int USING cents + 1"),
    "made again": (
        "",
        "DROP TABLE savings; CREATE TABLE savings (LIKE checking INCLUDING ALL); INSERT INTO savings TABLE checking",
    ),
    "swapped columns": (
        "",
        "UPDATE savings SET cents = 3; ALTER TABLE savings RENAME cents TO x;"
        "ALTER TABLE savings RENAME version TO cents; ALTER TABLE savings RENAME x TO version",
    ),
    "swapped table": (
        "CREATE SCHEMA next; CREATE TABLE next.savings (LIKE savings INCLUDING ALL)",
        "INSERT INTO next.savings TABLE savings; DROP TABLE savings; ALTER TABLE next.savings SET SCHEMA public",
    ),
    "swapped schema": (
        "CREATE SCHEMA next; CREATE TABLE next.savings (LIKE savings INCLUDING ALL)",
        "INSERT INTO next.savings TABLE savings; ALTER SCHEMA public RENAME TO old; ALTER SCHEMA next RENAME TO public",
    ),
    "truncated partition": (PARTITIONED, "TRUNCATE low; INSERT INTO savings SELECT * FROM checking WHERE id < 5"),
    "detached partition": (PARTITIONED, "ALTER TABLE savings DETACH PARTITION low; INSERT INTO savings TABLE low"),
}


@pytest.mark.parametrize("migration", MIGRATIONS)
def test_a_table_that_is_migrated_after_the_instant_is_read_from_a_new_one(pg, tmp_path, migration):
    (before, during), path = MIGRATIONS[migration], tmp_path / "bank.duckdb"
    open_accounts(pg).execute(before or "SELECT")
    # The migration would fail if it had to wait for the run.
    progress = Before("savings", lambda: pg.execute(f"SET lock_timeout = '2s'; {during}"))
    report = headrace.mirror(pg.url, path, table="public.*").run(jobs=1, progress=progress)
    assert codes(report) == ["HR-311"]
    assert "'savings' is read at a later instant" in report.diagnostics[0].message
    rows = "SELECT id, cents, version FROM savings ORDER BY id"
    assert query(path, rows) == pg.execute(rows)
    assert len(pg.execute(rows)) == ACCOUNTS


def test_the_loss_of_the_instant_stops_no_table(bank, tmp_path):
    def end_sessions():
        if bank.url.startswith("postgres"):
            others = "datname = current_database() AND state = 'idle in transaction'"
            ended = bank.execute(f"SELECT pid, pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
            while bank.execute(f"SELECT FROM pg_stat_activity WHERE pid = {ended[0][0]}"):
                pass
        else:
            others = "db = database() AND id <> connection_id()"
            for (thread,) in bank.execute(f"SELECT id FROM information_schema.processlist WHERE {others}"):
                bank.execute(f"KILL {thread}")

    path = tmp_path / "bank.duckdb"
    report = headrace.mirror(bank.url, path).run(jobs=1, progress=Before("savings", end_sessions))
    assert (total(path), codes(report)) == (TOTAL, ["HR-311"])


def test_mysql_keeps_a_table_from_being_swapped_until_it_is_read(mariadb_server, tmp_path):
    import pymysql

    bank = open_accounts(mariadb_server.create_database())
    bank.execute("CREATE TABLE _next LIKE savings")

    def swap():
        bank.execute("INSERT INTO _next SELECT * FROM savings")
        with pytest.raises(pymysql.OperationalError, match="Lock wait"):
            bank.execute("SET lock_wait_timeout = 1", "RENAME TABLE savings TO _old, _next TO savings")

    headrace.mirror(bank.url, tmp_path / "bank.duckdb", exclude="_*").run(jobs=1, progress=Before("savings", swap))
    assert total(tmp_path / "bank.duckdb") == TOTAL


def test_mysql_holds_no_lock_on_a_sink_through_a_view(mariadb_server):
    bank = open_accounts(mariadb_server.create_database())
    bank.execute("CREATE TABLE savings_copy (id int)", "CREATE VIEW totals AS SELECT count(*) AS n FROM savings_copy")
    target, tables = f"{bank.sink_url}&lock_timeout=1", ["checking", "savings", "totals"]
    headrace.mirror(bank.url, target, table=tables, to_table="{table}_copy").run(jobs=1)
    assert bank.execute("SELECT n FROM totals_copy") == [(ACCOUNTS,)]


@pytest.fixture
def incremental(pg, project):
    open_accounts(pg)
    project.catalog(db={"type": "postgres", **pg.options})
    project.write("replications/bank.yaml", "{from: db, to: out, watermark_columns: version, write_strategy: append}")
    return project


def test_a_load_by_watermark_shares_the_instant_and_loses_no_later_row(pg, incremental):
    incremental.load().run(
        jobs=1, progress=Before("savings", lambda: pg.execute("INSERT INTO savings VALUES (50, 0, 1)"))
    )
    assert len(incremental.output("savings")) == ACCOUNTS
    incremental.load().run()
    assert sorted(incremental.output("savings")["id"].to_pylist()) == [*range(ACCOUNTS), 50]


def test_a_mark_that_another_run_has_moved_since_the_instant_is_read_from_a_new_one(pg, incremental):
    def overtake():
        pg.execute("INSERT INTO savings VALUES (50, 0, 1)")
        incremental.load().run("bank.savings")

    report = incremental.load().run(jobs=1, progress=Before("savings", overtake))
    assert codes(report) == ["HR-311"]
    incremental.load().run()
    assert sorted(incremental.output("savings")["id"].to_pylist()) == [*range(ACCOUNTS), 50]


@pytest.mark.parametrize("limit", ["max_connections", "role"])
def test_one_connection_loads_each_table_and_says_that_it_holds_no_instant(pg, project, limit):
    open_accounts(pg).execute("GRANT SELECT ON checking, savings TO public")
    pg.execute(f"CREATE ROLE one_{pg.name} LOGIN PASSWORD 'few' CONNECTION LIMIT 1")
    stated = {"max_connections": 1} if limit == "max_connections" else {}
    project.catalog(db={"type": "postgres", **pg.options, "user": f"one_{pg.name}", "password": "few", **stated})
    project.write("replications/bank.yaml", "{from: db, to: out}")
    assert codes(project.load().run(jobs=1)) == ["HR-311"]
    assert len(project.output("checking")) == len(project.output("savings")) == ACCOUNTS
