"""What each command prints, and its exit status."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.commands import in_process
from tests.support.projects import cli

DIAGNOSTIC = {"code", "severity", "message", "hint", "file", "line"}


@pytest.fixture
def call(project, monkeypatch):
    """Runs the command line in the starter project."""

    (project.root / "profiles.yaml").unlink()
    monkeypatch.chdir(project.root)
    assert in_process("init")[0] == 0
    project.catalogs["lake"] = {"type": "filesystem", "path": "data"}
    return in_process


def as_json(call, *arguments: str, status: int = 0) -> dict:
    found, output, errors = call(*arguments, "--json")
    result = json.loads(output)
    assert (found, result["ok"], errors) == (status, status == 0, "")
    assert all(set(diagnostic) == DIAGNOSTIC for diagnostic in result["diagnostics"])
    return result


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "headrace", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "explain" in done.stdout and "click" in imported
    assert imported.isdisjoint({"duckdb", "pyarrow", "sqlglot", "psycopg"})


def test_the_json_of_compile_explain_and_run(call, project):
    joint = as_json(call, "compile")["joints"]["revenue"]
    assert (joint["type"], joint["upstream"]) == ("sql", ["orders"])
    assert joint["schema"][0] == {"name": "region", "type": "VARCHAR"}

    [scan] = as_json(call, "explain")["scans"]
    assert (scan["source"], scan["columns"], scan["limit"]) == ("orders", ["region", "price", "quantity"], None)
    assert "orders.csv" in scan["request"]
    assert {"sql": "status = 'active'", "origin": "sources/orders.yaml:7", "pushdown": "exact"}.items() < scan[
        "filters"
    ][0].items()
    assert not (project.root / "out").exists()

    result = as_json(call, "run")
    assert {"source": "orders", "rows_read": 3, "files_read": 1, "requests": None}.items() < result["scans"][0].items()
    assert {"bytes_read", "files_skipped", "seconds"} < set(result["scans"][0])
    assert {"sink": "revenue_by_region", "rows_written": 2, "watermark": {}}.items() <= result["sinks"][0].items()
    assert project.output("revenue_by_region")["revenue"].to_pylist() == [159.0, 31.0]
    assert as_json(call, "run", "--no-pushdown")["scans"][0]["rows_read"] == 5


def test_preview_keeps_every_value_and_writes_nothing(call, project):
    project.joint("odd", "SELECT '' AS a, NULL AS b, '[red]x,\"' AS c, 9007199254740993.10 AS d, 'nan'::DOUBLE AS e")
    assert call("preview", "odd", "--format", "csv")[1] == 'a,b,c,d,e\n"",,"[red]x,""",9007199254740993.10,nan\n'
    row = json.loads(call("preview", "odd", "--format", "jsonl")[1], parse_float=str)
    assert row.pop("d").rstrip("0") == "9007199254740993.1"
    assert row == {"a": "", "b": None, "c": '[red]x,"', "e": "NaN"}
    assert "[red]x" in call("preview", "odd")[1]
    assert len(as_json(call, "preview", "revenue_by_region", "--rows", "1")["rows"]) == 1
    assert not (project.root / "out").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        "run --no-such-flag",
        "run nobody",
        "run --engine nothing",
        "run --memory-limit lots",
        "run --profile nobody",
        "run -p nowhere",
        "run -p data",
        "preview",
        "preview orders --rows -1",
        "convert revenue --to yaml",
        "convert orders --to xml",
        "init",
        "frobnicate",
    ],
)
def test_an_invalid_call_exits_with_2(call, project, arguments):
    [found] = as_json(call, *arguments.split(), status=2)["diagnostics"]
    assert found["hint"]
    status, output, errors = call(*arguments.split())
    assert (status, output) == (2, "")
    assert errors.startswith(f"error {found['code']}") and "Traceback" not in errors
    assert not (project.root / "out").exists()


