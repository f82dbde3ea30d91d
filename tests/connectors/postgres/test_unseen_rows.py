"""Rows that the catalog says cannot exist, that a policy hides, or that are committed out of sight."""

import pytest

from headrace.contract import ScanRequest, SortKey
from headrace.errors import Code
from headrace.filters import IsNull
from tests.connectors.database.stores import PostgresStore, column, fails
from tests.support.postgres import PASSWORD, PostgresServer

GREATEST = {"order": (SortKey("v", descending=True, nulls_first=False),), "limit": 1}


def warnings_of(source, **how):
    with source.open(**how) as snapshot:
        list(snapshot.read(ScanRequest(tuple(source.schema().names))))
    return snapshot.warnings


def add_foreign_server(store):
    """The server `other` is the same database."""
    database = store.database
    place = f"host '127.0.0.1', port '{database.server.direct_port}', dbname '{database.name}'"
    store.sql(
        f"CREATE EXTENSION postgres_fdw; CREATE SERVER other FOREIGN DATA WRAPPER postgres_fdw OPTIONS ({place})",
        f"CREATE USER MAPPING FOR PUBLIC SERVER other OPTIONS (user 'loader', password '{PASSWORD}')",
    )


@pytest.fixture
def role(store):
    name = f"tenant_{store.database.name}"
    store.sql(
        f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {name}",
        "CREATE TABLE t AS SELECT generate_series(1, 3) AS id; ALTER TABLE t ENABLE ROW LEVEL SECURITY",
    )
    return name


@pytest.mark.parametrize(
    "table",
    [
        "CREATE FOREIGN TABLE t (v int NOT NULL) SERVER other OPTIONS (table_name 'u')",
        "CREATE TABLE t (v int NOT NULL); CREATE FOREIGN TABLE f () INHERITS (t) SERVER other OPTIONS (table_name 'u')",
        "CREATE TABLE t (v int); ALTER TABLE u INHERIT t; ALTER TABLE ONLY t ALTER v SET NOT NULL",
    ],
)
def test_a_not_null_that_nothing_enforces_is_not_trusted(store, table):
    add_foreign_server(store)
    store.sql("CREATE TABLE u (v int); INSERT INTO u VALUES (NULL), (5), (1)", table)
    assert column(store.source(), "v", **GREATEST) == [5]
    assert column(store.source(), "v", IsNull("v")) == [None]
    assert sorted(column(store.source(), "v", IsNull("v", negated=True))) == [1, 5]


def test_a_not_null_is_trusted_only_while_it_lasts(store):
    store.sql("CREATE TABLE t (v int NOT NULL)")
    source = store.source()
    assert "NULLS" not in source.plan(ScanRequest(("v",), **GREATEST)).text
    store.sql("ALTER TABLE t ALTER v DROP NOT NULL")
    with fails(Code.READ_FAILED, "'v'", "NOT NULL"):
        source.open()


def test_a_policy_that_may_hide_rows_is_named(store, role):
    def said():
        return [found.message for found in warnings_of(store.source(user=role))]

    assert "hides every row of t" in said()[0]
    store.sql("CREATE POLICY small ON t USING (id < 3); CREATE POLICY writes ON t FOR UPDATE USING (true)")
    store.sql("CREATE POLICY others ON t TO loader USING (true)")
    assert said()[0].endswith("the policy 'small'.")
    assert warnings_of(store.source()) == []
    store.sql(f"CREATE POLICY everything ON t FOR SELECT TO {role} USING (true)")
    assert said() == []
    store.sql("CREATE POLICY odd ON t AS RESTRICTIVE USING (id % 2 = 1)")
    assert said()[0].endswith("the policy 'odd'.")
    store.sql(f"ALTER TABLE t OWNER TO {role}")
    assert said() == []
    store.sql("ALTER TABLE t FORCE ROW LEVEL SECURITY")
    assert len(said()) == 1
    store.sql(f"ALTER ROLE {role} BYPASSRLS")
    assert said() == []


