"""Restoring history: by range, and just the rows that old filters dropped."""

import time

import pytest

from tests.incremental.shop import at, codes, refused

FILTERS = {
    "native": lambda shop, condition: shop.source(native_filter=condition),
    "source": lambda shop, condition: shop.source(filter=condition),
    "downstream": lambda shop, condition: shop.sink(f"SELECT * FROM (FROM orders) WHERE {condition}"),
}


@pytest.mark.parametrize("where", FILTERS)
def test_missing_brings_what_each_range_lacks_once(shop, where):
    FILTERS[where](shop, "kind = 'a'")
    shop.add((1, 1, "a"), (2, 2, "b"), (3, 3, None), (0, None, "b"), (4, 4, "a"))
    shop.run()
    FILTERS[where](shop, "kind = 'b'")
    shop.add((5, 5, "a"), (6, 6, "b"), (7, 7, "b"))
    [warning] = shop.run().diagnostics
    assert f"headrace replay copy --missing -p {shop.project.root}" in warning.hint
    assert codes(shop.run()) == []
    FILTERS[where](shop, "true")
    shop.add((8, 8))
    assert shop.replay(missing=True, start=at(2), end=at(5), chunk="1 hour").sinks[0].rows_written == 2
    assert [shop.replay(missing=True).sinks[0].rows_written for _ in range(2)] == [2, 0]
    assert (shop.ids(), shop.mark()) == (list(range(8)), at(7))
    assert codes(shop.run()) == []
    assert shop.ids() == list(range(9))


@pytest.mark.parametrize("where", FILTERS)
def test_old_filters_see_now_as_it_was(shop, where):
    shop.pg.execute("ALTER TABLE orders ADD due timestamptz")
    FILTERS[where](shop, "due < now()")
    shop.add((1, 1), (2, 2), (3, 3))
    shop.pg.execute("UPDATE orders SET due = at")
    shop.pg.execute("UPDATE orders SET due = now() + interval '3 s' WHERE id = 2")
    shop.run()
    before = shop.ids()
    while shop.pg.execute("SELECT max(due) >= now() FROM orders") == [(True,)]:
        time.sleep(0.1)
    assert codes(shop.run()) == []
    assert shop.replay(missing=True).sinks[0].rows_written == 3 - len(before)
    assert shop.ids() == [1, 2, 3]


def test_old_filters_keep_their_own_columns_and_never_meet_rows_that_they_did_not(shop):
    shop.source(filter="amount = 1", columns=["id", {"n": "CAST(kind AS INT) * 2"}])
    shop.sink("FROM orders WHERE n > 10")
    shop.add((1, 1, "3"), (2, 2, "word", 0), (3, 3, "9"))
    shop.run()
    shop.source(columns=["id"])
    shop.sink()
    shop.replay(missing=True)
    assert shop.ids() == [1, 2, 3]


def test_a_missing_row_does_not_replace_a_later_one_of_its_key(db_shop):
    shop = db_shop
    shop.sink("FROM orders WHERE kind = 'a'", write_strategy={"mode": "merge", "key_columns": "id"})
    shop.add((1, 1, "b"), (2, 2, "b"), (1, 3, "a"), (3, 4, "a"))
    shop.run()
    shop.sink(write_strategy={"mode": "merge", "key_columns": "id"})
    shop.replay(missing=True, start=at(0), end=at(3), chunk="2 hours")
    assert shop.rows("id", "kind") == [("1", "a"), ("2", "b"), ("3", "a")]


def test_a_range_is_processed_again_a_commit_a_chunk(db_shop):
    shop = db_shop
    shop.sink(
        "SELECT id, orders.at, CAST(kind AS INT) AS n FROM orders",
        write_strategy={"mode": "merge", "key_columns": "id"},
    )
    shop.add(*((month, month * 31 * 24, "0") for month in range(5)))
    shop.run()
    shop.pg.execute("UPDATE orders SET kind = CASE id WHEN 3 THEN 'bad' ELSE '1' END")
    done = shop.project.command("replay", "copy", "--start", "2025-02-01", "--end", "2025-06-01", "--chunk", "1 month")
    assert done.returncode == 1 and "wrote copy: 2 rows" in done.stdout
    assert [n for _, n in shop.rows("id", "n")] == list("01100")
    assert shop.mark() == at(4 * 31 * 24)


def test_a_range_into_an_append_needs_a_flag_and_a_run_does_not_repeat_it(shop):
    shop.add((1, 1), (2, 2))
    shop.run()
    shop.add((3, 3), (4, 4))
    assert "--missing" in refused(lambda: shop.replay(start=at(2), end=at(4)), "HR-511")
    shop.replay(start=at(2), end=at(4), allow_duplicates=True)
    assert shop.mark() == at(2)
    shop.run()
    assert shop.ids() == [1, 2, 2, 3, 4]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT id FROM orders JOIN range(9) r(n) ON n = id WHERE id > {}", "a join"),
        ("SELECT DISTINCT ON (kind) id FROM orders WHERE id > {}", "a deduplication"),
        ("SELECT id FROM orders WHERE id > {} LIMIT 5", "a limit"),
        ("SELECT id FROM orders WHERE id + random() > {}", "a volatile expression"),
    ],
)
def test_missing_is_refused_where_old_filters_cannot_be_evaluated(shop, sql, words):
    shop.add((1, 1))
    shop.sink(sql.format(5), per_batch=True)
    shop.run()
    shop.sink(sql.format(0), per_batch=True)
    assert "--full-refresh" in shop.run().diagnostics[0].hint
    shop.sink()
    assert words in refused(lambda: shop.replay(missing=True), "HR-511")


def test_a_query_may_gain_columns_but_not_rows(shop):
    shop.add((1, 1))
    for query, warned in [
        ("id, at FROM orders", []),
        ("id, at, kind\nfrom orders;", []),
        ("* FROM orders WHERE true", ["HR-507"]),
    ]:
        shop.source(query=f"SELECT {query}")
        assert codes(shop.run()) == warned
    assert "its query has changed" in refused(lambda: shop.replay(missing=True), "HR-511")


@pytest.mark.parametrize(
    "options",
    [{}, {"start": "2025-01-01"}, {"missing": True, "chunk": "1 day"}]
    + [
        {"missing": True, "start": start, "end": "2025-02-01", "chunk": chunk}
        for start, chunk in [("soon", None), ("2025-03-01", None), ("2025-01-01", 5), ("2025-01-01", "0 days")]
    ],
    ids=str,
)
def test_a_bad_call_is_refused(shop, options):
    shop.add((1, 1))
    shop.run()
    refused(lambda: shop.replay(**options), "HR-100")
