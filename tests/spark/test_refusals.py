"""What keeps a run off Spark gets one clear message. None of this starts Spark."""

import json
import os
import subprocess
import sys

import pytest

from tests.incremental.shop import refused
from tests.support.spark import free_port


@pytest.fixture
def on_spark(project):
    def configure(**options):
        engines = [{"name": "big", "type": "pyspark", **options}]
        project.write("profiles.yaml", json.dumps({"default": {"catalogs": project.catalogs, "engines": engines}}))
        return project

    project.write("out/t.csv", "id,name\n1,a\n")
    project.source("t", "out", "t.csv")
    project.sink("copy", "t")
    return configure


def only_error(done: subprocess.CompletedProcess) -> str:
    [found] = json.loads(done.stdout)["diagnostics"]
    return f"{found['code']} {found['message']} {found['hint']}"


def test_no_java(on_spark, tmp_path):
    done = on_spark().cli("run", "--json", env=os.environ | {"JAVA_HOME": str(tmp_path)})
    assert only_error(done).startswith("HR-601 Spark needs Java")


def test_no_pyspark(on_spark):
    program = "import sys; sys.modules['pyspark'] = None; from headrace.cli import main; main()"
    command = [sys.executable, "-c", program, "run", "--json", "-p", str(on_spark().root)]
    assert "headrace[spark]" in only_error(subprocess.run(command, capture_output=True, text=True))


@pytest.mark.parametrize(
    ("key", "url"), [("master", "spark://127.0.0.1:{}"), ("remote", "sc://127.0.0.1:{}/;token=sesame")]
)
def test_an_unreachable_cluster(on_spark, key, url):
    message = only_error(on_spark(**{key: url.format(free_port())}).cli("run", "--json"))
    assert message.startswith("HR-601 Spark cannot be reached") and "sesame" not in message


def test_a_local_path_on_a_remote_cluster(on_spark):
    """Only compiled, so the host is never asked for."""
    found = on_spark(master="spark://cluster.invalid:7077").load().compile().diagnostics
    assert [(d.code, d.file) for d in found] == [("HR-602", "sources/t.yaml"), ("HR-602", "sinks/copy.yaml")]
    assert on_spark(master="spark://cluster.invalid:7077", shared_paths=True).load().compile().ok


def test_sql_that_spark_would_run_differently_is_refused_by_name(on_spark):
    project = on_spark()
    project.joint("near", "SELECT jaro_similarity(name, 'b') AS s FROM t")
    assert project.load().compile().ok
    project.joint("near", "SELECT max(jaro_similarity(name, 'b')) AS s FROM t")
    assert "jaro_similarity" in refused(project.load().run, "HR-602")