def test_a_policy_is_found_through_views_queries_and_functions(store, role):
    store.sql(
        "CREATE POLICY small ON t USING (id < 3); CREATE VIEW whole AS TABLE t",
        f"CREATE VIEW part AS TABLE t; ALTER VIEW part OWNER TO {role}; CREATE VIEW nested AS TABLE part",
        "CREATE FUNCTION rows() RETURNS SETOF t LANGUAGE plpgsql AS 'BEGIN RETURN QUERY TABLE t; END'",
        "CREATE TABLE parent (id int); CREATE TABLE child () INHERITS (parent); INSERT INTO child VALUES (1), (2), (3)",
        "ALTER TABLE child ENABLE ROW LEVEL SECURITY",
        f"CREATE VIEW invoked {'WITH (security_invoker = on)' * (store.database.version >= 15)} AS TABLE t",
    )
    sources = [store.source(name, user=role) for name in ("whole", "part", "nested", "parent", "invoked")]
    sources += [store.source(query=sql, user=role) for sql in ("TABLE t", "TABLE whole", "SELECT * FROM rows()")]
    for source in (*sources, store.source("nested")):
        is_short = len(column(source, "id")) < 3
        assert ["'small'" in found.message for found in warnings_of(source)] == [True] * is_short, source.subject


def test_a_run_reports_the_policy(store, role, project):
    store.sql("CREATE POLICY nothing ON t USING (false)")
    project.catalog(db={"type": "postgres", **store.options, "user": role})
    project.source("t", "db")
    project.sink("copy", "t")
    (found,) = project.load().run().diagnostics
    assert (found.code, found.severity) == (Code.HIDDEN_ROWS, "warning")
    assert "'nothing'" in found.message


def test_a_late_commit_behind_a_foreign_table_or_a_materialized_view_is_warned_of(store):
    add_foreign_server(store)
    store.sql(
        "CREATE TABLE u (at timestamptz); CREATE MATERIALIZED VIEW m AS TABLE u",
        "CREATE TABLE t (at timestamptz) PARTITION BY RANGE (at); CREATE VIEW v AS TABLE t",
        "CREATE FOREIGN TABLE f PARTITION OF t DEFAULT SERVER other OPTIONS (table_name 'u')",
    )
    for source in (*map(store.source, "ftvm"), store.source(query="TABLE v")):
        (found,) = warnings_of(source, track_commits=True)
        assert found.code == Code.BLIND_TO_TRANSACTIONS
        assert found.message.startswith(("f is a foreign table", "m is a materialized view"))
    assert warnings_of(store.source("u"), track_commits=True) == []


def test_a_late_commit_on_the_publisher_is_warned_of():
    with PostgresServer(settings="wal_level = logical") as server:
        publisher, subscriber = server.create_database(), PostgresStore(server.create_database())
        publisher.execute("CREATE TABLE t (at timestamptz); CREATE PUBLICATION everything FOR TABLE t")
        subscriber.sql(
            "CREATE TABLE t (at timestamptz); CREATE VIEW v AS TABLE t; CREATE TABLE own (at timestamptz)",
            f"CREATE SUBSCRIPTION s CONNECTION '{publisher.admin_url}' PUBLICATION everything "
            "WITH (create_slot = false, enabled = false)",
        )
        for name in "tv":
            (found,) = warnings_of(subscriber.source(name), track_commits=True)
            assert found.message.startswith("t is filled by a logical subscription")
        assert warnings_of(subscriber.source("own"), track_commits=True) == []


def test_a_transaction_that_holds_back_run_after_run_is_named(store, project):
    store.sql("CREATE TABLE t (at timestamptz DEFAULT now())")
    project.catalog(db={"type": "postgres", **store.options})
    project.source("t", "db", watermark_columns="at")
    project.sink("copy", "t")

    def run():
        store.sql("INSERT INTO t DEFAULT VALUES")
        return project.load().run().diagnostics

    with store.database.connect() as idle:
        idle.execute("SELECT 1")
        assert run() == ()
        (found,) = run()
        assert (found.code, found.severity) == (Code.OLD_TRANSACTION, "warning")
        assert f"process {idle.info.backend_pid} (role loader, idle in transaction)" in found.message
    assert run() == ()
    assert len(project.output("copy")) == 3
