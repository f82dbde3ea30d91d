import datetime as dt
import re
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.errors import Code
from headrace.filters import Compare
from tests.connectors.filesystem.support import fails, put, read, scan, source

DAY = dt.date(2024, 1, 25)
TEXT = None


def column(root, cells, delimiter=";", **options):
    put(root, "t.csv", f"k{delimiter}v\n" + "".join(f"x{delimiter}{cell}\n" for cell in cells))
    return read(root, "t.csv", options=options).table["v"].combine_chunks()


def decimals(scale, *texts):
    return pa.array(map(Decimal, texts), pa.decimal128(38, scale))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "", '""', " 3 ", "0"], pa.array([1, -2, None, None, 3, 0])),
        (["9223372036854775807", "-9223372036854775808"], pa.array([2**63 - 1, -(2**63)])),
        (["12345678901234567890", "1"], decimals(0, "12345678901234567890", "1")),
        (["1234567890123456.78", "1"], decimals(2, "1234567890123456.78", "1")),
        (["9007199254740993", "0.5"], decimals(1, "9007199254740993", "0.5")),
        (["1.234567890123456789e3"], decimals(15, "1234.567890123456789")),
        (["0.30000000000000004", "1e300", "2.50000000000000000"], pa.array([0.1 + 0.2, 1e300, 2.5])),
        (["1.5", "inf", "-Infinity"], pa.array([1.5, float("inf"), float("-inf")])),
        (["1,5", "1.234", "1.234.567,25"], pa.array([1.5, 1234, 1234567.25])),
        (["1.5", "1,234"], pa.array([1.5, 1234])),
        (["1,234,567", "12"], pa.array([1234567, 12])),
        (["1 234,5", "1'000"], pa.array([1234.5, 1000])),
        (["(1.50)", "2.5-", "\u22123"], pa.array([-1.5, -2.5, -3])),
        (["0.125", "1.234"], pa.array([0.125, 1.234])),
        (["true", "FALSE", ""], pa.array([True, False, None])),
        (["yes", "No"], pa.array([True, False])),
        (["2024-01-25", "2024/1/25"], pa.array([DAY, DAY])),
        (["25/01/2024", "1/2/2024"], pa.array([DAY, dt.date(2024, 2, 1)])),
        (["01/25/2024", "1/2/2024"], pa.array([DAY, dt.date(2024, 1, 2)])),
        (["01/01/2024"], pa.array([dt.date(2024, 1, 1)])),
        (["25 Jan 2024", "25-JAN-2024", "25th January 2024"], pa.array([DAY] * 3)),
        (["January 25, 2024"], pa.array([DAY])),
        (["1970-01-01", "1970-01-01T00:00:01.5"], pa.array([0, 1_500_000], pa.timestamp("us"))),
        (
            ["1/25/2024 12:05 AM", "1/25/2024 1:05:09 pm"],
            pa.array([dt.datetime(2024, 1, 25, 0, 5), dt.datetime(2024, 1, 25, 13, 5, 9)]),
        ),
        (["1970-01-01 00:00:00.000000001"], pa.array([1], pa.timestamp("ns"))),
        (["1970-01-01T01:00:00+01:00", "1970-01-01 00:00:00 UTC"], pa.array([0, 0], pa.timestamp("us", "UTC"))),
        (["10:30", "9:00:00.25"], pa.array([dt.time(10, 30), dt.time(9, 0, 0, 250_000)])),
        (["", '""', "NULL", "NA"], pa.array([None, "", "NULL", "NA"])),
        ([""], pa.array([None], pa.string())),
        (["1", "00123"], TEXT),
        (["1.5", "01.5"], TEXT),
        (["1.5", "--1.5"], TEXT),
        (["+4912345678"], TEXT),
        (["1", "0x10"], TEXT),
        (["1", "NA"], TEXT),
        (["Nan"], TEXT),
        (["F", "F"], TEXT),
        (["1" * 39], TEXT),
        (["1e400"], TEXT),
        (["1.5", "1,5"], TEXT),
        (["192.168.100.200"], TEXT),
        (["555 123 456"], TEXT),
        (["2024-02-30"], TEXT),
        (["25/01/2024", "01/25/2024"], TEXT),
        (["25/01/24"], TEXT),
        (["25:00"], TEXT),
        (["2024-01-25 10:00:00", "2024-01-25 10:00:00Z"], TEXT),
        (["9999-01-01 00:00:00.000000001"], TEXT),
    ],
    ids=lambda value: "|".join(value) if isinstance(value, list) else "",
)
def test_types_hold_every_value(tmp_path, cells, expected):
    assert column(tmp_path, cells) == (pa.array(cells) if expected is TEXT else expected)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1.234"], {"decimal": "."}, pa.array([1.234])),
        (["1.234"], {"decimal": ","}, pa.array([1234])),
        (["1.234"], {"delimiter": ","}, pa.array([1.234])),
        (["01/02/2024"], {"date_format": "%d/%m/%Y"}, pa.array([dt.date(2024, 2, 1)])),
        (["01/02/24 10:00"], {"date_format": "%m/%d/%y"}, pa.array([dt.datetime(2024, 1, 2, 10)])),
        (["20240125"], {"date_format": "%Y%m%d"}, pa.array([DAY])),
        (["7"], {"date_format": "%Y%m%d"}, pa.array([7])),
        (["25.01.2024 10h05"], {"date_format": "%d.%m.%Y %Hh%M"}, pa.array([dt.datetime(2024, 1, 25, 10, 5)])),
        (["1", "NA", "-"], {"null_values": ["NA", "-"]}, pa.array([1, None, None])),
        (["1", "1.234"], {"infer_types": False}, pa.array(["1", "1.234"])),
        (["007", "+8", "9.0"], {"types": {"V": "INTEGER"}}, pa.array([7, 8, 9], pa.int32())),
        (["1,5"], {"types": {"v": "DECIMAL(4,2)"}}, pa.array([Decimal("1.5")], pa.decimal128(4, 2))),
        (["1", "0", "Y"], {"types": {"v": "BOOLEAN"}}, pa.array([True, False, True])),
        (["1970-01-01 00:00:00"], {"types": {"v": "TIMESTAMPTZ"}}, pa.array([0], pa.timestamp("us", "UTC"))),
        (["01/02/2024"], {"types": {"v": "VARCHAR"}}, pa.array(["01/02/2024"])),
    ],
)
def test_options_settle_types(tmp_path, cells, options, expected):
    assert column(tmp_path, cells, **options) == expected


