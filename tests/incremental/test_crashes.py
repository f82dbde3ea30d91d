"""Runs are killed while the source grows, and the sink ends up equal to it. `make crash` kills many more."""

import os
import threading
import time
from contextlib import contextmanager
from itertools import count
from random import Random

import pytest

from tests.incremental.shop import Shop
from tests.support.stores import SINKS, open_store

KILLS = int(os.environ.get("KILLS", "2"))
STRIDE = 1 if KILLS > 4 else 4
"""A short run of the test tries every fourth step of a commit; on S3, where a run is slow, every eighth."""


@contextmanager
def growing(pg):
    """Rows come in ties and twins, and some transactions commit after later ones."""
    stop = threading.Event()

    def write():
        with pg.connect() as slow, pg.connect(autocommit=True) as fast:
            for number in count(0, 3):
                slow.execute("INSERT INTO orders VALUES (%s, now())", [number])
                fast.execute("INSERT INTO orders SELECT %s + n / 2, now() FROM generate_series(2, 4) n", [number])
                if number % 8 == 0:
                    slow.commit()
                if stop.wait(0.03):
                    return

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("kind", SINKS)
def test_nothing_is_lost_and_nothing_is_there_twice(kind, project, pg, killer, request):
    shop = Shop(project, pg, open_store(kind, project.root, request.getfixturevalue))
    random, kills = Random(kind), 0
    usual_stride = 2 * STRIDE if kind == "s3" and STRIDE > 1 else STRIDE
    with growing(pg):
        # The first commits create the table, and take other steps than later ones.
        for stride in (2 * usual_stride - 1, usual_stride):
            for step in count(1, stride):
                started = time.monotonic()
                [outcome] = killer.run(project.root, at_step=step)
                if outcome != "killed":
                    assert outcome == "done" and step > 1
                    break
        usual = time.monotonic() - started
        while kills < KILLS:
            started = time.monotonic()
            [outcome] = killer.run(project.root, after=random.uniform(0, usual))
            assert outcome in ("killed", "done")
            kills += outcome == "killed"
            usual = time.monotonic() - started if outcome == "done" else usual * 1.02
        for _ in range(KILLS // 10 + 1):
            outcomes = killer.run(project.root, copies=2)
            assert "done" in outcomes and all(found == "done" or "HR-403" in found for found in outcomes), outcomes
    assert killer.run(project.root) == ["done"]
    assert shop.ids() == [number for (number,) in pg.execute("SELECT id FROM orders ORDER BY id")]
