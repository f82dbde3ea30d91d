"""A wait for a SQLite or DuckDB file is announced, has a limit, and ends when the run is cancelled."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import pytest

from headrace.contract import cancelled_by
from headrace.errors import Code
from tests.connectors.database.stores import FileStore, Store, fails, scan

READ, WRITE = (lambda store: scan(store.source())), (lambda store: store.write({"id": [2]}))

pytestmark = pytest.mark.parametrize(
    ("kind", "holding", "code", "work"),
    [
        pytest.param("sqlite", "BEGIN EXCLUSIVE", Code.UNREACHABLE, READ, id="sqlite-read"),
        pytest.param("sqlite", "BEGIN IMMEDIATE", Code.WRITE_FAILED, WRITE, id="sqlite-write"),
        pytest.param("sqlite", "BEGIN", Code.WRITE_FAILED, WRITE, id="sqlite-commit"),
        pytest.param("duckdb", "BEGIN", Code.UNREACHABLE, READ, id="duckdb-read"),
        pytest.param("duckdb", "BEGIN", Code.WRITE_FAILED, WRITE, id="duckdb-write"),
    ],
)


@pytest.fixture
def store(kind, tmp_path):
    store = FileStore(kind, tmp_path)
    store.sql("CREATE TABLE t (id BIGINT)", "INSERT INTO t VALUES (1)")
    return store


@contextmanager
def locked(store, holding, seconds):
    """The store with a `lock_timeout`, while another connection has its file."""
    with closing(store.connect()) as holder:
        holder.execute(holding)
        holder.execute("SELECT * FROM t").fetchall()
        yield Store(store.kind, store.options | {"lock_timeout": seconds}, store.path.parent)


def test_a_wait_is_announced_and_ends(store, holding, code, work, caplog):
    with locked(store, holding, 0.4) as waiting, fails(code, "waited 0.4 seconds", "'lock_timeout'"):
        work(waiting)
    assert f"waiting for the lock on {store.path}, for up to 0.4 seconds (lock_timeout)" in caplog.text
    assert store.rows() == [(1,)]


def test_a_cancelled_run_stops_waiting(store, holding, code, work):
    cancelled = threading.Event()
    threading.Timer(0.2, cancelled.set).start()
    with locked(store, holding, 30) as waiting, cancelled_by(cancelled), fails(Code.INTERRUPTED):
        work(waiting)
    assert store.rows() == [(1,)]


def test_the_work_goes_on_when_the_lock_is_freed(store, holding, code, work):
    with ThreadPoolExecutor(1) as pool:
        with locked(store, holding, 30) as waiting:
            done = pool.submit(work, waiting)
            assert wait([done], 0.3).not_done
        done.result()
    assert store.rows() == ([(1,), (2,)] if work is WRITE else [(1,)])
