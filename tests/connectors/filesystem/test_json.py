import datetime as dt
import gzip
import json
import math
import tracemalloc
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import Mode, ScanRequest
from headrace.errors import Code
from tests.connectors.filesystem.support import fails, load, mark, put, read, scan, sink, source

ROWS = [{"id": n, "text": f'é "{{}}" }},{{ \\ {n}\\', "items": [{"k": n}, {"k": None}]} for n in range(6000)]


def lines(rows, **style):
    return "".join(json.dumps(row, **style) + "\n" for row in rows)


def column(tmp_path, *cells, **options):
    put(tmp_path, "t.jsonl", "".join(f'{{"v": {cell}}}\n' for cell in cells))
    return read(tmp_path, "t.jsonl", options=options).table["v"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", lines(ROWS)),
        ("t.ndjson", lines(ROWS, ensure_ascii=False).replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("t.json", lines(ROWS, indent=1)),
        ("t.json", json.dumps(ROWS)),
        ("t.jsonl", json.dumps(ROWS, indent=2, ensure_ascii=False).encode("utf-16")),
        ("t.json.gz", gzip.compress(json.dumps(ROWS).encode())),
        ("t.jsonl.zst", pa.compress(lines(ROWS).encode(), "zstd", asbytes=True)),
    ],
    ids=range(7),
)
def test_every_layout_gives_the_same_rows(tmp_path, name, content):
    put(tmp_path, name, content)
    assert read(tmp_path, "t").table.to_pylist() == ROWS


def test_one_object_is_one_row(tmp_path):
    put(tmp_path, "t.json", json.dumps({"count": 2, "data": ROWS}, indent=1))
    assert read(tmp_path, "t").table.to_pylist() == [{"count": 2, "data": ROWS}]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "null", "-9223372036854775808"], [1, None, -(2**63)]),
        (["1", "12345678901234567891"], [Decimal(1), Decimal(12345678901234567891)]),
        (["1234567890123456.78", "1e2"], [Decimal("1234567890123456.78"), Decimal(100)]),
        (["9007199254740993", "0.5"], [Decimal(9007199254740993), Decimal("0.5")]),
        (["1", "1.234", "1E-3"], [1.0, 1.234, 0.001]),
        (["1e400", "1.50"], ["1e400", "1.50"]),
        (["1", "-Infinity", '"Infinity"'], [1.0, -math.inf, math.inf]),
        (['"00123"', '"7"', '""', "null", '"null"', '"NaN"'], ["00123", "7", "", None, "null", "NaN"]),
        (["1.50", '"n/a"', "true", '{"a": NaN}', "[1]"], ["1.50", "n/a", "true", '{"a": NaN}', "[1]"]),
        (["Infinity", "null"], [math.inf, None]),
        (["true", "null", "false"], [True, None, False]),
        (['"2024-02-29"'], [dt.date(2024, 2, 29)]),
        (['"2024-02-30"', '"2024-02-01"'], ["2024-02-30", "2024-02-01"]),
        (['"2024-01-01T01:00:00+01:00"'], [dt.datetime(2024, 1, 1, tzinfo=dt.UTC)]),
        (['"01/02/2024"', '"25/02/2024"'], [dt.date(2024, 2, 1), dt.date(2024, 2, 25)]),
        (['["1/25/2024"]', '["1/2/2024"]'], [[dt.date(2024, 1, 25)], [dt.date(2024, 1, 2)]]),
        (['"2024-01-01"', '""'], ["2024-01-01", ""]),
        (['{"a": 1}', "null", '{"b": [0.5]}'], [{"a": 1, "b": None}, None, {"a": None, "b": [0.5]}]),
        (["[[12345678901234567891], null]", "[]", "null"], [[[Decimal(12345678901234567891)], None], [], None]),
        (['{"a": 1, "A": 2}', "{}"], ['{"a": 1, "A": 2}', "{}"]),
        ([f'{{"k{n}": 1}}' for n in range(201)], [f'{{"k{n}": 1}}' for n in range(201)]),
    ],
    ids=range(21),
)
def test_types_keep_every_value(tmp_path, cells, expected):
    found = column(tmp_path, *cells).to_pylist()
    assert (found, list(map(type, found))) == (expected, list(map(type, expected)))


def test_what_first_appears_late(tmp_path):
    late = {"n": 2.75, "code": "00123", "inner": {"b": 1}, "new": "x"}
    put(tmp_path, "t.jsonl", lines([{"n": 1, "code": 1, "inner": {"a": 1}}]) * 49_999 + lines([late]))
    found = read(tmp_path, "t")
    assert found.table[49_998:].to_pylist() == [
        {"n": 1.0, "code": "1", "inner": {"a": 1, "b": None}, "new": None},
        late | {"inner": {"a": None, "b": 1}},
    ]
    assert "column 'code' is text" in found.warnings
    sampled = source(tmp_path, "t")
    with fails(Code.BAD_VALUE, "not as the first rows"):
        scan(sampled, schema=sampled.schema(sample=True))


def test_the_order_of_day_and_month_is_never_guessed(tmp_path):
    put(tmp_path, "t/a.jsonl", '{"day": "01/02/2024"}')
    found = read(tmp_path, "t")
    assert found.columns == {"day": ["01/02/2024"]}
    assert "date_format" in found.warnings
    put(tmp_path, "t/b.jsonl", '{"day": "01/25/2024"}')
    assert read(tmp_path, "t").columns == {"day": [dt.date(2024, 1, 2), dt.date(2024, 1, 25)]}


