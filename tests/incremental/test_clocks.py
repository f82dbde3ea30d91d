"""Filters with `now()`, over many runs."""

import sqlite3
from contextlib import closing

import pytest

from headrace.sql.native import is_monotonic
from tests.incremental.shop import refused
from tests.incremental.test_replay import FILTERS


def test_the_checkpoint_stays_flat(project):
    project.catalog(db={"type": "sqlite", "path": "db.sqlite"})
    project.source("t", "out", "t.csv", watermark_columns="id", filter="day < now()")
    project.sink("stored", "t", "db")
    sizes = []
    for number in range(100, 130):
        project.write("out/t.csv", f"id,day\n{number},2020-01-01\n")
        project.load().run()
        with closing(sqlite3.connect(project.root / "db.sqlite")) as plain:
            sizes += (len(str(row)) for row in plain.execute("SELECT * FROM _headrace_checkpoints"))
            assert plain.execute("SELECT count(*) FROM stored").fetchall() == [(number - 99,)]
    assert max(sizes[6:]) < min(sizes[6:]) + 20


def runs(shop, where: str, condition: str) -> None:
    shop.pg.execute("ALTER TABLE orders ADD due timestamptz DEFAULT '2020-01-01'")
    FILTERS[where](shop, f"kind = 'a' AND {condition}")
    for hour in range(9):
        shop.add((2 * hour, hour, "a"), (2 * hour + 1, hour, "b"))
        if hour == 6:
            shop.pg.execute("UPDATE orders SET due = now() WHERE id = 12")
        shop.run()
    FILTERS[where](shop, "id >= 0")


@pytest.mark.parametrize("where", FILTERS)
def test_missing_rows_are_found_where_the_first_and_the_last_clock_agree(shop, where):
    runs(shop, where, "due > now() - INTERVAL '100 years'")
    assert shop.replay(missing=True).sinks[0].rows_written == 9
    assert shop.ids() == list(range(18))


@pytest.mark.parametrize("where", FILTERS)
@pytest.mark.parametrize("condition", ["due < now()", "CAST(due AS DATE) <> current_date + 1"])
def test_and_refused_where_they_may_not(shop, where, condition):
    runs(shop, where, condition)
    assert "now()" in refused(lambda: shop.replay(missing=True), "HR-511")
    assert shop.ids() == list(range(0, 18, 2))
    shop.replay(missing=True, start="2025-01-01", end="2025-01-01 03:00")
    assert shop.ids() == sorted([*range(0, 18, 2), 1, 3, 5])


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("a > now() - INTERVAL 3 DAY AND b = 1", True),
        ("NOT (a < date_trunc('day', now()) OR b = 1)", True),
        ("a >= current_date - 7", True),
        ("a = current_date", False),
        ("a > now() - INTERVAL 1 DAY AND a < now()", False),
        ("hour(now()) < a", False),
        ("CAST(now() AS TIME) < a", False),
    ],
)
def test_which_conditions_change_their_answer_only_once(condition, expected):
    assert is_monotonic(condition, "duckdb") == expected
