"""The options, pipes and frames of `copy`."""

import io
import json
import os
import pickle
import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import headrace
from headrace.connectors.records.frames import FrameSource, kept_rows
from headrace.connectors.rest_api.options import Endpoint
from headrace.contract import ScanRequest
from headrace.spec.end_options import OF_AN_ENDPOINT, read_options
from tests.support.api import ApiServer
from tests.support.commands import in_process

ROWS = 'id,note\n1,"a,""b""\nc"\n2,""\n3,\n4,Köln\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text(ROWS, encoding="utf-8")


@pytest.fixture
def piped(monkeypatch):
    def run(text, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return in_process("copy", "-", *arguments)

    return run


def query(sql):
    with duckdb.connect("out.duckdb", read_only=True) as connection:
        return connection.sql(sql).fetchall()


def test_values_stay_as_typed_unless_they_are_lists_or_mappings():
    texts = {"delimiter": "|", "separator": "[", "password": "[007]", "skip": "007", "quote": "", "a": "b=c: #d"}
    assert read_options([f"{key}={text}" for key, text in texts.items()], "") == texts
    assert read_options(["null_values=[NA, '']", "sheet=2"], "") == {"null_values": ["NA", ""], "sheet": 2}
    assert read_options(['sheet="2"'], "") == {"sheet": "2"}


def test_options_of_both_ends(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("title\nid;p.x\n1;2\n")
    (tmp_path / "in/b.csv").write_text("title\nid;n\n3;4\n")
    options = ["--option=delimiter=;", "--option=skip=1", "--option=types.p.x=DECIMAL(4,1)", "--to-option=schema=raw"]
    assert in_process("mirror", "in", "out.duckdb", *options)[0] == 0
    assert query("FROM raw.a, raw.b") == [(1, Decimal("2.0"), 3, 4)]
    flags = ["--table=a", "--option=schema=raw", "--option=types.id=DOUBLE", "--to-option=delimiter=|"]
    assert in_process("copy", "out.duckdb", "-", *flags)[:2] == (0, "id|p.x\n1.0|2.0\n")
    assert "'sheet' has no effect" in in_process("copy", "rows.csv", "-", "--option=sheet=1")[2]


def test_an_api_takes_the_options_of_its_endpoint():
    assert Endpoint.__struct_fields__ == OF_AN_ENDPOINT
    with (server := ApiServer()):
        server.routes["/t"] = lambda request: [{"id": 1}]
        url = f"{server.url}/t"
        project = headrace.copy(url, "-", options={"schema.id": "VARCHAR", "params.a": "b", "max_retries": "0"})
        assert "a=b" in project.explain().scans[0].request
        assert [found.name for found in headrace.discover(url).tables[0].schema] == ["id"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("rows.csv a.csv --option skip=1 --option skip=2", "--option sets 'skip' twice"),
        ("rows.csv a.csv --option types={} --option types.a=INT", "--option sets 'types' twice"),
        ("rows.csv a.csv --to-option hunter22", "--to-option takes KEY=VALUE"),
        ("rows.csv a.csv --option path=x", "which the path or URL gives already"),
        ("rows.csv a.db --to-option password=hunter22 --to-table hunter22", "'password' is not a key"),
        ("- a.csv --option delimter=;", "Did you mean 'delimiter'?"),
        ("- out.duckdb", "Add --to-table NAME"),
        ("- a.csv --table a --table b", "FROM is one table"),
        ("rows.csv - --mode mirror", "with mode mirror"),
        ("rows.csv - --watermark id", "with --watermark"),
        ("rows.csv - --key id", "with --key"),
        ("a.db - --table *", "no folder of tables"),
    ],
)
def test_mistakes(arguments, words, tmp_path):
    status, output, errors = in_process("copy", *arguments.split())
    assert (status, output) == (2, "")
    assert words in errors
    assert "hunter22" not in errors
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


def test_rows_pass_through_and_the_report_goes_aside(piped):
    status, output, errors = piped(ROWS, "-", "--json")
    assert (status, output, json.loads(errors)["sinks"][0]["rows_written"]) == (0, ROWS, 4)
    assert piped("id,note\n", "-")[:2] == (0, "id,note\n")
    assert piped('{"a": 1}\n', "-", "--option=format=jsonl")[:2] == (0, "a\n1\n")
    assert piped(ROWS, "-", "--column", "CAST(note AS INT) AS n")[:2] == (1, "")


def test_standard_input_is_loaded_as_a_file_is(piped):
    for text in ("id\n1\n", "id\n1\n2\n"):
        assert piped(text, "out.duckdb", "--to-table=new", "--watermark=id")[0] == 0
    for text in ("id\n1\n", "id\n2\n", ""):
        status, _, errors = piped(text, "out.duckdb", "--to-table=same", "--mode=mirror")
    assert status == 1
    assert "Standard input is empty" in errors
    assert (query("FROM new ORDER BY id"), query("FROM same")) == ([(1,), (2,)], [(2,)])


def test_a_closed_pipe_is_no_error_and_no_file_is_left(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    reader, writer = os.pipe()
    os.close(reader)
    command, variables = [sys.executable, "-m", "headrace", "copy", "-", "-"], os.environ | {"TMPDIR": str(temporary)}
    done = subprocess.run(command, input=ROWS.encode(), stdout=writer, stderr=subprocess.PIPE, env=variables)
    os.close(writer)
    assert (done.returncode, list(temporary.iterdir())) == (0, [])
    assert b"rror" not in done.stderr


@pytest.mark.parametrize(
    "frame",
    [
        lambda rows: rows,
        lambda rows: rows.to_reader(),
        lambda rows: pl.from_arrow(rows),
        lambda rows: rows.to_pandas().set_index("id"),
        lambda rows: rows.to_pandas().set_index("id", drop=False),
        lambda rows: rows.to_pandas().iloc[[1, 0]],
    ],
    ids=["table", "reader", "polars", "named index", "index and column", "plain index"],
)
def test_a_frame_can_be_copied_again(frame):
    project = headrace.copy(
        frame(pa.table({"kind": pa.array(["a", None]).dictionary_encode(), "id": [1, 2]})),
        "out.duckdb",
        to_table="t",
        mode="mirror",
    )
    assert project.explain().ok
    assert [project.run().sinks[0].rows_written for _ in range(2)] == [2, 0]
    assert query("FROM t ORDER BY id") == [("a", 1), (None, 2)]


def test_a_frame_reaches_a_spark_task_in_its_splits():
    source = FrameSource(kept_rows(rows := pa.table({"id": [1, 2]})))
    source.schema()
    (split,) = source.open().splits(source.plan(ScanRequest(("id",))))
    source, split = pickle.loads(pickle.dumps((source, split)))
    assert pa.Table.from_batches(source.open_split(split).read(split)) == rows


def test_frames_by_watermark_and_with_an_index_of_dates():
    for days in (1, 2, 2):
        frame = pd.DataFrame({0: range(days)}, index=pd.date_range("2025-01-01", periods=days))
        headrace.copy(frame, "out.duckdb", table="t", watermarks="index").run()
    assert query('SELECT "index", "0" FROM t ORDER BY 1') == [(datetime(2025, 1, 1), 0), (datetime(2025, 1, 2), 1)]
    months = pd.DataFrame({"n": [1]}, index=pd.period_range("2025-01", periods=1, freq="M"))
    headrace.copy(months, "out.duckdb", to_table="months").run()
    assert query("FROM months") == [("2025-01", 1)]
    headrace.copy(pa.table({"id": [1]})[:0], "out.duckdb", to_table="none").run()
    assert query("SELECT id FROM none") == []


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (pd.DataFrame({"mixed": [1, "a"]}), "column mixed"),
        (pa.table([[1], [2]], names=["a", "a"]), "two columns of one name"),
        (pa.table({"a": [1], "A": [2]}), "HR-205"),
        (pa.chunked_array([[1]]), "cannot be read as a table"),
        (pl.DataFrame({"a": [object()]}), "holds Python objects"),
        (pd.DataFrame(), "no columns"),
        ([{"a": 1}], "pandas DataFrame"),
    ],
)
def test_what_is_no_table(frame, words):
    with pytest.raises(headrace.HeadraceError, match=words):
        headrace.copy(frame, "a.parquet").run()
