"""Large filters are real use and work. Files past the stated limits are refused."""

import pyarrow as pa
import pytest

from headrace.errors import Code

IDS = range(0, 120_000, 7)
LARGE = {
    "in": (f"id IN ({', '.join(str(2 * n) for n in range(50_000))})", lambda n: n % 2 == 0 and n < 100_000),
    "ors": (" OR ".join(f"id = {2 * n}" for n in range(2_000)), lambda n: n % 2 == 0 and n < 4_000),
    "ors_of_ands": (
        " OR ".join(f"(id = {n} AND name = 'n{n % 3}')" for n in range(2_000)),
        lambda n: n % 3 == n % 5 and n < 2_000,
    ),
}


@pytest.mark.parametrize("shape", LARGE)
def test_a_large_filter_is_pushed(store, project, shape):
    sql, passes = LARGE[shape]
    store.put("t", pa.table({"id": IDS, "name": [f"n{n % 5}" for n in IDS]}))
    project.catalog(shop=store.catalog)
    project.source("t", "shop", filter=sql)
    project.sink("copy", "t")
    [scan] = project.load().run().scans
    expected = list(filter(passes, IDS))
    assert sorted(project.output("copy")["id"].to_pylist()) == expected
    assert scan.rows_read == len(expected)


@pytest.mark.parametrize("in_a_joint", [False, True])
def test_the_engine_runs_a_large_filter(project, in_a_joint):
    sql, passes = LARGE["ors_of_ands"]
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/t.csv", "id,name\n" + "".join(f"{n},n{n % 5}\n" for n in IDS[:400]))
    project.source("t", "lake", **({} if in_a_joint else {"filter": sql}))
    project.joint("kept", f"FROM t WHERE {sql if in_a_joint else 'true'}")
    found = project.load().read("kept", pushdown=in_a_joint).read_all()
    assert sorted(found["id"].to_pylist()) == list(filter(passes, IDS))


SOURCE = "catalog: out\ntable: t\n"
DEEP = 100_000
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
TOO_MUCH = {
    "aliases": ("sources/s.yaml", BOMB),
    "an alias to itself": ("sources/s.yaml", "tags: &a [*a]"),
    "yaml nesting": ("sources/s.yaml", f"tags: {'[' * DEEP}{']' * DEEP}"),
    "size": ("sources/s.yaml", "#" * 8_000_001),
    "parentheses": ("sources/s.yaml", f"{SOURCE}filter: {'(' * DEEP}a{')' * DEEP}"),
    "nots": ("sources/s.yaml", f"{SOURCE}filter: {'NOT ' * DEEP}a"),
    "sums": ("sources/s.yaml", f"{SOURCE}columns:\n- b: {'a + ' * DEEP}a"),
    "casts": ("sources/s.yaml", f"{SOURCE}columns:\n- b: a{'::INT' * DEEP}"),
    "calls": ("joints/j.sql", f"SELECT {'abs(' * DEEP}1{')' * DEEP}"),
    "sums in a joint": ("joints/j.sql", f"SELECT {'1 + ' * DEEP}1"),
}


@pytest.mark.parametrize("what", TOO_MUCH)
def test_past_a_limit_comes_a_refusal(project, what):
    path, text = TOO_MUCH[what]
    project.write(path, text)
    [found] = project.load().compile().diagnostics
    assert (found.code, found.file) == (Code.OVER_LIMIT, path)
    assert len(str(found)) < 500
