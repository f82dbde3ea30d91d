"""A real S3 server, and a gateway to it that records, changes or refuses requests."""

import http.client
import itertools
import os
import ssl
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support import s3_servers
from tests.support.s3_servers import HOST, REGION

_STARTERS = {"moto": s3_servers.moto, "minio": s3_servers.minio, "seaweedfs": s3_servers.seaweedfs}


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    bytes_sent: int


@dataclass(frozen=True)
class Gateway:
    endpoint: str
    requests: list[Request] = field(default_factory=list)


class S3Server:
    """A server of its own for the length of a `with` block: the named one, that of TEST_S3, or moto."""

    def __init__(self, name: str | None = None, **settings) -> None:
        self._start = _STARTERS[name or os.environ.get("TEST_S3") or "moto"]
        self._settings = settings
        self._numbers = itertools.count(1)

    def __enter__(self) -> "S3Server":
        with ExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-s3-")))
            self.access = stack.enter_context(self._start(folder, **self._settings))
            if authority := self.access.authority:
                # Another server may be running, whose authority has to stay trusted.
                others = Path(os.environ.get("SSL_CERT_FILE", os.devnull)).read_text()
                (folder / "trusted.pem").write_text(f"{authority.read_text()}\n{others}")
                patch.setenv("SSL_CERT_FILE", str(folder / "trusted.pem"))
                patch.delenv("AWS_CA_BUNDLE", raising=False)
            self.client = self.access.client()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def options(self) -> dict[str, str]:
        """The options that take a catalog to this server, without its `type` and `path`."""
        return {"endpoint_url": self.access.endpoint, "region": REGION, **self.access.loader}

    def create_bucket(self) -> str:
        """The name of a fresh, empty bucket."""
        name = f"bucket{next(self._numbers)}"
        self.client.create_bucket(Bucket=name)
        return name

    def keys(self, bucket: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return sorted(entry["Key"] for page in pages for entry in page.get("Contents", ()))

    @contextmanager
    def gateway(
        self,
        answer: Callable[[BaseHTTPRequestHandler], int | None] = lambda _: None,
        loses: Callable[[BaseHTTPRequestHandler], bool] = lambda _: False,
        endpoint: str | None = None,
    ) -> Iterator[Gateway]:
        """Passes requests on to the server. `answer` gets each, and may change its headers or return a status.

        Where `loses` is true of a request, the connection is closed in place of the answer. `endpoint` is another
        of the server's than that of S3.
        """
        connect = partial(self._connect, endpoint or self.access.endpoint)

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def relay(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                while self.headers.get("Transfer-Encoding") and (size := int(self.rfile.readline(), 16) + 2):
                    body += self.rfile.read(size)[:-2]
                    if size == 2:
                        del self.headers["Transfer-Encoding"]
                status, headers, content = answer(self), [], b""
                if status is None:
                    with closing(connect()) as connection:
                        connection.request(self.command, self.path, body, dict(self.headers))
                        response = connection.getresponse()
                        status, headers, content = response.status, response.getheaders(), response.read()
                gateway.requests.append(Request(self.command, self.path, len(content)))
                if loses(self):
                    self.close_connection = True
                    return
                self.send_response_only(status)
                for name, value in headers:
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                if not any(name.lower() == "content-length" for name, _ in headers):
                    self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

        with ThreadingHTTPServer((HOST, 0), Handler) as proxy:
            gateway = Gateway(f"http://{HOST}:{proxy.server_port}")
            threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
            try:
                yield gateway
            finally:
                proxy.shutdown()

    def _connect(self, endpoint: str) -> http.client.HTTPConnection:
        scheme, address, *_ = urlsplit(endpoint)
        if scheme == "https":
            context = ssl.create_default_context(cafile=self.access.authority)
            return http.client.HTTPSConnection(address, context=context)
        return http.client.HTTPConnection(address)
