"""What `configure` and the schema hints tell a connector."""

import json

import pytest

from tests.dataflows.test_dataflows import CONNECTIONS, Flows, from_csv
from tests.incremental.shop import refused

API = {"connection_type": "api", "configure": {"base_url": "http://127.0.0.1"}}
DAY_FIRST = {"column_name": "a", "data_type": "date", "format": "dd/MM/yyyy"}
MONTH_FIRST = {"column_name": "b", "data_type": "date", "format": "MM/dd/yyyy"}


@pytest.fixture
def flows(tmp_path) -> Flows:
    flows = Flows(tmp_path)
    flows.csv("a,b\n01/02/2025,01/02/2025\n")
    return flows


def with_other(connection: dict) -> list[dict]:
    return [*CONNECTIONS, {"name": "other", **connection}]


def test_hints_reach_the_reader_of_json(flows):
    connections = with_other({"format": "jsonl", "configure": {"base_path": "lines"}})
    hints = [DAY_FIRST, MONTH_FIRST, {"column_name": "at", "data_type": "string"}]
    source = {"connection_name": "other", "watermark_columns": ["a"]}
    flow = from_csv({"schema_hints": hints}, source, {"load_type": "append"})
    (folder := flows.root / "lines/t").mkdir(parents=True)
    for number, day in enumerate(("02/01/2025", "01/02/2025")):
        (folder / f"{number}.jsonl").write_text(json.dumps({"a": day, "b": day, "at": "2025-01-01T10:00:00+05:00"}))
        flows(flow, connections=connections).run()
    assert [list(map(str, row.values())) for row in flows.output("flow").to_pylist()] == [
        ["2025-01-02", "2025-02-01", "2025-01-01T10:00:00+05:00"],
        ["2025-02-01", "2025-01-02", "2025-01-01T10:00:00+05:00"],
    ]


def test_a_source_cannot_compare_dates_of_two_formats(flows):
    flow = from_csv({"schema_hints": [DAY_FIRST, MONTH_FIRST]}, {"filter_expression": "a <= b"})
    assert "compares 'b'" in refused(flows(flow).run, "HR-111")


def test_a_watermark_that_a_hint_parses_too_late_warns(flows):
    flow = from_csv({"schema_hints": [DAY_FIRST]}, {"connection_name": "lake", "watermark_columns": ["a"]})
    assert any("compared before its hint" in found.message for found in flows(flow).compile().diagnostics)


def test_a_source_s_types_name_its_columns(flows):
    flow = from_csv({}, {"configure": {"read_options": {"types": {"aa": "VARCHAR"}}}})
    assert "`types` names the column 'aa'" in refused(flows(flow).run, "HR-207")


def test_a_source_s_separator_goes_over_the_connection_s_delimiter(flows):
    flows.csv("a;b|c\n1;2|3\n")
    connection = {"format": "csv", "configure": {"base_path": "in", "read_options": {"delimiter": ";"}}}
    flow = from_csv({}, {"connection_name": "other", "configure": {"read_options": {"separator": "|"}}})
    flows(flow, connections=with_other(connection)).run()
    assert flows.output("flow").column_names == ["a;b", "c"]


def test_a_function_gets_its_options_as_they_were_written(flows):
    (flows.root / "feed.py").write_text("def rows(source):\n    return [{'keys': sorted(source.configure)}]\n")
    configure = {"base_path": "x", "read_options": {"sep": ";"}, "username": "u"}
    flow = from_csv({}, {"connection_name": "other", "python_function": "feed.rows", "configure": configure})
    flows(flow, connections=with_other({"format": "function"})).run()
    assert flows.output("flow")["keys"].to_pylist() == [list(configure)]


@pytest.mark.parametrize("is_used", [True, False])
@pytest.mark.parametrize(
    ("connection", "said"),
    [
        ({"format": "iceberg", "configure": {"uri": "sqlite:///c.db", "s3.region": "x", "warehose": "w"}}, "warehouse"),
        ({"format": "iceberg", "configure": {"base_path": "w", "read_options": {"header": True}}}, "Only files"),
        ({"format": "parquet", "configure": {"basepath": "w"}}, "'base_path'"),
        ({"format": "sql", "configure": {"url": "sqlite:///x.db", "bogus": 1}}, "'bogus'"),
        (API | {"configure": API["configure"] | {"timeot": 1}}, "'timeout'"),
    ],
)
def test_a_wrong_key_of_a_connection_is_told_once(flows, connection, said, is_used):
    flow = from_csv({}, {"connection_name": "other"} if is_used else {})
    found = flows(flow, connections=with_other(connection)).compile().diagnostics
    [error] = [each for each in found if each.code == "HR-103"]
    assert said in f"{error.message} {error.hint}"


@pytest.mark.parametrize(
    ("source", "code", "said"),
    [
        ({"configure": {"auth_token": "t0ken"}}, "HR-104", "Add 'auth_type: bearer'"),
        ({"configure": {"auth_type": "bearer"}}, "HR-104", "needs 'auth_token'"),
        ({"table": None, "query": "SELECT 1"}, "HR-111", "takes no 'query'"),
    ],
)
def test_a_mistake_of_an_api_is_told_in_the_words_of_the_file(flows, source, code, said):
    flow = from_csv({}, {"connection_name": "other", **source})
    [error] = flows(flow, connections=with_other(API)).compile().diagnostics
    assert error.code == code and said in f"{error.message} {error.hint}"
