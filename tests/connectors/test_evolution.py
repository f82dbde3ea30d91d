"""The rule for schema changes, on Arrow values."""

from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.connectors.evolution import StoredValues, evolved_type, refuse_changes, schema_changes
from headrace.connectors.lossless import cast_exactly
from headrace.contract import SchemaChange
from headrace.errors import RunError

INT, BIG, DOUBLE, TEXT = pa.int32(), pa.int64(), pa.float64(), pa.string()


def struct(**fields):
    return pa.struct(fields.items())


@pytest.mark.parametrize(
    ("stored", "given", "expected"),
    [
        (pa.array([1], INT), pa.array([2]), INT),
        (pa.array([None], INT), pa.array([2]), INT),
        (pa.array([1], INT), pa.array([2**40]), BIG),
        (pa.array([1]), pa.array([2.0]), BIG),
        (pa.array([1]), pa.array([2.5]), DOUBLE),
        (pa.array([2**53 + 1]), pa.array([2.5]), None),
        (pa.array([1.5]), pa.array([2**53 + 1]), None),
        (pa.array([1.5], pa.float32()), pa.array([0.1]), DOUBLE),
        (pa.array([1], INT), pa.array([Decimal("0.25")]), pa.decimal128(12, 2)),
        (pa.array([Decimal("10.5")]), pa.array([Decimal("0.25")]), pa.decimal128(4, 2)),
        (pa.array([Decimal("10.5")]), pa.array([0.25]), None),
        (pa.array([1], pa.decimal128(38, 0)), pa.array([Decimal("0.5")]), pa.decimal128(38, 1)),
        (pa.array([10**37], pa.decimal128(38, 0)), pa.array([Decimal("0.5")]), None),
        (pa.array([1], INT), pa.array(["a"]), None),
        (pa.array([1], INT), pa.array([None], TEXT), INT),
        (pa.array([None], INT), pa.array(["12"]), TEXT),
        (pa.array([None], TEXT), pa.array([12]), BIG),
        (pa.array(["a"]), pa.array([12]), TEXT),
        (pa.array([[], None], pa.list_(INT)), pa.array([["a"]]), pa.list_(TEXT)),
        (pa.array([[1]], pa.list_(INT)), pa.array([["a"]]), None),
        (pa.array(["{}", None]), pa.array([{"a": 1}]), struct(a=BIG)),
        (pa.array(["{}", "x"]), pa.array([{"a": 1}]), TEXT),
        (pa.array([{"a": 1}]), pa.array(['{"a": "x"}', None]), TEXT),
        (pa.array([{"a": 1}]), pa.array(["{x}"]), None),
        (pa.array([[], None], pa.map_(TEXT, TEXT)), pa.array([{"a": 1}]), struct(a=BIG)),
        (pa.array([{"a": 1}]), pa.array(["{}"]), struct(a=BIG)),
        (pa.array([{"a": 1, "b": 1}]), pa.array([{"c": "x", "A": 0.5}]), struct(a=DOUBLE, b=BIG, c=TEXT)),
        (pa.array([[{"a": None}]], pa.list_(struct(a=INT))), pa.array([[{"a": "x"}]]), pa.list_(struct(a=TEXT))),
        (
            pa.array([[("k", 1)], None], pa.map_(TEXT, INT)),
            pa.array([[("j", 1)], None, [("k", 2**40)]], pa.map_(TEXT, BIG))[1:],
            pa.map_(TEXT, BIG),
        ),
        (pa.array(["{}", None]), pa.array([[("k", 1)]], pa.map_(TEXT, BIG)), pa.map_(TEXT, BIG)),
    ],
)
def test_a_column_takes_the_type_that_holds_old_and_new_values(stored, given, expected):
    kind = evolved_type(stored.type, given, StoredValues(lambda: [stored]))
    assert kind == expected
    for values in (stored, given) if kind else ():
        cast = cast_exactly(values, pa.field("c", kind))
        cast.validate(full=True)
        assert (cast.type, cast.is_null()) == (kind, values.is_null())


def test_a_cast_keeps_every_field_of_a_struct():
    values = pa.array([None, [{"b": float("nan"), "a": 1}, None]])[1:]
    (first, second), *_ = cast_exactly(values, pa.field("c", pa.list_(struct(A=INT, b=pa.float32())))).to_pylist()
    assert (str(first), second) == ("{'A': 1, 'b': nan}", None)
    with pytest.raises(RunError, match="no field 'b'"):
        cast_exactly(values, pa.field("c", pa.list_(struct(a=INT))))


def test_changes_name_fields_and_duckdb_types():
    before = pa.schema({"n": INT, "s": pa.list_(struct(a=INT)), "gone": TEXT, "same": pa.large_string()})
    after = pa.schema({"same": TEXT, "n": BIG, "s": pa.list_(struct(a=INT, b=pa.list_(TEXT)))})
    changes = schema_changes(before, after)
    assert changes == (
        SchemaChange("n", "INTEGER", "BIGINT"),
        SchemaChange("s.b", None, "VARCHAR[]"),
        SchemaChange("gone", "VARCHAR", None),
    )
    with pytest.raises(RunError, match="'n' would go from INTEGER to BIGINT"):
        refuse_changes(changes)
