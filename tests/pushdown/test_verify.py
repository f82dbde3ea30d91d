import json

import pyarrow as pa
import pytest

from headrace.plan import rules
from headrace.plan.requirements import ScanRequirements
from headrace.sql.relations import Barrier
from tests.support.stores import PostgresStore


@pytest.fixture
def numbers(project, pg):
    store = PostgresStore(pg)
    rows = range(200)
    store.put("numbers", pa.table({"id": rows, "k": [i % 4 for i in rows], "x": [1 / (i + 3) for i in rows]}))
    project.catalog(db=store.catalog)
    project.source("numbers", "db")
    return project


def test_equal_rows_and_what_was_saved(numbers):
    numbers.sink("some", sql="SELECT k FROM numbers WHERE id < 20")
    done = numbers.command("verify", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 0
    assert [(c["outcome"], c["rows"]) for c in report["comparisons"]] == [("same", 20)]
    assert [scan["rows_read"] for scan in report["scans"] + report["scans_without_pushdown"]] == [20, 200]
    assert "20 of 200 rows" in numbers.command("verify").stdout
    assert not (numbers.root / "out").exists()


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT id, random() FROM numbers WHERE k = 1", "random()"),
        ("SELECT DISTINCT id FROM numbers LIMIT 3", "any N rows"),
        ("SELECT id, k FROM numbers ORDER BY k DESC LIMIT 7", "any N rows"),
        ("SELECT sum(x) FROM (SELECT DISTINCT id, x FROM numbers)", "floating-point sum"),
    ],
)
def test_what_sql_leaves_open_is_no_failure(numbers, sql, reason):
    numbers.joint("result", sql)
    found = numbers.load().verify()
    assert found.ok
    assert found.comparisons[0].outcome == "same" or reason in found.comparisons[0].reason


@pytest.mark.parametrize("tail", ["", "ORDER BY n LIMIT 2"])
def test_a_wrong_rule_is_caught_with_sample_rows(numbers, monkeypatch, tail):
    monkeypatch.setitem(rules.RULES, Barrier, lambda step, required, blocked: [ScanRequirements(required.conditions)])
    numbers.joint("result", f"FROM (SELECT id, count(*) OVER () AS n FROM numbers) WHERE id < 2 {tail}")
    found = numbers.load().verify()
    [comparison] = found.comparisons
    assert (found.ok, comparison.outcome) == (False, "different")
    assert {"id": "0", "n": "2"} in comparison.only_with_pushdown
    assert {"id": "0", "n": "200"} in comparison.only_without_pushdown


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT DISTINCT ON (id) k FROM (SELECT id, k, count(*) OVER () AS n FROM numbers) WHERE id < 3 AND n > 100",
        "SELECT id, n, row_number() OVER () FROM (SELECT id, count(*) OVER () AS n FROM numbers) WHERE id < 2",
        "SELECT first(id), max(n) FROM (SELECT id, count(*) OVER () AS n FROM numbers) WHERE id < 2",
        "SELECT id, n, random() FROM (SELECT id, count(*) OVER () AS n FROM numbers) WHERE id < 2",
        "SELECT first(n ORDER BY id) FROM (SELECT id, count(*) OVER () AS n FROM numbers) WHERE id < 2",
    ],
)
def test_what_is_open_excuses_no_other_difference(numbers, monkeypatch, sql):
    monkeypatch.setitem(rules.RULES, Barrier, lambda step, required, blocked: [ScanRequirements(required.conditions)])
    numbers.joint("result", sql)
    found = numbers.load().verify()
    assert (found.ok, found.comparisons[0].outcome) == (False, "different")


def test_order_never_excuses_the_number_of_rows(numbers, monkeypatch):
    numbers.joint("result", "SELECT DISTINCT ON (+id) k // 100 AS id FROM numbers")
    assert [(c.outcome, c.rows) for c in numbers.load().verify().comparisons] == [("same", 200)]
    monkeypatch.setitem(rules.RULES, Barrier, lambda step, required, blocked: [ScanRequirements(limit=1)])
    assert [c.outcome for c in numbers.load().verify().comparisons] == ["different"]
