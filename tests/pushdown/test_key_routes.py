"""Join keys pass outer joins that are inner in effect, and come from inputs that a subquery filters.

A case gives the SQL, and the plain condition that describes the rows to be read of the large table, f.
"""

import re
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.errors import NOWHERE
from headrace.plan.read_order import Size, key_suppliers
from headrace.sql.column_refs import Origin
from headrace.sql.filtered_inputs import FilteredOrigin
from tests.support.projects import ProjectFiles, multiset, oracle
from tests.support.stores import open_store

pytestmark = pytest.mark.xdist_group("key_routes")

TABLES = {
    "f": pa.table({"id": range(200), "k": [i % 40 if i % 23 else None for i in range(200)]}),
    "d": pa.table(
        {
            "k": range(30),
            "x": [i // 5 if i % 7 else None for i in range(30)],
        }
    ),
    "s": pa.table({"x": [1, 2, 2], "y": [10, 20, 30], "w": [0.5, 1.5, 2.5]}),
}
ALL, OF_D = "true", "k IN (SELECT k FROM d)"


def of_d(condition: str) -> str:
    return f"k IN (SELECT k FROM d WHERE {condition})"


LEFT, IN_S = "f LEFT JOIN d ON f.k = d.k", of_d("x IN (1, 2)")
OUTER_JOINS = {
    "equality with a third table": (f"SELECT id FROM {LEFT}, s WHERE d.x = s.x", IN_S),
    "equality in a later on": (f"SELECT id FROM {LEFT} JOIN s ON d.x = s.x", IN_S),
    "equality of the two sides": (f"SELECT id FROM {LEFT} WHERE d.x = f.id", f"{OF_D} AND id IN (SELECT x FROM d)"),
    "in": (f"SELECT id FROM {LEFT} WHERE d.x IN (SELECT x FROM s)", IN_S),
    "semi join": (f"SELECT id FROM {LEFT} SEMI JOIN s ON d.x = s.x", IN_S),
    "constant": (f"SELECT id FROM {LEFT} WHERE x = 1 OR x > 4", of_d("x = 1 OR x > 4")),
    "right": ("SELECT id FROM d RIGHT JOIN f ON f.k = d.k, s WHERE d.x = s.x", IN_S),
    "full": ("SELECT id, y FROM f FULL JOIN d ON f.k = d.k, s WHERE d.x = s.x", IN_S),
    "two in a row": (f"SELECT id FROM {LEFT} LEFT JOIN s ON d.x = s.x WHERE y = 10", of_d("x = 1")),
    "above a grouping": (f"FROM (SELECT x, count(*) AS n FROM {LEFT} GROUP BY x) JOIN s USING (x)", IN_S),
    "lateral": (
        "SELECT id FROM d LEFT JOIN LATERAL (FROM f WHERE f.k = d.k) l ON true WHERE id > 9",
        f"{OF_D} AND id > 9",
    ),
    "not distinct": (f"SELECT id FROM {LEFT}, s WHERE d.x IS NOT DISTINCT FROM nullif(s.x, 1)", ALL),
    "distinct from a constant": (f"SELECT id FROM {LEFT} WHERE x IS DISTINCT FROM 1", ALL),
    "is not true": ("SELECT id FROM f LEFT JOIN (SELECT k, x > 1 AS b FROM d) USING (k) WHERE b IS NOT TRUE", ALL),
    "coalesce": (f"SELECT id FROM {LEFT}, s WHERE coalesce(d.x, 1) = s.x", ALL),
    "computed above": (f"SELECT id FROM (SELECT id, coalesce(x, 1) AS x FROM {LEFT}) JOIN s USING (x)", ALL),
    "or is null": (f"SELECT id FROM {LEFT}, s WHERE d.x = s.x OR d.k IS NULL", ALL),
    "or the other side": (f"SELECT id FROM {LEFT} WHERE x = 1 OR id < 50", ALL),
    "in the on of an outer join": (f"SELECT id, y FROM {LEFT} LEFT JOIN s ON d.x = s.x", ALL),
    "in the on of an anti join": (f"SELECT id FROM {LEFT} ANTI JOIN s ON d.x = s.x", ALL),
    "full, on the large side": ("SELECT id, x FROM f FULL JOIN d ON f.k = d.k WHERE id IS NOT NULL", ALL),
    "full, on the merged column": ("SELECT id FROM f FULL JOIN d USING (k), s WHERE k = s.y", ALL),
    "asof": ("SELECT id FROM f ASOF LEFT JOIN d ON f.k >= d.k, s WHERE d.x = s.x", ALL),
    "positional": ("SELECT count(*) FROM f POSITIONAL JOIN d WHERE d.k = f.id + 0 OR d.k >= 0", ALL),
    "above a window": (f"SELECT n FROM (SELECT x, count(*) OVER () AS n FROM {LEFT}) JOIN s USING (x)", ALL),
}

JOIN, MOST, TWO = "SELECT id FROM d JOIN f USING (k)", "(SELECT max(x) FROM s)", of_d("x = 2")
SUBQUERIES = {
    "scalar": (f"{JOIN} WHERE x = {MOST}", TWO),
    "its own table": (f"{JOIN} WHERE x = (SELECT DISTINCT x FROM d WHERE k = 11) AND d.k <> 12", f"{TWO} AND k <> 12"),
    "two bounds": (f"{JOIN} WHERE x >= (SELECT min(x) + 1 FROM s) AND x <= {MOST}", TWO),
    "having": (f"{JOIN} WHERE x IN (SELECT x FROM s GROUP BY x HAVING sum(y) > 10)", TWO),
    "exists": (f"{JOIN} WHERE EXISTS (FROM s WHERE s.y = d.k + 1)", "k IN (9, 19, 29)"),
    "not exists": (f"{JOIN} WHERE NOT EXISTS (FROM s WHERE s.x <= d.x)", of_d("x = 0 OR x IS NULL")),
    "correlated": (f"{JOIN} WHERE d.k < (SELECT 0.5 * avg(y) FROM s WHERE s.x = d.x)", "k IN (10, 11, 12)"),
    "top one": (f"{JOIN} WHERE x = (SELECT x FROM s ORDER BY x DESC LIMIT 1)", TWO),
    "in on": (f"SELECT id FROM f JOIN d AS e(a, b) ON k = a AND b = {MOST}", TWO),
    "left join": (f"SELECT x, id FROM d LEFT JOIN f USING (k) WHERE x = {MOST}", TWO),
    "anti join": (f"SELECT k FROM d ANTI JOIN f USING (k) WHERE x = {MOST}", TWO),
    "inside in": (f"SELECT id FROM f WHERE k IN (SELECT k FROM d WHERE x = {MOST})", TWO),
    "beside exists": (f"SELECT k FROM d WHERE EXISTS (FROM f WHERE f.k = d.k) AND x = {MOST}", TWO),
    "filtered cte": (f"WITH c AS (FROM d WHERE x = {MOST}) SELECT id FROM c JOIN f USING (k)", TWO),
    "filtered joint": ("SELECT id FROM latest JOIN f USING (k)", TWO),
    "joint in the subquery": (f"{JOIN} WHERE d.k > (SELECT max(k) FROM latest) AND x < 4", of_d("k > 13 AND x < 4")),
    "ctes in sight": (
        "WITH s(x) AS (SELECT max(x) FROM s), g AS (FROM f), m AS (FROM s) SELECT id FROM (SELECT k, x FROM d) AS e "
        "JOIN g USING (k) WHERE x = (FROM m)",
        TWO,
    ),
    "filled with nulls": (
        "SELECT y, id FROM s LEFT JOIN (d JOIN f USING (k)) ON d.k = s.y WHERE NOT EXISTS (FROM s t WHERE t.x <= d.x)",
        "k IN (10, 20)",
    ),
    "in the on of a left join": (f"SELECT d.k, id FROM d LEFT JOIN s ON d.x = {MOST} JOIN f USING (k)", OF_D),
    "or": (f"{JOIN} WHERE x = {MOST} OR id + 0 < 9", OF_D),
    "correlated with the large side": (f"{JOIN} WHERE x = (SELECT max(x) FROM s WHERE y < id)", OF_D),
    "a name of the large side": (
        "SELECT id FROM d JOIN (SELECT id, k, id AS user FROM f) USING (k) WHERE x = (SELECT length(user::TEXT))",
        OF_D,
    ),
    "reads the large side": (f"{JOIN} WHERE x = (SELECT min(id) + 1 FROM f)", ALL),
    "volatile": (f"{JOIN} WHERE x = (SELECT max(x) FROM s WHERE random() < 2)", OF_D),
    "any row": (f"{JOIN} WHERE x = (SELECT x FROM s WHERE y > 10 LIMIT 1)", OF_D),
    "first": (f"{JOIN} WHERE x = (SELECT first(x) FROM s WHERE y > 10)", OF_D),
    "floating-point sum": (f"{JOIN} WHERE x > (SELECT sum(w) FROM s)", OF_D),
    "sum of quotients": (f"{JOIN} WHERE x > (SELECT sum(q) FROM (SELECT y / 16 AS q FROM s))", OF_D),
    "fails on rows without a match": (
        f"{JOIN} WHERE id + 0 < 10 AND d.k < (SELECT y FROM s WHERE s.x = d.x)",
        ALL,
    ),
}


CASES = OUTER_JOINS | SUBQUERIES
LATEST = f"FROM d WHERE x = {MOST}"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    store = open_store("sqlite", tmp_path_factory.mktemp("key_routes"), None)
    for name, rows in TABLES.items():
        store.put(name, rows)
    return store


def write(project, sql, suffix=""):
    """Adds a sink for `sql`, and the joints that it reads. A suffix keeps them apart from those of other cases."""
    own = partial(re.sub, r"\b(f|d|s|latest)\b", rf"\g<1>{suffix}")
    for name in TABLES:
        project.source(own(name), "db", name)
    if "latest" in sql:
        project.joint(own("latest"), own(LATEST))
    project.sink(f"result{suffix}", sql=own(sql))


@pytest.fixture(scope="module")
def loaded(filled, tmp_path_factory):
    """All cases in one run. Returns the project, and the rows read of each source."""
    project = ProjectFiles(tmp_path_factory.mktemp("project"), db=filled.catalog)
    for number, (sql, _) in enumerate(CASES.values()):
        write(project, sql, f"_{number}")
    return project, {scan.source: scan.rows_read for scan in project.load().run().scans}


@pytest.fixture(scope="module")
def plain():
    with oracle(**TABLES) as connection:
        yield connection.execute(f"CREATE VIEW latest AS {LATEST}")


@pytest.mark.parametrize("name", CASES)
def test_the_large_side_is_read_for_the_keys_that_can_match(loaded, plain, name):
    (project, rows_read), (sql, condition), number = loaded, CASES[name], list(CASES).index(name)
    found = pq.read_table(project.root / "out" / f"result_{number}")
    assert multiset(found) == multiset(plain.sql(sql).to_arrow_table())
    assert [(rows_read[f"f_{number}"],)] == plain.sql(f"SELECT count(*) FROM f WHERE {condition}").fetchall()


def test_explain_names_the_subquery_that_filters_the_keys(project, filled):
    project.catalog(db=filled.catalog)
    write(project, "SELECT id FROM latest JOIN f USING (k)")
    scan = next(scan for scan in project.load().explain().scans if scan.source == "f")
    assert scan.keys_from == ("d.k after the subquery at joints/latest.sql:1",)
    assert [(found.pushdown, found.reason) for found in scan.filters] == [
        (
            "superset",
            "'d' is read first and filtered by the subquery at joints/latest.sql:1, and its keys filter this read",
        )
    ]


def test_a_subquery_over_a_larger_table_does_not_run_twice():
    """The few keys of s make f look smaller than d, and it is read before d."""
    few, filtered = Origin("s", "x"), FilteredOrigin("query", "k", "", frozenset(), "f", NOWHERE, ())
    sizes = {"s": Size(1, 100), "f": Size(1000, 1000), "d": Size(100, 100)}
    suppliers = key_suppliers({"f": [few], "d": [filtered]}, {few: {"s"}, filtered: {"f"}}, sizes)
    assert suppliers == {"f": [few], "d": []}
