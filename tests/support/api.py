"""A real HTTP server on a loopback port, and tables behind it."""

import json
import operator
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa

from headrace.testing.oracle import oracle
from tests.support.stores import Store


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    pairs: list[tuple[str, str]]
    headers: Message
    body: bytes
    target: str
    """The path and the query as they were sent."""

    @property
    def params(self) -> dict[str, str]:
        return dict(self.pairs)


@dataclass(frozen=True)
class Reply:
    """`body` is sent as it is, with no length unless `headers` state one. Then the connection is closed."""

    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    document: object = None
    body: Iterable[bytes] | None = None


class ApiServer:
    """`routes` has, by path, a function from a Request to a Reply or to a JSON value. `*` is any other path."""

    def __init__(self) -> None:
        self.routes: dict[str, Callable[[Request], object]] = {}
        self.requests: list[Request] = []
        http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        http.routes, http.requests = self.routes, self.requests
        http.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.02,), daemon=True).start()
        self.close = weakref.finalize(self, lambda: (http.shutdown(), http.server_close()))

    def __enter__(self) -> "ApiServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, unquote(url.path), parse_qsl(url.query, True), self.headers, body, self.path)
        self.server.requests.append(request)
        reply = self.server.routes.get(request.path, self.server.routes.get("*", lambda _: Reply(404)))(request)
        reply = reply if isinstance(reply, Reply) else Reply(document=reply)
        chunks, headers = reply.body, {"Connection": "close"}
        if chunks is None:
            chunks = [b"" if reply.document is None else json.dumps(reply.document).encode()]
            headers = {"Content-Length": str(len(chunks[0]))}
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(chunk)

    do_POST = do_GET

    def log_message(self, *_: object) -> None:
        pass


_TESTS = {"=": operator.eq, ">=": operator.ge, "<": operator.lt}


class ApiStore(Store):
    """Endpoints with a declared schema, which cap their pages and take three comparisons on each column."""

    def __init__(self) -> None:
        self.server = ApiServer()
        self.catalog = {"type": "rest_api", "base_url": self.server.url, "endpoints": {}}

    def holding(self, kind: pa.DataType, values: list) -> tuple[pa.DataType, list]:
        """The server compares as Python does, to which NaN is not the greatest number."""
        return kind, [value for value in values if value == value]

    def put(self, table: str, rows: pa.Table) -> None:
        with oracle(filling=rows) as connection:
            schema = {name: kind for name, kind, *_ in connection.execute("DESCRIBE filling").fetchall()}
        self.server.routes[f"/{table}"] = lambda request: _page(rows, request)
        self.catalog["endpoints"][table] = {
            "path": table,
            "schema": schema,
            "response_path": "rows",
            "pagination": {"strategy": "offset", "total_path": "total"},
            "filter_params": {name: {test: f"{test} {name}" for test in _TESTS} for name in schema},
        }


def _page(table: pa.Table, request: Request) -> dict:
    params = request.params
    start, size = int(params.pop("offset")), min(int(params.pop("limit")), 25)
    rows = table.to_pylist()
    for key, text in params.items():
        test, name = key.split(" ", 1)
        value = pa.scalar(text).cast(table.schema.field(name).type).as_py()
        rows = [row for row in rows if row[name] is not None and _TESTS[test](row[name], value)]
    return {"rows": json.loads(json.dumps(rows[start : start + size], default=str)), "total": len(rows)}
