"""`--follow` and `Project.follow`: the rounds, their pauses, and what they print and keep."""

import gc
import json
import operator
import os
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import islice

import pytest

import headrace
from headrace.api import following as following_api
from headrace.connectors.duckdb import attachment
from headrace.errors import Code, Diagnostic
from headrace.run import rounds
from headrace.run.options import RunOptions
from headrace.run.results import FailedSink, RunReport, SinkReport
from headrace.run.rounds import Schedule, seconds_in
from headrace.sql import database
from tests.support.commands import in_process
from tests.support.projects import HEADRACE, ProjectFiles


def execute(path, statement: str) -> list[tuple]:
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
def shop(tmp_path, monkeypatch) -> ProjectFiles:
    """A project that mirrors the tables `a` and `b`, each into a SQLite file of its own."""
    monkeypatch.setattr(rounds, "_SHORTEST_PAUSE", 0)
    monkeypatch.setattr(rounds, "_PAUSE_PER_SECOND_LOST", 0)
    files = {name: {"type": "sqlite", "path": f"{name}.sqlite", "lock_timeout": 0} for name in ("shop", "a", "b")}
    project = ProjectFiles(tmp_path, **files)
    for name in "ab":
        execute(tmp_path / "shop.sqlite", f"CREATE TABLE {name} (id integer PRIMARY KEY)")
        execute(tmp_path / "shop.sqlite", f"INSERT INTO {name} VALUES (1)")
        project.source(name, "shop")
        project.sink(f"{name}_copy", name, name, write_strategy="mirror")
    return project


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def following(*arguments: object):
    command = [HEADRACE, *map(str, arguments), "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def names(sinks) -> list[str]:
    return [sink.sink for sink in sinks]


def test_each_round_finds_new_rows_tables_and_columns(shop):
    source, target = shop.root / "shop.sqlite", shop.root / "all.sqlite"
    reports = headrace.mirror(source, target).follow(every=0)
    assert [(report.round, report.is_idle) for report in islice(reports, 2)] == [(1, False), (2, True)]
    execute(source, "CREATE TABLE c AS SELECT 7 AS id")
    execute(source, "ALTER TABLE a ADD note text DEFAULT 'new'")
    execute(source, "DELETE FROM b")
    assert next(reports).ok
    for table in "abc":
        assert execute(target, f"SELECT * FROM {table}") == execute(source, f"SELECT * FROM {table}")
    execute(source, "DROP TABLE c")
    assert [[found.code for found in report.diagnostics] for report in islice(reports, 2)] == [[Code.TABLE_GONE]] * 2


def test_each_round_finds_new_files_and_has_its_own_clock(project):
    project.catalog(drop={"type": "filesystem", "path": "drop"})
    project.source("t", "drop", columns=["id", {"at": "now()"}])
    project.sink("copy", "t", write_strategy="replace")
    reports, times = project.load().follow(every=0), set()
    for number in (1, 2):
        project.write(f"drop/t/{number}.csv", f"id\n{number}\n")
        assert next(reports).ok
        times |= set(project.output("copy")["at"].cast("int64").to_pylist())
    assert (sorted(project.output("copy")["id"].to_pylist()), len(times)) == ([1, 2], 2)


def test_the_history_keeps_no_idle_round(shop):
    project = shop.load()
    reports = project.follow(every=0)
    first, *_ = islice(reports, 3)
    execute(shop.root / "shop.sqlite", "INSERT INTO a VALUES (2)")
    changed, _ = islice(reports, 2)
    assert [run.run_id for run in project.runs().runs] == [changed.run_id, first.run_id]


def test_a_source_that_is_locked_at_the_start_is_tried_again(shop):
    reports = shop.load().follow(every=0)
    with locked(shop.root / "shop.sqlite"):
        assert [(report.ok, report.is_idle) for report in islice(reports, 2)] == [(False, False)] * 2
    assert names(next(reports).sinks) == ["a_copy", "b_copy"]


def test_a_sink_that_waits_is_left_out_with_its_checks_and_still_reported(shop, monkeypatch):
    monkeypatch.setattr(rounds, "_SHORTEST_PAUSE", 3600)
    shop.source("b", "shop", quality={"assertions": [{"type": "row_count", "min": 2}]})
    first, second = islice(shop.load().follow(every=0), 2)
    assert [found.code for found in first.news] == [Code.CHECK_FAILED]
    assert ([scan.source for scan in second.scans], names(second.sinks)) == (["a"], ["a_copy"])
    assert (second.ok, names(second.failed_sinks), second.diagnostics) == (False, ["b_copy"], first.diagnostics)
    assert second.is_idle


def test_a_full_refresh_rebuilds_each_sink_once(shop):
    shop.load().run()
    reports = shop.load().follow(every=0, full_refresh=True)
    with locked(shop.root / "b.sqlite"):
        seen = list(islice(reports, 4))
    seen += islice(reports, 3)
    written = [sink.sink for report in seen for sink in report.sinks if sink.rows_written]
    assert written == ["a_copy", "b_copy"]
    assert names(seen[1].sinks) == ["a_copy"]
    assert (seen[-1].ok, names(seen[-1].sinks)) == (True, ["a_copy", "b_copy"])


def test_a_mistake_ends_only_the_start(shop):
    shop.joint("positive", "SELECT * FROM a WHERE id > 0")
    reports = shop.load().follow(every=0)
    assert next(reports).ok
    execute(shop.root / "shop.sqlite", "ALTER TABLE a RENAME id TO other")
    assert not next(reports).ok
    with pytest.raises(headrace.ProjectError):
        next(shop.load().follow())
    execute(shop.root / "shop.sqlite", "ALTER TABLE a RENAME other TO id")
    assert [(report.ok, report.is_idle) for report in islice(reports, 2)] == [(True, False), (True, True)]


def test_a_first_round_that_only_the_user_can_mend_ends_with_1(shop):
    copy = ("copy", shop.root / "shop.sqlite", shop.root / "a.sqlite", "--table", "a")
    assert in_process(*copy)[0] == 0
    status, output, _ = in_process(*copy, "--watermark", "id", "--follow", "--json")
    [line] = output.splitlines()
    assert (status, json.loads(line)["diagnostics"][0]["code"]) == (1, Code.FILLED_SINK)


def test_a_warning_is_news_once(shop):
    shop.source("a", "shop", watermark_columns=["id"], filter="id > 0")
    shop.sink("a_copy", "a", "a", write_strategy={"mode": "merge", "key_columns": ["id"]})
    first, second = islice(shop.load().follow(every=0), 2)
    assert [found.code for found in first.news] == [Code.STALE_ROWS]
    assert (second.news, second.diagnostics) == ((), first.diagnostics)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --every 1s", "--every needs --follow"),
        ("run --follow --every soon", "'soon' is not a time"),
        ("run --follow --every", "requires an argument"),
        ("run --follow nothing", "no joint"),
        ("copy - x.csv --follow", "Standard input and output"),
        ("copy shop.sqlite - --table a --follow", "Standard input and output"),
        ("copy shop.sqlite x.sqlite --table a --follow", "each round would add all rows again"),
        ("mirror shop.sqlite x.sqlite --diff --follow", "--diff loads nothing"),
    ],
)
def test_refusals(shop, monkeypatch, arguments, words):
    monkeypatch.chdir(shop.root)
    command, *rest = arguments.split()
    status, output, _ = in_process(command, "--json", *rest)
    assert (status, words in json.loads(output)["diagnostics"][0]["message"]) == (2, True)
    assert "--follow" not in rest or output.count("\n") == 1
    assert not list(shop.root.glob("x.*"))


