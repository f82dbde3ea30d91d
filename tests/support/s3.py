"""A real S3 server: moto's, in a process of its own."""

import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
import pytest
from pyarrow.fs import S3FileSystem

HOST = "127.0.0.1"
REGION = "us-east-1"
KEY_ID = "loader"
SECRET = "heron-Basalt-4817-never-print-me"

# S3 tests a write's condition and stores the object in one step. moto takes two, so it serves one request at a time.
_SERVE = """
import os, sys, threading
from moto.server import create_backend_app
from werkzeug.serving import make_server

app, turn = create_backend_app("s3"), threading.Lock()

def serve(environ, start_response):
    def start(status, headers):
        sent = dict(headers).get("Content-Length", 0) if environ["REQUEST_METHOD"] == "GET" else 0
        print(environ["REQUEST_METHOD"], environ["RAW_URI"], sent, file=log, flush=True)
        return start_response(status, headers)
    with turn:
        return app(environ, start)

log = open(sys.argv[2], "a")
server = make_server(sys.argv[1], 0, serve, threaded=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.port, flush=True)
sys.stdin.read()
os._exit(0)
"""


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    bytes_sent: int


class S3Server:
    """A server of its own on a free loopback port, for the length of a `with` block."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)

    def __enter__(self) -> "S3Server":
        with ExitStack() as stack:
            stack.enter_context(pytest.MonkeyPatch.context()).setenv("AWS_EC2_METADATA_DISABLED", "true")
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-s3-")))
            self._log, errors = folder / "requests.log", folder / "server.log"
            process = subprocess.Popen(
                [sys.executable, "-c", _SERVE, HOST, self._log],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(errors.open("w")),
                env=os.environ | {"TMPDIR": str(folder)},
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            if not (port := process.stdout.readline().strip()):
                raise RuntimeError(f"moto's server did not start:\n{errors.read_text()}")
            self.endpoint = f"http://{HOST}:{int(port)}"
            self.client = boto3.client(
                "s3", REGION, endpoint_url=self.endpoint, aws_access_key_id=KEY_ID, aws_secret_access_key=SECRET
            )
            self.filesystem = S3FileSystem(
                access_key=KEY_ID, secret_key=SECRET, region=REGION, endpoint_override=self.endpoint
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def options(self) -> dict[str, str]:
        """The options that take a catalog to this server, without its `type` and `path`."""
        return {"endpoint_url": self.endpoint, "region": REGION, "access_key_id": KEY_ID, "secret_access_key": SECRET}

    def create_bucket(self) -> str:
        """The name of a fresh, empty bucket."""
        name = f"bucket{next(self._numbers)}"
        self.client.create_bucket(Bucket=name)
        return name

    def keys(self, bucket: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return [entry["Key"] for page in pages for entry in page.get("Contents", ())]

    @contextmanager
    def requests(self) -> Iterator[list[Request]]:
        """After the block, the list holds the requests that the server answered during it."""
        found: list[Request] = []
        start = self._log.stat().st_size
        yield found
        lines = re.findall(r"(\S+) (\S+) (\d+)", self._log.read_bytes()[start:].decode())
        found += [Request(method, target, int(sent)) for method, target, sent in lines]
