"""Endpoints that are read for each row of another: their requests, their columns, and the choice of parents."""

import json

import pyarrow as pa
import pytest

import headrace
from headrace.errors import HeadraceError
from headrace.testing.oracle import answer
from tests.support.api import Reply

BOTH = pytest.mark.parametrize("is_declared", [False, True])


@pytest.fixture
def issues(project, tracker):
    """Declares the source `issues` over twelve repositories, and loads the project."""
    for number in range(12):
        tracker.add_repo(f"org/r{number:02}", *range(number % 5))

    def declared(is_declared=False, endpoint=None, **source):
        project.catalog(api=tracker.catalog(is_declared, **(endpoint or {})))
        project.source("issues", "api", **source)
        project.sink("stored", "issues", write_strategy="replace")
        return project.load()

    return declared


@pytest.fixture
def child(project, server):
    """Reads the endpoint `child` for these parents. Whatever it asks for has one row."""

    def read(parents, rows=({"n": 1},), others=None, filter=None, **keys):
        server.routes["/repos"] = lambda _: parents
        server.routes["*"] = lambda _: list(rows)
        keys = {"path": "/of/{repos.name}", "for_each": {"endpoint": "repos", "columns": {"repo": "name"}}} | keys
        endpoints = {"repos": {"path": "/repos"}, "child": keys, **(others or {})}
        project.catalog(api={"type": "rest_api", "base_url": server.url, "concurrency": 1, "endpoints": endpoints})
        project.source("child", "api", **({"filter": filter} if filter else {}))
        return rows_of(project.load(), "child")

    return read


def rows_of(loaded, name="issues", **options):
    return loaded.read(name, **options).read_all().to_pylist()


@BOTH
def test_children_come_in_the_order_of_their_parents(issues, tracker, is_declared):
    assert rows_of(issues(is_declared)) == tracker.rows()


def test_values_stay_text_in_the_path_and_the_query(child, server):
    names = ["a/b", "?x#y", "50% é", "..", "{repos.name}", "a&b=c+d"]
    path, parents = "/of/{repos.name}/x?p={repos.name}", [{"name": name} for name in names]
    assert [row["repo"] for row in child(parents, path=path, params={"q": "is:{repos.name}"})] == names
    sent = server.requests[1:]
    assert [request.params for request in sent] == [{"p": name, "q": f"is:{name}"} for name in names]
    assert [request.path for request in sent] == [f"/of/{name}/x" for name in names]
    assert [sent[number].target.split("/")[2] for number in (0, 3)] == ["a%2Fb", "%2E%2E"]


def test_a_slash_can_be_kept(child, server):
    child([{"name": "a/../b c"}], path="/of/{repos.name:path}")
    assert server.requests[1].target == "/of/a/%2E%2E/b%20c"


def test_a_body_keeps_its_own_braces_and_the_types_of_whole_values(child, server):
    query = "query($id: Int) {repo(id: $id) {id...F issues { nodes {id}}}}"
    body = {"query": query, "variables": {"id": "{repos.id}", "tags": ["{repos.tags}"], "say": "{repos.owner.login}!"}}
    child([{"id": 7, "name": "a", "tags": [True], "owner": {"login": '"o"'}}], method="POST", path="/q", body=body)
    variables = {"id": 7, "tags": [[True]], "say": '"o"!'}
    assert json.loads(server.requests[1].body) == {"query": query, "variables": variables}


def test_braces_are_text_without_for_each(child, server):
    child([], for_each=None, method="POST", body={"query": "{repos.name}"})
    assert (server.requests[0].path, server.requests[0].body) == ("/of/{repos.name}", b'{"query":"{repos.name}"}')


@pytest.mark.parametrize("schema", [None, {"n": "BIGINT"}])
def test_a_parent_that_is_listed_twice_is_read_once(child, schema):
    parents = [{"name": "a", "owner": "x"}, {"name": "b", "owner": "x"}, {"name": "a", "owner": "x"}]
    rows = child(parents, [{"n": 1}, {}], path="/of/{repos.owner}", schema=schema)
    assert rows == [{"n": n, "repo": name} for name in "ab" for n in (1, None)]


@pytest.mark.parametrize("schema", [None, {"n": "BIGINT"}])
def test_a_column_that_the_child_has_must_agree(child, schema):
    assert child([{"name": "a"}], [{"n": 1, "repo": "a"}], schema=schema) == [{"n": 1, "repo": "a"}]
    with pytest.raises(HeadraceError, match="its own 'repo'"):
        child([{"name": "a"}], [{"n": 1, "repo": "b"}], schema=schema)


@pytest.mark.parametrize(
    ("parent", "said"),
    [
        ({}, "no value for 'name'"),
        ({"name": None}, "no value"),
        ({"name": ""}, "empty"),
        ({"name": [1]}, "a list"),
        ({"name": "x" * 70_000}, "too long"),
    ],
)
def test_a_parent_that_cannot_fill_the_path_is_an_error(child, parent, said):
    with pytest.raises(HeadraceError, match=said):
        child([{"name": "a"}, parent])


