from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.connectors.database.text import parse

WIDE = pa.decimal128(38, 10)


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("1." + "0" * 60, WIDE, Decimal(1)),
        ("-1e-05", WIDE, Decimal("-0.00001")),
        ("9" * 28, WIDE, Decimal("9" * 28)),
        ("5.00", pa.int64(), 5),
        ("2025-01-01T00:00:00.000", pa.date32(), date(2025, 1, 1)),
        ("2025-01-01", pa.timestamp("us"), datetime(2025, 1, 1)),
        ("2025-01-01T02:00:00.500000000+02:00", pa.timestamp("us"), datetime(2025, 1, 1, 0, 0, 0, 500000)),
        ("2025-01-01 02:00:00.000", pa.timestamp("s"), datetime(2025, 1, 1, 2)),
        ("TRUE", pa.bool_(), True),
    ],
)
def test_text_is_read_exactly(text, kind, value):
    assert parse(pa.array([text, None]), kind).to_pylist() == [value, None]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("1" * 30, WIDE),
        (str(2**128 + 5), pa.decimal128(38, 0)),
        ("1.00000000001", WIDE),
        ("", WIDE),
        ("-", WIDE),
        (".", WIDE),
        ("0x10", pa.int64()),
        ("2.5", pa.int64()),
        ("300", pa.int8()),
        ("1e400", pa.float64()),
        ("2025-01-01 10:00:00", pa.date32()),
        ("2025-02-30", pa.date32()),
        ("2025-01-01 10:00:00.0000001", pa.timestamp("us")),
        ("9999-01-01", pa.timestamp("ns")),
        ("2", pa.bool_()),
    ],
)
def test_text_that_would_change_is_refused(text, kind):
    with pytest.raises(ValueError):
        parse(pa.array([text]), kind)
