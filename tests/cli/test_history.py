"""The id and times of a run, and the reports that a project keeps under `.headrace/`."""

import json
import os
import resource
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

import headrace
from headrace.errors import Code, Diagnostic
from headrace.report import history
from headrace.run.control import Control
from headrace.run.results import FailedSink, RunReport, SinkReport
from tests.support.api import ApiServer, Reply
from tests.support.commands import in_process

CELL = "918273645"
"""A value of a row, which no stored report may hold."""
FLOWS = {
    "connections": [{"name": "files", "format": "csv", "configure": {"base_path": "data"}}],
    "dataflows": [
        {
            "name": "flow",
            "source": {"connection_name": "files", "table": "orders"},
            "destination": {"connection_name": "files", "table": "flowed"},
        }
    ],
}


@pytest.fixture
def shop(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/orders.csv", f"id,note\n1,a\n{CELL},x{CELL}\n{CELL},y{CELL}\n")
    project.source("orders", "lake", watermark_columns=["id"])
    project.sink("kept", "orders")
    return project


def as_json(*arguments, status: int = 0) -> dict:
    found, output, _ = in_process(*arguments, "--json")
    assert found == status, output
    return json.loads(output)


def stored(root: Path) -> str:
    return "".join(path.read_text() for path in (root / ".headrace").rglob("*") if path.is_file())


def a_report(**fields) -> RunReport:
    return replace(Control().completed(RunReport()), **fields)


def test_runs_are_listed_newest_first_and_shown_whatever_became_of_the_project(shop):
    before = datetime.now(UTC)
    first = as_json("run")
    assert before <= datetime.fromisoformat(first["started_at"]) <= datetime.now(UTC) and first["seconds"] > 0
    second = shop.load().replay(start=1, end=2, allow_duplicates=True)
    shop.source("lost", "lake")
    shop.sink("never", "lost")
    third = as_json("run", status=1)
    assert [(sink["sink"], sink["diagnostics"]) for sink in third["failed_sinks"]] == [("never", third["diagnostics"])]
    shop.joint("bad", "SELECT nothing FROM orders")
    fourth = as_json("run", status=2)
    ids = [fourth["run_id"], third["run_id"], second.run_id, first["run_id"]]
    assert [run.run_id for run in shop.load().runs().runs] == ids
    assert (shop.root / ".headrace/.gitignore").read_text() == "*\n"

    shutil.rmtree(shop.root / "data")
    (shop.root / "profiles.yaml").unlink()
    runs = as_json("runs")["runs"]
    assert [(run["ok"], run["command"]) for run in runs] == [(False, "run")] * 2 + [(True, "replay"), (True, "run")]
    assert [run["diagnostics"] for run in runs[:2]] == [fourth["diagnostics"], third["diagnostics"]]
    assert runs[3] == first | {"command": "run", "sinks": [first["sinks"][0] | {"watermark": {}}]}
    assert [line.split()[0] for line in in_process("runs")[1].splitlines()[1:]] == ids
    status, output, _ = in_process("runs", ids[1][:8].upper())
    assert status == 0 and f"{ids[1]}: failed" in output and "failed never: HR-302" in output


def test_an_id_must_tell_one_run(shop):
    for run_id in ("ab12", "ab34"):
        history.keep(shop.root / ".headrace/runs", a_report(run_id=run_id), "run")
    assert [run["run_id"] for run in as_json("runs", "ab3")["runs"]] == ["ab34"]
    for start, code in (("ab", "HR-100"), ("cd", "HR-106"), ("", "HR-106"), ("*", "HR-106")):
        assert as_json("runs", start, status=2)["diagnostics"][0]["code"] == code
    assert as_json("runs", "-p", "nowhere", status=2)["diagnostics"][0]["code"] == "HR-101"


def test_each_dataflow_file_has_a_history_and_a_copy_has_none(shop):
    assert as_json("copy", "data/orders.csv", "copied.csv")["run_id"]
    assert headrace.mirror("data", "all.duckdb").run().run_id and not (shop.root / ".headrace").exists()
    for name in ("one.json", "two.json"):
        shop.write(name, json.dumps(FLOWS))
    ids = {name: headrace.load(name).run().run_id for name in ("one.json", "two.json")}
    (shop.root / "two.json").unlink()
    for name, run_id in ids.items():
        assert [run["run_id"] for run in as_json("runs", "-p", name)["runs"]] == [run_id]
    assert as_json("runs")["runs"] == []


def test_an_interrupted_run_is_kept_with_what_it_had_done(shop):
    shop.source("a_lost", "lake")
    shop.sink("a_never", "a_lost")
    shop.source("later", "lake", "orders.csv")
    shop.sink("later_out", "later")

    def progress(source, *_):
        if source == "later":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as raised:
        shop.load().run(progress=progress, jobs=1)
    [run] = shop.load().runs().runs
    assert run.run_id == raised.value.result.run_id and run.diagnostics[0].code == Code.INTERRUPTED
    assert ([sink.sink for sink in run.sinks], [sink.sink for sink in run.failed_sinks]) == (["kept"], ["a_never"])


@pytest.mark.postgres
def test_the_history_says_what_failed_and_holds_no_value_and_no_secret(shop, pg):
    pg.execute(f"CREATE TABLE keyed (id bigint PRIMARY KEY, note text); INSERT INTO keyed VALUES ({CELL}, '')")
    pg.execute("CREATE TABLE narrow (id date, note text)")
    with closing(sqlite3.connect(shop.root / "local.db")) as database:
        database.execute("CREATE TABLE strict (id INTEGER PRIMARY KEY, note TEXT)")
    shop.catalog(
        db={"type": "postgres", **pg.options},
        down={"type": "postgres", **pg.options, "database": "absent", "user": "nobody", "password": "s3cret-word"},
        local={"type": "sqlite", "path": "local.db"},
    )
    shop.write("fails.py", "def fail(rows):\n    raise KeyError(rows.to_arrow()['id'][1].as_py())")
    expected = {
        "check": "The check unique(id) fails on 'check_in' for 1 repeated key.",
        "cell": "orders.csv, line 3: a value in column 'id' is not TINYINT.",
        "cast": "A joint failed while it ran (ConversionException).",
        "keyed": "A write failed (UniqueViolation).",
        "narrow": "cannot hold",
        "strict": "A write failed (SQLITE_CONSTRAINT_PRIMARYKEY).",
        "merged": "Different rows for 'merged' have the same id",
        "python": "The function fails:fail failed at fails.py:2: KeyError.",
        "away": "Could not connect to",
    }
    sources = {"check": {"quality": {"assertions": ["unique(id)"]}}, "cell": {"options": {"types": {"id": "TINYINT"}}}}
    catalogs = {"keyed": "db", "narrow": "db", "strict": "local", "merged": "local", "away": "down"}
    for name in expected:
        shop.source(f"{name}_in", "lake", "orders.csv", **sources.get(name, {}))
        shop.sink(name, f"{name}_in", catalogs.get(name, "out"))
    shop.sink("cast", sql="SELECT CAST(note[2:] || 'z' AS INT) AS n FROM cast_in WHERE id > 1")
    shop.sink("merged", "merged_in", "local", write_strategy={"mode": "merge", "key_columns": "id"})
    shop.write("joints/called.yaml", "{function: 'fails:fail', upstream: python_in}")
    shop.sink("python", "called")
    # The keys of one side of a join, and so values of its rows, are in the request for the other.
    shop.source("few", "lake", "orders.csv", filter="id > 1")
    shop.source("many", "db", "keyed")
    shop.sink("joined", sql="SELECT many.* FROM many JOIN few USING (id)")

    told = as_json("run", status=1)
    quoting = {sink["sink"] for sink in told["failed_sinks"] if CELL in json.dumps(sink["diagnostics"])}
    assert quoting >= {"check", "cell", "cast", "keyed", "merged", "python"} and CELL in json.dumps(told["sinks"])
    assert CELL not in stored(shop.root) and "s3cret-word" not in stored(shop.root)
    [run] = shop.load().runs().runs
    messages = {sink.sink: sink.diagnostics[0].message for sink in run.failed_sinks}
    assert messages.keys() == expected.keys()
    assert {name: text for name, text in messages.items() if expected[name] not in text} == {}


@pytest.mark.parametrize("status", [403, 503])
def test_of_an_apis_answer_only_the_status_is_kept(project, status):
    with ApiServer() as api:
        api.routes["/people"] = lambda _: Reply(status, document={"id": CELL})
        endpoints = {"people": {"path": "people"}}
        project.catalog(api={"type": "rest_api", "base_url": api.url, "max_retries": 0, "endpoints": endpoints})
        project.source("people", "api")
        project.sink("kept", "people")
        with pytest.raises(headrace.RunFailed, match=CELL):
            project.load().run()
    assert f"The API answered {status}." in stored(project.root) and CELL not in stored(project.root)


@pytest.mark.parametrize("severity", ["error", "warning"])
def test_no_text_of_a_diagnostic_is_stored_unless_it_has_an_outline(tmp_path, severity):
    found = tuple(Diagnostic(code, CELL, CELL, severity=severity) for code in Code)
    found += tuple(each.outlined("Something failed.") for each in found)
    report = a_report(diagnostics=found, failed_sinks=(FailedSink("sink", found),))
    history.keep(tmp_path / ".headrace/runs", report, "run")
    [run] = history.read_runs(tmp_path / ".headrace/runs").runs
    assert [each.code for each in run.diagnostics] == [*Code, *Code] and CELL not in stored(tmp_path)


def test_a_message_that_is_left_out_still_names_its_table(tmp_path):
    found = [Diagnostic(Code.HIDDEN_ROWS, text) for text in (f"shop.a: {CELL}", f"{CELL}: '{CELL}' in 'shop.b'")]
    report = a_report(diagnostics=tuple(found), sinks=(SinkReport("shop.a", 0), SinkReport("shop.b", 0)))
    history.keep(tmp_path / ".headrace/runs", report, "run")
    [run] = history.read_runs(tmp_path / ".headrace/runs").runs
    assert [each.message.partition(": Row-level")[0] for each in run.diagnostics] == ["shop.a", "shop.b"]


def test_concurrent_runs_keep_the_last_thousand_and_clear_what_a_kill_left(tmp_path):
    folder = tmp_path / ".headrace/runs"
    history.keep(folder, a_report(started_at="2020-01-01T00:00:00.000000+00:00"), "run")
    [oldest] = folder.iterdir()
    for number in range(999):
        (folder / f"20210101T000000{number:06}Z-{number:016x}.json").hardlink_to(oldest)
    for name in ("killed.tmp", "busy.tmp"):
        (folder / name).write_text('{"format":1,')
    os.utime(folder / "killed.tmp", (0, 0))
    reports = [a_report() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda report: history.keep(folder, report, "run"), reports))
    result = history.read_runs(folder)
    assert (len(result.runs), result.diagnostics, oldest.exists()) == (1000, (), False)
    assert {run.run_id for run in result.runs[:8]} == {report.run_id for report in reports}
    assert [path.name for path in folder.glob("*.tmp")] == ["busy.tmp"]


