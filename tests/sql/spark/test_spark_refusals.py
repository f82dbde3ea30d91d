"""What is not translated is refused by name."""

import pytest

from headrace.spark.sql import Refused
from tests.sql.spark.cases import awkward
from tests.sql.spark.engines import Engines


@pytest.fixture(scope="module")
def engines():
    only_duckdb = Engines()
    only_duckdb.add("a", awkward(1))
    return only_duckdb


@pytest.mark.parametrize(
    ("sql", "name"),
    [
        ("SELECT regexp_matches(s, 'a') FROM a", "the function regexp_matches"),
        ("SELECT random() FROM a", "the function random"),
        ("SELECT list(k) FROM a", "the function list"),
        ("SELECT x::VARCHAR FROM a", "a cast from DOUBLE to VARCHAR"),
        ("SELECT TRY_CAST(s AS INTEGER) FROM a", "TRY_CAST from VARCHAR to INTEGER"),
        ("SELECT h // j FROM a", "the operator // on HUGEINT, BIGINT"),
        ("SELECT span FROM a GROUP BY span", "GROUP BY on INTERVAL"),
        ("SELECT DISTINCT l FROM a", "DISTINCT on INTEGER[]"),
        ("SELECT string_agg(s ORDER BY k), count(DISTINCT k), count(DISTINCT j) FROM a", "string_agg with ORDER BY"),
        ("SELECT a FROM a", "a, which is not a plain column"),
        ("SELECT 1 FROM a ASOF JOIN a b ON a.k >= b.k", "ASOF JOIN"),
        ('SELECT 1 AS "current_date", current_date FROM a', "current_date, which is both a function and a name"),
        ("FROM a USING SAMPLE 1", "SAMPLE"),
        ("WITH RECURSIVE r AS (SELECT 1) FROM r", "RECURSIVE in WITH"),
        ("FROM (FROM a ORDER BY k) LIMIT 1", "LIMIT that takes its order from a subquery"),
        ("SELECT (SELECT (SELECT a.k)) FROM a", "the column k of a query two levels out"),
    ],
)
def test_refusal_names_the_construct(engines, sql, name):
    assert engines.types_of(sql)
    with pytest.raises(Refused) as refusal:
        engines.translate(sql)
    assert name in str(refusal.value)


def test_refusal_gives_the_line(engines):
    with pytest.raises(Refused) as refusal:
        engines.translate("SELECT k,\n  1,\n  reverse(s)\nFROM a")
    assert refusal.value.lines_down == 2
