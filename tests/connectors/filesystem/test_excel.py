import datetime as dt
import zipfile
from decimal import Decimal

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from headrace.errors import Code
from tests.connectors.filesystem.support import fails, put, read
from tests.support.files import save_workbook

HEADER, FIRST, SECOND = ["id", "name", "price"], [1, ' a, "b"\nc', 1.234], [2, "NULL", None]
CLEAN = {"id": [1, 2], "name": [' a, "b"\nc', "NULL"], "price": [1.234, None]}


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, FIRST, SECOND],
        [["Prices"], ["as of today"], [], HEADER, FIRST, SECOND],
        [[], [], [None, *HEADER], [None, *FIRST], [], [None, *SECOND], []],
        [["Prices"], [], [None, *HEADER], [None, *FIRST], [None, *SECOND]],
        [HEADER, ["1", FIRST[1], " 1.234"], SECOND],
    ],
)
def test_every_layout_gives_the_same_rows(tmp_path, rows):
    save_workbook(tmp_path / "t/book.xlsx", Sheet=rows)
    put(tmp_path, "t/~$book.xlsx", "Excel's lock")
    assert read(tmp_path, "t").columns == CLEAN


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1e-12, 0.123456789012345, 1e22], None),
        ([1] * 2_000 + [2.75], [1.0] * 2_000 + [2.75]),
        ([7, "00123"], ["7", "00123"]),
        (["12345678901234567891", 1], [Decimal(12345678901234567891), Decimal(1)]),
        (["1234567890123456.78"], [Decimal("1234567890123456.78")]),
        ([1.234, "1.234,5", "1.234", -1.5e-7], [1.234, 1234.5, 1234.0, -1.5e-7]),
        ([True, None, False], None),
        ([dt.date(2024, 2, 29), "2024-03-01"], [dt.date(2024, 2, 29), dt.date(2024, 3, 1)]),
        ([dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, 10, 0, 0, 123000)], None),
        ([dt.time(0), dt.time(10, 30)], None),
        ([dt.timedelta(hours=30), dt.timedelta(minutes=5)], ["30:00:00", "00:05:00"]),
        ([1, "#DIV/0!", "#N/A"], ["1", "#DIV/0!", "#N/A"]),
    ],
    ids=range(12),
)
def test_types_keep_every_value(tmp_path, cells, expected):
    save_workbook(tmp_path / "t.xlsx", Sheet=[[], [None, "id", "v"], *([None, 1, cell] for cell in cells)])
    found, expected = read(tmp_path, "t").columns["v"], expected or cells
    assert (found, list(map(type, found))) == (expected, list(map(type, expected)))


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH])
def test_durations_are_no_timestamps(tmp_path, epoch):
    book, hour = openpyxl.Workbook(), dt.timedelta(hours=1)
    book.epoch = epoch
    book.active.append(["both", "negative", "long", "days", "time", "born"])
    book.active.append([30 * hour, -2 * hour, 2000.5 * hour, 24 * hour, dt.time(9, 30), dt.date(1905, 5, 1)])
    book.active.append([-2 * hour, -26.5 * hour, hour, 48 * hour, dt.time(0, 0, 1, 500_000), dt.date(1990, 1, 1)])
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path, "t").columns == {
        "both": ["30:00:00", "-02:00:00"],
        "negative": ["-02:00:00", "-26:30:00"],
        "long": ["2000:30:00", "01:00:00"],
        "days": ["24:00:00", "48:00:00"],
        "time": [dt.time(9, 30), dt.time(0, 0, 1, 500_000)],
        "born": [dt.date(1905, 5, 1), dt.date(1990, 1, 1)],
    }


def test_times_in_an_ods_file(tmp_path):
    name = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    time = '<table:table-cell office:value-type="time" office:time-value="{}"/>'.format
    rows = [name("at") + name("took"), time("PT09H30M00S") + time("PT30H00M00S"), time("PT0.5S") + time("-PT02H00M00S")]
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Sheet">{table}</table:table>')
    expected = {"at": [dt.time(9, 30), dt.time(0, 0, 0, 500_000)], "took": ["30:00:00", "-02:00:00"]}
    assert read(tmp_path, "t").columns == expected


def test_options_are_those_of_csv(tmp_path):
    save_workbook(
        tmp_path / "t.xlsx", Sheet=[[], ["x", "y"], ["day", "n"], ["01/02/2024", "#N/A"], ["02/02/2024", 1.125]]
    )
    with fails(Code.AMBIGUOUS, "t.xlsx, line 4"):
        read(tmp_path, "t", options={"skip": 2})
    options = {"skip": 2, "date_format": "%d/%m/%Y", "null_values": "#N/A", "decimal": ",", "delimiter": ";"}
    expected = {"day": [dt.date(2024, 2, 1), dt.date(2024, 2, 2)], "n": [None, 1.125]}
    assert read(tmp_path, "t", options=options).columns == expected


def test_a_row_of_totals_is_kept_with_a_warning(tmp_path):
    save_workbook(tmp_path / "t.xlsx", Sheet=[["name", "n"], ["a", 1], ["Total", 1]])
    found = read(tmp_path, "t")
    assert found.columns == {"name": ["a", "Total"], "n": [1, 1]}
    assert "the last row starts with 'Total'" in found.warnings


def test_sheets(tmp_path):
    save_workbook(tmp_path / "t.xlsx", Empty=[], Lists=[["a"], [0]], Data=[["a"], [1]], **{"2024": [["a"], [2]]})
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    book["Lists"].sheet_state = "hidden"
    book.save(tmp_path / "t.xlsx")
    found = read(tmp_path, "t")
    assert found.columns == {"a": [1]}
    assert "read the sheet 'Data', and not 'Empty', 'Lists', '2024'" in found.warnings
    assert read(tmp_path, "t", options={"sheet": 2024}).columns == {"a": [2]}
    with fails(Code.NO_TABLE, "Did you mean 'Data'"):
        read(tmp_path, "t", options={"sheet": "Dat"})


def test_a_preview_that_stops_early_shows_the_readers_warnings(project):
    save_workbook(project.root / "out/t.xlsx", Cover=[["Report"], ["2024"]], Data=[HEADER, FIRST])
    project.source("t", "out")
    [found] = project.load().preview("t", 1).diagnostics
    assert "and not 'Data'" in found.message


def test_workbooks_with_no_rows(tmp_path):
    for name, rows in {"a": [], "b": [HEADER], "c": [HEADER, FIRST, SECOND]}.items():
        save_workbook(tmp_path / f"t/{name}.xlsx", Sheet=rows)
    assert read(tmp_path, "t").columns == CLEAN


def test_a_cut_workbook_names_itself(tmp_path):
    save_workbook(tmp_path / "t.xlsx", Sheet=[HEADER, FIRST])
    put(tmp_path, "t.xlsx", (tmp_path / "t.xlsx").read_bytes()[:-200])
    with fails(Code.BAD_FILE, "t.xlsx is cut short"):
        read(tmp_path, "t")