def test_a_damaged_report_is_no_obstacle(shop):
    first = shop.load().run().run_id
    [good] = (shop.root / ".headrace/runs").iterdir()
    text = good.read_bytes()
    damaged = [b"", text[:90], b"\xff\0", b"[]", b"[" * 100_000, b'{"format": 1}']
    damaged += [text.replace(b'"format":1', b'"format":2'), text.replace(b'"rows_written":3', b'"rows_written":"3"')]
    for number, content in enumerate(damaged):
        good.with_name(f"20200101T000000000000Z-{number:016x}.json").write_bytes(content)
    second = shop.load().run().run_id
    result = as_json("runs")
    assert [run["run_id"] for run in result["runs"]] == [second, first]
    assert [found["severity"] for found in result["diagnostics"]] == ["warning"] * len(damaged)
    assert as_json("runs", f"{1:016x}", status=1)["diagnostics"][0]["code"] == "HR-305"


def test_a_history_that_cannot_be_written_is_no_error(shop):
    # Permissions do not stop root. A file in the place of a folder does, and so does a full disk.
    shop.write(".headrace", "")
    assert as_json("run")["diagnostics"] == [] and as_json("runs")["runs"] == []
    (shop.root / ".headrace").unlink()
    folder, report = shop.root / ".headrace/runs", a_report()
    folder.mkdir(parents=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        history.keep(folder, report, "run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("table", ["**/*.json", "*/*/*.json", "."])
def test_a_source_over_the_projects_folder_reads_no_report(project, table):
    project.catalog(here={"type": "filesystem", "path": ".", "format": "json"})
    project.write("data/deep/rows.json", '[{"id": 1}]')
    history.keep(project.root / ".headrace/runs", a_report(), "run")
    project.source("all_rows", "here", table)
    assert project.load().read("all_rows").read_all().to_pylist() == [{"id": 1}]
