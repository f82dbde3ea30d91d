"""Random histories of a mirror, against the database's own answer.

HISTORIES says how many, and FIRST_SEED where they start: `HISTORIES=1 FIRST_SEED=7` plays that of the seed 7 again. The
server samples the bounds of ranges at random, so a fault that depends on them may take several tries.
"""

import os
import tempfile
from pathlib import Path

import pytest

from headrace.run.mirrors import ranges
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
        patch.setattr(ranges, "FEWEST_ROWS", (2, 2, 3, 5, 12)[seed % 5])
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
