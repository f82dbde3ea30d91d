"""A large file is skimmed while its rows look like the earlier ones, and one that does not still decides the type."""

from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.connectors.filesystem.csv import blocks, examination
from headrace.connectors.filesystem.csv.cells import Cells
from tests.connectors.filesystem.support import read, source

ROWS = 6_000


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(examination, "_WORTH_SKIMMING", 0)
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_BYTES", 2_000)
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 2_000)


def write(folder, usual: str, late: str, end: str = "\n"):
    lines = ["note,v", *[f'"a,b",{usual}'] * ROWS, late, *[f"c,{usual}"] * 500]
    (folder / "t.csv").write_bytes("".join(line + end for line in lines).encode())


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("usual", ["-12", '"1.25"', "2024-02-29", "2024-01-31 10:00:00.5", "true", "words"])
def test_familiar_rows_are_counted_and_not_parsed(tmp_path, monkeypatch, usual, end):
    write(tmp_path, usual, "c,", end)
    parsed, parse = [], Cells.parse
    monkeypatch.setattr(Cells, "parse", lambda *given: parsed.append(len(given[1].data)) or parse(*given))
    source(tmp_path, "t.csv").schema()
    assert sum(parsed) < (tmp_path / "t.csv").stat().st_size / 2
    found = read(tmp_path, "t.csv")
    assert found.table.num_rows == found.meter.rows_total == ROWS + 501
    assert found.table["v"].null_count == 1


@pytest.mark.parametrize(
    ("usual", "late", "value"),
    [
        ("12", "2.75", 2.75),
        ("12", "07", "07"),
        ("12", "+7", "+7"),
        ("12", " 7", 7),
        ("12", '""', None),
        ("12", "12345678901234567890", Decimal(12345678901234567890)),
        ("1.25", "0.12345678901234567891", Decimal("0.12345678901234567891")),
        ("1.25", "1.2.5", "1.2.5"),
        ("2024-02-28", "2023-02-29", "2023-02-29"),
        ("2024-02-28", "1900-02-29", "1900-02-29"),
        ("2024-02-28", "2024-04-31", "2024-04-31"),
        ("2024-02-28", "2000-02-29", date(2000, 2, 29)),
        ("2024-02-28", "2024-02-28 10:00:00", datetime(2024, 2, 28, 10)),
        ("2024-02-28 10:00:00", "2024-02-28 10:00:00Z", "2024-02-28 10:00:00Z"),
        ("true", "maybe", "maybe"),
        ("words", '"two\nlines"', "two\nlines"),
    ],
)
def test_a_late_value_is_seen(tmp_path, usual, late, value):
    write(tmp_path, usual, f"c,{late}")
    found = read(tmp_path, "t.csv")
    assert found.table.num_rows == found.meter.rows_total == ROWS + 501
    assert (late_value := found.table["v"][ROWS].as_py()) == value and type(late_value) is type(value)


def test_a_late_empty_row_and_a_row_of_totals_are_seen(tmp_path):
    write(tmp_path, "12", ",")
    with (tmp_path / "t.csv").open("a") as file:
        file.write("Total,99\n")
    found = read(tmp_path, "t.csv")
    assert found.table.num_rows == ROWS + 501 and found.table["v"].type == pa.int64()
    assert "left out 1 row" in found.warnings and "starts with 'Total'" in found.warnings
