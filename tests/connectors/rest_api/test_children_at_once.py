"""Child endpoints that are fetched side by side."""

import signal
import subprocess
import threading
import time
from contextlib import closing
from itertools import count

import httpx
import pytest

from headrace.connectors.records.source import Fetch
from headrace.connectors.rest_api.options import Api
from headrace.connectors.rest_api.transport import Transport
from headrace.errors import HeadraceError
from tests.support.api import Reply
from tests.support.projects import HEADRACE


@pytest.fixture
def load(project, tracker):
    for number in range(12):
        tracker.add_repo(f"r{number}", number)

    def loaded(catalog=None, **endpoint):
        project.catalog(api=tracker.catalog(True, **endpoint) | (catalog or {}))
        project.source("issues", "api")
        project.sink("stored", "issues", write_strategy="replace")
        return project.load()

    return loaded


def meeting(tracker, parties):
    """Returns a function that holds the first requests for children back until so many have come."""
    barrier, numbers = threading.Barrier(parties, timeout=20), count()
    return lambda request: request.path.endswith("/issues") and next(numbers) < parties and barrier.wait() >= 0


@pytest.mark.parametrize(
    ("catalog", "endpoint", "at_once"),
    [
        ({}, {}, 4),
        ({"concurrency": 1}, {}, 1),
        ({"concurrency": 1}, {"concurrency": 2}, 2),
        ({}, {"concurrency": 2, "for_each": {"endpoint": "repos", "concurrency": 6}}, 6),
    ],
)
def test_so_many_requests_are_under_way_at_once(load, tracker, catalog, endpoint, at_once):
    meet = meeting(tracker, at_once)
    tracker.mishap = lambda request: meet(request) and None
    load(catalog, **endpoint).run()
    assert tracker.most_at_once == at_once


def test_the_threads_share_one_rate(load, tracker):
    loaded, times = load({"rate_limit": {"requests_per_second": 100}}), []
    tracker.mishap = lambda _: times.append(time.monotonic())
    start = time.monotonic()
    loaded.run()
    assert all(at - start >= number / 100 for number, at in enumerate(sorted(times)))


def test_retry_after_holds_back_the_other_requests_too(server):
    times = []
    server.routes["/refused"] = lambda _: times.append(time.monotonic()) or Reply(429, {"Retry-After": "0.2"})
    server.routes["/other"] = lambda _: times.append(time.monotonic()) or []
    with closing(Transport(Api(base_url=server.url, max_retries=0), Fetch(lambda: None), 2)) as transport:
        with pytest.raises(HeadraceError, match="429"):
            transport.send("GET", httpx.URL(f"{server.url}/refused"), {})
        transport.send("GET", httpx.URL(f"{server.url}/other"), {})
    assert times[1] >= times[0] + 0.2


def test_a_token_is_renewed_once_for_all(load, tracker):
    meet, tokens = meeting(tracker, 4), count(1)
    tracker.server.routes["/token"] = lambda _: {"access_token": f"token-number-{next(tokens)}"}
    tracker.mishap = lambda request: meet(request) and Reply(401)
    oauth = {"auth": "oauth2", "token_url": f"{tracker.server.url}/token", "client_id": "me", "client_secret": "sesame"}
    [scan] = load(oauth).run().scans
    assert (next(tokens), scan.requests) == (3, len(tracker.server.requests))


def test_one_failure_ends_the_run_while_others_hang(load, project, tracker):
    over, meet = threading.Event(), meeting(tracker, 4)
    tracker.mishap = lambda request: meet(request) and (Reply(410) if "r2" in request.path else over.wait() and None)
    with pytest.raises(HeadraceError, match="r2/issues answered 410"):
        load({"timeout": 600}).run()
    over.set()
    assert not list(project.root.glob("out/**/*.parquet"))
    assert not [thread for thread in threading.enumerate() if thread.name == "headrace-child"]


def test_ctrl_c_ends_a_run_whose_requests_hang(load, project, tracker):
    load({"timeout": 600}, schema=None)
    asked, over = threading.Event(), threading.Event()
    tracker.mishap = lambda request: request.path != "/repos" and (asked.set() or over.wait()) and None
    with subprocess.Popen([HEADRACE, "run", "-p", project.root], stderr=subprocess.DEVNULL) as process:
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    over.set()
