"""An option that has no effect gives a warning."""

import pytest

from tests.dataflows.test_dataflows import Flows, from_csv


def ignored(result) -> list[str]:
    assert {found.code for found in result.diagnostics} <= {"HR-113"}, result.diagnostics
    return sorted(found.message.split("'")[1] for found in result.diagnostics)


@pytest.fixture
def shop(project):
    project.catalog(lake={"type": "filesystem", "path": "in"}, db={"type": "sqlite", "path": "db.sqlite"})
    project.write("in/a.csv", "id,day\n1,2\n")
    project.write("in/b.jsonl", '{"id": 1}')
    return project


@pytest.mark.parametrize(
    ("table", "options", "expected"),
    [
        ("a", {"sheet": "One", "header": True}, ["sheet"]),
        ("a", {"format": "parquet"}, ["format"]),
        ("b", {"delimiter": ";", "skip": 1, "null_values": "-", "format": "json"}, ["delimiter", "skip"]),
    ],
)
def test_an_option_of_another_format(shop, table, options, expected):
    shop.source("t", "lake", table, options=options)
    shop.sink("copy", "t")
    assert ignored(shop.load().compile()) == ignored(shop.load().run()) == expected


def test_options_of_sinks(shop):
    shop.source("a", "lake")
    shop.sink("packed", "a", options={"delimiter": ";"})
    shop.sink("stored", "a", "db", write_strategy={"partition_by": "day"})
    shop.sink("by_day", "a", "db", write_strategy={"mode": "delete_insert", "partition_by": "day"})
    shop.sink("laid_out", "a", write_strategy={"partition_by": "day"})
    assert ignored(shop.load().run()) == ["delimiter", "partition_by"]


def test_an_option_of_a_catalog_is_warned_of_only_if_no_joint_takes_it(shop):
    shop.catalog(lake={"type": "filesystem", "path": "in", "delimiter": ",", "sheet": "One", "region": "eu-west-1"})
    shop.source("a", "lake")
    shop.source("b", "lake")
    assert ignored(shop.load().compile()) == ["region", "sheet"]


def test_the_warning_names_the_line_and_the_reason(shop):
    shop.write("sources/t.yaml", "catalog: lake\ntable: a\noptions:\n  header: true\n  sheet: One\n")
    [found] = shop.load().compile().diagnostics
    assert (found.severity, str(found.place)) == ("warning", "sources/t.yaml:5")
    assert found.message == "'sheet' has no effect on 't': csv files do not take it."


def test_options_of_a_dataflow(tmp_path):
    flows = Flows(tmp_path)
    flows.csv("id,day\n1,2\n")
    source = {"configure": {"read_options": {"sheet_name": "One", "header": True}}}
    destination = {"connection_name": "mart", "load_type": "append", "merge_keys": ["id"], "partition_columns": ["day"]}
    assert ignored(flows(from_csv({}, source, destination)).run()) == ["merge_keys", "partition_columns", "sheet"]
