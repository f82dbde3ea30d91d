"""The write modes, as a run uses them."""

import pytest

from tests.incremental.shop import at, refused

MERGE = {"mode": "merge", "key_columns": ["id"]}
BY_DAY = {"mode": "delete_insert", "partition_by": ["day"]}


def test_merge_follows_a_row_that_changes_under_one_timestamp(db_shop):
    shop = db_shop
    shop.sink(write_strategy=MERGE)
    shop.add((1, 1, "A"), (None, 1, "A"))
    written = [shop.run().sinks[0].rows_written]
    for kind in "BAA":
        shop.pg.execute("UPDATE orders SET kind = %s", [kind])
        written.append(shop.run().sinks[0].rows_written)
    assert written == [2, 2, 2, 0]
    assert shop.rows("id", "kind") == [("1", "A"), (None, "A")]


@pytest.mark.parametrize("sql", ["FROM orders", "SELECT id, kind FROM orders WHERE amount = 1"])
def test_of_two_rows_with_one_key_the_latest_wins(db_shop, sql):
    shop = db_shop
    shop.sink(sql, write_strategy=MERGE)
    shop.add((1, 2, "new"), (1, 1, "old"), (2, 1, "twin"), (2, 1, "twin"))
    shop.run()
    shop.add((3, 5, "x"), (3, 5, "y"))
    assert "id = 3" in refused(shop.run, "HR-405")
    assert (shop.rows("id", "kind"), shop.mark()) == ([("1", "new"), ("2", "twin")], at(2))


def test_a_key_twice_with_nothing_to_choose_by_is_an_error(shop):
    shop.project.catalog(target={"type": "duckdb", "path": "t.duckdb"})
    shop.source(watermark_columns=None)
    shop.sink(write_strategy=MERGE)
    shop.add((None, 1), (None, 2))
    assert "id = NULL" in refused(shop.run, "HR-405")


@pytest.mark.parametrize("effective", [None, "at"])
def test_scd2_keeps_versions_and_an_unchanged_row_makes_none(db_shop, effective):
    shop = db_shop
    strategy = {"mode": "scd2", "key_columns": "id"} | ({"effective_column": effective} if effective else {})
    shop.sink(write_strategy=strategy)
    shop.add((1, 1, "a"), (2, 1, "a"))
    shop.run()
    shop.pg.execute("UPDATE orders SET kind = 'b', at = %s WHERE id = 1", [at(2)])
    shop.run()
    assert shop.run().sinks[0].rows_written == 0
    old, new, other = shop.rows("id", "kind", "valid_from", "valid_to", "is_current", "at")
    assert [row[4] in ("True", "1") for row in (old, new, other)] == [False, True, True]
    assert (old[3], new[3], other[3]) == (new[2], None, None)
    assert (new[2] == new[5]) == bool(effective)


@pytest.mark.parametrize(("day", "reads"), [("CAST(orders.at AS DATE)", 2 + 3), ("strftime(orders.at, '%j')", 2 + 4)])
def test_delete_insert_gets_whole_partitions(db_shop, day, reads):
    shop = db_shop
    shop.source(watermark={"lookback": "3 hours"})
    shop.sink(f"SELECT id, {day} AS day FROM orders", write_strategy=BY_DAY)
    shop.add((1, 1), (2, 24 + 8), (3, 24 + 15), (4, 24 + 9))
    shop.run()
    shop.pg.execute("DELETE FROM orders WHERE id = 4")
    shop.add((5, 24 + 16))
    assert shop.run().scans[0].rows_read == reads
    assert shop.ids() == [1, 2, 3, 5]
    shop.pg.execute("UPDATE orders SET id = id + 10")
    shop.replay(start=at(24 + 15), end=at(24 + 16))
    assert shop.ids() == [1, 12, 13, 15]
    shop.pg.execute("TRUNCATE orders")
    assert shop.run().sinks[0].rows_written == 0
    assert shop.ids() == [1, 12, 13, 15]


def test_delete_insert_is_refused_where_its_columns_come_from_elsewhere(shop):
    shop.project.catalog(target={"type": "duckdb", "path": "t.duckdb"})
    shop.sink("SELECT id, day FROM orders JOIN range(9) AS r(day) ON day = amount", write_strategy=BY_DAY)
    assert "cannot be traced" in refused(shop.run, "HR-503")


def test_truncate_insert_and_new_columns(db_shop):
    shop = db_shop
    shop.source(watermark_columns=None)
    shop.add((1, 1))
    shop.sink("SELECT id, kind FROM orders", write_strategy="truncate_insert")
    shop.run()
    shop.sink("SELECT id + 1 AS id, amount FROM orders", write_strategy="truncate_insert")
    shop.run()
    assert shop.rows("id", "kind", "amount") == [("2", None, "1")]


@pytest.mark.parametrize(
    ("strategy", "code"),
    [
        ("upsert", "HR-104"),
        ("merge", "HR-104"),
        ({"mode": "append", "key_columns": ["id"]}, "HR-103"),
        ({"mode": "append", "partition_by": ["nope"]}, "HR-207"),
        (MERGE, "HR-111"),
    ],
    ids=str,
)
def test_a_bad_strategy_is_refused(shop, strategy, code):
    shop.sink(write_strategy=strategy)
    refused(shop.run, code)
    assert not shop.store.folder.exists()
