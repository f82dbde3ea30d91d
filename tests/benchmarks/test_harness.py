"""The benchmark harness, with plain DuckDB scripts as its contenders."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import psycopg
import pytest

from benchmarks import ROOT
from benchmarks.contenders.databases import psql_pipes
from benchmarks.contenders.floors import duckdb_script
from benchmarks.data import Data
from benchmarks.job import FASTEST_PEER, HEADRACE, Contender, Job, Target
from benchmarks.latency import Bench, Version
from benchmarks.oracle import Oracle, Wrong
from benchmarks.proxy import LatencyProxy
from benchmarks.race import Race
from benchmarks.report import write_report
from benchmarks.results import Results
from benchmarks.task import Command, Task, Unable
from benchmarks.tpch import KEYS, Tpch

TASK = Task("parquet", "parquet", "nation")


def script(name, columns, rest="", role="peer"):
    sql = f"SELECT {columns} FROM {{input}} {rest}"
    return Contender(name, role, lambda task, place: duckdb_script(replace(task, sql=sql), place))


def refuse(task, place):
    raise Unable("has no <such> sink")


JOB = Job(
    "nations",
    "Nations & more",
    TASK,
    (
        script(HEADRACE, "*", role="headrace"),
        script("wider", "* REPLACE (n_nationkey::DECIMAL(38, 10) AS n_nationkey), 1 AS _load", "ORDER BY n_name"),
        script("short", "*", "LIMIT 24"),
        script("near", "* REPLACE (n_nationkey + 0.001 AS n_nationkey)"),
        script("traded", "* REPLACE (24 - n_nationkey AS n_nationkey)"),
        script("narrow", "* EXCLUDE (n_comment)"),
        Contender("broken", "peer", lambda *_: Command([sys.executable, "-c", "raise OSError('no disk')"])),
        Contender("unable", "peer", refuse),
    ),
    (Target(FASTEST_PEER, 1), Target("short", 1)),
)


def test_wrong_outputs_are_found_and_reported(tmp_path):
    with Data(tmp_path) as data:
        result = Race(data, Oracle(data), tmp_path / "work", scale=0.01, runs=1, timeout=60).run(JOB)
    assert {name: (outcome.status, outcome.note) for name, outcome in result.outcomes.items()} == {
        HEADRACE: ("ok", ""),
        "wider": ("ok", ""),
        "short": ("wrong", "24 rows in place of 25"),
        "near": ("wrong", "values differ"),
        "traded": ("wrong", "values differ"),
        "narrow": ("wrong", "no column n_comment"),
        "broken": ("failed", "exit status 1: OSError: no disk"),
        "unable": ("unable", "has no <such> sink"),
    }

    Results({JOB.name: result}).save(tmp_path / "results.json")
    page = tmp_path / "performance.md"
    shutil.copy(ROOT / "docs" / "performance.md", page)
    write_report(Results.load(tmp_path / "results.json"), [JOB], page)
    text = page.read_text("utf-8")
    assert "times as fast as wider" in text
    assert "not measured against short" in text
    assert "**wrong result**: 24 rows in place of 25" in text
    assert "## Pushdown on TPC-H" in text
    assert JOB.title in ElementTree.parse(page.with_suffix(".svg")).getroot().itertext()

    write_report(Results.load(tmp_path / "results.json"), [JOB], page)
    assert page.read_text("utf-8") == text


def test_the_database_benchmark_finds_a_missing_key_and_a_changed_value(pg):
    definitions = {table: f"{key.replace(',', ' int,')} int, price numeric(5,2)" for table, key in KEYS.items()}
    pg.execute("; ".join(f"CREATE TABLE {table} ({columns})" for table, columns in definitions.items()))
    pg.execute("INSERT INTO part VALUES (1, 2.5)")
    source, copy = Tpch(pg, definitions), pg.server.create_database()
    subprocess.run(psql_pipes(source, copy, Path(), has_keys=False).arguments, check=True)
    assert source.check(copy, has_keys=False) == 1
    with pytest.raises(Wrong, match="customer lacks its primary key"):
        source.check(copy, has_keys=True)
    copy.execute("UPDATE part SET price = -price")
    with pytest.raises(Wrong, match="values of part differ"):
        source.check(copy, has_keys=False)


def test_the_proxy_counts_round_trips_and_connections(pg):
    with LatencyProxy(pg.server.port, 0.001) as proxy:
        url = pg.url.replace(f":{pg.server.port}/", f":{proxy.port}/")
        with psycopg.connect(url, autocommit=True) as first, psycopg.connect(url):
            assert proxy.peak_connections == 2
            proxy.reset()
            assert [first.execute(f"SELECT {n}").fetchone() for n in range(3)] == [(0,), (1,), (2,)]
            assert proxy.round_trips == 3
            assert 0 < proxy.bytes_to_server < proxy.bytes_to_clients < 1000


def test_the_latency_benchmark_finds_a_version_that_loads_nothing(tmp_path):
    (tmp_path / "headrace").mkdir()
    (tmp_path / "headrace" / "__init__.py").write_text("raise SystemExit")
    with Data(tmp_path) as data:
        bench = Bench(data, count=2, rows=3, latency=0, timeout=60)
        first, second = bench.load(Version("working tree", ROOT / "src"), "postgres")
        assert min(*first.round_trips, *second.round_trips, *first.connections) > 0
        with pytest.raises(Wrong):
            bench.load(Version("idle", tmp_path), "duckdb")
