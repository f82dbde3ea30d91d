"""Awkward values of each type, as DuckDB spells them."""

from collections.abc import Collection

import pyarrow as pa

from headrace.testing.oracle import answer

VALUES: dict[str, tuple[str, ...]] = {
    "BOOLEAN": ("false", "true"),
    "SMALLINT": ("-32768", "-1", "0", "1", "2", "3", "32767"),
    "INTEGER": ("-2147483648", "-3", "0", "1", "2", "3", "2147483647"),
    "BIGINT": ("-9223372036854775808", "0", "1", "9007199254740992", "9007199254740993", "9223372036854775807"),
    "UBIGINT": ("0", "1", "9223372036854775808", "18446744073709551615"),
    "FLOAT": ("-inf", "-1.5", "0", "0.1", "2.5", "16777216", "3.4028235e38", "inf", "nan"),
    "DOUBLE": ("-inf", "-1e308", "-0.0", "0", "1e-300", "0.1", "0.30000000000000004", "0.3", "2.5", "inf", "nan"),
    "DECIMAL(12,2)": ("-9999999999.99", "-0.01", "0", "0.10", "1.00", "1.01", "2.50", "9999999999.99"),
    "DECIMAL(38,10)": ("-0.0000000001", "0", "1", "1.0000000001", "9999999999999999999999999999.9999999999"),
    "VARCHAR": (
        *("", " ", "apple", "Banana", "cherry", "us", "US", "US ", "üs", "é", "e\u0301", "ß", "😀", "\uffee"),
        *("ab", "AB", "a_b", "a%b", "a*b", "a[b]", "a\\b", "a\\_b", "O'Brien", 'a"b', "%s", ":x", "$1", "?"),
        *("NULL", "NA", "\\N", "\\.", "007", "7", "a,b", "two\nlines", "two\r\nlines", "a\tb"),
    ),
    "BLOB": ("", "a", "\\x00", "\\x00\\xFF", "\\x5Cx41"),
    "DATE": ("0001-01-01", "1582-10-10", "1969-12-31", "2024-02-29", "2024-12-31", "2025-01-01", "9999-12-31"),
    "TIME": ("00:00:00", "09:00:00", "10:00:00", "10:00:00.0005", "23:59:59.999999"),
    "TIMESTAMP": (
        *("0001-01-01 00:00:00", "1969-12-31 23:59:59.999999", "2024-12-31 23:59:59.999999", "2025-01-01 00:00:00"),
        *("2025-01-01 10:00:00", "2025-01-01 10:00:00.0005", "2025-03-09 02:30:00", "9999-12-31 23:59:59.999999"),
    ),
    "TIMESTAMPTZ": (
        *("1900-01-01 00:00:00+00", "2024-12-31 23:59:59.999999+00", "2025-01-01 00:00:00+00"),
        *("2025-01-01 03:00:00+05:45", "2025-01-01 10:00:00.0005+00", "2025-11-02 01:30:00-04"),
        "2025-11-02 01:30:00-05",
    ),
}

TYPES = tuple(VALUES)
"""DuckDB's names of the types that the suite covers."""

ODD_NAMES = ("order", "Order Date", 'a"b', "50%", "%s", "a.b", "größe", "$1", "a'b")


def table_of(type_name: str, without: Collection[str] = ()) -> pa.Table:
    """The columns `id` and `v`: a NULL, and then each value twice, the second time in the opposite order."""
    values = [value for value in VALUES[type_name] if value not in without]
    texts = [None, *values, *reversed(values), None]
    rows = pa.table({"id": range(len(texts)), "text": texts})
    return answer(f"SELECT id, CAST(text AS {type_name}) AS v FROM texts", texts=rows)


def table_of_all(type_names: Collection[str], without: Collection[str] = ()) -> pa.Table:
    """A column for each type, with its values and then NULLs."""
    columns = [table_of(name, without)["v"].combine_chunks() for name in type_names]
    length = max(map(len, columns), default=0)
    padded = {f"v{n}": pa.concat_arrays([v, pa.nulls(length - len(v), v.type)]) for n, v in enumerate(columns)}
    return pa.table({"id": pa.arange(0, length), **padded})
