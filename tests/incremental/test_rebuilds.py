"""`--full-refresh` on a shared table, what hints say of it, and a sink that was emptied."""

import pytest

import headrace
from tests.incremental.shop import codes, refused


@pytest.fixture(params=["orders", "more"], ids=["one source", "two sources"])
def shared(request, shop):
    """The sinks `copy` and `second` append to one table, from which the source has since lost a row."""
    shop.project.source("more", "shop", "orders", watermark_columns="at")
    shop.sink("FROM orders WHERE kind = 'a'")
    shop.sink(f"FROM {request.param} WHERE kind = 'b'", "second", table="copy")
    shop.add((1, 1, "a"), (2, 1, "b"), (3, 1, "b"))
    shop.run()
    shop.pg.execute("DELETE FROM orders WHERE id = 3")
    return shop


def test_one_sink_of_a_shared_table_is_not_rebuilt_alone(shared):
    assert "'second' wrote" in refused(lambda: shared.run("copy", full_refresh=True), "HR-514")
    assert shared.ids() == [1, 2, 3]
    shared.run("copy", "second", full_refresh=True)
    assert shared.ids() == [1, 2]


def test_when_the_first_sink_of_a_rebuild_fails_the_table_stays(shared):
    shared.sink("SELECT * REPLACE (CAST(kind AS INT) AS amount) FROM orders WHERE kind = 'a'")
    with pytest.raises(headrace.RunFailed) as failed:
        shared.run(full_refresh=True)
    assert (codes(failed.value), shared.ids()) == (["HR-307", "HR-514"], [1, 2, 3])


def test_a_hint_to_rebuild_says_that_history_is_lost(shop):
    shop.project.catalog(target={"type": "duckdb", "path": "mart.duckdb"})
    shop.sink(write_strategy={"mode": "scd2", "key_columns": "id"})
    shop.add((1, 1))
    shop.run()
    shop.sink("SELECT * REPLACE ('x' AS amount) FROM orders", write_strategy={"mode": "scd2", "key_columns": "id"})
    assert refused(shop.run, "HR-402").count("any history, are lost") == 1


def test_an_emptied_sink_is_warned_of_with_the_way_to_reload(shop):
    shop.project.sink("copy", "orders", "shop")
    shop.add((1, 1), (2, 2))
    shop.run()
    shop.pg.execute("TRUNCATE copy")
    for _ in range(2):
        [found] = shop.run().diagnostics
        assert found.code == "HR-515" and "headrace run copy --full-refresh" in found.hint
    assert codes(shop.run(full_refresh=True)) == codes(shop.run()) == []
    assert shop.pg.execute("SELECT id FROM copy ORDER BY 1") == [(1,), (2,)]


@pytest.mark.parametrize("is_set_by_hand", [False, True])
def test_a_sink_that_never_had_a_row_is_not_taken_for_an_emptied_one(shop, is_set_by_hand):
    shop.sink("FROM orders WHERE kind = 'b'")
    if is_set_by_hand:
        shop.project.load().set_state("copy", "2024-01-01")
    for hour in range(3):
        shop.add((hour, hour))
        assert codes(shop.run()) == []


def test_when_a_later_sink_of_a_rebuild_cannot_read_the_table_stays(shared):
    shared.project.source("gone", "shop", watermark_columns="at")
    shared.sink("FROM gone", "second", table="copy")
    with pytest.raises(headrace.RunFailed) as failed:
        shared.run(full_refresh=True)
    assert (codes(failed.value), shared.ids()) == (["HR-302", "HR-514"], [1, 2, 3])
