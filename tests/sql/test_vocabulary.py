"""The lists of special words agree with the installed DuckDB, so that an upgrade cannot quietly add one."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import duckdb
import pytest

from headrace.engines.duckdb.database import Database, connect
from headrace.sql import vocabulary
from headrace.sql.expression import Expression
from headrace.sql.quoting import tidy_name


@pytest.fixture(scope="module")
def catalog():
    with connect() as connection:
        sql = "SELECT DISTINCT lower(function_name), function_type, stability, macro_definition FROM duckdb_functions()"
        return connection.execute(sql).fetchall()


def with_macros(names: set[str], catalog) -> set[str]:
    """`names`, and the macros that call one of them outside a subquery."""
    macros = [(name, body) for name, kind, _, body in catalog if kind == "macro" and "SELECT" not in body]
    while more := {name for name, body in macros if names & set(re.findall(r'(\w+)"?\(', body))} - names:
        names = names | more
    return names


def test_aggregates(catalog):
    aggregates = {name for name, kind, _, _ in catalog if kind == "aggregate"}
    windows = {name for name, kind, _, _ in catalog if kind == "window"}
    assert with_macros(aggregates - windows, catalog) - vocabulary.AGGREGATES == set()
    scalars = {name for name, kind, _, _ in catalog if kind == "scalar"}
    assert vocabulary.AGGREGATES & scalars == set()


def test_functions_that_may_change_are_volatile_or_pinned(catalog):
    # The others that DuckDB calls consistent within a query depend on settings that no run changes, such as the zone.
    sql = """
        SELECT function_name FROM duckdb_functions()
        WHERE stability = 'VOLATILE' OR stability = 'CONSISTENT_WITHIN_QUERY' AND len(parameters) = 0
    """
    with connect() as connection:
        changing = {name for (name,) in connection.execute(sql).fetchall()} - {"current_database", "current_schema"}
    changing = with_macros(changing - vocabulary.AGGREGATES - set(vocabulary.CLOCKS), catalog)
    assert changing - vocabulary.VOLATILE - vocabulary.AGGREGATES == set()


def test_functions_that_return_rows(catalog):
    assert with_macros({"unnest", "unlist"}, catalog) == vocabulary.SET_RETURNING


def test_a_call_of_every_function_is_parsed_with_its_columns():
    with connect() as connection:
        sql = """
            SELECT DISTINCT function_name, len(parameters) FROM duckdb_functions()
            WHERE function_type IN ('scalar', 'aggregate', 'macro') AND function_name SIMILAR TO '[a-z]\\w+'
            AND function_name NOT IN (SELECT keyword_name FROM duckdb_keywords())
        """
        calls = connection.execute(sql).fetchall()
    assert len(calls) > 500
    for name, count in calls:
        columns = [f"c{number}" for number in range(count)]
        parsed = Expression.parse(f"{name}({', '.join(columns)})")
        assert sorted(found.parts[0] for found in parsed.names) == sorted(columns), name


def test_every_keyword_can_name_a_column():
    with connect() as connection:
        for (word,) in connection.execute("SELECT keyword_name FROM duckdb_keywords()").fetchall():
            name = tidy_name(word)
            sql = f"SELECT {name} + 1 AS {name} FROM (SELECT 1 AS {name}) WHERE {name} = 1 ORDER BY {name}"
            assert connection.execute(sql).fetchall() == [(2,)], word
            assert [found.parts for found in Expression.parse(f"{name} + 1").names] == [(word,)], word


KEYWORDS = ("current_timestamp", "current_date", "localtimestamp")


@pytest.mark.parametrize(
    "sql",
    [
        *(f"{name}()" for name in vocabulary.CLOCKS if name not in KEYWORDS),
        *KEYWORDS,
        "ago(INTERVAL 1 SECOND)",
        "DATE '2000-01-01' + age(TIMESTAMP '2000-01-01')",
    ],
)
def test_a_clock_shows_the_runs_time_or_is_volatile(sql):
    with Database(datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC)).connection() as connection:
        [(shown,)] = connection.execute(f"SELECT CAST({sql} AS VARCHAR)").fetchall()
    assert shown.startswith("2001-02-03") != Expression.parse(sql).is_volatile


def test_the_words_that_call_a_function_without_parentheses(catalog):
    words = {name for name, _, _, _ in catalog if name.isidentifier()}
    calling = set()
    with connect() as connection:
        words |= {word for (word,) in connection.execute("SELECT keyword_name FROM duckdb_keywords()").fetchall()}
        for word in words | vocabulary.BARE_FUNCTIONS.keys():
            with suppress(duckdb.BinderException):
                connection.sql(f'SELECT "{word}"')
                calling.add(word)
    assert calling == vocabulary.BARE_FUNCTIONS.keys()
