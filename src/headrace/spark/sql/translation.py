"""Translates the text of one query from DuckDB's SQL to Spark's."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

from sqlglot import exp

from headrace.spark.sql.disambiguation import disambiguated
from headrace.spark.sql.kinds import NULL
from headrace.spark.sql.oracle import Oracle
from headrace.spark.sql.parsing import parse
from headrace.spark.sql.queries import query
from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.scope import SparkScope, Translation
from headrace.spark.sql.values import SparkQuery
from headrace.sql.clocks import pinned
from headrace.sql.quoting import fold

SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.caseSensitive": "false",
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.crossJoin.enabled": "true",
    "spark.sql.groupByOrdinal": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
}
"""The Spark SQL settings that translated SQL relies on."""


def translate(
    sql: str,
    tables: Mapping[str, tuple[str, Sequence[tuple[str, str]]]],
    types_of: Callable[[str], list[str] | None],
    now: datetime,
    *,
    value_of: Callable[[str], str | None],
) -> str:
    """Spark SQL for a query that binds in DuckDB. Its columns are `c0`, `c1`, ..., each in its carrier type.

    `tables` gives, by folded name, a Spark view and its columns' names and types in DuckDB. The view's columns are
    named and typed like the result's. `types_of` gives DuckDB's types of a query, and `value_of` its text for an
    expression that reads no table; each gives None if DuckDB fails.
    """
    names = [name for _, columns in tables.values() for name, _ in columns]
    plain = disambiguated(sql, set(map(fold, names)))
    tree = parse(pinned(plain, "duckdb", now.astimezone(UTC) if now.tzinfo else now))
    spellings = defaultdict(set)
    for name in [*names, *(identifier.name for identifier in tree.find_all(exp.Identifier))]:
        spellings[fold(name)].add(name)
    relations = {
        joint: SparkQuery(f"SELECT * FROM {view}", tuple((fold(name), kind) for name, kind in columns))
        for joint, (view, columns) in tables.items()
    }
    translation = Translation(Oracle(types_of, value_of), query, dict(spellings))
    try:
        relation = query(tree, SparkScope(translation, relations))
    except RecursionError:
        raise Refused("a query that is nested this deeply") from None
    _check([kind for _, kind in relation.columns], types_of(sql))
    return f"WITH {', '.join(translation.ctes)} {relation.sql}" if translation.ctes else relation.sql


def _check(ours: list[str], theirs: list[str] | None) -> None:
    """Refuse a translation whose types differ from DuckDB's, which shows that it read the query another way."""
    if theirs is None:
        return
    if len(ours) != len(theirs):
        raise Refused("this list of columns")
    for number, pair in enumerate(zip(ours, theirs, strict=True), 1):
        if pair[0] != pair[1] and set(pair) != {NULL, "INTEGER"}:
            raise Refused(f"column {number} as {pair[1]}")
