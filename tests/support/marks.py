"""A pytest plugin that marks each test by what it needs, so that `make quick` and `make matrix` can select tests.

A test needs what its fixtures start, and the storages that its parameters or its class's `kind` name. One that asks for
a server only while it runs carries the mark itself.
"""

import pytest

SERVERS = {
    "postgres": ("postgres_server", "log_postgres"),
    "mysql": ("mariadb_server", "log_mariadb"),
    "s3": ("s3_server",),
    "spark": ("spark",),
    "browser": ("browser",),
}
"""The fixtures behind each mark. A test with any of these marks also gets `server`."""

SLOW = (
    "tests/benchmarks/",
    "tests/cli/test_terminal.py",
    "tests/conformance/test_example_connector.py",
    "tests/connectors/database/test_file_locks.py",
    "tests/docs/test_demo.py",
    "tests/docs/test_examples.py",
    "tests/incremental/test_damaged_bookkeeping.py",
    "tests/joints/test_limits.py",
    "tests/joints/test_typed_cells.py",
    "tests/packaging/",
    "tests/pushdown/test_large_graphs.py",
    "tests/pushdown/test_tpch.py",
    "tests/spark/",
    "_at_each_step",
    "::test_a_file_that_cannot_grow",
    "::test_a_large_merge",
    "::test_a_run_killed",
    "::test_copies_stage",
    "::test_every_value_arrives_and_reads_back",
    "::test_filters_order_and_distinct",
    "::test_huge_lists_and_long_chains_are_sent",
    "::test_memory_does_not_grow",
    "::test_memory_stays_flat",
    "::test_straight_into_a_sink",
    "::test_the_sink_may_be_the_source_of_its_run",
    "::test_through_a_sql_joint",
)
"""Parts of the ids of tests that may need no server, and are too slow for `make quick`."""


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make quick`, though it may need no server")
    config.addinivalue_line("markers", f"server: has one of the marks {', '.join(SERVERS)}")
    for mark, fixtures in SERVERS.items():
        config.addinivalue_line("markers", f"{mark}: needs what the fixture {' or '.join(fixtures)} starts")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        named = {value for value in (*parameters, getattr(item.cls, "kind", None)) if isinstance(value, str)}
        for mark, fixtures in SERVERS.items():
            if set(fixtures) & set(item.fixturenames) or mark in named or item.get_closest_marker(mark):
                item.add_marker(mark)
                item.add_marker("server")
        if "killer" in item.fixturenames or any(part in item.nodeid for part in SLOW):
            item.add_marker("slow")


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef, request):
    for mark, fixtures in SERVERS.items():
        if fixturedef.argname in fixtures and "not server" in request.config.getoption("markexpr"):
            pytest.fail(f"This test asks for `{fixturedef.argname}` while it runs. Give it `pytest.mark.{mark}`.")
