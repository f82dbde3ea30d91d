"""Random histories of a mirror, against the database's own answer.

HISTORIES says how many, and FIRST_SEED where they start: `HISTORIES=1 FIRST_SEED=7` plays that of the seed 7 again. The
server samples the bounds of ranges at random, so a fault that depends on them may take several tries.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from headrace.filters import Compare
from headrace.run.mirrors import range_filters, ranges
from headrace.run.mirrors.difference import Difference
from tests.mirrors.history import History, sink_of
from tests.mirrors.targets import SINKS

FIRST_SEED = int(os.environ.get("FIRST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("HISTORIES", "16")))


@pytest.fixture(scope="module")
def databases(postgres_server, mariadb_server):
    postgres, mysql = postgres_server.create_database(), mariadb_server.create_database()
    with postgres.connect(autocommit=True) as to_postgres, mysql.connect() as to_mysql:
        to_postgres.prepare_threshold = None
        yield {"postgres": (postgres, to_postgres), "mysql": (mysql, to_mysql)}


def failure_of(seed: int, databases, killer=None) -> Exception | None:
    """Plays one history. What it did is in the notes of the failure."""
    log = []
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranges, "FEWEST_ROWS", (2, 2, 2, 3, 8)[seed % 5])
        try:
            History(seed, Path(folder), databases, killer, log).play()
        except (Exception, pytest.fail.Exception) as error:
            failure = AssertionError(f"The history of the seed {seed} failed: {error}")
            failure.add_note("\n".join(log))
            failure.__cause__ = error
            return failure
    return None


@pytest.mark.parametrize("sink", sorted({sink_of(seed) for seed in SEEDS}, key=SINKS.index))
def test_the_sink_is_the_databases_answer_after_each_run(sink, databases, killer):
    failures = [failure for seed in SEEDS if sink_of(seed) == sink and (failure := failure_of(seed, databases, killer))]
    if failures:
        failures[0].add_note("\n".join(["", "All that failed:", *(str(failure)[:300] for failure in failures)]))
        raise failures[0]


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
    failure = next(filter(None, (failure_of(seed, databases) for seed in seeds)))
    assert "failed: wrong rows" in str(failure), failure
