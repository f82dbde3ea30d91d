"""A read that may have stopped short says so, and a complete one does not."""

import pytest

from tests.connectors.rest_api.routes import ROWS, SCHEMA, rows_of
from tests.connectors.rest_api.walking import walked
from tests.support.api import Reply

DATA = {"response_path": "data"}
FEW = ROWS[:5]

IN_BODY = [
    ({"total_pages": 3}, "total_pages_path: total_pages"),
    ({"meta": {"pagination": {"pageCount": "2"}}}, "total_pages_path: meta.pagination.pageCount"),
    ({"pages": {"total": 2}}, "total_pages_path: pages.total"),
    ({"last_page": 2}, "total_pages_path: last_page"),
    ({"total": 6}, "total_path: total"),
    ({"count": 6}, "total_path: count"),
    ({"@odata.count": 6}, "total_path: @odata.count"),
    ({"TotalRecordCount": 6}, "total_path: TotalRecordCount"),
    ({"summary": {"total": {"value": 6}}}, "total_path: summary.total.value"),
    ({"total": 6, "has_more": False}, "total_path: total"),
    ({"total_items": 6, "page": {"last": 1}}, "total_path: total_items"),
    ({"is_last_page": 0}, "'is_last_page'"),
    ({"isLast": False}, "'isLast'"),
    ({"last_page": False}, "'last_page'"),
    ({"done": False}, "'done'"),
    ({"complete": "false"}, "'complete'"),
    ({"more": 1}, "has_more_field: more"),
    ({"pageInfo": {"hasNextPage": True}}, "has_more_field: pageInfo.hasNextPage"),
    ({"IsTruncated": True}, "'IsTruncated'"),
    ({"incomplete_results": True, "total_count": 5}, "'incomplete_results'"),
    ({"@odata.nextLink": "https://x/y"}, "strategy: next_link, next_link_path: @odata.nextLink"),
    ({"_links": {"next": {"href": "/y"}}}, "next_link_path: _links.next.href"),
    ({"links": [{"rel": "next", "href": "/y"}]}, "next_link_path: links.0.href"),
    ({"nextRecordsUrl": "/y"}, "next_link_path: nextRecordsUrl"),
    ({"NextContinuationToken": "x"}, "cursor_path: NextContinuationToken"),
    ({"continuationToken": "x", "count": 5}, "strategy: cursor, cursor_path: continuationToken"),
    ({"jobComplete": True, "pageToken": "x"}, "cursor_path: pageToken"),
    ({"offset": "itr/rec"}, "cursor_path: offset"),
    ({"links": {"last": "/y?page%5Bnumber%5D=2"}}, "'links.last'"),
    ({"_links": {"last": {"href": "/y?offset=5"}}}, "'_links.last.href'"),
    ({"page": 1, "per_page": 5}, "'per_page' (5)"),
]
IN_HEADERS = [
    ({"X-Next-Page": "2"}, "cursor_header: X-Next-Page"),
    ({"x-ms-continuation": "x"}, "cursor_header: x-ms-continuation"),
    ({"X-Total-Count": "6"}, "X-Total-Count header (6)"),
    ({"X-WP-TotalPages": "2"}, "strategy: page_number"),
    ({"Content-Range": "items 0-4/6"}, "Content-Range header (6)"),
    ({"X-Pagination": '{"TotalCount": 6}'}, "X-Pagination header (6)"),
    ({"X-Has-More": "true"}, "X-Has-More"),
    ({"Link": '</y?page=2>; rel="last"'}, "a Link header"),
]
COMPLETE = [
    {"total": 5, "total_pages": 1, "count": 5, "page": 1, "per_page": 100, "offset": 0, "isLast": True, "done": True},
    {"next": None, "next_page": 0, "nextCursor": "", "truncated": False, "previous": "/y", "first": False},
    {"has_more": False, "next_cursor": "x"},
    {"pageInfo": {"hasNextPage": False, "hasPreviousPage": True, "endCursor": "x"}},
    {"total_pages": 1, "next_page": 2, "max_pages": 100, "total_value": 500, "filters": {"done": False}},
    {"next": None, "cursor": "x"},
    {"links": {"last": "/y?page=1&per_page=5"}, "per_page": 5},
    {"limit": 5, "total": 5},
    {"nextSyncToken": "x", "@odata.deltaLink": "/y", "next_review": "soon"},
    {"total_amount": 900, "total": 19.5, "error_count": 9, "rateLimit": {"total": 5000, "remaining": 10}},
    {"total": 900, "currency": "EUR", "remaining": 99},
    {"project": {"id": 1, "done": False, "total": 9}, "others": {"totalCount": 9, "nodes": [{"a": 1}]}},
]


