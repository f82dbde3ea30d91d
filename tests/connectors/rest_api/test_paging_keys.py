"""Cursors in headers and bodies, counts of pages, statuses that end the pages, and responses that are no list."""

import json

import pyarrow as pa
import pytest

from headrace.contract import Hint
from headrace.errors import ProjectError, RunError
from tests.connectors.rest_api.routes import ROWS, rows_of
from tests.connectors.rest_api.test_dataflow_keys import catalog_of
from tests.connectors.rest_api.walking import walked
from tests.support.api import Reply

DATA = {"response_path": "data"}
UNTIL_404 = {"pagination": {"strategy": "page_number", "ends_on": [404]}}


def by_header(request):
    start = int(request.params.get("at", 0))
    return Reply(200, {"X-Next": str(start + 10) if start < 20 else ""}, ROWS[start : start + 10])


def counted(request):
    """Repeats its last page, and has no rows on its second."""
    number = min(int(request.params["page"]), 3)
    return {"data": [ROWS[:10], [], ROWS[10:]][number - 1], "meta": {"pages": 3}}


def until_404(request):
    rows = ROWS[(int(request.params["page"]) - 1) * 10 :][:10]
    return rows or Reply(404)


def graphql(request):
    variables = json.loads(request.body)["variables"]
    start = int(variables.get("after") or 0)
    end = start + variables["first"]
    info = {"endCursor": str(end), "hasNextPage": end < len(ROWS)}
    return {"data": {"items": {"nodes": ROWS[start:end], "pageInfo": info}}}


@pytest.mark.parametrize(
    ("route", "keys"),
    [
        (by_header, "pagination_type: cursor, cursor_header: x-next, cursor_param: at"),
        (counted, "pagination_type: page_number, data_path: data, total_pages_path: meta.pages"),
        (until_404, "pagination_type: page_number, ends_on: [404]"),
        (
            graphql,
            """method: POST, body: {query: q}, data_path: data.items.nodes, pagination_type: cursor, page_size: 10,
            limit_param: variables.first, cursor_param: variables.after, cursor_path: data.items.pageInfo.endCursor,
            has_more_field: data.items.pageInfo.hasNextPage""",
        ),
    ],
)
def test_each_kind_of_paging_gives_every_row_by_the_keys_of_a_dataflow(server, route, keys):
    options, name = catalog_of(f"base_url: {server.url}", f"{{endpoint: /items, {keys}}}")
    assert walked(server, route, options["endpoints"][name]) == (ROWS, "")
    assert len(server.requests) == 3 + (route is until_404)


@pytest.mark.parametrize(
    ("keys", "params", "body"),
    [
        ({"body": {"page": {"n": 1}}}, {}, {"page": {"n": 1, "after": "x"}}),
        ({"body": {"page": {"n": 1}}, "params_in": "query"}, {"page.after": "x"}, {"page": {"n": 1}}),
        ({"body": {"q": 1}}, {"page.after": "x"}, {"q": 1}),
        ({"body": {"q": 1}, "params_in": "body"}, {}, {"q": 1, "page.after": "x"}),
    ],
)
def test_a_dotted_name_is_a_path_only_into_an_object_of_the_body(server, keys, params, body):
    pages = [{"data": ROWS, "next_cursor": "x"}, {"data": []}]
    paging = {"method": "POST", "pagination": {"strategy": "cursor", "cursor_param": "page.after"}}
    walked(server, lambda _: pages.pop(0), DATA | paging | keys)
    assert (server.requests[1].params, json.loads(server.requests[1].body)) == (params, body)


def test_a_cursor_header_needs_a_strategy_that_follows_it(server):
    with pytest.raises(ProjectError, match="'cursor_header' and the strategy offset"):
        walked(server, by_header, {"pagination": {"strategy": "offset", "cursor_header": "X-Next"}})


def test_an_ending_status_on_the_first_page_leaves_the_sink(declare, project):
    declare(until_404, UNTIL_404).run()
    with pytest.raises(RunError, match=r"(?s)404.*'ends_on' is for the later pages"):
        declare(until_404, UNTIL_404 | {"path": "/itmes"}).run()
    assert project.output("stored").to_pylist() == ROWS


def test_an_ending_status_may_say_that_no_row_is_past_the_mark(server):
    since = Hint(watermarks=("id",), start={"id": pa.scalar(24)}, earlier=pa.schema({"id": pa.int64()}))
    assert walked(server, lambda _: Reply(404), UNTIL_404 | {"watermark_params": {"id": "since"}}, since) == ([], "")


