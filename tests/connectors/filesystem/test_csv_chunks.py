"""A file is examined chunk by chunk, by quick checks that tell just what the thorough ones do."""

from datetime import date, datetime
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from headrace.connectors.filesystem.csv import blocks
from headrace.connectors.filesystem.csv.dialect import CsvDialect
from headrace.connectors.inference import values
from tests.connectors.filesystem.support import read

ROWS = 1_000


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_BYTES", 2_000)
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 2_000)


def write(folder, usual: str, late: str, end: str = "\n"):
    lines = ["note,v", *[f'"a,b",{usual}'] * ROWS, late, *[f"c,{usual}"] * 500]
    (folder / "t.csv").write_bytes("".join(line + end for line in lines).encode())


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("usual", ["-12", '"1.25"', "2024-02-29", "2024-01-31 10:00:00.5", "true", "words"])
def test_rows_are_counted(tmp_path, usual, end):
    write(tmp_path, usual, "c,", end)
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


PLAIN = [
    ["0", "7", "-12", "-0", "123456789012345", "922337203685477580"],
    ["1.25", "-0.5", "10.", ".5", "3", "1.234", "1234.567", "0.1234567890123456789", "-123456789012.3456"],
    ["2024-02-29", "0001-01-01", "1677-12-31", "1678-01-01", "2261-12-31", "2262-01-01", "9999-12-31"],
    ["2024-01-31 10:00", "2024-01-31T10:00:59", "1700-01-01 00:00:00.123456", "2024-01-31"],
    ["2024-01-31 10:00Z", "2024-01-31T10:00:59+01", "2199-12-31 23:59:59.5-01:30", "2024-01-31 10:00:00+0100"],
]


def damaged(random: Random, text: str) -> str:
    at = random.randrange(len(text) + 1)
    return text[:at] + random.choice(["", *"0019-./,+ :xeZ"]) + text[at + random.choice([0, 0, 1, 1, 3, 99]) :]


def test_plain_values_show_what_their_patterns_do(monkeypatch):
    random, quick = Random(1), 0
    for _ in range(1_500):
        cells = random.choices([None, *random.choice(PLAIN)], k=random.randint(2, 4))
        if cells[-1] and random.random() < 0.7:
            cells[-1] = damaged(random, cells[-1])
        texts = pa.array(["x", *cells])[1:]
        known = list(values.spellings(random.choice([None, None, ".", ","])).values())
        if any(cells) and (shown := values._observe_plain(texts, known)):
            with monkeypatch.context() as patch:
                patch.setattr(values, "_observe_plain", lambda *_: None)
                assert shown == values.observe(texts, known, 0), cells
            quick += 1
    assert quick > 300


@pytest.mark.parametrize("dialect", [CsvDialect(","), CsvDialect(" "), CsvDialect(",", spaced=True)])
def test_a_chunk_ends_where_its_last_well_formed_row_does(dialect):
    random = Random(1)
    parts = [*'a,,,\n\n\r "', '"a"', '""', '",\n"', '"a""b"', "\r\n", ', "']
    for _ in range(1_000):
        data = "".join(random.choices(parts, k=random.randint(1, 9))).encode()
        assert dialect.complete(data) == max((row.end for row in dialect.rows(data.removesuffix(b"\r"))), default=0), (
            data
        )
