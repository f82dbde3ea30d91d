"""Where a project that DataCoolie has run could get other rows with no error. The hashes are those that it gave."""

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import headrace
from tests.dataflows.test_dataflows import CONNECTIONS, Flows, from_csv
from tests.incremental.shop import codes, refused

FILE_TIME = "__file_modification_time"
MORE = [
    *CONNECTIONS,
    {"name": "delta", "format": "delta", "configure": {"base_path": "d"}},
    {"name": "same", "format": "delta", "configure": {"base_path": "./d/"}},
    {"name": "lines", "format": "jsonl", "configure": {"base_path": "lines"}},
]


@pytest.fixture
def flows(tmp_path) -> Flows:
    return Flows(tmp_path)


def test_rules_and_hashes_see_the_text_that_datacoolie_sees(flows):
    hashed = {"hash_columns": [{"target_column": "h", "columns": ["id", "d"], "algorithm": "xxhash64"}]}
    filled = {
        "value_rules": [{"operation": "fill_null", "columns": ["v"], "value": "0"}],
        "masking_rules": [{"method": "redact", "columns": ["id"], "value": "x"}],
    }
    flows.csv("id,d,v\n1,2025-01-02,\n")
    (folder := flows.root / "lines/t").mkdir(parents=True)
    (folder / "a.jsonl").write_text('{"id": 1, "d": "2025-01-02"}\n')
    sources = {
        "plain": {},
        "filtered": {"filter_expression": "id > 0"},
        "inferred": {"configure": {"read_options": {"inferSchema": True}}},
        "lines": {"connection_name": "lines"},
    }
    dataflows = [from_csv(hashed, source, name=name) for name, source in sources.items()]
    flows(*dataflows, from_csv(filled), connections=MORE).run()
    hashes = [flows.output(name)["h"][0].as_py() for name in sources]
    assert hashes == [4994037899115204227] * 2 + [7823176510713166076] * 2
    assert flows.output("flow").select(["id", "v"]).to_pylist() == [{"id": "x", "v": "0"}]


def test_a_system_column_that_another_dataflow_follows(flows):
    def project(column: str):
        to_delta = {"connection_name": "delta", "load_type": "append"}
        source = {"connection_name": "same", "table": "bronze", "watermark_columns": [column]}
        return flows(
            from_csv({"select_columns": ["id"]}, {"watermark_columns": [FILE_TIME]}, to_delta, "bronze"),
            from_csv({}, source, {"load_type": "append"}, "silver"),
            connections=MORE,
        )

    for number in (1, 2):
        flows.csv(f"id\n{number}\n", str(number))
        assert codes(project(FILE_TIME).run()) == []
    assert flows.ids("silver") == [1, 2]
    assert "does not add its watermark" in project("__updated_at").run("bronze").diagnostics[0].message


def test_the_watermark_of_a_query_is_a_column_of_its_result(flows):
    def project(query: str):
        source = {"connection_name": "delta", "query": query, "watermark_columns": ["id"]}
        return flows(from_csv({}, source, {"load_type": "append"}), connections=MORE)

    write_deltalake(flows.root / "d/u", pa.table({"id": [1]}))
    for number in (1, 2):
        write_deltalake(flows.root / "d/t", pa.table({"id": [-number], "n": [number]}), mode="append")
        project("SELECT n AS id FROM t").run()
    assert flows.ids("flow") == [1, 2]
    for query in ("SELECT id FROM t UNION ALL SELECT id FROM u", "SELECT -id AS id FROM t"):
        assert "does not pass the watermark" in refused(project(query).run, "HR-502")


def test_a_build_has_its_sql_beside_its_metadata(tmp_path):
    for folder in ("metadata", "sql"):
        (tmp_path / folder).mkdir()
    (tmp_path / "manifest.json").write_text("{}")
    (tmp_path / "sql/q.sql").write_text("SELECT id + 1 AS id FROM t")
    write_deltalake(tmp_path / "metadata/d/t", pa.table({"id": [1]}))
    dataflow = from_csv({}, {"connection_name": "delta", "query": "sql/q.sql"})
    assert Flows(tmp_path / "metadata")(dataflow, connections=MORE).preview("flow").table.to_pylist() == [{"id": 2}]


def test_an_empty_overlay_is_not_taken_for_none(tmp_path):
    (tmp_path / "datacoolie.yml").write_text("environments: {prod: {}}")
    (folder := tmp_path / "metadata/environments").mkdir(parents=True)
    (folder / "prod.json").touch()
    assert "The file is empty" in headrace.load(tmp_path).compile().diagnostics[0].message