def test_such_a_parent_can_be_filtered_out(child):
    assert child([{}, {"name": "a"}], filter="repo IS NOT NULL") == [{"n": 1, "repo": "a"}]


def test_no_parents_give_no_rows(child):
    assert child([], schema={"n": "BIGINT"}) == []
    with pytest.raises(HeadraceError, match="gave no rows"):
        child([])


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"path": "/of/{users.name}"}, "no field of 'repos'"),
        ({"body": {"a": "{repo.name}"}}, "no field of 'repos'"),
        ({"path": "/of/{name}"}, "braces in 'path'"),
        ({"path": "/of"}, "no placeholder"),
        ({"body": {"a": {"repos.name": None}}}, "needs quotes"),
        ({"body": "a={repos.name}"}, "as a mapping"),
        ({"headers": {"A": "{repos.name}"}}, "in 'headers'"),
        ({"for_each": {"endpoint": "repo"}}, "Did you mean 'repos'"),
        ({"for_each": {"endpoint": "repos", "columns": {"a": "id", "A": "name"}}}, "name is taken"),
        ({"others": {"repos": {"path": "/{child.n}", "for_each": {"endpoint": "child"}}}}, "child -> repos -> child"),
    ],
)
def test_a_mistake_is_told_before_any_request(child, server, keys, said):
    with pytest.raises(HeadraceError, match=said):
        child([{"name": "a"}], **keys)
    assert not server.requests


@BOTH
@pytest.mark.parametrize(
    "condition",
    [
        "repo = 'org/r03'",
        "REPO IN ('org/r01', 'org/r04', 'none') AND id > 0",
        "repo LIKE '%r0_' AND stars BETWEEN 2 AND 3.5",
        "stars > 5 OR (repo < 'org/r02' AND state IS NOT NULL)",
    ],
)
def test_a_filter_chooses_the_parents(issues, tracker, is_declared, condition):
    loaded = issues(is_declared, filter=condition)
    every = pa.Table.from_pylist(tracker.rows())
    assert rows_of(loaded) == answer(f"FROM every WHERE {condition}", every=every).to_pylist()
    repos = pa.Table.from_pylist(tracker.repos)
    sql = f"SELECT repo FROM (SELECT full_name AS repo, stars, 1 AS id, '' AS state FROM repos) WHERE {condition}"
    assert tracker.asked() == set(answer(sql, repos=repos)["repo"].to_pylist())


@BOTH
def test_a_filter_that_a_child_can_pass_alone_chooses_every_parent(issues, tracker, is_declared):
    loaded = issues(is_declared, filter="repo = 'org/r03' OR state = 'open'")
    assert rows_of(loaded) == rows_of(loaded, pushdown=False)


def test_a_filter_downstream_reaches_the_parents_own_parameter(issues, project, tracker):
    issues(is_declared=True)
    project.joint("one", "SELECT id FROM issues WHERE repo = 'org/r03'")
    project.sink("stored", "one", write_strategy="replace")
    [scan] = project.load().explain().scans
    assert scan.request.endswith(
        f"/{{repos.full_name}}/issues for each row of GET {tracker.server.url}/repos?name=org%2Fr03"
    )
    assert "chooses the rows of 'repos'" in scan.filters[0].reason
    assert len(rows_of(project.load(), "one")) == 3
    assert [request.path for request in tracker.server.requests] == ["/repos", "/repos/org/r03/issues"]


@pytest.mark.parametrize(
    ("first", "second", "asked"),
    [
        ("FROM issues", "SELECT id FROM first f WHERE f.REPO = 'org/r03' AND id > 0", 1),
        ("SELECT *, id + 1 AS n FROM issues WHERE stars > 3", "SELECT max(n) FROM first WHERE repo LIKE '%4'", 1),
        ("SELECT * REPLACE ('org/r03' AS repo) FROM issues", "FROM first WHERE repo = 'org/r03'", 12),
        ("SELECT state AS repo FROM issues", "FROM first WHERE repo = 'open'", 12),
        ("FROM issues LIMIT 4", "FROM first WHERE repo = 'org/r03'", 12),
        ("SELECT *, count(*) OVER () FROM issues", "FROM first WHERE repo = 'org/r03'", 12),
        ("FROM issues", "SELECT (SELECT count(*) FROM first) FROM first WHERE repo = 'org/r03'", 12),
        ("FROM issues WHERE repo = 'org/r03'", "FROM first UNION ALL FROM issues", 12),
        ("FROM issues WHERE repo = 'org/r03'", "SELECT rare FROM first", 12),
    ],
)
def test_a_filter_downstream_chooses_the_parents_without_a_schema(issues, project, tracker, first, second, asked):
    issues()
    tracker.issues["org/r01"][0]["rare"] = 1
    project.joint("first", first)
    project.joint("second", second)
    loaded = project.load()
    rows = rows_of(loaded, "second")
    assert len(tracker.asked()) == asked
    assert rows and rows == rows_of(loaded, "second", pushdown=False)


