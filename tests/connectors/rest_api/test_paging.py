"""Every row arrives once, or the run fails."""

import json

import pytest

from headrace.errors import RunError
from tests.connectors.rest_api.routes import OFFSET, ROWS, paged, rows_of
from tests.support.api import Reply

STRATEGIES = {
    "offset": {},
    "page_number": {},
    "cursor": {"cursor_path": "meta.after"},
    "link_header": {},
    "next_link": {},
}


def paging(strategy, **keys):
    return {"response_path": "data", "pagination": {"strategy": strategy, **STRATEGIES[strategy], **keys}}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_server_that_caps_its_pages_gives_every_row(declare, server, strategy):
    loaded = declare(paged(cap=7), paging(strategy, page_size=10) | {"params": {"limit": 10, "q": "a&b c"}})
    assert rows_of(loaded) == ROWS
    for request in server.requests:
        assert len(request.pairs) == len(request.params) and request.params["q"] == "a&b c"


def test_a_total_saves_the_last_request(declare):
    assert declare(paged(), paging("offset", page_size=10, total_path="meta.n")).run().scans[0].requests == 3


def test_an_empty_page_with_a_cursor_is_not_the_end(declare):
    pages = {None: (ROWS[:3], "a"), "a": ([], "b"), "b": (ROWS[3:], None)}

    def route(request):
        rows, cursor = pages[request.params.get("cursor")]
        return {"data": rows, "meta": {"after": cursor}}

    assert rows_of(declare(route, paging("cursor"))) == ROWS


@pytest.mark.parametrize("strategy", ["offset", "cursor"])
def test_max_pages_is_an_error_only_with_pages_left(declare, strategy):
    assert rows_of(declare(paged(), paging(strategy, page_size=10, max_pages=3))) == ROWS
    with pytest.raises(RunError, match="pages left after 'max_pages'"):
        declare(paged(), paging(strategy, page_size=10, max_pages=2)).run()


@pytest.mark.parametrize(
    ("route", "endpoint", "said"),
    [
        (lambda r: {"data": [r.params], "meta": {"after": "same"}}, paging("cursor"), "repeats a cursor"),
        (lambda _: {"data": ROWS}, OFFSET, "same rows as page 1"),
        (lambda _: {"data": [], "n": 3}, paging("offset", total_path="n"), "more than these 0 rows"),
        (lambda _: {"data": ROWS, "nextToken": "x"}, paging("cursor"), "Set 'cursor_path' to 'nextToken'"),
        (lambda _: {"data": ROWS, "cursor": 7}, OFFSET | {"pagination": {"strategy": "cursor"}}, "one in 'cursor'"),
        (lambda _: {"data": ROWS, "next": "?page=2"}, paging("link_header"), "one in 'next'"),
        (lambda _: Reply(200, {"Link": "<?p=2>; rel=next"}, {"data": ROWS}), paging("next_link"), "one in a Link"),
        (lambda _: {"data": ROWS, "next": "file:///x"}, paging("next_link"), "not an HTTP URL"),
        (lambda _: {"error": "quota"}, {}, "quota"),
        (lambda _: {"message": "quota"}, OFFSET, "no list of rows at 'data'"),
        (lambda _: {"data": [], "errors": [{"message": "quota"}]}, OFFSET, "quota"),
        (lambda _: {"result": {"rows": ROWS}}, {}, "to result.rows"),
        (lambda _: [1, 2], {}, "not an object"),
        (lambda _: Reply(body=[b"<html>Sign in</html>"]), {}, "other than JSON: <html>Sign in"),
    ],
)
def test_an_answer_that_hides_rows_fails_and_leaves_the_sink(declare, project, route, endpoint, said):
    declare(lambda _: ROWS).run()
    with pytest.raises(RunError, match=said):
        declare(route, endpoint).run()
    assert project.output("stored").to_pylist() == ROWS


def test_a_search_by_post_pages_in_its_body(declare, server):
    def route(request):
        body = json.loads(request.body)
        return {"data": ROWS[body["offset"] :][: body["limit"]] if body["q"] == "x" else []}

    assert rows_of(declare(route, OFFSET | {"method": "POST", "body": {"q": "x"}, "params_in": "body"})) == ROWS
    assert {request.method for request in server.requests} == {"POST"}


@pytest.mark.parametrize(
    ("beside", "pagination", "said"),
    [
        ({"has_more": True}, None, "tells of more in 'has_more'"),
        ({}, {"strategy": "none", "page_size": 5}, "has a page size"),
        ({"page_token": "x"}, {"strategy": "cursor", "cursor_path": "pagetoken"}, "tells of one in 'page_token'"),
        ({"has_more": "false", "next_review": "soon"}, None, None),
        ({"next": "?page=2"}, {"strategy": "none", "max_pages": 1}, None),
        ({"more": "false"}, {"strategy": "offset", "has_more_field": "more"}, None),
    ],
)
def test_a_first_page_that_may_not_be_the_last_warns(declare, beside, pagination, said):
    endpoint = {"response_path": "data"} | ({"pagination": pagination} if pagination else {})
    found = declare(lambda _: {"data": ROWS, **beside}, endpoint).run().diagnostics
    assert [said in each.message for each in found] == [True] * bool(said)
