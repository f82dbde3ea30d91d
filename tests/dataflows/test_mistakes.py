"""What a dataflow file, or a copy, says of common mistakes."""

import sqlite3
from contextlib import closing

import pytest

import headrace
from headrace.connectors.database.embedded import FileOptions
from headrace.connectors.delta import DeltaOptions
from headrace.connectors.filesystem.options import CatalogOptions
from headrace.connectors.mysql.server import MySQLOptions
from headrace.connectors.postgres.server import PostgresOptions
from headrace.spec.dataflows.configure_keys import OPTIONS
from tests.dataflows.test_dataflows import CONNECTIONS, Flows, from_csv
from tests.incremental.shop import codes, refused
from tests.support.commands import in_process

MARKED, APPEND = {"watermark_columns": ["id"]}, {"load_type": "append"}


@pytest.fixture
def flows(tmp_path) -> Flows:
    flows = Flows(tmp_path)
    flows.csv("id,n\n1,10\n2,20\n")
    return flows


def test_configure_takes_exactly_the_options_of_the_connector():
    models = {"filesystem": CatalogOptions, "delta": DeltaOptions, "postgres": PostgresOptions, "mysql": MySQLOptions}
    models |= {"sqlite": FileOptions, "duckdb": FileOptions}
    assert {kind: set(keys) for kind, keys in OPTIONS.items()} == {
        kind: set(model.__struct_encode_fields__) - {"date_folder_partitions"} for kind, model in models.items()
    }


@pytest.mark.parametrize(
    ("flow", "code", "words"),
    [
        (from_csv({}, {"configure": {"backward_hour": 3}}), "HR-103", "backward_hours"),
        (from_csv({}, {"configure": {"basepath": "in"}}), "HR-103", "Did you mean 'base_path'?"),
        (from_csv({}, {"configure": {"read_options": {"inferschemas": True}}}), "HR-103", "mean 'inferSchema'?"),
        (from_csv({}, (), {"configure": {"scd2_effective_column": "n"}}), "HR-103", "load_type is scd2"),
        (from_csv({}, (), {"connection_name": "mart", "configure": {"x": 1}}), "HR-103", "connection 'mart'"),
        (from_csv({}, {"table": None}), "HR-104", "names its 'table'"),
        (from_csv({}, {"table": None, "query": "SELECT 1"}), "HR-111", "'inbox' takes no 'query'"),
        (from_csv({"deduplicate_columns": ["idd"]}), "HR-207", "Did you mean 'id'?"),
        (from_csv({"additional_columns": [{"column": "x", "expression": "t.n"}]}), "HR-201", "A transform of 'flow'"),
    ],
)
def test_a_mistake_is_told_in_the_words_of_the_file(flows, flow, code, words):
    message = refused(flows(flow).run, code)
    assert words in message
    assert not any(word in message for word in ("catalog", "joint", "__flow", "flow.source"))


def test_a_mistake_in_a_connection_is_told_once(flows):
    connections = [CONNECTIONS[1], CONNECTIONS[2] | {"configure": {}}]
    [found] = flows(from_csv({}), from_csv({}, name="other"), connections=connections).compile().diagnostics
    assert found.message == "The connection 'inbox' has no 'base_path'."


def test_compile_shows_a_dataflow_by_its_name(flows):
    project = flows(from_csv({"filter_expression": "n > 1"}))
    assert in_process("compile", "-p", flows.path)[:2] == (0, "sink   flow: id BIGINT, n BIGINT\n")
    assert next(iter(project.compile().joints.values())).sql.endswith("FROM inbox.t")


def test_a_mark_follows_a_renamed_dataflow_and_not_another_connection(flows):
    flows(from_csv({}, MARKED, APPEND)).run()
    renamed = from_csv({}, MARKED, APPEND) | {"name": "renamed"}
    assert flows(renamed).run().sinks[0].rows_written == 0
    renamed["source"]["connection_name"] = "other"
    message = refused(flows(renamed, connections=[*CONNECTIONS, CONNECTIONS[2] | {"name": "other"}]).run, "HR-506")
    assert "'inbox: t'" in message and "'other: t'" in message and f"id=VALUE -p {flows.path}" in message


def test_merge_keys_without_a_load_type_warn(flows):
    flow = from_csv({}, (), {"merge_keys": ["id"]})
    del flow["destination"]["load_type"]
    assert codes(flows(flow).run()) == ["HR-104"]


def test_replacing_what_another_dataflow_writes_warns(flows):
    project = flows(from_csv({}), from_csv({}, (), {"table": "flow", **APPEND}, "other"))
    assert codes(project.compile()) == codes(project.run()) == ["HR-504"]


def test_a_copy_from_another_database_does_not_take_over_the_mark(tmp_path):
    for name, ids in (("eu", "(5), (6)"), ("us", "(1), (2)")):
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as database:
            database.executescript(f"CREATE TABLE t (id INTEGER); INSERT INTO t VALUES {ids}")

    def copy(source: str, **keys) -> headrace.Project:
        return headrace.copy(source, "all.db", table="t", watermarks=["id"], root=tmp_path, **keys)

    copy("eu.db", filter="id > 5").run()
    [changed] = copy(str(tmp_path / "eu.db")).run().diagnostics
    assert "copy again with --full-refresh" in changed.hint
    assert "state set" not in refused(copy("us.db").run, "HR-506")


def test_nor_does_a_copy_from_another_folder(tmp_path):
    for folder, text in (("eu", "id\n5\n"), ("us", "id\n1\n")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "t.csv").write_text(text)
    headrace.copy("eu/t.csv", "all.db", watermarks=["id"], root=tmp_path).run()
    refused(headrace.copy("us/t.csv", "all.db", watermarks=["id"], root=tmp_path).run, "HR-506")


@pytest.mark.parametrize("column", ["n", "amount"])
def test_a_renamed_partition_column_stays_and_cannot_be_dropped(flows, column):
    renamed, partitioned = {"rename_columns": {"n": "amount"}}, {"partition_columns": [column]}
    flows(from_csv(renamed | {"select_columns": ["id"]}, (), partitioned)).run()
    assert flows.output("flow").to_pydict() == {"id": [1, 2], "amount": [10, 20]}
    refused(flows(from_csv(renamed | {"drop_columns": ["n"]}, (), partitioned)).run, "HR-104")


def test_a_variable_stays_text_and_is_warned_of(flows):
    flow = from_csv({"additional_columns": [{"column": "who", "expression": "'${WHO}'"}]}, (), {"table": "${TABLE}"})
    assert [found.message.split()[0] for found in flows(flow).compile().diagnostics] == ["${WHO}", "${TABLE}"]
    copied = headrace.copy("in/t", "copy.csv", filter="id::text <> '${ID}'", root=flows.root)
    assert codes(copied.run()) == ["HR-112"]