@pytest.mark.parametrize("command", ["compile", "explain", "run", "preview orders"])
def test_an_invalid_project_exits_with_2_and_shows_every_error(call, project, command):
    project.write("sources/a.yaml", "catalog: lake\ntable: orders.csv\nfilter: a = 1 LIMIT 5")
    project.write("joints/b.sql", "\nFROM nobody")
    found = as_json(call, *command.split(), status=2)["diagnostics"]
    assert {(d["code"], d["file"], d["line"]) for d in found} == {
        ("RVT-764", "sources/a.yaml", 3),
        ("HR-106", "joints/b.sql", 2),
    }
    assert "error RVT-764 sources/a.yaml:3: " in call(*command.split())[2]
    assert not (project.root / "out").exists()


def test_a_failed_sink_exits_with_1_and_the_others_finish(call, project):
    project.source("lost", "lake", "lost.csv")
    project.sink("a_lost_source", "lost")
    project.sink("a_bad_cast", sql="SELECT CAST(region AS INTEGER) AS n FROM orders")
    result = as_json(call, "run", status=1)
    assert [sink["sink"] for sink in result["sinks"]] == ["revenue_by_region"]
    assert {d["file"] for d in result["diagnostics"]} == {"sources/lost.yaml", "sinks/a_bad_cast.yaml"}
    assert [path.name for path in (project.root / "out").iterdir()] == ["revenue_by_region"]


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ex", ["explain"]),
        ("run --ht", ["--html"]),
        ("run rev", ["revenue", "revenue_by_region"]),
        ("run -p nowhere rev", []),
        ("state show -p flows.yaml ", ["bronze", "us_orders"]),
    ],
)
def test_the_shell_completes_commands_flags_and_names(call, project, monkeypatch, line, offered):
    project.write(
        "flows.yaml", "connections: []\ndataflows: [{name: us_orders, stage: bronze, source: {}, destination: {}}]"
    )
    monkeypatch.setenv("_HEADRACE_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"headrace {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split(" "))))
    assert [entry.removeprefix("plain,") for entry in cli(cwd=project.root).stdout.split()] == offered


def test_bash_takes_the_completion_script(call):
    script = call("completion", "bash")[1]
    done = subprocess.run(["bash", "-c", f"{script}\ncomplete -p headrace"], capture_output=True, text=True, check=True)
    assert "_headrace_completion" in done.stdout


def test_relative_paths_start_at_the_project(call, project, monkeypatch):
    project.catalog(db={"type": "sqlite", "path": "db/shop.sqlite"}, duck={"type": "duckdb", "path": "shop.duckdb"})
    project.sink("in_sqlite", "revenue", "db")
    project.sink("in_duckdb", "revenue", "duck")
    (elsewhere := project.root.parent / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert call("run", "-p", "../project")[0] == 0
    assert all((project.root / path).exists() for path in ("db/shop.sqlite", "shop.duckdb", "out/revenue_by_region"))
    assert not list(elsewhere.iterdir())


def test_the_machines_zone_and_locale_change_nothing(project, pg):
    pg.execute(
        "CREATE TABLE t AS SELECT CAST('2025-01-01 00:00+00' AS timestamptz) + n * interval '1 h' AS ts "
        "FROM generate_series(-1, 0) n"
    )
    project.catalog(db={"type": "postgres", **pg.options})
    columns = ["ts", {"day": "CAST(ts AS DATE)"}, {"name": "'é'"}]
    project.source("t", "db", columns=columns, filter="ts >= '2025-01-01'")
    zone = "America/Los_Angeles"
    environment = os.environ | {"TZ": zone, "PGTZ": zone, "LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    done = cli("preview", "t", "--format", "csv", cwd=project.root, env=environment, encoding="utf-8")
    assert (done.stdout, done.stderr) == ("ts,day,name\n2025-01-01 00:00:00+00,2025-01-01,é\n", "")
