"""Translated SQL gives on Spark what the original gives on plain DuckDB."""

import duckdb
import pytest
from pyspark.errors import PySparkException

from tests.sql.spark import cases
from tests.sql.spark.engines import Engines

pytestmark = pytest.mark.xdist_group("spark")


@pytest.fixture(scope="module")
def engines(spark):
    both = Engines(spark)
    both.add("a", cases.awkward(150))
    both.add("e", cases.awkward(9))
    return both


@pytest.mark.parametrize("family", cases.EXPRESSIONS)
def test_expressions(engines, family):
    assert engines.differences(f"SELECT id, {', '.join(cases.EXPRESSIONS[family])} FROM a") == []


def test_powers_and_logarithms(engines):
    assert engines.differences(f"SELECT id, {', '.join(cases.NEARLY_EQUAL)} FROM a", digits=13) == []


@pytest.mark.parametrize("rows", ["a GROUP BY j", "a WHERE id < 0"])
def test_aggregates(engines, rows):
    assert engines.differences(f"SELECT {', '.join(cases.AGGREGATES)} FROM {rows}", digits=13) == []


def test_windows(engines):
    assert engines.differences(f"SELECT id, {', '.join(cases.WINDOWS)} FROM a {cases.WINDOW_CLAUSE}") == []


@pytest.mark.parametrize("sql", cases.QUERIES.strip().splitlines())
def test_queries(engines, sql):
    assert engines.differences(sql) == []


@pytest.mark.parametrize("sql", cases.ORDERED.strip().splitlines())
def test_order(engines, sql):
    assert engines.differences(sql, ordered=True) == []


@pytest.mark.parametrize("expression", cases.FAILURES)
def test_what_fails_on_duckdb_fails_on_spark(engines, expression):
    sql = f"SELECT {expression} FROM a"
    with pytest.raises(duckdb.Error):
        engines.expected(sql)
    frame = engines.spark.sql(engines.translate(sql))
    with pytest.raises(PySparkException):
        frame.collect()
