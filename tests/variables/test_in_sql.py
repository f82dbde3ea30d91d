"""`$name` in SQL is a constant of its default's type, whatever it holds and wherever it stands."""

from datetime import date, datetime
from decimal import Decimal

import pytest

import headrace
from headrace.errors import ProjectError
from tests.support.projects import oracle
from tests.support.stores import open_store
from tests.variables.conftest import AWKWARD, ORDERS, problems, rows

VARS = """
vars:
  tenant: acme
  code: 007
  n: 2
  rate: 1.10
  large: 1e3
  flag: true
  since: 2025-01-01
  quoted: "2025-01-01"
  at: 2025-01-01 10:00:00.5
  zoned: 2025-01-01T10:00:00+02:00
  ids: [1, 4]
  maybe: {value: null, type: integer}
  days: {value: "${DAYS:-7}", type: integer}
"""


@pytest.fixture(autouse=True)
def _declared(project):
    project.write("headrace.yaml", VARS)


def test_each_has_the_type_of_its_default_and_names_its_column(shop):
    constants = {
        "tenant": "'acme'",
        "code": "'007'",
        "n": "2",
        "rate": "1.10",
        "large": "1e3",
        "flag": "true",
        "since": "DATE '2025-01-01'",
        "quoted": "'2025-01-01'",
        "at": "TIMESTAMP '2025-01-01 10:00:00.5'",
        "zoned": "TIMESTAMPTZ '2025-01-01 08:00:00+00'",
        "ids": "[1, 4]",
        "days": "7",
    }
    shop.joint("j", f"SELECT {', '.join(f'${name}' for name in constants)}, $n  *  id, $maybe IS NULL b FROM orders")
    items = ", ".join(f'{sql} AS "{name}"' for name, sql in constants.items())
    expected = oracle(orders=ORDERS).sql(f'SELECT {items}, 2 * id AS "$n * id", true AS b FROM orders')
    assert shop.load().read("j").read_all().to_pylist() == expected.to_arrow_table().to_pylist()
    assert [c.type for c in shop.load().compile().joints["j"].schema] == list(map(str, expected.types))


@pytest.mark.parametrize(
    ("sql", "given", "expected"),
    [
        ("SELECT 1-$n AS a, -$n AS b, $n::text AS c", {"n": -3}, [(4, 3, "-3")]),
        ("SELECT id, -id AS b FROM orders ORDER BY $n, ($n) DESC, $tenant, id LIMIT $n", {}, [(1, -1), (2, -2)]),
        ("SELECT id, -id AS b FROM orders ORDER BY -$n, id LIMIT 1", {"n": -2}, [(1, -1)]),
        ("SELECT count(*) FROM orders GROUP BY $n, $flag", {"n": 1}, [(4,)]),
        ("SELECT count(*) FROM orders GROUP BY ROLLUP ($n)", {"n": 1}, [(4,), (4,)]),
        ("SELECT count(*) FROM (SELECT DISTINCT ON ($n) id FROM orders)", {"n": 1}, [(1,)]),
        ("SELECT id % $n AS a, $n + 1 AS b, count(*) FROM orders GROUP BY id % $n, $n + 1", {"n": 1}, [(0, 2, 4)]),
        ("SELECT $tenant, $tenant||$code, $tenant.upper()", {"tenant": "$n"}, [("$n", "$n007", "$N")]),
        ("SELECT t.from, $n AS by, $n FROM (SELECT 1 AS from) t", {}, [(1, 2, 2)]),
        ("SELECT $tenant", {"tenant": AWKWARD}, [(AWKWARD,)]),
        (
            'SELECT a$n, "$n", $$ $n $$, $n$ $n $n$ -- $x\nFROM (SELECT 1 a$n, 2 "$n") /* $y */',
            {},
            [(1, 2, " $n ", " $n ")],
        ),
        ("""SELECT '{"n": 5}'->>'$.n' AS a, e'\\'$n ' AS b""", {}, [("5", "'$n ")]),
        ("SELECT extract(year FROM $since), 1 IS DISTINCT FROM $n, $n", {}, [(2025, True, 2)]),
        ("SELECT $since + INTERVAL $n DAY", {"since": date(2025, 2, 1)}, [(datetime(2025, 2, 3),)]),
        ("SELECT id FROM orders WHERE id IN $ids AND id NOT IN ($ids)", {}, []),
        ("SELECT id FROM orders WHERE id IN ($ids) ORDER BY id", {"ids": "3, 2"}, [(2,), (3,)]),
        ("SELECT count(*) FROM orders WHERE $maybe IS NULL OR id = $maybe", {"maybe": "3"}, [(1,)]),
        ("SELECT $tenant, $rate", {"tenant": "007", "rate": 2}, [("007", Decimal("2.0"))]),
    ],
)
def test_a_value_is_only_a_value(shop, sql, given, expected):
    shop.joint("j", sql)
    assert rows(headrace.load(shop.root, vars=given), "j") == expected


