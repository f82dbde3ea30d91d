"""Ctrl-C, SIGTERM, and progress on a terminal."""

import json
import os
import pty
import select
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest

from tests.support.api import ApiServer
from tests.support.projects import HEADRACE

WAITING = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = %s"


@contextmanager
def running(project, *arguments: str, **options):
    def hearing_ctrl_c():
        """A shell starts background jobs with the signal ignored."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [HEADRACE, "run", *arguments]
    with subprocess.Popen(
        command, cwd=project.root, stdout=subprocess.PIPE, preexec_fn=hearing_ctrl_c, **options
    ) as run:
        try:
            yield run
        finally:
            run.kill()


def wait_for(condition) -> None:
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.mark.parametrize("waits_for", ["PgSleep", "relation"], ids=["while reading", "while committing"])
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_cancels_the_query_and_leaves_the_sink(project, pg, waits_for, sent):
    pg.execute("CREATE TABLE target AS SELECT 0 AS id")
    project.catalog(db={"type": "postgres", **pg.options})
    project.source("slow", "db", query=f"SELECT 1 AS id FROM pg_sleep({600 if waits_for == 'PgSleep' else 0})")
    project.sink("target", "slow", "db", write_strategy="replace")
    with pg.connect() as reader:
        reader.execute("LOCK target IN SHARE MODE")
        with running(project, "--json") as run:
            wait_for(lambda: pg.execute(WAITING, [waits_for]) == [(1,)])
            run.send_signal(sent)
            output, _ = run.communicate(timeout=60)
        assert run.returncode == 128 + sent
        assert [found["code"] for found in json.loads(output)["diagnostics"]] == ["HR-900"]
        wait_for(lambda: pg.execute(WAITING, [waits_for]) == [(0,)])
    assert pg.execute("TABLE target") == [(0,)]
    assert pg.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("target",)]


def terminated(project, tmp_path, is_waiting) -> dict:
    """Sends SIGTERM to a run whose first sink has committed. Returns its JSON."""
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/numbers.csv", "id\n1\n2\n")
    project.source("numbers", "lake")
    project.sink("first", "numbers")
    (temporary := tmp_path / "temporary").mkdir()
    with running(project, "--json", env=os.environ | {"TMPDIR": str(temporary)}) as run:
        wait_for(is_waiting)
        assert list(temporary.iterdir())
        run.terminate()
        output, _ = run.communicate(timeout=60)
    assert (run.returncode, list(temporary.iterdir())) == (143, [])
    return json.loads(output)


def test_sigterm_ends_the_wait_for_a_silent_api_and_tells_what_was_committed(project, tmp_path):
    over = threading.Event()
    with ApiServer() as api:
        api.routes["/rows"] = lambda _: over.wait(600)
        endpoints = {"rows": {"path": "rows", "schema": {"id": "BIGINT"}}}
        project.catalog(api={"type": "rest_api", "base_url": api.url, "timeout": 600, "endpoints": endpoints})
        project.source("rows", "api")
        project.sink("second", "rows")
        report = terminated(project, tmp_path, lambda: api.requests)
        over.set()
    assert ([sink["sink"] for sink in report["sinks"]], report["diagnostics"][0]["code"]) == (["first"], "HR-900")
    assert [run.run_id for run in project.load().runs().runs] == [report["run_id"]]
    assert not list(project.root.glob("out/second/**/staging-*"))


def test_sigterm_ends_a_run_that_is_stuck_in_the_users_code(project, tmp_path):
    stuck = "import time\ndef rows():\n    open('begun', 'w').close()\n    time.sleep(600)\n    yield {'id': 1}\n"
    project.write("stuck.py", stuck)
    project.catalog(code={"type": "function"})
    project.source("rows", "code", function="stuck:rows", options={"schema": {"id": "BIGINT"}})
    project.sink("second", sql="SELECT count(*) AS n FROM rows")
    assert terminated(project, tmp_path, (project.root / "begun").exists)["diagnostics"][0]["code"] == "HR-900"


def test_progress_goes_to_a_terminal_and_not_into_the_json(project):
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/numbers.csv", "id\n1\n2\n")
    project.source("numbers", "lake")
    project.sink("copy", "numbers")
    screen, terminal = pty.openpty()
    shown = b""
    with running(project, "--json", stderr=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"}) as run:
        while b"rows" not in shown:
            assert select.select([screen], [], [], 60)[0], shown
            shown += os.read(screen, 65536)
        output, _ = run.communicate(timeout=60)
    os.close(screen)
    os.close(terminal)
    assert b"numbers" in shown
    assert json.loads(output)["sinks"][0]["rows_written"] == 2