def test_nothing_piles_up_and_a_stream_outlives_a_new_database(shop, monkeypatch):
    def held() -> tuple[int, ...]:
        gc.collect()
        return len(os.listdir("/dev/fd")), len(os.listdir(database.temporary_folder()))  # noqa: PTH208

    monkeypatch.setattr(following_api, "_ROUNDS_A_DATABASE", 2)
    monkeypatch.setattr(attachment, "_ATTACHES_A_HOST", 5)
    shop.joint("many", "SELECT id FROM a, range(300000)")
    stream, first = shop.load().read("many"), database.started()
    source, counts = shop.root / "shop.sqlite", []
    for report in islice(headrace.mirror(source, shop.root / "all.duckdb", table="b").follow(every=0), 6):
        assert [sink.rows_inserted for sink in report.sinks] == [1]
        execute(source, "INSERT INTO b VALUES (NULL)")
        counts += [held()] if report.round in (2, 6) else []
    assert all(map(operator.ge, *counts))
    assert database.started() is not first
    assert stream.read_all().num_rows == 300_000


def test_duplicates_can_be_allowed(shop):
    copy = headrace.copy(shop.root / "shop.sqlite", shop.root / "x.sqlite", table="a")
    assert all(report.ok for report in islice(copy.follow(every=0, allow_duplicates=True), 2))
    assert execute(shop.root / "x.sqlite", "SELECT * FROM a") == [(1,), (1,)]


