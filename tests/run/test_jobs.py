"""Jobs side by side: what runs at once, what waits, and what a failure takes with it."""

import json
import threading
import time

import duckdb
import pytest

import headrace
from tests.support.api import ApiServer
from tests.support.spark import free_port


@pytest.fixture
def api():
    with ApiServer() as server:
        yield server


def endpoints(project, api, names, **catalog) -> None:
    declared = {name: {"path": name, "schema": {"id": "BIGINT"}} for name in names}
    project.catalog(api={"type": "rest_api", "base_url": api.url, "endpoints": declared, **catalog})
    for name in names:
        project.source(name, "api")
        project.sink(f"to_{name}", name)


def test_independent_sinks_load_at_once_and_are_reported_in_project_order(project, api):
    everyone, last_is_written = threading.Barrier(3, timeout=60), threading.Event()

    def answer(number):
        def route(_):
            everyone.wait()
            assert number == 2 or last_is_written.wait(60)
            return [{"id": number}]

        return route

    class Progress:
        steps: list = []  # noqa: RUF012

        def __call__(self, *_):
            pass

        def step(self, job, step):
            self.steps.append((job, step))
            if (job, step) == ("to_c", None):
                last_is_written.set()

    api.routes |= {f"/{name}": answer(number) for number, name in enumerate("abc")}
    endpoints(project, api, "abc")
    report = project.load().run(jobs=3, progress=Progress())
    assert [sink.sink for sink in report.sinks] == ["to_a", "to_b", "to_c"]
    assert [scan.source for scan in report.scans] == ["a", "b", "c"]
    assert [project.output(f"to_{name}")["id"].to_pylist() for name in "abc"] == [[0], [1], [2]]
    steps = [step for job, step in Progress.steps if job == "to_a"]
    assert steps == ["open", "plan", "extract", "stage", "commit", "acknowledge", None]


@pytest.mark.parametrize("flags", [["--jobs", "1"], ["--jobs", "4", "--memory-limit", "300MB"]])
def test_one_job_at_a_time_when_asked_or_when_memory_is_short(project, api, flags):
    running, overlaps = threading.Lock(), []

    def route(_):
        overlaps.append(not running.acquire(blocking=False))
        time.sleep(0.1)
        overlaps[-1] or running.release()
        return [{"id": 1}]

    api.routes |= {f"/{name}": route for name in "abc"}
    endpoints(project, api, "abc")
    assert len(json.loads(project.command("run", "--json", *flags).stdout)["sinks"]) == 3
    assert overlaps == [False] * 3


def test_jobs_must_be_positive(project):
    assert project.command("run", "--jobs", "0").returncode == 2
    with pytest.raises(headrace.ProjectError, match="'jobs' cannot be 0"):
        project.load().run(jobs=0)


def test_endpoints_that_are_read_at_once_share_their_rate_limit(project, api):
    times = []
    api.routes |= {f"/{name}": lambda _: times.append(time.monotonic()) or [] for name in "abcd"}
    endpoints(project, api, "abcd", rate_limit={"requests_per_second": 5, "burst": 1})
    started = time.monotonic()
    project.load().run(jobs=4)
    assert len(times) == 4 and max(times) - started >= 0.6


@pytest.mark.parametrize("watermark", [{}, {"watermark_columns": "id"}], ids=["full", "incremental"])
def test_a_sink_whose_server_is_down_stops_no_other_sink_of_its_source(project, watermark):
    project.catalog(down={"type": "postgres", "host": "127.0.0.1", "port": free_port(), "database": "gone"})
    project.write("out/t.csv", "id,kind\n1,a\n2,b\n3,c\n4,b\n")
    project.source("t", "out", "t.csv", **watermark)
    for kind, catalog in zip("abc", ("down", "out", "out"), strict=True):
        project.joint(f"only_{kind}", f"SELECT id FROM t WHERE kind = '{kind}'")
        project.sink(kind, f"only_{kind}", catalog)
    with pytest.raises(headrace.RunFailed) as failed:
        project.load().run()
    assert [(found.code, found.file) for found in failed.value.diagnostics] == [("HR-301", "sinks/a.yaml")]
    assert [sorted(project.output(name)["id"].to_pylist()) for name in "bc"] == [[2, 4], [3]]


