"""Files, S3 and lakehouse catalogs say what they wait for, and give up after the time that the catalog sets."""

import fcntl
import os
import socket
import sqlite3
from contextlib import closing
from threading import Event, Timer

import pyarrow as pa
import pytest

from headrace.connectors import connector_class
from headrace.contract import TableRef, Write, cancelled_by
from headrace.errors import RunError

KEYS = {"access_key_id": "a", "secret_access_key": "kestrel-Shale-2231", "region": "us-east-1"}


@pytest.fixture
def silent(monkeypatch):
    """The URL of a server that takes connections and never answers."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with socket.create_server(("127.0.0.1", 0), backlog=100) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def load(connector, table="t"):
    with connector.sink(TableRef(table), Write()) as sink:
        sink.recover()
        return sink.commit([sink.stage(pa.table({"id": [1]}).to_reader())], None)


def read(connector):
    return connector.source(TableRef("t")).schema()


def gives_up(option):
    return pytest.raises(RunError, match=f"(?s)hint: .*raise the catalog's `{option}`")


@pytest.mark.slow
@pytest.mark.parametrize("act", [read, load])
@pytest.mark.parametrize("kind", ["filesystem", "delta", "iceberg"])
def test_a_silent_server(tmp_path, silent, caplog, kind, act):
    options = {"uri": silent} if kind == "iceberg" else {"path": "s3://bucket/lake", "endpoint_url": silent, **KEYS}
    with gives_up("network_timeout"):
        act(connector_class(kind)(options | {"network_timeout": 1}, tmp_path))
    assert f"{silent}, for up to 1 seconds (network_timeout)" in caplog.text


@pytest.mark.slow
def test_a_silent_object_store_under_an_iceberg_catalog(tmp_path, silent):
    options = {"uri": "sqlite:///c.db", "warehouse": "s3://bucket/lake", "s3.endpoint": silent, "network_timeout": 1}
    options |= {f"s3.{name.replace('_', '-')}": value for name, value in KEYS.items()}
    with gives_up("network_timeout"):
        load(connector_class("iceberg")(options, tmp_path))


@pytest.fixture(params=[("t", "t/_headrace"), ("t.csv", ".")], ids=["folder", "file"])
def held(request, tmp_path):
    """A table with one row, and a descriptor that holds its lock."""
    table, folder = request.param
    load(connector_class("filesystem")({"path": "."}, tmp_path), table)
    descriptor = os.open(tmp_path / folder, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    yield table, descriptor
    os.close(descriptor)


def test_a_lock_on_files_that_is_never_released(tmp_path, held, caplog):
    with gives_up("lock_timeout"):
        load(connector_class("filesystem")({"path": ".", "lock_timeout": 0.4}, tmp_path), held[0])
    assert f"waiting for the lock that another process holds on {tmp_path}" in caplog.text


def test_a_lock_on_files_that_is_released(tmp_path, held):
    Timer(0.3, fcntl.flock, (held[1], fcntl.LOCK_UN)).start()
    assert load(connector_class("filesystem")({"path": "."}, tmp_path), held[0]) == 1


def test_a_cancelled_run_waits_no_longer(tmp_path, held):
    cancelled = Event()
    cancelled.set()
    with cancelled_by(cancelled), pytest.raises(RunError, match="cancelled while it waited"):
        load(connector_class("filesystem")({"path": "."}, tmp_path), held[0])


def test_a_lock_on_an_iceberg_catalog_in_sqlite(tmp_path, caplog):
    connector = connector_class("iceberg")({"path": ".", "lock_timeout": 0.4}, tmp_path)
    load(connector)
    with closing(sqlite3.connect(tmp_path / "catalog.db")) as other, gives_up("lock_timeout"):
        other.execute("BEGIN IMMEDIATE")
        load(connector)
    assert f"waiting for a lock on {tmp_path}/catalog.db" in caplog.text