def test_the_parents_of_all_sinks_and_checks_are_read(issues, project, tracker):
    issues()
    project.sink("stored", sql="FROM issues WHERE repo = 'org/r01'", write_strategy="replace")
    project.sink("other", sql="FROM issues WHERE repo = 'org/r02'", write_strategy="replace")
    project.load().run()
    assert (tracker.asked(), len(project.output("other"))) == ({"org/r01", "org/r02"}, 2)
    project.source("issues", "api", quality={"assertions": [{"type": "not_null", "columns": ["id"]}]})
    project.load().run()
    assert len(tracker.asked()) == 12


def test_a_child_that_is_not_found_names_the_remedies(issues, tracker):
    tracker.mishap = lambda request: Reply(404) if "%2F" in request.target else None
    with pytest.raises(HeadraceError, match=r"field:path.*ends_on"):
        rows_of(issues())


def test_explain_tells_of_the_choice_without_a_schema(issues):
    [scan] = issues(filter="repo LIKE 'a%' AND (stars = 1 OR id = 1)").explain().scans
    assert [found.pushdown for found in scan.filters] == ["superset", "residual"]


def test_a_chosen_parent_without_children_gives_no_rows(issues):
    assert rows_of(issues(filter="repo LIKE '%00'")) == []


@BOTH
def test_a_parent_may_have_a_parent(issues, project, tracker, is_declared):
    tracker.server.routes["*"] = lambda request: [{"text": request.path}]
    catalog = tracker.catalog(is_declared)
    catalog["endpoints"]["comments"] = {
        "path": "/comments/{issues.id}",
        "for_each": {"endpoint": "issues", "columns": {"of": "repo"}},
        "schema": {"text": "VARCHAR"} if is_declared else None,
    }
    project.catalog(api=catalog)
    project.source("comments", "api", filter="of LIKE '%1'")
    wanted = [{"text": f"/comments/{row['id']}", "of": row["repo"]} for row in tracker.rows() if row["repo"][-1] == "1"]
    assert rows_of(project.load(), "comments") == wanted
    assert tracker.asked() == {"org/r01", "org/r11"}


@BOTH
def test_a_limit_stops_early(issues, tracker, is_declared):
    for number in range(200):
        tracker.add_repo(f"more/{number}", 1)
    assert rows_of(issues(is_declared, limit=2)) == tracker.rows()[:2]
    assert len(tracker.server.requests) < 25


@BOTH
def test_children_may_be_absent_nested_or_bad(issues, project, tracker, is_declared):
    good = [{"id": 1, "user": {"name": "u"}}]
    replies = {"/repos/org/r01/issues": Reply(document={"rows": [*good, 7]})}
    tracker.mishap = lambda request: None if request.path == "/repos" else replies.get(request.path, Reply(404))
    tracker.repos[1]["owner"] = {"login": "me"}
    endpoint = {
        "for_each": {"endpoint": "repos", "columns": ["owner.login"]},
        "flatten": 1,
        "pagination": {"strategy": "cursor", "cursor_path": "next", "ends_on": [404]},
        "schema": {"id": "BIGINT", "user.name": "VARCHAR"} if is_declared else None,
    }
    issues(is_declared, endpoint, on_bad_row={"catalog": "out", "table": "rejects"}).run()
    assert project.output("stored").to_pylist() == [{"id": 1, "user.name": "u", "owner.login": "me"}]
    assert project.output("rejects").select(["file", "row"]).to_pylist() == [
        {"file": "/repos/org/r01/issues", "row": "7"}
    ]


def test_a_dataflow_names_the_parent_among_its_endpoints(issues, tracker, tmp_path):
    paged = {"data_path": "rows", "pagination_type": "cursor", "cursor_path": "next"}
    api = {"base_url": tracker.server.url, "concurrency": 2, "endpoints": {"repos": {"endpoint": "/repos"}}, **paged}
    own = {"endpoint": "/repos/{repos.full_name}/issues", "for_each": {"endpoint": "repos", "columns": ["full_name"]}}
    flows = {
        "connections": [
            {"name": "api", "connection_type": "api", "configure": api},
            {"name": "out", "connection_type": "file", "format": "parquet", "configure": {"base_path": "out"}},
        ],
        "dataflows": [
            {
                "name": "issues",
                "source": {"connection_name": "api", "configure": own},
                "destination": {"connection_name": "out", "table": "issues", "load_type": "overwrite"},
            }
        ],
    }
    (tmp_path / "flows.json").write_text(json.dumps(flows))
    headrace.load(tmp_path / "flows.json").run()
    stored = answer(f"SELECT id, full_name FROM '{tmp_path}/out/issues/**/*.parquet' ORDER BY id")
    assert stored.to_pylist() == [{"id": row["id"], "full_name": row["repo"]} for row in tracker.rows()]