def test_tables_that_a_foreign_key_links_load_in_project_order(project, pg):
    pg.execute("CREATE TABLE a_parent (id bigint PRIMARY KEY); CREATE TABLE b_child (id bigint REFERENCES a_parent)")
    project.catalog(db={"type": "postgres", **pg.options})
    project.write("slow.py", "import time\ndef rows():\n    time.sleep(0.5)\n    yield {'id': 1}\n")
    project.catalog(code={"type": "function"})
    project.source("slow", "code", function="slow:rows", options={"schema": {"id": "BIGINT"}})
    project.sink("a_parent", "slow", "db")
    project.sink("b_child", catalog="db", sql="SELECT 1::BIGINT AS id")
    project.load().run(jobs=2)
    assert pg.execute("TABLE b_child") == [(1,)]


@pytest.mark.parametrize(
    ("setup", "keys"),
    [
        ("CREATE TABLE a_table (id int); CREATE VIEW seen AS TABLE a_table", {}),
        ("CREATE TABLE seen (id int) PARTITION BY LIST (id); CREATE TABLE a_table PARTITION OF seen DEFAULT", {}),
        (
            "CREATE TABLE a_table (id int); CREATE TABLE seen AS SELECT 1 AS id",
            {"native_filter": "id IN (SELECT id FROM a_table)"},
        ),
    ],
    ids=["view", "partition", "native filter"],
)
def test_a_read_that_sees_an_earlier_sink_waits_for_it(project, pg, postgres_server, setup, keys):
    pg.execute(setup)
    project.catalog(db={"type": "postgres", **pg.options})
    project.catalog(other={"type": "postgres", **postgres_server.create_database().options})
    project.source("slow", "other", query="SELECT 1 AS id FROM pg_sleep(0.5)")
    project.source("seen", "db", **keys)
    project.sink("a_table", "slow", "db")
    project.sink("b_copy", "seen")
    project.load().run(jobs=2)
    assert project.output("b_copy")["id"].to_pylist() == [1]


def test_a_pattern_waits_for_the_sink_of_one_of_its_files(project, api):
    api.routes["/slow"] = lambda _: time.sleep(0.5) or [{"id": 2}]
    endpoints(project, api, ["slow"])
    project.write("out/day_1.csv", "id\n1\n")
    project.sink("to_slow", "slow", table="day_1.csv", write_strategy="replace")
    project.source("days", "out", "day_*.csv")
    project.sink("z_copy", "days")
    project.load().run(jobs=2)
    assert project.output("z_copy")["id"].to_pylist() == [2]


def test_tables_under_one_view_change_their_types_in_one_run(project, pg):
    pg.execute("; ".join(f"CREATE TABLE t{n} (id int); CREATE VIEW v{n} AS TABLE t{n}" for n in range(4)))
    pg.execute(f"CREATE VIEW every AS {' UNION ALL '.join(f'TABLE v{n}' for n in range(4))}")
    project.catalog(db={"type": "postgres", **pg.options})
    for n in range(4):
        project.sink(f"t{n}", catalog="db", sql=f"SELECT {2**40 + n} AS id", write_strategy="replace")
    project.load().run(jobs=4)
    assert pg.execute("TABLE every ORDER BY 1") == [(2**40 + n,) for n in range(4)]


def test_the_users_python_stays_on_one_thread(project):
    code = "import sqlite3\ndb = sqlite3.connect(':memory:')\n"
    code += "rows = lambda: [{'id': db.execute('SELECT 1').fetchone()[0]}]"
    project.write("shared.py", code)
    project.catalog(code={"type": "function"})
    for n in range(6):
        project.source(f"s{n}", "code", function="shared:rows")
        project.sink(f"t{n}", f"s{n}")
    assert [sink.rows_written for sink in project.load().run(jobs=4).sinks] == [1] * 6


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_jobs_share_a_database_file_as_source_and_as_sink(project, kind):
    project.catalog(file={"type": kind, "path": "shop.db", "lock_timeout": 0.01})
    project.sink("seed", catalog="file", sql="SELECT range AS id FROM range(1000)")
    project.load().run()
    (project.root / "sinks/seed.yaml").unlink()
    project.write("out/t.csv", "id\n1\n2\n")
    for number in range(8):
        project.source(
            f"s{number}", *(("file", "seed") if number % 4 == 1 else ("out", "t.csv")), watermark_columns="id"
        )
        project.sink(f"t{number}", f"s{number}", "file")
    assert [sink.rows_written for sink in project.load().run(jobs=8).sinks] == [2, 1000, 2, 2] * 2
    assert [sink.rows_written for sink in project.load().run(jobs=8).sinks] == [0] * 8
    if kind == "duckdb":
        with duckdb.connect(project.root / "shop.db") as plain:
            assert plain.sql("SELECT (SELECT count(*) FROM t5), (SELECT count(*) FROM t7)").fetchall() == [(1000, 2)]
