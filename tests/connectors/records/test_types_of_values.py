"""An API's JSON and Python values become Arrow with every digit."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest

from headrace.connectors.records.pieces import to_batch
from headrace.connectors.records.values import RecordInference
from headrace.connectors.rest_api.documents import cells_at
from headrace.connectors.rest_api.rows import JsonRows
from headrace.errors import RunError


def column(values):
    """Each value arrives in a batch of its own, so that every one after the first is late."""
    inference = RecordInference()
    rows = [{"v": value} for value in values]
    for row in rows:
        inference.add([row])
    return to_batch(rows, inference.schema())["v"]


def json_column(document):
    """As `column`, for the items of a JSON list that an API gives."""
    kept = JsonRows()
    for cell in cells_at(document, None).to_pylist():
        kept.add(pa.array([f'{{"v": {cell}}}']))
        kept.schema()
    return kept.reader().read_all()["v"]


@pytest.mark.parametrize(
    ("document", "kind", "expected"),
    [
        ("[1, null, 2.75]", pa.float64(), [1.0, None, 2.75]),
        ("[0.30000000000000004, 1e300]", pa.float64(), [0.30000000000000004, 1e300]),
        ("[1, 12345678901234567890]", pa.decimal128(38, 0), [1, 12345678901234567890]),
        ("[0.1, 1234567890123456.78]", pa.decimal128(38, 2), [Decimal("0.1"), Decimal("1234567890123456.78")]),
        ("[9007199254740993, 0.5]", pa.decimal128(38, 1), [9007199254740993, Decimal("0.5")]),
        (f"[1, {'9' * 40}]", pa.string(), ["1", "9" * 40]),
        ("[1e999]", pa.string(), ["1e999"]),
        ('[7, "007", true, {"a": [1.5]}]', pa.string(), ["7", "007", "true", '{"a": [1.5]}']),
        ("[null]", pa.null(), [None]),
        ('["2025-01-31"]', pa.date32(), [date(2025, 1, 31)]),
        ('["2025-01-31", "2025-13-45"]', pa.string(), ["2025-01-31", "2025-13-45"]),
        ('["2025-01-31T10:00:00+02:00"]', pa.timestamp("us", "UTC"), [datetime(2025, 1, 31, 8, tzinfo=UTC)]),
        ("[[], null, [1], [2.5]]", pa.list_(pa.float64()), [[], None, [1.0], [2.5]]),
        (
            '[{"a": 1}, null, {"b": "x"}]',
            pa.struct([("a", pa.int64()), ("b", pa.string())]),
            [{"a": 1, "b": None}, None, {"a": None, "b": "x"}],
        ),
        ('[{"a": 1}, {"A": 2}]', pa.string(), ['{"a": 1}', '{"A": 2}']),
        ("[{}]", pa.string(), ["{}"]),
    ],
)
def test_json(document, kind, expected):
    found = json_column(document)
    assert (found.type, found.to_pylist()) == (kind, expected)


def test_nanoseconds_are_kept():
    found = json_column('["1970-01-01T00:00:00Z", "1970-01-01T00:00:00.000000001Z"]')
    assert found.cast(pa.int64()).to_pylist() == [0, 1]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2025-01-31"], ["2025-01-31"]),
        ([Decimal("1.50"), 2], [Decimal("1.50"), Decimal("2.00")]),
        ([date(2025, 1, 1), datetime(2025, 1, 1, 9)], [datetime(2025, 1, 1), datetime(2025, 1, 1, 9)]),
        ([datetime(2025, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))], [datetime(2025, 1, 1, tzinfo=UTC)]),
        ([np.int32(1), np.float64(2.5)], [1.0, 2.5]),
        ([UUID(int=1)], ["00000000-0000-0000-0000-000000000001"]),
        ([(b"\xff",)], [[b"\xff"]]),
    ],
)
def test_python_values(values, expected):
    assert column(values).to_pylist() == expected


def test_a_value_with_no_type_names_its_column():
    with pytest.raises(RunError, match=r"'v'.*a object"):
        column([object()])


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (2.75, pa.int64()),
        (300, pa.int8()),
        (True, pa.int64()),
        (1.005, pa.decimal128(12, 2)),
        (1735689600, pa.timestamp("us")),
        (datetime(2025, 1, 1, 9), pa.date32()),
        ({"a": 1, "b": 2}, pa.struct([("a", pa.int64())])),
        ("ab", pa.list_(pa.string())),
    ],
)
def test_a_value_that_does_not_fit_is_shown(value, kind):
    with pytest.raises(RunError) as caught:
        to_batch([{"v": None}, {"v": value}], pa.schema([("v", kind)]))
    assert repr(value) in str(caught.value)
