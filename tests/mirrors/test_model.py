"""Random histories of a mirror, against the database's own answer.

HISTORIES says how many, and FIRST_SEED where they start: `HISTORIES=1 FIRST_SEED=7` plays that of the seed 7 again. The
server samples the bounds of ranges at random, so a fault that depends on them may take several tries.
"""

from dataclasses import replace

import pytest

from headrace.filters import Compare
from headrace.run.mirrors import range_filters, ranges
from headrace.run.mirrors.difference import Difference
from tests.mirrors.history import History, assert_all_pass, chosen_seeds, failure_of, sink_of
from tests.mirrors.targets import SINKS

SEEDS = chosen_seeds(len(SINKS))


@pytest.fixture(scope="module")
def databases(postgres_server, mariadb_server):
    postgres, mysql = postgres_server.create_database(), mariadb_server.create_database()
    with postgres.connect(autocommit=True) as to_postgres, mysql.connect() as to_mysql:
        to_postgres.prepare_threshold = None
        yield {"postgres": (postgres, to_postgres), "mysql": (mysql, to_mysql)}


@pytest.mark.parametrize("sink", sorted({sink_of(seed) for seed in SEEDS}, key=SINKS.index))
def test_the_sink_is_the_databases_answer_after_each_run(sink, databases, killer):
    assert_all_pass(History, [seed for seed in SEEDS if sink_of(seed) == sink], databases, killer)


def leave_a_column_out_of_the_checksums(patch) -> None:
    checksums = ranges.RangeComparer._checksums

    def without_a_column(self, *arguments):
        columns = tuple(name for name in self.request.columns if name != "s")
        return checksums(replace(self, request=replace(self.request, columns=columns)), *arguments)

    patch.setattr(ranges.RangeComparer, "_checksums", without_a_column)


def start_ranges_after_their_bound(patch) -> None:
    patch.setattr(range_filters, "Compare", lambda name, test, value: Compare(name, test.replace(">=", ">"), value))


def drop_the_deletes(patch) -> None:
    displaced = Difference.displaced
    patch.setattr(Difference, "displaced", lambda self, **_: displaced(self, with_gone=False))


@pytest.mark.parametrize(
    "fault", [leave_a_column_out_of_the_checksums, start_ranges_after_their_bound, drop_the_deletes]
)
def test_a_fault_is_caught(fault, databases, monkeypatch):
    fault(monkeypatch)
    seeds = range(SINKS.index("sqlite"), 800, len(SINKS))
    failure = next(filter(None, (failure_of(History, seed, databases) for seed in seeds)))
    assert "failed: wrong rows" in str(failure), failure
