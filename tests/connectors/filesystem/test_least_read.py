import datetime as dt
import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from headrace.errors import Code
from headrace.testing.oracle import answer, multiset
from tests.connectors.filesystem.support import fails, put, read

DAYS = pa.table({"day": [dt.date(2018, 1, 1) + dt.timedelta(days) for days in range(2557)], "n": range(2557)})
MONTHS = DAYS.append_column("month", pc.floor_temporal(DAYS["day"], unit="month"))


@pytest.mark.parametrize("layout", ["partitioned", "sorted"])
def test_one_month_of_seven_years_opens_few_files(project, layout):
    folder = project.root / "out" / "days"
    if layout == "partitioned":
        pq.write_to_dataset(MONTHS, folder, ["month"], write_statistics=False)
        condition = "month = DATE '2021-03-01'"
    else:
        for start in range(0, len(DAYS), 30):
            pq.write_table(DAYS[start : start + 30], put(folder, f"{start}.parquet", ""))
        condition = "day >= '2021-03-01' AND day < '2021-04-01'"
    project.source("days", "out")
    project.sink("march", sql=f"SELECT day, n FROM days WHERE {condition}")
    [scan] = project.load().run().scans
    assert multiset(project.output("march")) == multiset(answer(f"SELECT day, n FROM t WHERE {condition}", t=MONTHS))
    assert scan.files_read + scan.files_skipped >= 84
    assert scan.files_read < 0.05 * 84


def test_a_local_parquet_run_imports_no_other_formats_library(tmp_path):
    program = """
import pathlib, sys
from headrace.connectors.filesystem import FilesystemConnector
from headrace.contract import TableRef, Write
import pyarrow as pa
connector = FilesystemConnector({"path": "."}, pathlib.Path())
with connector.sink(TableRef("t"), Write()) as sink:
    sink.commit([sink.stage(pa.table({"id": [1]}).to_reader())], None)
connector.source(TableRef("t")).schema()
assert not {"fastavro", "fastexcel", "boto3", "botocore"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("t.avro", "fastavro", "avro"), ("t.xlsx", "fastexcel", "excel")]
)
def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch, name, module, extra):
    put(tmp_path, name, "x")
    monkeypatch.setitem(sys.modules, module, None)
    with fails(Code.MISSING_EXTRA, rf"headrace\[{extra}\]"):
        read(tmp_path, name)
