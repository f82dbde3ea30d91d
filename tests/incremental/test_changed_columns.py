"""A column of the source changes under the rows of the overlap, and each row still arrives once."""

import sqlite3
from contextlib import closing

import pytest

from tests.incremental.shop import at, refused

LOOKBACK = {"lookback": "1 day"}


def filled(shop, kind: str, *values: str, is_own: bool = False) -> None:
    shop.pg.execute(f"ALTER TABLE orders ADD v {kind}")
    for number, value in enumerate(values, 1):
        shop.pg.execute(f"INSERT INTO orders VALUES ({number}, %s, 'a', 1, {value})", [at(number)])
    shop.source(watermark=LOOKBACK)
    shop.sink("SELECT id, kind FROM orders")
    if is_own:
        shop.source(watermark_columns=None)
        strategy = {"mode": "incremental_append", "watermark_column": "day", "watermark": LOOKBACK}
        shop.sink('SELECT id, "at" + INTERVAL 1 HOUR AS day, v FROM orders', write_strategy=strategy)
    shop.run()


@pytest.mark.parametrize(
    ("kind", "value", "change"),
    [
        ("real", "0.1", "ALTER v TYPE float8"),
        ("float8", "0.123456789", "ALTER v TYPE real"),
        ("numeric(9, 3)", "1.234", "ALTER v TYPE numeric(9, 1)"),
        ("json", """'{"b":1,"a":2}'""", "ALTER v TYPE jsonb"),
        ("text", """'{"b":1,"a":2}'""", "ALTER v TYPE jsonb USING v::jsonb"),
        ("char(5)", "'a'", "ALTER v TYPE text"),
        ("timestamp", "'2025-01-01 10:00'", "ALTER v TYPE date"),
        ("text", "'x'", "DROP v, ADD v text"),
        ("text", "'x'", "DROP v, ADD v text DEFAULT 'y'"),
        ("text", "'x'", "DROP amount, ADD amount int DEFAULT 2"),
    ],
)
def test_each_row_arrives_once_after_a_column_is_altered(shop, kind, value, change):
    filled(shop, kind, value, "NULL", value)
    shop.pg.execute(f"ALTER TABLE orders {change}")
    shop.pg.execute("INSERT INTO orders (id, at) VALUES (4, %s)", [at(2.5)])
    assert [shop.run().sinks[0].rows_written for _ in range(2)] == [1, 0]
    assert shop.ids() == [1, 2, 3, 4]


def test_the_same_holds_where_the_sink_has_the_watermark(shop):
    filled(shop, "json", """'{"b":1,"a":2}'""", is_own=True)
    shop.pg.execute("ALTER TABLE orders ALTER v TYPE jsonb")
    assert shop.run().sinks[0].rows_written == 0


def test_a_late_tie_is_told_from_rows_whose_numbers_were_widened(shop):
    filled(shop, "real", "0.1")
    shop.pg.execute("ALTER TABLE orders ALTER v TYPE float8")
    shop.add((2, 1))
    shop.run()
    assert shop.ids() == [1, 2]


def test_a_late_tie_among_rows_that_were_rewritten_is_an_error(shop):
    filled(shop, "json", """'{"b":1,"a":2}'""")
    shop.pg.execute("ALTER TABLE orders ALTER v TYPE jsonb")
    shop.add((2, 1))
    refused(shop.run, "HR-306")


@pytest.mark.parametrize("value", ["'x'", "NULL"])
def test_a_row_that_takes_the_place_of_another_at_the_same_mark_still_arrives(shop, value):
    filled(shop, "text", value)
    shop.pg.execute("UPDATE orders SET id = 2")
    shop.run()
    assert shop.ids() == [1, 2]


def test_a_last_column_that_is_made_anew_is_seen_with_no_column_numbers(project):
    def execute(script: str) -> None:
        with closing(sqlite3.connect(project.root / "shop.sqlite")) as connection:
            connection.executescript(script)

    project.catalog(shop={"type": "sqlite", "path": "shop.sqlite"})
    project.source("t", "shop", watermark_columns="id", watermark={"lookback": "9"})
    project.sink("copy", "t")
    execute("CREATE TABLE t (id INTEGER, v TEXT); INSERT INTO t VALUES (1, 'x'), (2, NULL), (3, 'y')")
    project.load().run()
    execute("ALTER TABLE t DROP v; ALTER TABLE t ADD v TEXT; INSERT INTO t VALUES (4, 'z')")
    assert [project.load().run().sinks[0].rows_written for _ in range(2)] == [1, 0]
