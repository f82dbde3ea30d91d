"""The filters that are tried on the column `v` of each type."""

from enum import StrEnum


class Kind(StrEnum):
    """What a filter is by the time that it reaches a connector."""

    EQUALITY = "equality"
    EXCLUSION = "exclusion"
    """`<>` and NOT IN, for which a loose comparison is not even a superset."""
    RANGE = "range"
    IN = "in"
    NULL = "null"
    LIKE = "like"
    NEVER = "never"
    """No row can pass."""
    LOCAL = "local"
    """An expression that no connector is offered, because storages differ on its meaning."""


_PAIRS = {
    "BOOLEAN": ("false", "true"),
    "SMALLINT": ("-1", "3"),
    "INTEGER": ("-2147483648", "2"),
    "BIGINT": ("-9223372036854775808", "9007199254740993"),
    "UBIGINT": ("1", "18446744073709551615"),
    "FLOAT": ("0", "0.1"),
    "DOUBLE": ("0", "0.30000000000000004e0"),
    "DECIMAL(12,2)": ("-0.01", "1.01"),
    "DECIMAL(38,10)": ("-0.0000000001", "1.0000000001"),
    "VARCHAR": ("'Banana'", "'US'"),
    "DATE": ("'1582-10-10'", "DATE '2024-12-31'"),
    "TIME": ("'09:00:00'", "TIME '10:00:00.0005'"),
    "TIMESTAMP": ("'2024-12-31 23:59:59.999999'", "TIMESTAMP '2025-01-01 10:00:00.0005'"),
    "TIMESTAMPTZ": ("'2025-01-01'", "TIMESTAMPTZ '2025-11-02 01:30:00-04'"),
}
"""A lower and a higher constant, both among the type's values."""

_ON_EVERY_TYPE = {
    Kind.EQUALITY: ("v = {high}",),
    Kind.EXCLUSION: ("NOT (v = {high})", "v NOT IN ({low}, {high})"),
    Kind.RANGE: ("v > {high}", "v <= {low}", "v NOT BETWEEN {low} AND {high}"),
    Kind.IN: ("v IN ({low}, {high}, NULL)",),
}

_PARTICULAR: dict[str, dict[Kind, tuple[str, ...]]] = {
    "BOOLEAN": {Kind.EQUALITY: ("v", "v IS NOT TRUE")},
    "SMALLINT": {Kind.RANGE: ("v < 100000",), Kind.NEVER: ("v = 100000",)},
    "INTEGER": {
        Kind.EQUALITY: ("v IS DISTINCT FROM 1", "v = 1 OR id = 2 -- note", "NOT (v = 1 AND id = 4)"),
        Kind.RANGE: ("v > 1.5",),
        Kind.NEVER: ("v NOT IN (1, NULL)", "v = 1.5"),
        Kind.LOCAL: ("v / 2 > 1", "greatest(v, NULL) = 1"),
    },
    "BIGINT": {Kind.RANGE: ("v < id",)},
    "FLOAT": {Kind.RANGE: ("v > 1e-1",), Kind.NEVER: ("v = 1e-1",)},
    "DOUBLE": {Kind.LOCAL: ("v = CAST('nan' AS DOUBLE)", "round(v) = 3")},
    "DECIMAL(12,2)": {Kind.RANGE: ("v > 1.005",), Kind.LOCAL: ("v = 1e-1",)},
    "VARCHAR": {
        Kind.EQUALITY: ("v = ''", "v = 'é'"),
        Kind.RANGE: ("v < 'a'", "v > '\uffee'"),
        Kind.IN: ("v IN ('O''Brien', 'a\\b', 'a\"b', '%s', ':x', '$1', '?', 'NULL', '\\N', '7')",),
        Kind.LIKE: ("v LIKE 'ab%'", "v LIKE 'a\\_%'", "v NOT LIKE '_'", "v LIKE 'a[b]'", "contains(v, '*')"),
        Kind.LOCAL: (
            *("length(v) = 1", "upper(v) = 'ẞ'", "concat(v, NULL) = 'us'", "v || 'x' = 'usx'", "v ILIKE 'ÜS'"),
            "CASE WHEN v IN ('007', '7') THEN CAST(v AS INTEGER) > 5 END",
        ),
    },
    "BLOB": {Kind.LOCAL: ("v = CAST('a' AS BLOB)",)},
    "DATE": {Kind.RANGE: ("v < TIMESTAMP '2024-12-31 12:00:00'", "year(v) = 2024"), Kind.LOCAL: ("dayofweek(v) = 3",)},
    "TIMESTAMP": {Kind.RANGE: ("v > '2025-01-01 10:00:00.0001'", "CAST(v AS DATE) = '2025-01-01'")},
    "TIMESTAMPTZ": {Kind.RANGE: ("year(v) = 2024",)},
}


def filters_on(type_name: str) -> list[tuple[Kind, str]]:
    found = [(Kind.NULL, "v IS NULL"), (Kind.NULL, "v IS NOT NULL")]
    if type_name in _PAIRS:
        low, high = _PAIRS[type_name]
        found += [(kind, sql.format(low=low, high=high)) for kind, group in _ON_EVERY_TYPE.items() for sql in group]
    return found + [(kind, sql) for kind, group in _PARTICULAR.get(type_name, {}).items() for sql in group]
