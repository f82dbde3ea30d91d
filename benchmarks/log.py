"""Mirrors TPC-H's `orders` by PostgreSQL's log: a few changes, a backlog beside a subscriber, a huge transaction."""

import argparse
import signal
import sys
import time
from statistics import median

from benchmarks import CACHE, tables
from benchmarks.data import Data
from benchmarks.environments import compile_headrace
from benchmarks.mirrored import CHANGES, OTHER_COLUMNS, Orders, Run, new_copy, summed
from benchmarks.oracle import Wrong
from benchmarks.proxy import LatencyProxy
from benchmarks.results import describe_machine
from tests.support.postgres import Database

# A third each are updates, deletes and inserts, all over the table, in transactions of a thousand.
_BACKLOG = f"""
DO $$ BEGIN
  CREATE TEMPORARY TABLE chosen AS SELECT row_number() OVER () - 1 AS n, key
  FROM (SELECT o_orderkey AS key FROM orders WHERE o_orderkey > 0 AND o_orderkey % 32 < 8
        ORDER BY random() LIMIT {{changes}}) AS keys;
  CREATE INDEX ON chosen ((n / 1000));
  ANALYZE chosen;
  SET enable_hashjoin = off; SET enable_mergejoin = off;
  FOR part IN 0 .. ({{changes}} - 1) / 1000 LOOP
    UPDATE orders SET o_totalprice = o_totalprice + 1 FROM chosen
    WHERE o_orderkey = key AND n / 1000 = part AND n % 3 = 0;
    DELETE FROM orders USING chosen WHERE o_orderkey = key AND n / 1000 = part AND n % 3 = 1;
    INSERT INTO orders SELECT key + 8, {OTHER_COLUMNS} FROM orders JOIN chosen ON o_orderkey = key
    WHERE n / 1000 = part AND n % 3 = 2 ON CONFLICT (o_orderkey) DO UPDATE SET o_totalprice = orders.o_totalprice + 1;
    COMMIT;
  END LOOP;
END $$
"""
_LAST_CHANGE = f"""
INSERT INTO orders SELECT least(o_orderkey, 0) - 1, {OTHER_COLUMNS} FROM orders ORDER BY o_orderkey LIMIT 1
RETURNING o_orderkey
"""
_COLUMNS = """
SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
FROM pg_attribute WHERE attrelid = 'orders'::regclass AND attnum > 0
"""


