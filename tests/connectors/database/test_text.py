from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.connectors.database.text import parse, parse_any_spelling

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


NUMBERS = ["0", "-0", "+5", "007", "-128", "255", "256", "1.", ".5", ".0", "1.50", "1.555", "1e2", "0x1", "1-", "--1"]
NUMBERS += [
    " 1",
    "1..",
    str(2**63),
    str(2**64),
    "9" * 28,
    "9" * 29,
    "9" * 38,
    str(2**128 + 5),
    str(2**128 // 10**10 + 1),
]
CLOCKS = ["", " 10", "T10:00", " 10:00:00", " 10:00:00.", " 24:00:00", " 10:00:60", " 10:00:00.5", " 10:00:00.1234567"]
CLOCKS += [" 10+02:00", " 10:00+02", " 10:00:00Z", " 00:00:00", " 100000"]
MOMENTS = [day + clock for day in ("2024-02-29", "0000-00-00", "9999-12-31", "2025-1-1") for clock in CLOCKS]


@pytest.mark.parametrize(
    ("kinds", "texts"),
    [
        ([pa.int8(), pa.uint8(), pa.int64(), pa.uint64(), WIDE, pa.decimal128(4, 2), pa.decimal128(38, 0)], NUMBERS),
        ([pa.date32(), pa.timestamp("s"), pa.timestamp("us", "UTC"), pa.timestamp("ns")], MOMENTS),
        ([pa.bool_()], ["1", "0", "t", "True", "FALSE", "01", "yes", ""]),
    ],
)
def test_arrows_own_cast_changes_no_answer(kinds, texts):
    def answer(read, text, kind):
        with suppress(ValueError):
            return read(pa.array([text, None]), kind)

    for kind in kinds:
        for text in texts:
            assert answer(parse, text, kind) == answer(parse_any_spelling, text, kind), (text, kind)
