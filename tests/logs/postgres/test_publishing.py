"""Publishing never makes the application's own writes or migrations fail."""

import pytest

from tests.logs.postgres.logged import warnings

pytestmark = pytest.mark.postgres

WRITES = ("UPDATE t SET n = 5 WHERE id = 1", "DELETE FROM t WHERE id = 2")
UNSAFE = {
    "no primary key": "ALTER TABLE t DROP CONSTRAINT t_pkey",
    "DEFERRABLE": "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE",
    "NOTHING": "ALTER TABLE t REPLICA IDENTITY NOTHING",
    "USING INDEX": "CREATE UNIQUE INDEX own ON t (n); ALTER TABLE t REPLICA IDENTITY USING INDEX own",
    "generated": "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD g int GENERATED ALWAYS AS (id) STORED PRIMARY KEY",
}


@pytest.fixture
def mirror(logged):
    mirror = logged()
    mirror.create("id int PRIMARY KEY, n int NOT NULL", [(1, 1), (2, 2), (3, 3)])
    mirror.sink(key_columns="id")
    return mirror


@pytest.mark.parametrize("cause", [*UNSAFE, "unlogged"])
def test_an_unsafe_table_is_never_published(mirror, cause):
    mirror.execute(UNSAFE.get(cause, "ALTER TABLE t SET UNLOGGED"))
    mirror.run()
    mirror.execute(*WRITES)
    assert mirror.by_comparing(cause) == [] and mirror.published() == mirror.slots() == []
    assert mirror.explained()[0] == "compare" and cause in mirror.explained()[1]


def test_replica_identity_full_with_a_generated_column(mirror):
    mirror.execute("ALTER TABLE t ADD g int GENERATED ALWAYS AS (n) STORED, REPLICA IDENTITY FULL")
    mirror.run()
    mirror.execute(*WRITES)
    mirror.run()
    assert mirror.published() == ([] if mirror.database.version >= 18 else ["t"])


@pytest.mark.parametrize("cause", UNSAFE)
def test_a_table_that_has_become_unsafe_is_taken_out(mirror, cause):
    mirror.sink()
    mirror.run()
    slots = mirror.slots()
    mirror.execute(UNSAFE[cause])
    assert "HR-312" in warnings(mirror.run()) and mirror.published() == []
    mirror.execute(*WRITES)
    end = mirror.end_of_log()
    mirror.execute("CHECKPOINT")
    mirror.run()
    assert mirror.slots() == slots and mirror.has_released(end)


def test_whole_rows_are_published_whatever_is_read(mirror):
    mirror.execute("ALTER TABLE t ADD unread int")
    mirror.source(filter="n > 1", columns=["id", "n"])
    answer = "SELECT id, n FROM t WHERE n > 1"
    mirror.run(answer)
    mirror.execute(
        "UPDATE t SET n = 9 WHERE id = 3", "ALTER TABLE t ALTER n TYPE bigint, REPLICA IDENTITY FULL", *WRITES
    )
    mirror.run(answer)
    entries = "SELECT concat(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') FROM pg_publication_rel r"
    assert mirror.column(entries) == [""]


def test_a_new_child_is_not_published_with_its_parent(mirror):
    mirror.run()
    mirror.execute("CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (7, 7)")
    mirror.by_comparing("child has no primary key")
    mirror.execute("UPDATE t SET n = 0")
    mirror.run()
