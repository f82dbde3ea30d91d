import gc
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from headrace import secrets
from tests.support.killer import Killer
from tests.support.postgres import Database, PostgresServer
from tests.support.projects import ProjectFiles
from tests.support.stores import STORES, open_store
from tests.support.tpch import tpch_files

pytest_plugins = ["tests.support.marks"]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector away from the modules and the tests, which last until the end."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped_in_ci((yield))


def _failed_if_skipped_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _no_secret_outlasts_its_test(monkeypatch):
    """Keep one test's passwords from being masked in the messages of the next."""
    monkeypatch.setattr(secrets, "_known", set(secrets._known))
    monkeypatch.setattr(secrets, "_values", set())


@pytest.fixture(scope="session")
def tpch(tmp_path_factory) -> dict[str, Path]:
    """The Parquet file of each TPC-H table, at scale 0.01."""
    return tpch_files(tmp_path_factory.mktemp("tpch"), 0.01)


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[PostgresServer]:
    with PostgresServer(log_statements=True) as server:
        yield server


@pytest.fixture(scope="session")
def log_postgres() -> Iterator[PostgresServer]:
    with PostgresServer(logical=True, log_statements=True) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    from tests.support.mariadb import MariaDBServer

    with MariaDBServer() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    from tests.support.s3 import S3Server

    with S3Server() as server:
        yield server


@pytest.fixture(scope="session")
def spark():
    """Tests that use it are in the group `spark`, so that one process starts it."""
    from tests.support.spark import local_session

    session = local_session()
    yield session
    session.stop()


@pytest.fixture(scope="session")
def killer() -> Iterator[Killer]:
    with Killer() as running:
        yield running


@pytest.fixture
def pg(postgres_server: PostgresServer) -> Database:
    """A fresh, empty database."""
    return postgres_server.create_database()


@pytest.fixture
def log_database(log_postgres: PostgresServer) -> Iterator[Database]:
    """A fresh, empty database, whose slots are dropped afterwards."""
    database = log_postgres.create_database()
    yield database
    database.drop_slots()


@pytest.fixture(params=STORES)
def store(request, tmp_path):
    return open_store(request.param, tmp_path, request.getfixturevalue)


@pytest.fixture
def project(tmp_path) -> ProjectFiles:
    return ProjectFiles(tmp_path / "project")


@pytest.fixture
def engine_files(monkeypatch) -> list[str]:
    """Has DuckDB open local files itself, however small. Gives `read` or `write` for each time that it did."""
    from headrace.engines.duckdb.engine import DuckDBEngine
    from headrace.run.engine_files import EngineRead

    uses = []

    def record(owner, method, use):
        real = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *args, **options: uses.append(use) or real(*args, **options))

    monkeypatch.setattr("headrace.run.engine_files.LEAST_BYTES", 0)
    record(EngineRead, "note", "read")
    record(DuckDBEngine, "write_parquet", "write")
    return uses
