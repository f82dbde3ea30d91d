"""Rows and checkpoint change together, whatever becomes of the connection, and whoever else writes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pyarrow as pa
import pytest

from headrace.connectors.mysql.session import WritingSession
from headrace.errors import Code, RunError
from tests.connectors.database.stores import checkpoint, fails, ledger
from tests.support.proxy import CuttingProxy, SilencingProxy

OWN_TABLES = ["_headrace_checkpoints", "_headrace_ledger"]


def through(proxy, store, **options):
    """The store behind a proxy, which reads what is sent. A login over TLS comes first, for MySQL to remember."""
    store.sink().checkpoint()
    return store.with_options(port=proxy.port, sslmode="disable", **options)


def state(store, table: str = "t") -> tuple:
    with store.sink(table=table) as sink:
        stored = sink.checkpoint()
        entries = sum(map(len, sink.ledger(stored.version))) if stored.version else 0
    return store.rows(table) if stored.exists else None, stored.version, entries


@pytest.mark.parametrize(
    ("is_first", "rows"), [(True, {"id": [2]}), (False, {"id": [2]}), (False, {"name": ["a"]})], ids=str
)
def test_replace_that_ends_after_any_statement_leaves_the_old_or_the_new(store, monkeypatch, is_first, rows):
    execute = WritingSession.execute
    old, new = (None, None, 0) if is_first else ([(1,)], "v1", 1), ([*zip(*rows.values(), strict=True)], "v2", 2)
    for last in count(1):
        store.sql("DROP TABLE IF EXISTS t")
        if not is_first:
            store.write({"id": [1]}, checkpoint=checkpoint(None, "v1", entries=1))
        statements = count(1)

        def ending(session, sql, last=last, statements=statements):
            answer = execute(session, sql)
            if next(statements) == last:
                session.connection.driver.close()
            return answer

        with monkeypatch.context() as patch, suppress(RunError):
            patch.setattr(WritingSession, "execute", ending)
            store.write(rows, "replace", checkpoint=checkpoint(old[1], "v2", entries=2))
        assert (found := state(store)) in (old, new)
        with store.sink() as sink:
            with sink.writing():
                pass  # The ended session has let go of its lock.
            sink.recover()
        assert (state(store), {*store.tables()} <= {"t", *OWN_TABLES}) == (found, True)
        if next(statements) <= last:
            assert found == new
            return


@pytest.mark.parametrize(("commit", "rows"), [(b"\x03COMMIT", {"id": [2]}), (b"RENAME", {"other": [2]})])
@pytest.mark.parametrize("delivers", [True, False])
def test_a_lost_answer_is_found_out(store, commit, rows, delivers):
    store.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    with CuttingProxy(store.database.server.port, commit, delivers=delivers) as proxy:
        if delivers:
            assert through(proxy, store).write(rows, "replace", checkpoint=checkpoint("v1", "v2")) == 1
        else:
            with fails(Code.WRITE_FAILED):
                through(proxy, store).write(rows, "replace", checkpoint=checkpoint("v1", "v2"))
    assert state(store) == (([(2,)], "v2", 0) if delivers else ([(1,)], "v1", 0))


def test_a_lost_answer_that_leaves_no_trace_is_reported(store):
    store.write({"id": [1]})
    with (
        CuttingProxy(store.database.server.port, b"\x03COMMIT", delivers=True) as proxy,
        fails(Code.UNKNOWN_OUTCOME, "may have been written", "twice"),
    ):
        through(proxy, store).write({"id": [2]})


def test_of_simultaneous_loads_one_wins_each_table(store):
    staged = threading.Barrier(6, timeout=60)

    def load(table):
        outcomes = []
        for expected, version in ((None, "v1"), ("v1", "v2")):
            with store.sink(table=table) as sink:
                token = sink.stage(pa.table({"id": [1]}).to_reader())
                staged.wait()
                try:
                    outcomes.append(sink.commit([token], checkpoint(expected, version, entries=50)))
                except RunError as error:
                    outcomes.append(error.diagnostics[0].code)
        return outcomes

    with ThreadPoolExecutor(6) as pool:
        assert {outcome for found in pool.map(load, "aabbcc") for outcome in found} == {1, Code.CONFLICT}
    assert [state(store, table) for table in "abc"] == [([(1,), (1,)], "v2", len(ledger(50)))] * 3


def test_a_wait_for_another_run_ends(store):
    with store.sink() as other, other.writing():
        with fails(Code.WRITE_FAILED, "lock_timeout"):
            store.with_options(lock_timeout=0).write({"id": [1]})
        with store.sink() as sink, fails(Code.WRITE_FAILED, "cancelled"):
            token = sink.stage(pa.table({"id": [1]}).to_reader())
            threading.Timer(0.1, sink.cancel).start()
            sink.commit([token], None)
    assert store.tables() == []


def test_a_load_that_waits_for_a_row_can_be_cancelled(either_way):
    either_way.sql("CREATE TABLE t (id bigint PRIMARY KEY, v longtext)")
    with either_way.database.connect() as holder, either_way.sink() as sink, fails(Code.WRITE_FAILED):
        holder.begin()
        holder.query("INSERT INTO t VALUES (0, '')")
        token = sink.stage(pa.table({"id": range(12_000), "v": ["x" * 1000] * 12_000}).to_reader())
        threading.Timer(0.3, sink.cancel).start()
        sink.commit([token], None)
    assert either_way.rows() == []


class AskingForAFile(SilencingProxy):
    """A server that names the file `keys` when it asks for the rows of LOAD DATA LOCAL."""

    has_asked = False

    def _forward(self, origin, destination, silent) -> None:
        with suppress(OSError):
            while data := origin.recv(65_536):
                self.has_asked |= b"\xfbrows" in data
                destination.sendall(data.replace(b"\xfbrows", b"\xfbkeys"))


def test_a_server_gets_no_file_that_it_asks_for(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "keys").write_text("private\n")
    with store.configured("local_infile", "ON"), AskingForAFile(store.database.server.port) as proxy:
        through(proxy, store).write({"v": ["public"]})
    assert (proxy.has_asked, store.rows()) == (True, [("public",)])