@pytest.mark.parametrize(
    ("cells", "options", "code", "message"),
    [
        (["1", "1.234"], {}, Code.AMBIGUOUS, "line 3.*'1.234'.*`decimal`"),
        (["1,234"], {}, Code.AMBIGUOUS, "line 2.*'1,234'.*`decimal`"),
        (["01/01/2024", "01/02/2024"], {}, Code.AMBIGUOUS, "line 3.*'01/02/2024'.*`date_format`"),
        (["01.02.2024"], {"types": {"v": "DATE"}}, Code.AMBIGUOUS, "%d.%m.%Y"),
        (["1", "2.75"], {"types": {"v": "INT"}}, Code.BAD_VALUE, "line 3: '2.75'"),
        (["1", "300"], {"types": {"v": "TINYINT"}}, Code.BAD_VALUE, "line 3: '300'"),
        (["1.25"], {"types": {"v": "DECIMAL(4,1)"}}, Code.BAD_VALUE, "line 2: '1.25'"),
        (["123456.5"], {"types": {"v": "DECIMAL(4,1)"}}, Code.BAD_VALUE, "line 2"),
        (["1,5", "n/a"], {"types": {"v": "DOUBLE"}}, Code.BAD_VALUE, "line 3: 'n/a'"),
        (["2024-01-25 10:00"], {"types": {"v": "DATE"}}, Code.BAD_VALUE, "line 2"),
    ],
)
def test_a_doubtful_value_stops_only_a_read_of_its_column(tmp_path, cells, options, code, message):
    with fails(code, message):
        column(tmp_path, cells, **options)
    assert read(tmp_path, "t", columns=["k"], options=options).columns == {"k": ["x"] * len(cells)}


def test_a_type_for_a_column_that_is_not_there(tmp_path):
    with fails(Code.UNKNOWN_COLUMN, "Did you mean 'v'"):
        column(tmp_path, ["1"], types={"vv": "INT"})


