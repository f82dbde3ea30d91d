"""Under pgbench, `mirror --changes log --follow` is killed at random moments. In the end the sink equals the source.

KILLS is the number of kills for each kind of sink. Every ten get a new database, so that many land in a set-up.
"""

import json
import os
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest

import headrace
from headrace.errors import Code
from tests.mirrors.targets import Table, open_target
from tests.support.postgres import Database
from tests.support.projects import HEADRACE

KILLS = int(os.environ.get("KILLS", "1"))
KILLS_A_DATABASE = 10
MOMENTS = ("publication", "slot", "first round", "later round")
TABLES = ("pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history")

# pgbench's own script neither deletes a row nor changes a key.
_CHURN = r"""
\set aid random(1, 10000) * 10
BEGIN;
DELETE FROM pgbench_accounts WHERE aid = :aid;
UPDATE pgbench_accounts SET aid = :aid WHERE aid = :aid - 10;
COMMIT;
"""
_SESSIONS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name"
_IS_CONNECTED = f"{_SESSIONS} = 'headrace'"
_IS_PUBLISHED = "SELECT FROM pg_publication"
_SLOTS = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"


class Follower:
    """One process, with the rounds that it has printed."""

    def __init__(self, process: subprocess.Popen, output: Path) -> None:
        self._process, self._output = process, output

    def rounds(self) -> list[dict]:
        return [json.loads(line) for line in self._output.read_text().split("\n")[:-1]]

    def wait_until(self, is_met: Callable[[], object]) -> None:
        deadline = time.monotonic() + 120
        while not is_met():
            assert self._process.poll() is None, self._output.read_text()
            assert time.monotonic() < deadline, self._output.read_text()
            time.sleep(0.005)

    def first_round(self) -> dict:
        self.wait_until(self.rounds)
        return self.rounds()[0]


@contextmanager
def following(source: Database, to: str, folder: Path) -> Iterator[Follower]:
    """Kill the process at the end of the block. No round may have failed, or have mended a gap by comparing."""
    command = [HEADRACE, "mirror", source.url, to, "--changes", "log", "--follow", "--every", "50ms", "--json"]
    command += ["--chunk-rows", "4000"]
    with (
        (output := folder / "rounds.jsonl").open("w") as file,
        subprocess.Popen(command, stdout=file, env=os.environ | {"TMPDIR": str(folder)}) as process,
    ):
        try:
            yield (follower := Follower(process, output))
            assert process.poll() is None, output.read_text()
        finally:
            process.kill()
    diagnostics = (found for report in follower.rounds() for found in report["diagnostics"])
    assert not [found for found in diagnostics if found["severity"] == "error" or found["code"] == Code.LOG_GAP]


@contextmanager
def writing(source: Database, folder: Path) -> Iterator[None]:
    """Make pgbench's tables, with a tenth of its accounts, and change them for the length of the block."""
    pgbench, url = source.server.binaries / "pgbench", source.admin_url
    subprocess.run([pgbench, "--initialize", "--init-steps=dtG", url], check=True, capture_output=True)
    source.execute("DELETE FROM pgbench_accounts WHERE aid % 10 <> 0")
    subprocess.run([pgbench, "--initialize", "--init-steps=vp", url], check=True, capture_output=True)
    (churn := folder / "churn.sql").write_text(_CHURN)
    # With one client, no transaction of the second script meets another's key.
    scripts = (["--builtin=tpcb-like", "--client=2", "--rate=300"], [f"--file={churn}", "--rate=20"])
    writers = [subprocess.Popen([pgbench, "--no-vacuum", "--time=100000", *script, url]) for script in scripts]
    try:
        yield
        assert [writer.poll() for writer in writers] == [None, None], "A write of pgbench has failed."
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    while source.execute(f"{_SESSIONS} = 'pgbench'"):
        time.sleep(0.01)


def kill_once(source: Database, to: str, folder: Path, moment: str) -> None:
    with source.connect(autocommit=True) as watcher, source.connect() as blocker:
        if moment == "slot":
            blocker.execute("SELECT txid_current()")  # A new slot waits for this transaction.
        with following(source, to, folder) as follower:
            if moment == "later round":
                seconds = 2 * follower.first_round()["seconds"]
            else:
                sign, seconds = (_IS_CONNECTED, 1) if moment == "first round" else (_IS_PUBLISHED, 0.05)
                follower.wait_until(lambda: watcher.execute(sign).rowcount or follower.rounds())
            time.sleep(random.uniform(0, seconds))


def kill_and_compare(source: Database, sink: str, folder: Path, kills: int) -> None:
    database = source.server.create_database() if sink == "postgres" else None
    target = open_target(sink, folder, database)
    to = database.url if database else f"{'delta://' if sink == 'delta' else ''}{target.catalog['path']}"
    moments = [random.choice(MOMENTS), MOMENTS[2], *random.choices(MOMENTS[2:], [1, 3], k=kills)]
    with ExitStack() as last:
        with writing(source, folder):
            for moment in moments[:kills]:
                print(f"{source.name}: a kill in the {moment}")
                kill_once(source, to, folder, moment)
            follower = last.enter_context(following(source, to, folder))
            follower.first_round()
        stopped = datetime.now(UTC)
        follower.wait_until(lambda: datetime.fromisoformat(follower.rounds()[-1]["started_at"]) > stopped)
    with source.connect() as connection:
        for target.table in TABLES:
            expected, found = Table.of_cursor(connection.execute(f"TABLE {target.table}")), target.read()
            assert found.exactly() == target.holding(expected).exactly(), target.table
    explained = headrace.mirror(source.url, to, changes="log").explain().mirrors
    assert sorted(mirror.sink for mirror in explained if mirror.changes == "log") == list(TABLES[:3])
    [(slot,)] = source.execute(_SLOTS)
    assert source.execute("SELECT pubname FROM pg_publication") == [(slot,)]


@pytest.mark.parametrize("sink", ["postgres", "duckdb", "delta"])
def test_a_follow_that_is_killed_loses_nothing(log_postgres, tmp_path, sink):
    for done in range(0, KILLS, KILLS_A_DATABASE):
        source = log_postgres.create_database()
        (folder := tmp_path / str(done)).mkdir()
        kill_and_compare(source, sink, folder, min(KILLS - done, KILLS_A_DATABASE))
        while source.execute(f"{_SLOTS} AND active"):
            time.sleep(0.01)
        source.drop_slots()