class Subscriber:
    """PostgreSQL's own logical replication of `orders`, into another database of the server. It runs when timed."""

    def __init__(self, source: Database) -> None:
        self._source, self._copy = source, source.server.create_database()
        source.execute("CREATE PUBLICATION peer FOR TABLE orders")
        source.execute("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
        self._copy.execute(f"CREATE TABLE orders ({source.execute(_COLUMNS)[0][0]}, PRIMARY KEY (o_orderkey))")
        self._copy.execute(
            f"CREATE SUBSCRIPTION peer CONNECTION '{source.admin_url}' PUBLICATION peer WITH (create_slot = false)"
        )
        self._await("SELECT FROM pg_subscription_rel WHERE srsubstate = 'r'")
        self._pause()

    def drain(self, last_key: int) -> float:
        """Return the seconds from the start of its worker until it has the last change."""
        self._copy.execute("ALTER SUBSCRIPTION peer ENABLE")
        self._await("SELECT FROM pg_stat_subscription WHERE pid IS NOT NULL")
        started = time.monotonic()
        self._await(f"SELECT FROM orders WHERE o_orderkey = {last_key}")
        seconds = time.monotonic() - started
        self._pause()
        if summed(self._copy, hashes=False) != summed(self._source, hashes=False):
            raise Wrong("the subscriber differs from its source")
        return seconds

    def close(self) -> None:
        self._copy.execute("DROP SUBSCRIPTION peer")
        self._source.execute("DROP PUBLICATION peer")

    def _pause(self) -> None:
        self._copy.execute("ALTER SUBSCRIPTION peer DISABLE")
        self._await("SELECT FROM pg_replication_slots WHERE slot_name = 'peer' AND NOT active")

    def _await(self, query: str) -> None:
        with self._copy.connect(autocommit=True) as connection:
            while not connection.execute(query).rowcount:
                time.sleep(0.02)


def few_changes(orders: Orders, repeats: int, timeout: float) -> tuple[Run, list[Run]]:
    """Return a first load, and runs with 100 changes. The bytes are counted by a proxy."""
    with (
        LatencyProxy(orders.database.server.port, 0) as proxy,
        new_copy(orders, "duckdb", "mirror", timeout, proxy, changes="log") as copy,
    ):
        first, runs = copy.run(), []
        for _ in range(repeats):
            # A slot reads the log again from the last point at which the server listed its open transactions.
            orders.database.execute("CHECKPOINT")
            copy.run()
            orders.change()
            runs.append(copy.run(CHANGES))
        return first, runs


def backlog(orders: Orders, changes: int, repeats: int, timeout: float) -> tuple[list[Run], list[float]]:
    """Return Headrace's runs, and the subscriber's seconds for the same changes."""
    database, runs, seconds = orders.database, [], []
    subscriber = Subscriber(database)
    with new_copy(orders, "duckdb", "mirror", timeout, None, changes="log") as copy:
        copy.run()
        for _ in range(repeats):
            database.execute(_BACKLOG.format(changes=changes - 1))
            ((last_key,),) = database.execute(_LAST_CHANGE)
            database.execute("CHECKPOINT")
            runs.append(copy.run())
            seconds.append(subscriber.drain(last_key))
            print(f"backlog: {runs[-1].seconds:.2f} s, the subscriber {seconds[-1]:.2f} s", file=sys.stderr)
        copy.check(hashes=True)
    subscriber.close()
    return runs, seconds


def huge_transaction(orders: Orders, rows: int, timeout: float) -> Run:
    """Return a run after one transaction has inserted rows that the mirror's filter drops."""
    with new_copy(orders, "duckdb", "mirror", timeout, None, changes="log", filter="o_custkey > 0") as copy:
        copy.run()
        orders.database.execute(f"INSERT INTO orders (o_orderkey) SELECT -100 - n FROM generate_series(1, {rows}) n")
        run = copy.run(dict.fromkeys(CHANGES, 0), checks=False)
    orders.database.execute("DELETE FROM orders WHERE o_custkey IS NULL")
    return run


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.log", description=__doc__)
    add = parser.add_argument
    add("--scale", type=float, default=1, help="the TPC-H scale factor (default: 1)")
    add("--repeats", type=int, default=3, help="rounds of the timed runs (default: 3)")
    add("--grow", type=int, default=1, metavar="TIMES", help="make 100 changes at this many times the rows too, as 10")
    add("--huge", type=int, default=0, metavar="ROWS", help="read one transaction of this many rows too")
    add("--timeout", type=float, default=600, help="seconds for one run (default: 600)")
    options = parser.parse_args()
    compile_headrace()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def line(name: str, runs: list[Run]) -> list[str]:
        seconds = [run.seconds for run in runs]
        wire = "" if runs[0].received is None else f"{wire_bytes(runs) / 1e6:.3f}"
        spread = f"{median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"
        return [name, spread, f"{max(run.megabytes for run in runs):.0f}", wire]

    def wire_bytes(runs: list[Run]) -> float:
        return median(run.received + run.sent for run in runs)

    with Data(CACHE, logical=True) as data:
        orders = Orders(data.database("orders", options.scale), is_logged=True)
        first, few = few_changes(orders, options.repeats, options.timeout)
        drained, peer = backlog(orders, changes := round(500_000 * options.scale), options.repeats, options.timeout)
        runs = [line("first load", [first]), line("100 changes", few), line(f"{changes:,} changes", drained)]
        runs.append(["the same, by a subscriber", f"{median(peer):.2f} ({min(peer):.2f} to {max(peer):.2f})", "", ""])
        slower = median(run.seconds / seconds for run, seconds in zip(drained, peer, strict=True))
        targets = [
            ("100 changes: bytes both ways, of a reload's", wire_bytes(few) / first.bytes_read, 0.001, ".3%"),
            ("backlog: time, of the subscriber's", slower, 2, ".2f"),
            ("backlog: peak MB", max(run.megabytes for run in drained), 400, ".0f"),
        ]
        if options.huge:
            run = huge_transaction(orders, options.huge, options.timeout)
            runs.append(line(f"one transaction of {options.huge:,} rows", [run]))
        if options.grow > 1:
            orders.grow(options.grow)
            _, grown = few_changes(orders, options.repeats, options.timeout)
            runs.append(line(f"100 changes, {options.grow} times the rows", grown))
            targets.append(("100 changes: bytes of the grown table's", wire_bytes(grown) / wire_bytes(few), 1.2, ".2f"))
    print(f"TPC-H `orders` at scale {options.scale:g} into DuckDB, on {describe_machine()}.\n")
    print(tables.table(["Run", "Seconds", "Peak MB", "MB both ways"], runs), tables.targets(targets), sep="\n\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
