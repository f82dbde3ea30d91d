"""Ways in which an API serves a list of rows."""

from tests.support.api import Reply

ROWS = [{"id": number, "status": "open" if number % 5 == 0 else "closed"} for number in range(25)]
SCHEMA = {"id": "BIGINT", "status": "VARCHAR"}
OFFSET = {"response_path": "data", "pagination": {"strategy": "offset", "page_size": 10}}


def paged(rows=ROWS, cap=1000):
    """Takes an offset, a page number or a cursor, and tells of the next page in every way."""

    def route(request):
        params = request.params
        chosen = [row for row in rows if row.get("status") == params["state"]] if "state" in params else rows
        size = min(int(params.get("limit", 10)), cap)
        start = int(params.get("offset") or params.get("cursor") or (int(params.get("page", 1)) - 1) * size)
        following = start + size if start + size < len(chosen) else None
        link = following and f"items?offset={following}&limit={size}"
        headers = {"Link": f'<items?a=1;2>; rel="first", <{link}>; rel="next"'} if link else {}
        document = {"data": chosen[start : start + size], "next": link, "meta": {"after": following, "n": len(chosen)}}
        return Reply(headers=headers, document=document)

    return route


def failing(route, *replies):
    """Gives each of `replies` in place of the second page, before that is served."""
    left = list(replies)
    return lambda request: left.pop(0) if left and request.params.get("offset") == "10" else route(request)


def rows_of(loaded):
    return loaded.read("items").read_all().to_pylist()
