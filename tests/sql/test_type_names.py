"""Messages name types as DuckDB does."""

import pyarrow as pa
import pytest

import headrace
from headrace.errors import RunError
from headrace.sql.type_names import type_name, with_type_names


def test_types_and_the_errors_of_arrow():
    kinds = [pa.large_string(), pa.timestamp("us"), pa.decimal256(50, 2), pa.list_(pa.struct({"a": pa.int64()}))]
    assert list(map(type_name, kinds)) == ["VARCHAR", "TIMESTAMP", "DECIMAL(50,2)", "STRUCT(a BIGINT)[]"]
    for text, renamed in {
        "Failed to parse string: 'to int64' as a scalar of type int64": "'to int64' as a scalar of type BIGINT",
        "Unsupported cast from date32[day] to decimal128(9, 2) using function cast": "from DATE to DECIMAL(9,2)",
        "Casting from timestamp[us, tz=UTC] to time32[s] would lose data": "ZONE to TIME would lose data",
    }.items():
        assert with_type_names(text).endswith(renamed)


@pytest.mark.parametrize(("name", "text"), [("a.csv", "n\nx\n"), ("a.jsonl", '{"n": "x"}\n')])
def test_a_value_that_does_not_fit(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(RunError, match="is not BIGINT"):
        headrace.copy(name, "b.parquet", options={"types": {"n": "BIGINT"}}, root=tmp_path).run()


def test_a_value_that_a_sink_cannot_hold(tmp_path):
    headrace.copy(pa.table({"n": [1]}), "b.duckdb", to_table="t", root=tmp_path).run()
    with pytest.raises(RunError, match=r"is BIGINT, and cannot hold these VARCHAR values: .* type BIGINT"):
        headrace.copy(pa.table({"n": ["x"]}), "b.duckdb", to_table="t", root=tmp_path).run()