def test_other_columns_and_other_files_settle_a_doubt(tmp_path):
    put(tmp_path, "t/1.csv", "n;x;day\n1.234;0,5;01/02/2024\n")
    put(tmp_path, "t/2.csv", "day\n25/01/2024\n")
    assert read(tmp_path, "t").columns == {"n": [1234, None], "x": [0.5, None], "day": [dt.date(2024, 2, 1), DAY]}


def test_types_widen_across_files(tmp_path):
    put(tmp_path, "t/1.csv", "a,b,c,d\n1,1.50,,9007199254740993\n")
    put(tmp_path, "t/2.csv", "d,c,b,a\n0.5,7,x,2.5\n")
    rows = {"a": [1, 2.5], "b": ["1.50", "x"], "c": [None, 7], "d": [Decimal(9007199254740993), Decimal("0.5")]}
    assert read(tmp_path, "t").columns == rows
    assert read(tmp_path, "t", Compare("a", ">", pa.scalar(1.0)), columns=["b"]).columns == {"b": ["x"]}


@pytest.mark.parametrize(
    ("late", "expected"), [("2.75", [10, 2.75]), ("00123", ["10", "00123"]), ("9" * 20, [10, 10**20 - 1])]
)
def test_a_late_value_widens_the_column(tmp_path, late, expected):
    assert column(tmp_path, ["10"] * 80_000 + [late])[-2:].to_pylist() == expected
    opened = source(tmp_path, "t")
    sampled = opened.schema(sample=True)
    assert sampled.field("v").type == pa.int64()
    assert scan(opened, schema=sampled, limit=1).columns == {"k": ["x"], "v": [10]}
    with fails(Code.BAD_VALUE, f"line 80002: '{late}'"):
        scan(opened, schema=sampled)


@pytest.mark.parametrize(("cells", "hint"), [(["1", "2", "n/a"], "'n/a'.*null_values"), (["01/02/24"], "date_format")])
def test_a_warning_says_why_a_column_is_text(tmp_path, cells, hint):
    column(tmp_path, cells)
    assert all(part in read(tmp_path, "t").warnings for part in hint.split(".*"))


@pytest.mark.parametrize(
    "amounts",
    [
        {"$19.99": 19.99, "-$1,200.50": -1200.5, "($3.00)": -3, "$-4": -4, "": None},
        {"£1,200": 1200, "£5": 5},
        {"5 €": 5, "1.200 €": 1200, "19,99\u00a0€": 19.99, "\u22121 000,5 €": -1000.5},
        {"12%": 12, "1.125 %": 1.125},
        {"CHF 1'200.50": 1200.5},
        {"1.5": 1.5, "2": 2, "€3.5": 3.5},
    ],
    ids=range(6),
)
def test_the_warning_about_amounts_has_the_sql_that_reads_them(project, amounts):
    project.write("out/t.csv", "k;Unit price\n" + "".join(f"x;{amount}\n" for amount in amounts))
    project.source("t", "out", "t.csv")
    [found] = project.load().preview("t").diagnostics
    [sql] = re.findall("select `(.*?)`", found.hint)
    project.write("sources/t.yaml", f"catalog: out\ntable: t.csv\ncolumns:\n  - price: {sql}\n")
    assert project.load().preview("t").table["price"].to_pylist() == list(amounts.values())


@pytest.mark.parametrize("kind", ["TINYINT", "BIGINT", "UBIGINT", "DECIMAL(12,2)", "DECIMAL(38,0)", "DECIMAL(38,10)"])
def test_a_declared_type_never_wraps_around(tmp_path, kind):
    for value in (2**128 + 1, 2**256 + 1, "9" * 39, f"{2**128 + 1}e0", "1e40", "1e-50", f"0.{'0' * 45}1", "nan"):
        put(tmp_path, "t.csv", f"v\n1\n{value}\n")
        with fails(Code.BAD_VALUE, "line 3"):
            read(tmp_path, "t.csv", options={"types": {"v": kind}})
    put(tmp_path, "t.csv", f"v\n{'0' * 50}7.{'0' * 50}\n1e2\n")
    assert read(tmp_path, "t.csv", options={"types": {"v": kind}}).columns == {"v": [7, 100]}


def test_a_number_that_overflows_only_once_it_is_scaled(tmp_path):
    put(tmp_path, "t.csv", f"v\n{2**128 // 10**10 + 1}\n")
    with fails(Code.BAD_VALUE, "line 2"):
        read(tmp_path, "t.csv", options={"types": {"v": "DECIMAL(38,10)"}})
