"""Each kind of change in a source reaches its mirror, and little is read for it."""

from datetime import UTC, datetime, timedelta
from random import Random
from uuid import UUID

import pytest

from headrace.run import session
from headrace.run.mirrors.ranges import RangeComparer
from tests.connectors.database.stores import PostgresStore
from tests.mirrors.mirrored import ROWS, counts

_RANDOM = Random(0)
KEYS = {
    "text": ("k varchar(20)", [(f"{'aB_zé中😀Z'[number % 8]}{number}",) for number in range(ROWS)], ["", "😁"]),
    "uuid": (
        "k uuid",
        [(str(UUID(int=_RANDOM.getrandbits(128), version=1)),) for _ in range(ROWS)],
        [str(UUID(int=0)), str(UUID(int=2**128 - 1))],
    ),
    "sparse": ("k bigint", [((-1) ** number * number**5,) for number in range(ROWS)], [-(2**63), 2**63 - 1]),
    "composite": ("k int, part varchar(20)", [(n % 7, f"{'aB_'[n % 3]}{n}") for n in range(ROWS)], [-1, 7]),
    "null": ("k int, part varchar(20)", [(n // 3 or None, (None, "a", "B")[n % 3]) for n in range(ROWS)], [None, 9999]),
}
"""The columns of each kind of key, its values, and a first column's value below and above all of those."""


def test_changes_that_a_weak_checksum_would_miss(mirrored, dialect):
    """Each lies in a range of its own, so that no other makes that range stale."""
    mirror = mirrored(dialect, "parquet")
    text = "varchar(9) COLLATE utf8mb4_general_ci"
    if dialect == "postgres":
        text = PostgresStore(mirror.database).case_blind_text()
    rows = [(10 * number, number, "ab", "c", None, 0.0) for number in range(3400)]
    mirror.create(f"id int, n int, a {text}, b {text}, c {text}, x double precision", rows)
    mirror.sink(key_columns="id")
    mirror.run()
    mirror.execute(
        "UPDATE t SET n = 201 - n WHERE id IN (1000, 1010)",
        "UPDATE t SET c = '' WHERE id = 5000",
        "UPDATE t SET a = 'a', b = 'bc' WHERE id = 9000",
        "UPDATE t SET b = NULL, c = 'c' WHERE id = 13000",
        "UPDATE t SET a = 'AB' WHERE id = 17000",
        "UPDATE t SET a = 'ab ' WHERE id = 21000",
        "UPDATE t SET id = 25001 WHERE id = 25000",
        "UPDATE t SET x = '-0.0' WHERE id = 29000",
    )
    mirror.insert([rows[3300]] * 2)
    has_minus_zero = str(mirror.answer("SELECT x FROM t WHERE id = 29000").rows) == "((-0.0,),)"
    assert has_minus_zero or dialect == "mysql"
    assert mirror.run_on_little() == (3, 7 + has_minus_zero, 1)


@pytest.mark.postgres
@pytest.mark.parametrize("kind", KEYS)
def test_source_and_sink_agree_on_what_a_range_holds(mirrored, dialect, kind):
    mirror = mirrored(dialect, "postgres")
    columns, keys, ends = KEYS[kind]
    if kind == "uuid" and dialect == "mysql" and mirror.database.server.name:
        columns = "k char(36)"  # Only MariaDB has the type.
    mirror.create(f"{columns}, n int", [(*key, number) for number, key in enumerate(keys)])
    mirror.sink(key_columns=["k", "part"][: len(keys[0])])
    mirror.run()
    mirror.execute("UPDATE t SET n = -1 WHERE n IN (0, 3, 777)", "DELETE FROM t WHERE n IN (1, 1234)")
    mirror.insert([(end, *["new"] * (len(keys[0]) - 1), -2) for end in ends])
    assert mirror.run_on_little() == (2, 3, 2)
    mirror.execute("UPDATE t SET n = n + 1 WHERE n % 2 = 0")
    assert counts(mirror.run())[::2] == (0, 0)


def test_ranges_split_as_the_table_grows(mirrored, dialect):
    mirror = mirrored(dialect)
    mirror.create(rows=[(0, 0, "first")])
    mirror.run()
    mirror.insert([(number, number, "later") for number in range(-ROWS, ROWS) if number])
    mirror.run()
    mirror.execute("UPDATE t SET n = 0 WHERE id IN (-1000, 1000)")
    assert mirror.run_on_little() == (0, 2, 0)


def test_the_rows_of_a_removed_label_go(mirrored, dialect):
    mirror = mirrored(dialect)
    mirror.create("id int PRIMARY KEY, a varchar(9), b varchar(9)", [(number, "x", "y") for number in range(ROWS)])
    mirror.source(columns=["id", {"labels": "list_filter([a, b], lambda label: label IS NOT NULL)"}])
    mirror.sink("SELECT id, unnest(labels) AS label FROM t")
    answer = "SELECT id, a AS label FROM t WHERE a IS NOT NULL UNION ALL SELECT id, b FROM t WHERE b IS NOT NULL"
    mirror.run(answer)
    mirror.execute("UPDATE t SET a = NULL, b = NULL WHERE id = 5", "UPDATE t SET b = NULL WHERE id = 900")
    assert mirror.run_on_little(answer) == (0, 0, 3)


@pytest.mark.parametrize("condition", ["n > 0", "abs(n) = n"], ids=["pushed", "local"])
def test_rows_leave_and_enter_a_filter(mirrored, dialect, condition):
    mirror, answer = mirrored(dialect), f"SELECT * FROM t WHERE {condition}"
    mirror.create()
    mirror.execute("UPDATE t SET n = -n WHERE id = 50")
    mirror.source(filter=condition)
    mirror.run(answer)
    mirror.execute("UPDATE t SET n = -n WHERE id IN (50, 9000)")
    assert mirror.run_on_little(answer) == (1, 0, 1)


@pytest.mark.parametrize("column", ["ts", "greatest(ts, ts)"], ids=["pushed", "local"])
def test_a_row_ages_out_with_no_write(mirrored, dialect, column, monkeypatch):
    mirror, today = mirrored(dialect), datetime.now(UTC).replace(tzinfo=None)
    rows = [(number, today - timedelta(days=29.5 if number == 700 else 1)) for number in range(ROWS)]
    mirror.create(f"id int PRIMARY KEY, ts {'timestamp' if dialect == 'postgres' else 'datetime(6)'}", rows)
    mirror.source(columns=["id"], filter=f"{column} > now() - INTERVAL 30 DAY")
    mirror.run("SELECT id FROM t")

    class Tomorrow(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=1)

    monkeypatch.setattr(session, "datetime", Tomorrow)
    answer = "SELECT id FROM t WHERE id <> 700"
    assert (mirror.run_on_little(answer) if column == "ts" else counts(mirror.run(answer))) == (0, 0, 1)


def test_keys_are_updated_reused_and_swapped(mirrored, dialect):
    mirror = mirrored(dialect)
    mirror.create()
    mirror.run()
    mirror.execute("UPDATE t SET id = 15005 WHERE id = 100", "DELETE FROM t WHERE id IN (3000, 3010)")
    mirror.insert([(3000, 300, "row 300"), (3010, 0, "another")])
    for old, new in (6000, -1), (12000, 6000), (-1, 12000):
        mirror.execute(f"UPDATE t SET id = {new} WHERE id = {old}")
    assert mirror.run_on_little() == (1, 3, 1)


@pytest.mark.postgres
def test_the_sink_follows_each_change_of_the_table(mirrored, dialect):
    mirror = mirrored(dialect, "postgres")
    mirror.create()
    mirror.run()
    for statements in (
        ["ALTER TABLE t ADD COLUMN extra int DEFAULT 7"],
        ["ALTER TABLE t RENAME COLUMN s TO note"],
        [f"ALTER TABLE t {'ALTER n TYPE' if dialect == 'postgres' else 'MODIFY n'} decimal(12,2)"],
        ["ALTER TABLE t DROP COLUMN extra", "ALTER TABLE t ADD COLUMN extra int DEFAULT 8"],
        ["CREATE TABLE other AS SELECT * FROM t WHERE id > 50", "DROP TABLE t", "ALTER TABLE other RENAME TO t"],
        ["ALTER TABLE t ADD PRIMARY KEY (id)"],
    ):
        mirror.execute(*statements)
        mirror.run()
    mirror.execute("DELETE FROM t WHERE id = 500")
    assert mirror.run_on_little() == (0, 0, 1)


def test_a_server_that_computes_other_checksums_costs_one_longer_read(mirrored, dialect, monkeypatch):
    mirror, checksums = mirrored(dialect), RangeComparer._checksums
    mirror.create()
    mirror.run()

    def upgraded(*arguments):
        return [own._replace(total=own.total ^ 1) if own.rows else own for own in checksums(*arguments)]

    monkeypatch.setattr(RangeComparer, "_checksums", upgraded)
    mirror.execute("DELETE FROM t WHERE id = 500")
    assert counts(mirror.run()) == (0, 0, 1)
    assert mirror.run_on_little() == (0, 0, 0)