def test_files_share_their_types(tmp_path):
    contents = {"a": '{"id": 9007199254740993}', "b": '[{"x": 1, "ID": 0.5}]', "c": "[]", "d": "\n", "e": ""}
    for name, content in contents.items():
        put(tmp_path, f"t/{name}.json", content)
    assert read(tmp_path, "t").columns == {"id": [Decimal(9007199254740993), Decimal("0.5")], "x": [None, 1]}
    assert read(tmp_path, "t/c.json", options={"types": {"id": "BIGINT"}}).columns == {"id": []}
    with fails(Code.NO_TABLE, "no column"):
        read(tmp_path, "t/c.json")


def test_options(tmp_path):
    amounts = column(tmp_path, '"1.234,5"', "1.234", types={"v": "DOUBLE"}, decimal=",")
    assert amounts.to_pylist() == [1234.5, 1.234]
    assert column(tmp_path, "1", '"n/a"', null_values="n/a").to_pylist() == [1, None]
    assert column(tmp_path, '"01/02/2024"', date_format="%d/%m/%Y").to_pylist() == [dt.date(2024, 2, 1)]
    assert column(tmp_path, "1.50", "[1]", infer_types=False).to_pylist() == ["1.50", "[1]"]
    for cell in ("2.75", '"x"', "[1]", "true", "340282366920938463463374607431768211457"):
        with fails(Code.BAD_VALUE, "t.jsonl, line 2: .* in column 'v' is not BIGINT"):
            column(tmp_path, "1", cell, "3", types={"v": "BIGINT"})


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (lines(ROWS)[:-9], ", line 6000: "),
        (lines(ROWS) + '{"id": oops}\n' + lines(ROWS[:2]), ", line 6001: this is not JSON"),
        (lines(ROWS) + "7\n", ", line 6001: a row is not an object"),
        (json.dumps(ROWS)[:-1], ", line 1: the file is cut short"),
        ('[{"a": 1}\n{"a": 2}]', ", line 2: this is not JSON"),
        ('[{"a": 1}]\n[{"a": 2}]', ", line 2: this is not JSON"),
        ("[1, 2]", ", line 1: a row is not an object"),
        ('{"a":' + "[" * 100_000, ", line 1: values are nested too deeply"),
    ],
    ids=range(8),
)
def test_a_bad_file_names_itself(tmp_path, content, problem):
    put(tmp_path, "t.json", content)
    with fails(Code.BAD_FILE, f"t.json{problem}"):
        read(tmp_path, "t")


def test_cut_compressed_files(tmp_path):
    for name, codec in (("t.jsonl.gz", "gzip"), ("t.jsonl.zst", "zstd")):
        put(tmp_path, name, pa.compress(lines(ROWS).encode(), codec, asbytes=True)[:-5])
        with fails(Code.BAD_FILE, f"{name} is cut short"):
            read(tmp_path, name)


@pytest.mark.parametrize(("opening", "gap", "closing"), [("", "\n", ""), ("[", ",", "]")])
def test_memory_does_not_grow_with_the_file(tmp_path, opening, gap, closing):
    row = json.dumps({"id": 1, "text": "x" * 8000})
    put(tmp_path, "t.json", opening + gap.join([row] * 8_000) + closing)
    opened = source(tmp_path, "t")
    tracemalloc.start()
    try:
        opened.schema()
        with opened.open() as snapshot:
            [split] = snapshot.splits(opened.plan(ScanRequest(("id", "text"))))
            sizes = [batch.num_rows for batch in snapshot.read(split)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (sum(sizes), max(sizes) < 1_000, peak < 50_000_000) == (8_000, True, True)


WRITTEN = pa.table(
    {
        'a "key"\n': ["", None, 'NULL \\ " \n\t\0 😀'],
        "day_as_text": ["2024-01-01", None, "2024-01-02"],
        "float": [math.inf, None, 1e-300],
        "exact": pa.array([Decimal("1234567890123456789.0000000001"), None, Decimal(0)], pa.decimal128(38, 10)),
        "nested": [[{"x": -math.inf, "s": '"'}, None], None, []],
    }
)


def test_written_lines_are_json_and_read_back_in_their_types(tmp_path):
    load(tmp_path, "t", WRITTEN[2:], options={"format": "jsonl"})
    load(tmp_path, "t", WRITTEN[:2], options={"format": "jsonl"})
    assert read(tmp_path, "t").table == WRITTEN.take([2, 0, 1])
    first, second = max(tmp_path.glob("t/*.jsonl")).read_text().splitlines()
    assert json.loads(second) == dict.fromkeys(WRITTEN.column_names)
    assert first == (
        '{"a \\"key\\"\\n":"","day_as_text":"2024-01-01","float":"Infinity","exact":1234567890123456789.0000000001,'
        '"nested":[{"x":"-Infinity","s":"\\""},null]}'
    )


def test_appending_to_one_file_keeps_its_lines(tmp_path):
    path = put(tmp_path, "t.jsonl.gz", gzip.compress(b'{"id": 1.50}'))
    load(tmp_path, "t.jsonl.gz", {"id": [math.nan], "new": ["x"]})
    assert gzip.decompress(path.read_bytes()) == b'{"id": 1.50}\n{"id":"NaN","new":"x"}\n'
    put(tmp_path, "array.jsonl", '[{"id": 1}]')
    with fails(Code.BAD_FILE, "array.jsonl"):
        load(tmp_path, "array.jsonl", {"id": [2]})


def test_a_table_with_no_rows_keeps_its_columns_and_checkpoint(tmp_path):
    options = {"format": "jsonl"}
    load(tmp_path, "t", WRITTEN, options=options)
    load(tmp_path, "t", WRITTEN[:0], Mode.REPLACE, options=options, checkpoint=mark(None, "1"))
    assert read(tmp_path, "t").table == WRITTEN[:0]
    stored = sink(tmp_path, "t", options=options).checkpoint()
    assert (stored.exists, stored.has_rows, stored.version) == (True, False, "1")