@pytest.mark.parametrize(
    "sql",
    [
        *("FROM $tenant", "FROM orders, $tenant", "FROM orders JOIN ($tenant) ON true", "FROM query_table($tenant)"),
        *(
            "SELECT 'a' = 'a'\n$tenant",
            "SELECT 'a' = $tenant\n'b'",
            "SELECT 1 AS $tenant",
            "SELECT 1$n",
            "SELECT $n.5",
            "SELECT $1",
        ),
        *("SELECT #$n FROM orders", "SELECT * EXCLUDE ($tenant) FROM (SELECT 1 AS orders, 2)"),
    ],
)
def test_a_value_never_becomes_a_name_or_part_of_another_value(shop, sql):
    shop.joint("j", sql)
    assert [found[0] for found in problems(headrace.load(shop.root, vars={"tenant": "orders"}))] == ["HR-201"]


def test_errors_keep_their_lines_and_an_unknown_name_gets_a_suggestion(shop):
    shop.joint("j", "SELECT $tenant,\n  nothing FROM orders")
    shop.joint("k", "SELECT 'é',\n\n$tenat")
    project = headrace.load(shop.root, vars={"tenant": "a\nb\r\nc"})
    assert problems(project) == [("HR-106", "joints/k.sql", 3), ("HR-207", "joints/j.sql", 2)]
    assert "no variable 'tenat'.\n  hint: Did you mean 'tenant'?" in str(project.compile().diagnostics[0])


@pytest.mark.parametrize(
    "given",
    [
        *({"n": "1.5"}, {"n": "1 OR 1"}, {"n": True}, {"n": "٣"}, {"since": "2025-02-30"}, {"since": datetime.max}),
        *({"at": "2025-01-01 10:00:00.1234567"}, {"flag": "yes"}, {"large": "1e999"}, {"ids": "1,x"}, {"ids": []}),
        *({"tenant": ["a"]}, {"tenat": "a"}),
    ],
)
def test_a_value_that_does_not_fit_is_an_error_that_names_its_variable(shop, given):
    with pytest.raises(ProjectError, match=f"variable '{next(iter(given))}'"):
        headrace.load(shop.root, vars=given)


def test_in_a_source_its_checks_and_a_sink(shop):
    columns = ["id", "$tenant", {"due": "day + $n"}, "md5($code)"]
    checks = ["expression(id IN $ids)", "row_count(min=$n, max=${n})", "accepted_values(column=id, values=$ids)"]
    shop.source("orders", "lake", columns=columns, filter="tenant = $tenant", limit="$n", quality=checks)
    shop.source("last", "lake", "orders", sql="SELECT id FROM __self ORDER BY $n, id DESC LIMIT $n")
    shop.sink("copy", sql="SELECT * FROM orders JOIN last USING (id) WHERE due > $since")
    assert shop.load().run().diagnostics == ()
    expected = "SELECT 4 id, 'acme' tenant, DATE '2025-01-05' due, md5('007') \"md5($code)\""
    assert shop.output("copy").to_pylist() == oracle().sql(expected).to_arrow_table().to_pylist()
    with pytest.raises(headrace.RunFailed, match="HR-330"):
        headrace.load(shop.root, vars={"ids": [1]}).run()


@pytest.mark.parametrize("kind", ["postgres", "mysql", "sqlite", "duckdb"])
def test_in_a_database_it_is_pushed_and_serves_its_dialect(project, kind, request):
    (store := open_store(kind, project.root, request.getfixturevalue)).put("orders", ORDERS)
    project.catalog(db=store.catalog)
    condition = "tenant = $tenant AND day >= $since AND id NOT IN $ids"
    project.source("pushed", "db", "orders", columns=["id"], filter=condition)
    project.source("native", "db", "orders", columns=["id"], native_filter=f"{condition} AND $flag AND '$x' <> ''")
    query = "SELECT id, $tenant, 1-$n AS m FROM orders WHERE day < $at OR id IN ($ids) ORDER BY $n, id LIMIT $days"
    project.source("asked", "db", query=query)
    project.sink("copy", "pushed")
    loaded = headrace.load(project.root, vars={"tenant": AWKWARD, "n": -2, "days": 2})
    assert [found.pushdown for found in loaded.explain("pushed").scans[0].filters] == ["exact"] * 3
    assert loaded.run().scans[0].rows_read == 1
    assert rows(loaded, "pushed") == rows(loaded, "native") == [(3,)]
    assert rows(loaded, "asked") == [(1, AWKWARD, 3), (2, AWKWARD, 3)]
    assert [column.name for column in loaded.compile().joints["asked"].schema] == ["id", "tenant", "m"]
    project.source("asked", "db", query="SELECT * FROM ($tenant)", native_filter="id = $m")
    assert problems(project.load())[0] == ("HR-201", "sources/asked.yaml", 3)


def test_a_dollar_that_was_a_name_stays_one(project, mariadb_server, request):
    store = open_store("mysql", project.root, request.getfixturevalue)
    store.put("orders", ORDERS.rename_columns(["$id", "tenant", "day"]))
    project.catalog(db=store.catalog)
    project.source("orders", "db", columns=["$id"], native_filter="`$id` = 2 OR orders.$id = 2")
    assert rows(project.load(), "orders") == [(2,)]
    project.write("headrace.yaml", "")
    project.source("orders", "db", columns=["$id"], native_filter="$id = 2")
    assert rows(project.load(), "orders") == [(2,)]