def test_each_sign_warns_and_names_the_keys_to_set(server):
    for beside, said in IN_BODY:
        rows, warned = walked(server, lambda _, beside=beside: {"data": FEW, **beside}, DATA)
        assert rows == FEW and said in warned, beside
    for headers, said in IN_HEADERS:
        assert said in walked(server, lambda _, headers=headers: Reply(200, headers, FEW))[1], headers
    assert "206" in walked(server, lambda _: Reply(206, {"Content-Range": "0-4/*"}, FEW))[1]
    assert (
        "total_orders" in walked(server, lambda _: {"orders": FEW, "total_orders": 6}, {"response_path": "orders"})[1]
    )


def test_a_complete_response_is_quiet(server):
    for beside in COMPLETE:
        assert walked(server, lambda _, beside=beside: {"data": FEW, **beside}, DATA) == (FEW, ""), beside
    row = {"id": 1, "total": 250, "done": False, "next": "x", "pages": 300}
    quiet = {"X-Total-Count": "1", "X-Next-Page": "", "X-RateLimit-Total": "60", "X-Query-Count": "9"}
    for reply, endpoint in [
        ([row], None),
        (row, None),
        ({"data": row, "total": 250}, DATA),
        ({"data": [{"amount": 100}, {"amount": 50}], "total": 150}, DATA),
        (Reply(200, quiet, [row]), None),
        (Reply(206, {"Content-Range": "0-0/1"}, [row]), None),
    ]:
        assert walked(server, lambda _, reply=reply: reply, endpoint)[1] == "", reply


def capped(beside, most=25):
    """Serves `most` of the rows, seven at a time, with what `beside` gives for the start and rows of a page."""

    def route(request):
        params = request.params
        start = int(params.get("offset") or params.get("cursor") or (int(params.get("page", 1)) - 1) * 7)
        rows = ROWS[:most][start : start + 7]
        return {"data": rows, **beside(start, rows)}

    return route


@pytest.mark.parametrize("strategy", ["offset", "page_number"])
def test_a_count_at_the_wrong_path_loses_no_row(server, strategy):
    route = capped(lambda start, rows: {"total": len(rows), "page": start // 7 + 1, "to": min(start + 7, 25)})
    for key, path in [*(("total_path", path) for path in ("total", "to", "typo")), ("total_pages_path", "page")]:
        rows, warned = walked(server, route, DATA | {"pagination": {"strategy": strategy, key: path}})
        assert rows == ROWS and (path == "typo") == bool(warned), path


def test_the_page_after_a_doubtful_count_may_be_refused_or_repeated(server):
    endpoint = DATA | {"pagination": {"strategy": "page_number", "total_path": "count"}}
    page = {"data": FEW, "count": 5}
    for after in (page, Reply(404), {"error": "out of range"}, {"data": [row | {"status": "new"} for row in FEW]}):
        replies = [page, after]
        assert walked(server, lambda _, replies=replies: replies.pop(0), endpoint) == (FEW, "")


def test_the_last_page_of_every_strategy_is_checked(server):
    def beside(start, rows):
        following = start + 7 if start + 7 < 14 else None
        return {"total": 25, "next_cursor": following, "next": following and f"?offset={following}"}

    for strategy in ("offset", "page_number", "cursor", "next_link"):
        rows, warned = walked(server, capped(beside, 14), DATA | {"pagination": {"strategy": strategy}})
        assert rows == ROWS[:14] and "after 14 rows" in warned and "'total' (25)" in warned, strategy


def test_a_pointer_or_flag_that_names_the_wrong_thing_warns(server):
    route = capped(lambda start, rows: {"after": start + 7, "before": None, "has_more": True, "has_previous": False})
    for keys in ({"cursor_path": "before"}, {"cursor_header": "X-Typo"}, {"has_more_field": "has_previous"}):
        assert "'has_more'" in walked(server, route, DATA | {"pagination": {"strategy": "cursor", **keys}})[1], keys


def test_pointers_that_never_run_out_are_no_sign(server):
    route = capped(lambda start, rows: {"next_offset": start + 7, "cursor": "x", "total_pages": 4})
    assert walked(server, route, DATA | {"pagination": {"strategy": "offset"}}) == (ROWS, "")


@pytest.mark.parametrize("declared", [{}, {"schema": SCHEMA}])
def test_a_run_warns_once_unless_a_limit_stopped_it(declare, declared):
    page = {"data": FEW, "total": 25}
    assert [
        "'total' (25)" in found.message for found in declare(lambda _: page, DATA | declared).run().diagnostics
    ] == [True]
    limited = declare(lambda _: page, DATA | declared, limit=5)
    assert not limited.run().diagnostics and rows_of(limited) == FEW
