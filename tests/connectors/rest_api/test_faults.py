"""Retries are bounded, and so are the size and the time of an answer."""

import gzip
import itertools
import json
import threading
import zlib

import pytest

from headrace.errors import RunError
from tests.connectors.rest_api.routes import OFFSET, ROWS, SCHEMA, failing, paged, rows_of
from tests.support.api import Reply

CUT = json.dumps({"data": ROWS[10:20]}).encode()[:100]


def test_passing_faults_are_retried_with_no_row_twice(declare, project, server):
    faults = [
        Reply(429, {"Retry-After": "0"}),
        Reply(429, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}),
        Reply(503),
        Reply(headers={"Content-Length": "5000"}, body=[CUT]),
        Reply(body=[CUT]),
    ]
    report = declare(failing(paged(), *faults), OFFSET | {"schema": SCHEMA}, {"max_retries": 5}).run()
    assert project.output("stored").to_pylist() == ROWS
    assert report.scans[0].requests == len(server.requests) == 4 + len(faults)


@pytest.mark.parametrize(
    ("reply", "said", "requests"),
    [
        (Reply(503, document="busy"), "503.*busy.*attempt 3", 3),
        (Reply(400, document="bad filter"), "400.*bad filter", 1),
        (Reply(429, {"Retry-After": "86400"}), "wait 86400 seconds", 1),
        (Reply(429, {"Retry-After": "Fri, 31 Dec 9999 00:00:00 GMT"}), "asks to wait", 1),
        (Reply(302, {"Location": "/items"}), "redirects without end", 11),
        (Reply(body=[b"[" * 100_000]), "nests too deeply", 3),
    ],
)
def test_a_lasting_fault_ends_the_run(declare, server, reply, said, requests):
    with pytest.raises(RunError, match=said):
        declare(lambda _: reply).run()
    assert len(server.requests) == requests


def test_a_silent_server_times_out(declare):
    released = threading.Event()
    with pytest.raises(RunError, match=r"silent for 0\.05 seconds"):
        declare(lambda _: released.wait(), catalog={"timeout": 0.05}).run()
    released.set()


def test_a_closed_port_is_unreachable(declare, server):
    server.close()
    with pytest.raises(RunError, match="HR-301"):
        declare(paged()).run()


def packed(chunks):
    packer = zlib.compressobj(wbits=31)
    return (packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in chunks)


@pytest.mark.parametrize("is_packed", [False, True])
def test_an_endless_answer_is_refused(declare, is_packed):
    endless = itertools.repeat(b" " * 2**18)
    reply = Reply(headers={"Content-Encoding": "gzip"}, body=packed(endless)) if is_packed else Reply(body=endless)
    with pytest.raises(RunError, match="over the limit of 2 MB"):
        declare(lambda _: reply, catalog={"max_response_mb": 2}).run()


def test_gzip_is_read(declare):
    reply = Reply(headers={"Content-Encoding": "gzip"}, body=[gzip.compress(json.dumps(ROWS).encode())])
    assert rows_of(declare(lambda _: reply)) == ROWS
