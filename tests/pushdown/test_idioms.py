"""DuckDB's own idioms, in which a column is easy to overlook."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.testing.oracle import answer
from tests.support.projects import multiset

ROWS = range(12)
TABLE = pa.table(
    {
        "id": list(ROWS),
        "k": [i % 5 for i in ROWS],
        "x": [i % 4 for i in ROWS],
        "name": [f"n{i % 3}" for i in ROWS],
        "tags": [[i % 3, 7] for i in ROWS],
        "st": [{"k": i % 2, "city": f"c{i}"} for i in ROWS],
        "force": [i % 2 for i in ROWS],
        "map": [i % 3 for i in ROWS],
    }
)


@pytest.fixture
def lake(project):
    pq.write_table(TABLE, project.root / "a.parquet")
    project.catalog(lake={"type": "filesystem", "path": "."})
    return project


def rows(project, name):
    return multiset(project.load().read(name).read_all())


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT (k * x).abs(), (name).upper(), tags[x].abs() FROM a",
        "SELECT name.replace('n', st.city).upper(), tags.list_filter(lambda t: t > x).len() FROM a",
        "SELECT sum(k).abs(), {'z': max(x)}.z.abs() FROM a",
        'SELECT "sum(x)" FROM (SELECT k, sum(x) FROM a GROUP BY k) WHERE "sum(x)" > 3',
        "SELECT unnamed_subquery FROM (SELECT k, x + 1 FROM a)",
        "SELECT id, st.k FROM a ORDER BY k, id LIMIT 3",
        "(SELECT id, st.k FROM a) ORDER BY k, id LIMIT 3",
        "WITH RECURSIVE a AS (SELECT id FROM a WHERE x = 1 UNION SELECT id + 1 FROM a WHERE id < 3) FROM a",
        "SELECT map, MAP {id: 1} FROM a WHERE force = 1",
    ],
)
def test_joint(lake, sql):
    lake.source("a", "lake", "a.parquet")
    lake.joint("q", sql)
    assert rows(lake, "q") == multiset(answer(sql, a=TABLE))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT name AS n, (n || 'x').upper() AS u FROM __self WHERE (x + k).abs() > 3",
        "SELECT x AS v, list_transform(tags, lambda x: x + v) AS l FROM __self",
        "SELECT id FROM __self WHERE len([x FOR x IN tags IF x > __self.x]) > 1",
        "SELECT k, id FROM __self ORDER BY ALL DESC LIMIT 3",
        "SELECT map FROM __self WHERE force = 1 AND map > 0",
    ],
)
def test_source_and_its_conversion(lake, sql):
    expected = multiset(answer(sql, __self=TABLE))
    lake.source("q", "lake", "a.parquet", sql=sql)
    assert rows(lake, "q") == expected
    lake.write("sources/q.yaml", lake.load().convert("q", "yaml"))
    assert rows(lake, "q") == expected


def test_star_over_a_struct_is_not_taken_for_the_table(lake):
    lake.source("q", "lake", "a.parquet", sql="SELECT st.* FROM __self")
    [problem] = lake.load().compile().diagnostics
    assert (problem.code, "st.field" in problem.hint) == ("RVT-765", True)
