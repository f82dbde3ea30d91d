"""A short run imports only what it uses, and a project's own Python can still import anything."""

import gzip
import subprocess
import sys

import pytest

from tests.support.projects import ProjectFiles

# -X importtime would also list what was looked for and not found.
LISTING = """
import sys
from headrace.__main__ import start
try:
    start()
finally:
    print(*sys.modules, file=sys.stderr)
"""
NEVER = """
    numpy pandas polars sqlglot pyarrow.dataset pyarrow.acero pyarrow._azurefs boto3 httpx
    headrace.spark headrace.report.page
    headrace.spec.dataflows headrace.run.commands.diff headrace.run.commands.discover headrace.run.commands.explain
    headrace.run.strategies.mirror headrace.run.strategies.replay headrace.run.mirrors.method
    headrace.run.rejects headrace.connectors.filesystem.json headrace.connectors.filesystem.excel
""".split()  # noqa: SIM905


def imported(folder, *arguments: str) -> set[str]:
    done = subprocess.run([sys.executable, "-c", LISTING, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    modules = set(done.stderr.split())
    assert "pyarrow" in modules
    return modules


@pytest.fixture
def one_row(tmp_path) -> ProjectFiles:
    project = ProjectFiles(tmp_path, files={"type": "filesystem", "path": "in"})
    project.write("in/one.csv", "id,name,day\n1,a,2024-01-01\n")
    project.source("one", "files", "one.csv")
    project.sink("result", "one", write_strategy="replace")
    return project


@pytest.mark.parametrize(("command", "unused"), [("run --json", "rich"), ("copy in/one.csv o.parquet", "ruamel.yaml")])
def test_one_row_from_csv_to_parquet(one_row, command, unused):
    assert not imported(one_row.root, *command.split()) & {*NEVER, unused, "psycopg", "headrace.run.watermarks"}


def test_a_filter_on_postgres_and_a_run_with_nothing_new(tmp_path, pg):
    pg.execute("CREATE TABLE t AS SELECT 1 AS id, DATE '2024-01-01' AS day")
    project = ProjectFiles(tmp_path, origin={"type": "postgres", **pg.options})
    project.source("new", "origin", "t", watermark_columns=["day"])
    project.sink("appended", "new", write_strategy="append")
    project.source("month", "origin", "t", sql="SELECT id FROM __self WHERE day >= DATE '2024-01-01'")
    project.sink("replaced", "month", write_strategy="replace")
    project.load().run()
    unused = {"rich", "headrace.connectors.postgres.sink", "headrace.connectors.postgres.log"}
    assert not imported(tmp_path, "run", "--json") & {*NEVER, *unused}


@pytest.mark.parametrize("kind", ["joint", "source"])
def test_python_of_a_project_has_its_libraries_and_its_open_files_are_flushed(one_row, kind):
    code = """
        import gzip, pathlib

        LOG = gzip.open(pathlib.Path(__file__).with_name("log.gz"), "wt")

        def transform(*_, **__):
            import duckdb, numpy, polars, pyarrow

            LOG.write("called")
            frame = pyarrow.table({"n": numpy.arange(3)}).to_pandas()
            return polars.from_pandas(duckdb.sql("SELECT max(n) AS n FROM frame").df())
    """
    one_row.write("code_of_mine.py", code)
    if kind == "joint":
        one_row.write("joints/made.yaml", "{type: python, function: 'code_of_mine:transform', upstream: one}")
    else:
        one_row.catalog(functions={"type": "function"})
        one_row.write("sources/made.yaml", "{catalog: functions, function: 'code_of_mine:transform'}")
    one_row.sink("result", "made", write_strategy="replace")
    done = one_row.cli("run")
    assert done.returncode == 0, done.stderr
    assert one_row.output("result").to_pylist() == [{"n": 2}]
    assert gzip.decompress((one_row.root / "log.gz").read_bytes()).startswith(b"called")
