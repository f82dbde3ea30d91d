"""Random histories of a mirror with `changes: log`, against the database's own answer.

HISTORIES and FIRST_SEED choose the seeds, as in tests/mirrors/test_model.py. Even seeds read PostgreSQL.
"""

from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest

from headrace.connectors.mysql.binlog import rows
from headrace.connectors.postgres.log import pgoutput, positions, slots
from headrace.run.logged import Logged
from tests.logs.history import SINK_ORDER, LogHistory
from tests.mirrors.history import assert_all_pass, chosen_seeds, failure_of

SEEDS = chosen_seeds(10)
BATCHES = [SEEDS[start : start + 50] for start in range(0, len(SEEDS), 50)]


@pytest.fixture
def databases(log_database, log_mariadb, monkeypatch):
    # A history ends no transaction while a run waits for it.
    monkeypatch.setattr(slots, "SECONDS_TO_CREATE", 0.2)
    monkeypatch.setattr(positions, "_SECONDS_FOR_WRITERS", 0.05)
    return {"postgres": log_database, "mysql": log_mariadb.create_database()}


@pytest.mark.parametrize("seeds", BATCHES, ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}")
def test_the_sink_is_the_databases_answer_after_each_run(seeds, databases, killer):
    tally = Counter()
    assert_all_pass(partial(LogHistory, tally=tally), seeds, databases, killer)
    runs = tally["log"] + tally["compare"] + tally["whole"]
    print(f"{len(seeds)} histories: {dict(tally)}")
    if len(seeds) >= 10:
        assert tally["log"] > runs / 5 and tally["rows_read"] < tally["rows"] / 2, tally


def drop_the_old_key_in_postgres(patch) -> None:
    add_keys = pgoutput._add_keys

    def add_last_key(data, at, end, places, keys):
        found = []
        add_keys(data, at, end, places, SimpleNamespace(add=found.append, give_up=keys.give_up))
        for key in found[-1:]:
            keys.add(key)

    patch.setattr(pgoutput, "_add_keys", add_last_key)


def drop_the_old_key_in_mysql(patch) -> None:
    images = rows.RowReader.images

    def new_images(self, kind, body):
        found = list(images(self, kind, body))
        return found[1::2] if rows.ACTIONS[kind] == "update" else found

    patch.setattr(rows.RowReader, "images", new_images)


def skip_a_gap(patch) -> None:
    keys_for = Logged.keys_for

    def no_keys_in_a_gap(self, state, key):
        return key.empty_table() if self.changes.is_gap else keys_for(self, state, key)

    patch.setattr(Logged, "keys_for", no_keys_in_a_gap)


@pytest.mark.parametrize(
    ("fault", "first_seed"), [(drop_the_old_key_in_postgres, 10), (drop_the_old_key_in_mysql, 11), (skip_a_gap, 40)]
)
def test_a_fault_is_caught(fault, first_seed, databases, monkeypatch):
    """The search starts at a seed that is known to show the fault, to be quick."""
    fault(monkeypatch)
    make = partial(LogHistory, tally=Counter())
    seeds = (seed for seed in range(first_seed, 800, 2) if SINK_ORDER[seed % len(SINK_ORDER)] == "sqlite")
    failures = filter(None, (failure_of(make, seed, databases) for seed in seeds))
    assert any("failed: wrong rows" in str(failure) for failure in failures)