def test_times_between_rounds():
    given = ("1s", "500ms", "5m", "2", "0.5", "1h", "1m 30s", "2 minutes", 3, 1e-5, timedelta(minutes=1))
    assert list(map(seconds_in, given)) == [1, 0.5, 300, 2, 0.5, 3600, 90, 120, 3, 1e-5, 60]
    for wrong in ("", "-1s", "1 month", "s", "5M", -1, float("nan"), float("inf")):
        with pytest.raises(headrace.ProjectError):
            seconds_in(wrong)


ERROR = (Diagnostic(Code.UNREACHABLE, "Down."),)


def test_rounds_start_evenly_and_pauses_grow_to_a_bound():
    schedule, pauses = Schedule(5, RunOptions()), []
    for report in (RunReport(), *[RunReport(diagnostics=ERROR)] * 5, RunReport(), RunReport(diagnostics=ERROR)):
        now = schedule.due
        assert schedule.start(now).follows
        schedule.end(report, now + 1)
        pauses.append(schedule.due - now - 1)
    assert pauses == [4, 5, 10, 20, 30, 30, 4, 5]


@pytest.mark.parametrize("seconds_to_fail", [0, 10, 60])
def test_a_failing_sink_takes_little_time_from_the_others(seconds_to_fail):
    schedule, now, attempts, healthy = Schedule(1, RunOptions()), 0, 0, 0
    while (now := max(now, schedule.due)) < 36_000:
        failed = (FailedSink("bad", ERROR, seconds=seconds_to_fail),) if schedule.start(now).takes("bad") else ()
        now += seconds_to_fail * len(failed)
        schedule.end(
            RunReport(diagnostics=ERROR * len(failed), sinks=(SinkReport("good", 1),), failed_sinks=failed), now
        )
        attempts, healthy = attempts + len(failed), healthy + 1
    assert healthy > 32_000
    assert 50 < attempts < 1300


def test_json_has_a_line_for_each_round_and_sigterm_ends_a_pause(shop):
    with following("run", "-p", shop.root, "--json", "--every", "1h", "--html", shop.root / "run.html") as process:
        report = json.loads(process.stdout.readline())
        assert (report["ok"], report["round"], report["pause"] > 3000) == (True, 1, True)
        assert "a_copy" in (shop.root / "run.html").read_text()
        process.send_signal(signal.SIGTERM)
        assert (process.communicate(timeout=60), process.returncode) == (("", ""), 143)


def test_text_tells_only_news_and_ctrl_c_ends_it(shop):
    source = shop.root / "shop.sqlite"
    with following("mirror", source, shop.root / "all.sqlite", "--every", "10ms") as process:
        assert "wrote b: 1 row\n" in process.stdout
        execute(source, "INSERT INTO b VALUES (2)")
        assert next(line for line in process.stdout if line.startswith("wrote")) == "wrote b: 1 row\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130, process.stderr.read()


def test_it_ends_when_its_output_has_no_reader(shop):
    with following("run", "-p", shop.root, "--json", "--every", "0") as process:
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, "")
