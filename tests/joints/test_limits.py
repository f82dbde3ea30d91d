"""Large filters are real use and work. Files past the stated limits are refused."""

import itertools
import json
import os
import subprocess
import sys

import pyarrow as pa
import pytest

from headrace.errors import Code
from tests.support.api import ApiServer, Reply
from tests.support.projects import ProjectFiles

IDS = range(0, 120_000, 7)
LARGE = {
    "in": (f"id IN ({', '.join(str(2 * n) for n in range(50_000))})", lambda n: n % 2 == 0 and n < 100_000),
    "ors": (" OR ".join(f"id = {2 * n}" for n in range(2_000)), lambda n: n % 2 == 0 and n < 4_000),
    "ors_of_ands": (
        " OR ".join(f"(id = {n} AND name = 'n{n % 3}')" for n in range(2_000)),
        lambda n: n % 3 == n % 5 and n < 2_000,
    ),
}


@pytest.mark.parametrize(
    ("store", "shape"),
    [("postgres", "in"), ("sqlite", "ors_of_ands")],
    indirect=["store"],
)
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
    sql, passes = LARGE["ors" if in_a_joint else "ors_of_ands"]
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/t.csv", "id,name\n" + "".join(f"{n},n{n % 5}\n" for n in IDS[:400]))
    project.source("t", "lake", **({} if in_a_joint else {"filter": sql}))
    project.joint("kept", f"FROM t WHERE {sql if in_a_joint else 'true'}")
    found = project.load().read("kept", pushdown=in_a_joint).read_all()
    assert sorted(found["id"].to_pylist()) == list(filter(passes, IDS[:400]))


SOURCE = "catalog: out\ntable: t\n"
DEEP = 100_000
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
TOO_MUCH = {
    "sources/aliases.yaml": BOMB,
    "sources/aliases_of_a_long_text.yaml": f"a: &a {'x' * 10_000}\nb: &b [{'*a, ' * 100}]\nc: [{'*b, ' * 100}]",
    "sources/alias_to_itself.yaml": "tags: &a [*a]",
    "sources/nesting.yaml": f"tags: {'[' * DEEP}{']' * DEEP}",
    "sources/size.yaml": "#" * 8_000_001,
    "sources/parentheses.yaml": f"{SOURCE}filter: {'(' * DEEP}a{')' * DEEP}",
    "sources/nots.sql": f"-- rivet:catalog: out\nFROM t WHERE {'NOT ' * DEEP}a",
    "sources/casts.yaml": f"{SOURCE}columns:\n- b: a{'::INT' * (DEEP // 5)}",
    "joints/calls.sql": f"SELECT {'f(' * DEEP}1{')' * DEEP}",
    "joints/sums.sql": f"SELECT {'1+' * DEEP}1",
    "joints/just_too_many_sums.sql": f"SELECT {'1+' * 901}1",
    "joints/length.sql": f"SELECT '{'x' * 4_000_000}'",
}
CAPPED = (
    "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)); from headrace.cli import main; main()"
)


def refusals(project: ProjectFiles, command: str) -> list[dict]:
    """The diagnostics of a command that may use 1 GB."""
    # Arrow's own allocator and a thread for each core reserve memory that they never use.
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1"}
    arguments = [sys.executable, "-c", CAPPED, command, "--json"]
    done = subprocess.run(arguments, cwd=project.root, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode in (1, 2) and done.stdout, done.stderr
    return json.loads(done.stdout)["diagnostics"]


def test_each_file_past_a_limit_is_refused(project):
    for path, text in TOO_MUCH.items():
        project.write(path, text)
    found = refusals(project, "compile")
    assert {(problem["file"], problem["code"]) for problem in found} == {(path, Code.OVER_LIMIT) for path in TOO_MUCH}
    assert all(len(problem["message"]) < 200 for problem in found)


def test_an_endless_response_is_refused_at_the_default_limit(project):
    with ApiServer() as api:
        api.routes["/t"] = lambda _: Reply(body=itertools.chain([b"["], itertools.repeat(b'{"id":1},' * 100_000)))
        project.catalog(api={"type": "rest_api", "base_url": api.url, "endpoints": {"t": {"path": "t"}}})
        project.source("t", "api")
        project.sink("copy", "t")
        [found] = refusals(project, "run")
    assert found["code"] == Code.OVER_LIMIT and "256 MB" in found["message"]