def test_null_for_the_rows_is_an_empty_page(server):
    pages = [{"rows": ROWS, "next": "?p=2"}, {"rows": None, "next": None}]
    endpoint = {"response_path": "rows", "pagination": {"strategy": "next_link"}}
    assert walked(server, lambda _: pages.pop(0), endpoint) == (ROWS, "")
    for document in ({"rows": None, "message": "quota"}, {"rows": None, "items": ROWS}):
        with pytest.raises(RunError, match="no list of rows"):
            walked(server, lambda _, document=document: document, endpoint)


def test_one_object_is_one_row(server, declare):
    for row in [
        {"status": "ok"},
        {"id": 1, "status": "error", "error": "disk full", "message": "failed"},
        {"name": "a", "status": "active", "error": None, "tags": ["x"]},
        {"order_id": 1, "items": [{"n": 1}]},
        {"base": "EUR", "rates": {"USD": 1.5}},
    ]:
        assert walked(server, lambda _, row=row: row) == ([row], "")
        assert walked(server, lambda _, row=row: {"data": row}, DATA) == ([row], "")
    assert rows_of(declare(lambda _: ROWS[1], {"schema": {"id": "BIGINT", "status": "VARCHAR"}})) == [ROWS[1]]


def test_an_envelope_does_not_pass_for_a_row(server):
    for envelope in ({"data": ROWS}, {"orders": [], "total": 0, "status": "ok"}, {"message": "quota"}, {}):
        with pytest.raises(RunError, match="no list of rows"):
            walked(server, lambda _, envelope=envelope: envelope)
    paged = {"id": "a", "lines": ROWS, "has_more": True}
    for doubtful in (paged, {"id": "a", "data": ROWS}, {"region": "eu", "orders": ROWS}, {"data": ROWS[0]}):
        rows, warned = walked(server, lambda _, doubtful=doubtful: doubtful)
        assert rows == [doubtful] and "may be an envelope" in warned
        assert walked(server, lambda _, doubtful=doubtful: doubtful, {"response_path": "$"}) == ([doubtful], "")


def test_an_error_does_not_pass_for_a_row_or_for_no_rows(server):
    for error in [
        {"Error": "invalid key"},
        {"errorMessages": ["no"], "errors": {}},
        {"odata.error": {"code": "x"}},
        {"status": "FAILED", "request_id": "a"},
        {"code": 401, "msg": "who?"},
        {"type": "about:blank", "title": "Forbidden", "status": 403, "instance": "/a"},
    ]:
        for document, endpoint in ((error, None), (error | {"data": None}, DATA), (error | {"data": {"a": 1}}, DATA)):
            with pytest.raises(RunError, match="answered with"):
                walked(server, lambda _, document=document: document, endpoint)
        assert "may be an error" in walked(server, lambda _, error=error: error | {"data": []}, DATA)[1]
    assert "may be an error" in walked(server, lambda _: {"message": "slow down", "wait": 3, "global": False})[1]


def test_a_row_may_have_the_words_of_an_error(server):
    for row, endpoint in [
        ({"status": "ok", "message": "all well", "version": 3}, None),
        ({"name": "build", "status": "failed"}, None),
        ({"error_code": 0, "errors": [], "n": 1}, {"response_path": "$"}),
        ({"job_id": 5, "status": "error"}, {"response_path": "$"}),
    ]:
        assert walked(server, lambda _, row=row: row, endpoint) == ([row], "")


def test_an_object_among_lists_must_be_like_their_rows(server):
    assert len(children(server, lambda request: ROWS[0] if request.path == "/items/1" else ROWS[:2])[0]) == 5
    with pytest.raises(RunError, match="unlike the endpoint's rows"):
        children(server, lambda request: {"note": "slow down"} if request.path == "/items/1" else ROWS)


def children(server, route, parents=(1, 2, 3), **keys):
    """Read /items/ID for each of some parents."""
    server.routes["/parents"] = lambda _: [{"id": number} for number in parents]
    server.routes |= {f"/items/{number}": route for number in parents}
    endpoint = {"path": "/items/{parents.id}", "for_each": {"endpoint": "parents"}, **keys}
    return walked(server, None, endpoints={"parents": {"path": "/parents"}, "items": endpoint})


def test_an_ending_status_may_be_the_first_answer_for_some_parents_and_not_for_all(server):
    rows, warned = children(server, lambda r: until_404(r) if r.path == "/items/2" else Reply(404), **UNTIL_404)
    assert (len(rows), warned) == (len(ROWS), "")
    with pytest.raises(RunError, match="'ends_on' for every parent"):
        children(server, lambda _: Reply(404), **UNTIL_404)
    assert "for every parent" in children(server, lambda _: Reply(404), [1], **UNTIL_404)[1]


def test_many_short_reads_warn_once(server):
    _, warned = children(server, lambda request: {"data": ROWS, "total": 99 + int(request.path[-1])}, **DATA)
    assert warned.count("HR-104") == 1
