"""`make fuzz`: the differential test and the damaged projects, on fresh seeds, for as long as asked."""

import argparse
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from itertools import count
from pathlib import Path

from tests.differential.cases import check_world
from tests.differential.projects import check_damaged
from tests.support.mariadb import MariaDBServer
from tests.support.postgres import PostgresServer
from tests.support.s3 import S3Server
from tests.support.spark import local_session
from tests.support.stores import SOURCES, open_store

SERVERS = {"postgres_server": PostgresServer, "mariadb_server": MariaDBServer, "s3_server": S3Server}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--cases", type=int, help="stop after this many compared cases")
    parser.add_argument("--seed", type=int, default=int(time.time()), help="the first seed")
    parser.add_argument("--case", type=int, help="run only this case of the first seed")
    parser.add_argument("--engine", choices=["duckdb", "spark"])
    parser.add_argument("--workers", type=int, default=1, help="processes that share the seeds, each with its servers")
    arguments = parser.parse_args()
    workers = range(arguments.workers if arguments.case is None else 1)
    with ProcessPoolExecutor(len(workers)) as pool:
        counts = sum(pool.map(partial(explore, arguments), workers), Counter())
    print(f"from seed {arguments.seed}: {dict(counts)}")
    return 1 if counts["failures"] else 0


def explore(arguments: argparse.Namespace, worker: int) -> Counter:
    """Check one worker's share of the seeds."""
    wanted = (arguments.cases or float("inf")) / arguments.workers
    deadline, counts = time.monotonic() + arguments.seconds, Counter()
    with ExitStack() as stack:
        if arguments.engine == "spark":
            stack.callback(local_session().stop)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = cache(lambda name: stack.enter_context(SERVERS[name]()))
        stores = {kind: open_store(kind, folder, server) for kind in SOURCES}
        for seed in count(arguments.seed + worker, arguments.workers):
            try:
                counts += check_world(seed, stores, folder, arguments.case, arguments.engine)
                for number in range(5 if arguments.case is None else 0):
                    check_damaged(seed * 5 + number, folder)
                    counts["damaged projects"] += 1
            except AssertionError as error:
                counts["failures"] += 1
                print(error, flush=True)
            is_enough = arguments.case is not None or counts["compared"] >= wanted
            is_last = is_enough or time.monotonic() > deadline
            if is_last or seed % 25 == 0:
                print(f"up to seed {seed}: {dict(counts)}", flush=True)
            if is_last:
                break
    return counts


if __name__ == "__main__":
    raise SystemExit(main())
