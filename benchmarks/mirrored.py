"""The table that the benchmarks of mirrors copy, and the runs of Headrace on it."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import duckdb
from deltalake import DeltaTable

from benchmarks import ROOT
from benchmarks.measure import Failed, measure
from benchmarks.oracle import Wrong
from benchmarks.proxy import LatencyProxy
from benchmarks.task import Command
from tests.support.postgres import Database
from tests.support.projects import HEADRACE, ProjectFiles

CHANGES = {"rows_inserted": 33, "rows_updated": 34, "rows_deleted": 33}
COMMAND = Command([HEADRACE, "run", "--json"], {"PYTHONPATH": str(ROOT / "src")})
OTHER_COLUMNS = (
    "o_custkey, o_orderstatus, o_totalprice, o_orderdate, o_orderpriority, o_clerk, o_shippriority, o_comment"
)
_TOTALS = "count(*), sum(o_orderkey), sum(o_totalprice)"
_ROW = f"left(md5(concat_ws('|', o_orderkey, {OTHER_COLUMNS})), 15)"
_HASHES = {"postgres": f"sum(('x' || {_ROW})::bit(60)::bigint)", "duckdb": f"sum(('0x' || {_ROW})::bigint)"}

# A hundred rows, one in each hundredth of the keys. TPC-H uses only the first 8 of every 32 keys, and leaves the rest.
_CHANGE = f"""
CREATE TEMPORARY TABLE chosen AS
SELECT n, (SELECT min(o_orderkey) FROM orders WHERE o_orderkey >= start AND o_orderkey % 32 < 8) AS key
FROM (SELECT n, ((n + random() * 0.9) / 100 * (SELECT max(o_orderkey) FROM orders))::bigint AS start
      FROM generate_series(0, 99) AS n) AS starts;
ANALYZE chosen;
UPDATE orders SET o_totalprice = o_totalprice + 1 FROM chosen WHERE o_orderkey = key AND n % 3 = 0;
DELETE FROM orders USING chosen WHERE o_orderkey = key AND n % 3 = 1;
INSERT INTO orders SELECT (
  SELECT free FROM generate_series(key, key + 1000) AS free
  WHERE free % 32 >= 8 AND NOT EXISTS (SELECT FROM orders WHERE o_orderkey = free) LIMIT 1
), {OTHER_COLUMNS} FROM orders JOIN chosen ON o_orderkey = key AND n % 3 = 2
"""
_GROW = f"""
CREATE UNLOGGED TABLE grown AS SELECT o_orderkey + copy * {{step}}::bigint AS o_orderkey, {OTHER_COLUMNS}
FROM generate_series(0, {{times}} - 1) AS copy, LATERAL (SELECT * FROM orders WHERE copy >= 0 OFFSET 0) AS once;
DROP TABLE orders;
ALTER TABLE grown RENAME TO orders
"""


@dataclass(frozen=True)
class Run:
    """What one process cost. Bytes on the wire are those of the source, and are known only through a proxy."""

    seconds: float
    megabytes: float
    bytes_read: int
    received: int | None
    sent: int | None


class Orders:
    """TPC-H's `orders` with its primary key."""

    def __init__(self, database: Database, *, is_logged: bool = False) -> None:
        self.database = database
        self._is_logged = is_logged
        self._seeds = count(1)
        self._prepare()

    def change(self) -> None:
        """Make the scattered `CHANGES`, at other keys each time."""
        self.database.execute(f"SELECT setseed(1.0 / {next(self._seeds)}); {_CHANGE}")

    def grow(self, times: int) -> None:
        """Repeat the rows under greater keys."""
        ((last,),) = self.database.execute("SELECT max(o_orderkey) FROM orders")
        self.database.execute(_GROW.format(step=(last // 32 + 1) * 32, times=times))
        self._prepare()

    def _prepare(self) -> None:
        if self._is_logged:
            self.database.execute("ALTER TABLE orders SET LOGGED")
        self.database.execute("ALTER TABLE orders ADD PRIMARY KEY (o_orderkey)")
        self.database.execute("VACUUM ANALYZE orders")
        ((self.rows,),) = self.database.execute("SELECT count(*) FROM orders")


@dataclass(frozen=True)
class Copy:
    """A project that copies `orders` to one sink."""

    orders: Orders
    folder: Path
    target: Database | Path
    proxy: LatencyProxy | None
    timeout: float

    def run(self, changes: dict[str, int] | None = None, *, checks: bool = True) -> Run:
        """Run the project, and compare the sink's totals with the source's. `changes` is what the run must report."""
        if self.proxy:
            self.proxy.reset()
        sample = measure(COMMAND, self.folder, self.timeout)
        report = json.loads((self.folder / "stdout").read_text())
        if changes and (counts := {name: report["sinks"][0][name] for name in changes}) != changes:
            raise Wrong(f"it reported {counts}")
        if checks:
            self.check(hashes=False)
        wire = (self.proxy.bytes_to_clients, self.proxy.bytes_to_server) if self.proxy else (None, None)
        return Run(sample.seconds, sample.peak_bytes / 1e6, sum(scan["bytes_read"] for scan in report["scans"]), *wire)

    def kill_after(self, received: float) -> None:
        """Start a run, and kill it once the source has sent that many bytes."""
        assert self.proxy
        self.proxy.reset()
        environment, deadline = os.environ | COMMAND.environment, time.monotonic() + self.timeout
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(COMMAND.arguments, cwd=self.folder, env=environment, **quiet) as process:
            try:
                while self.proxy.bytes_to_clients < received:
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise Failed("it did not get to where it was to be killed")
                    time.sleep(0.005)
            finally:
                process.kill()

    def check(self, *, hashes: bool) -> None:
        """Raise if the sink differs from the source: in its totals, and with `hashes` in any value."""
        if summed(self.target, hashes) != summed(self.orders.database, hashes):
            raise Wrong("the sink differs from its source")


@contextmanager
def new_copy(
    orders: Orders, sink: str, strategy: object, timeout: float, proxy: LatencyProxy | None, **keys: str
) -> Iterator[Copy]:
    """Make a project with an empty sink, and remove both afterwards. `keys` are those of its source."""
    server, folder = orders.database.server, Path(tempfile.mkdtemp(prefix="headrace-mirror-"))
    target = server.create_database() if sink == "postgres" else folder / f"sink.{sink}"
    options = target.options if isinstance(target, Database) else {"path": str(target)}
    origin = {"type": "postgres", **orders.database.options, "port": proxy.port if proxy else server.port}
    project = ProjectFiles(folder, origin=origin, target={"type": sink, **options})
    project.source("orders", "origin", **keys)
    project.sink("copied", "orders", "target", table="orders", write_strategy=strategy)
    try:
        yield Copy(orders, folder, target, proxy, timeout)
    finally:
        if keys.get("changes") == "log":
            project.load().reset_state(drop_slot=True)
        shutil.rmtree(folder)
        if isinstance(target, Database):
            Database(server, "postgres").execute(f"DROP DATABASE {target.name} WITH (FORCE)")


def summed(store: Database | Path, hashes: bool) -> list[tuple]:
    hashed = _HASHES["postgres" if isinstance(store, Database) else "duckdb"] if hashes else "0"
    sql = f"SELECT {_TOTALS}, {hashed} FROM orders"
    if isinstance(store, Database):
        return store.execute(sql)
    with duckdb.connect(store, read_only=True) if store.is_file() else duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        if store.is_dir():
            connection.register("orders", DeltaTable(store / "orders").to_pyarrow_dataset())
        return connection.execute(sql).fetchall()
