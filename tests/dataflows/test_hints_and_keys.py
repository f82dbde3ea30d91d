"""Type names, the other keys of hints, and the choice among the rows of a key."""

from datetime import UTC, datetime

import duckdb
import pytest

from headrace.errors import ProjectError
from headrace.spec.dataflows.hint_types import read_type_system
from tests.dataflows.test_dataflows import Flows, from_csv
from tests.incremental.shop import codes

STATED = {
    "Spark SQL": {"byte": "TINYINT", "timestamp": "TIMESTAMPTZ", "timestamp_ntz": "TIMESTAMP", "char(3)": "VARCHAR"},
    "postgres": {"int8": "BIGINT", "numeric(5,-2)": "DECIMAL(7,0)", "timestamp(3) with time zone": "TIMESTAMPTZ"},
    "mariadb": {"BIGINT  UNSIGNED": "DECIMAL(20,0)", "float(30)": "DOUBLE", "real": "DOUBLE", "year": "SMALLINT"},
    "sql_server": {"tinyint": "SMALLINT", "money": "DECIMAL(19,4)", "timestamp": "BLOB", "float(24)": "FLOAT"},
    "oracle": {"date": "TIMESTAMP", "long": "VARCHAR", "number(10)": "DECIMAL(10,0)"},
    "sqlite": {"int": "BIGINT", "float(10)": "DOUBLE"},
}
BY_DATABASE = {
    None: {"str": "VARCHAR", "DATETIME": "TIMESTAMP", "timestamp": "TIMESTAMP", "decimal(18, 2)": "DECIMAL(18,2)"},
    "sqlite": {"int": "INTEGER", "float": "FLOAT", "string": "VARCHAR", "smallint": "BIGINT"},
    "mysql": {"timestamp": "TIMESTAMP", "long": "BIGINT", "mediumint": "INTEGER"},
}


def test_the_names_of_types():
    systems = [(read_type_system(name, "mysql"), types) for name, types in STATED.items()]
    for system, types in (*systems, *((read_type_system(None, name), types) for name, types in BY_DATABASE.items())):
        assert {name: system.type_of(name, None, None).sql for name in types} == types
    for name, precision in (("decimal", None), ("decimal(18,2)", 10), ("decimal(39,0)", None), ("int4", None)):
        with pytest.raises(ProjectError):
            read_type_system(None, None).type_of(name, precision, None)


def test_the_other_keys_of_hints_and_time_zones(tmp_path):
    flows = Flows(tmp_path)
    flows.csv("a,b,local,instant\n1.5,x,2024-03-01 00:00:00,2024-03-01 00:00:00\n")
    hints = [
        {"column_name": "a", "data_type": "DECIMAL", "precision": "6", "scale": "2", "ordinal_position": "1"},
        {"column_name": "b", "data_type": "int", "is_active": False},
        {"column_name": "gone", "data_type": "string", "precision": "", "default_value": "x"},
        {"column_name": "instant", "data_type": "timestamp"},
    ]
    settings = {"convert_timestamp_ntz": True, "timestamp_timezone": "Asia/Kolkata"}
    report = flows(from_csv({"schema_hints": hints, "configure": settings})).run()
    said = " ".join(found.message for found in report.diagnostics)
    assert [word in said for word in ("'gone'", "default_value", "ordinal_position")] == [True] * 3
    [(a, b, *times)] = [row.values() for row in flows.output("flow").to_pylist()]
    assert (str(a), b) == ("1.50", "x")
    assert times == [datetime(2024, 2, 29, 18, 30, tzinfo=UTC), datetime(2024, 3, 1, tzinfo=UTC)]
    assert codes(flows(from_csv({"configure": {"convert_timestamp_ntz": True}})).compile()) == ["HR-104"]


def test_merge_keys_with_watermarks(tmp_path):
    flows = Flows(tmp_path)
    flows.csv("v,k,w\n1,1.1,1\n2,1.1,2\n3,1.1,2\n4,1.10,\n5,1.10,1\n")

    def flow(name: str, load_type: str, **transform) -> dict:
        destination = {"connection_name": "mart", "load_type": load_type, "merge_keys": ["k"]}
        return from_csv(transform, {"watermark_columns": ["w"]}, destination, name)

    as_text = [{"column_name": "k", "data_type": "string"}]
    project = flows(
        flow("groups", "merge_overwrite"),
        flow("every", "append"),
        flow("ranked", "append", configure={"deduplicate_by_rank": True}, schema_hints=as_text),
        flow("dropped", "merge_upsert", drop_columns=["w"], filter_expression="v <> 3"),
    )

    def loaded() -> list[list[int]]:
        with duckdb.connect(tmp_path / "mart.duckdb") as mart:
            return [mart.execute(f"SELECT list(v ORDER BY v) FROM {name}").fetchone()[0] for name in names]

    names = ("groups", "every", "ranked", "dropped")
    [warning] = [found for found in project.run().diagnostics if found.code == "HR-113"]
    assert "'every'" in warning.message and "deduplicate_columns: [k]" in warning.hint
    assert loaded() == [[2, 3, 5], [1, 2, 3, 4, 5], [2, 3, 5], [2, 5]]
    flows.csv("v,k,w\n6,1.1,3\n7,1.1,4\n", "b")
    project.run()
    assert loaded() == [[5, 7], [1, 2, 3, 4, 5, 6, 7], [2, 3, 5, 7], [5, 7]]
