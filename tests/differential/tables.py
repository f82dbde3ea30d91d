"""Random tables of awkward values, and constants that lie on and around them."""

from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import pyarrow as pa

MOMENTS = [
    datetime(2024, 12, 31, 23, 59, 59, 999999),
    datetime(2025, 1, 1),
    datetime(2025, 1, 1, 10, 0, 0, 500),
    datetime(2025, 3, 31, 12),
    datetime(2026, 1, 1),
    datetime(1969, 12, 31, 23, 59, 59, 500000),
]

COLUMNS = {
    "k": ("int", pa.int32(), [0, 1, 2, 3, 7, 7, -1]),
    "j": ("int", pa.int64(), [0, 1, 2, 3, 7]),
    "big": ("big", pa.int64(), [0, 7, 2**53, 2**53 + 1, -(2**63), 2**63 - 1]),
    "s": ("text", pa.string(), ["a", "A", "a ", "ab", "Banana", "apple", "", "é", "a_%", "a\\b", "O'Brien", "x\ny"]),
    "code": ("text", pa.string(), ["7", "07", "1", "2", "3", "10"]),
    "x": ("float", pa.float64(), [0.0, -0.0, 0.1, 1.0, 7.0, float("nan"), float("inf"), -1e308]),
    "r": ("float", pa.float32(), [0.1, 1.0, 2.5, float("nan"), -7.0]),
    "n": ("decimal", pa.decimal128(12, 2), [Decimal(text) for text in ("0", "0.10", "1.50", "-1.50", "7", "1e9")]),
    "d": ("time", pa.date32(), [date(2024, 12, 31), date(2025, 1, 1), date(2025, 3, 31), date(2026, 1, 1)]),
    "ts": ("time", pa.timestamp("us"), MOMENTS),
    "tz": ("time", pa.timestamp("us", "UTC"), [moment.replace(tzinfo=UTC) for moment in MOMENTS]),
    "f": ("bool", pa.bool_(), [True, False]),
}

_NUMBERS = ["0", "1", "2", "3", "7", "-1", "1.5", "0.1", "1e-1", "7.0", "7e0", "'7'", "100000", "3 - 1", "NULL"]
CONSTANTS = {
    "int": [*_NUMBERS, "1", "2", "7", "3000000000"],
    "big": [*_NUMBERS, "9007199254740993", "9007199254740992e0", "9223372036854775807", "9223372036854775808"],
    "float": [*_NUMBERS, "2.5", "'nan'", "'inf'", "1e308", "-0.0"],
    "decimal": [*_NUMBERS, "1.505", "-1.5", "'1.499'", "1e9", "99999999999999.999"],
    "text": ["'a'", "'A'", "'a '", "'ab'", "'B'", "''", "'é'", "'7'", "'07'", "'2'", "'O''Brien'", "'a\\b'", "NULL"],
    "time": [
        "'2025-01-01'",
        "DATE '2025-03-31'",
        "'2025-01-01 10:00:00.0001'",
        "TIMESTAMP '2025-01-01 10:00:00.0005'",
        "TIMESTAMPTZ '2025-01-01 02:00:00+02'",
        "DATE '2025-01-01' + INTERVAL 1 YEAR",
        "'1970-01-01'",
        "'infinity'",
        "now() - INTERVAL 200 YEAR",
        "NULL",
    ],
    "bool": ["true", "false", "NULL"],
}


def random_table(random: Random, store) -> pa.Table:
    """Only with the types and values that `store` holds as they are."""
    count = random.choice([0, 1, 6, 12, 18, 18, 24, 24, 30, 30, 36, 36])
    columns = {"id": pa.array(range(count), pa.int64())}
    for name, (_, kind, values) in COLUMNS.items():
        kind, values = store.holding(kind, values)
        nulls = random.choice([0, 0.15, 0.15, 0.4])
        columns[name] = pa.array(
            [None if random.random() < nulls else random.choice(values) for _ in range(count)], kind
        )
    table = pa.table(columns)
    return table.sort_by(random.choice(list(COLUMNS))) if random.random() < 0.5 else table
