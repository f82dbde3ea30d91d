"""Rows of JSON files that cannot be read are set aside, or named by their line."""

import gzip
import json
import tracemalloc

import pyarrow as pa
import pytest

from headrace.connectors.filesystem.csv import blocks
from headrace.contract import ScanRequest
from headrace.errors import Code
from tests.connectors.filesystem.support import fails, put, read, scan, source

BAD = {
    b'{"id": 0, "name": "cut': "cut short",
    b'{"id": 0, "name": {': "cut short",
    b'{"id": 0, "name":': "cut short",
    b'{"id": 0, "na{"id": 0}': "not JSON",
    b"{": "cut short",
    b"}": "not JSON",
    b"[ERROR] it's broken": "not JSON",
    b"42": "not an object",
    b"[1]": "not an object",
    b"null": "not an object",
    b"NaN": "not an object",
    b'{"id": 0},': "trailing comma",
    b'{"id": 0, "name": "\x81\xff"}': "not UTF-8",
    b'{"id": "x", "name": 7, "other": 1}': "\"x\" in column 'id' is not",
    b'{"id": 2.5}': "2.5 in column 'id' is not",
    b'{"id": {"a": 1}}': "in column 'id' is not",
    b'{"id":' + b"[" * 5_000: "nested too deeply",
}
TYPES = {"types": {"id": "BIGINT"}}


def sifted(root, table, columns=None, **options):
    """The rows of a read, and the line, reason and text of each that was set aside."""
    opened = source(root, table, **options)
    opened.set_rows_aside()
    rows = scan(opened, columns=columns).table
    with opened.open() as snapshot:
        snapshot.splits(opened.plan(ScanRequest(tuple(rows.column_names))))
    [bad] = snapshot.bad_rows
    assert bad.good == len(rows)
    return rows.to_pylist(), [(r["line"], r["reason"], r["row"]) for batch in bad.batches() for r in batch.to_pylist()]


def good(number):
    return {"id": number, "name": f"é {number}"}


def line(number):
    return json.dumps(good(number), ensure_ascii=False).encode()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_BYTES", 200)
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 150)


@pytest.mark.parametrize("bad", BAD, ids=range(len(BAD)))
def test_a_bad_line_is_set_aside_at_the_start_in_the_middle_and_at_the_end(tmp_path, bad):
    put(tmp_path, "t.json", b"\n".join([bad, line(1), b"", bad, line(2), line(3), line(4), bad]))
    rows, rejects = sifted(tmp_path, "t", **TYPES)
    assert rows == [good(1), good(2), good(3), good(4)]
    assert [(number, BAD[bad] in reason) for number, reason, _ in rejects] == [(1, True), (4, True), (8, True)]
    assert all(row.encode() == bad or not bad.isascii() for _, _, row in rejects)
    put(tmp_path, "t.json", b"\n".join([line(1), b"", bad, line(2)]))
    with fails("HR-", "t.json, line 3: .*on_bad_row"):
        read(tmp_path, "t", options=TYPES)


@pytest.mark.parametrize(("name", "end"), [("t.jsonl", b"\n"), ("t.json.gz", b"\r\n"), ("t.ndjson", b"\r")])
def test_lines_are_counted_across_blocks_whichever_columns_are_read(tmp_path, small_blocks, name, end):
    lines = [each for number, bad in enumerate(BAD) for each in (line(number), bad)]
    content = b"\xef\xbb\xbf" + end.join(lines) + end
    put(tmp_path, name, gzip.compress(content) if name.endswith("gz") else content)
    rows, rejects = sifted(tmp_path, "t", ["name"], **TYPES)
    assert rows == [{"name": f"é {number}"} for number in range(len(BAD))]
    assert [number for number, _, _ in rejects] == list(range(2, len(lines) + 1, 2))


def test_an_open_line_never_takes_the_next_row(tmp_path):
    put(tmp_path, "t.jsonl", '{"id": 1}\n{"id": 2, "a": [\n{"id": 3}\n]}\n{"id": 4} {"id": 5}\n{\n "id": 6\n}\n')
    rows, rejects = sifted(tmp_path, "t")
    assert ([row["id"] for row in rows], [number for number, _, _ in rejects]) == ([1, 3, 4, 5, 6], [2, 4])


def test_stray_bytes_are_a_bad_row_and_western_text_is_not(tmp_path):
    put(tmp_path, "stray.jsonl", b'{"a": "x"}\n{"a": "\xff\xfe"}\n')
    put(tmp_path, "western.jsonl", b'{"a": "x"}\n{"a": "K\xf6ln"}\n')
    assert [line for line, _, _ in sifted(tmp_path, "stray")[1]] == [2]
    assert sifted(tmp_path, "western") == ([{"a": "x"}, {"a": "Köln"}], [])


def test_a_valid_object_of_several_lines_is_one_row(tmp_path):
    put(tmp_path, "t.json", '{"data": [\n{"id": 1}\n]}')
    assert sifted(tmp_path, "t") == ([{"data": [{"id": 1}]}], [])


def test_a_file_of_only_bad_lines(tmp_path):
    put(tmp_path, "t/a.jsonl", "[1]\n")
    put(tmp_path, "t/b.jsonl", 'oops\n{"id": \n')
    with fails(Code.NO_TABLE, "Every row is bad.*`types`"):
        sifted(tmp_path, "t")
    put(tmp_path, "t/c.jsonl", '{"id": "x", "name": "y"}\n')
    rows, rejects = sifted(tmp_path, "t", **TYPES)
    assert (rows, [row for _, _, row in rejects]) == ([], ["[1]", "oops", '{"id": ', '{"id": "x", "name": "y"}'])
    assert sifted(tmp_path, "t", ["name"], **TYPES)[0] == []


@pytest.mark.parametrize("in_array", [True, False])
def test_items_of_other_layouts_are_set_aside_unless_the_syntax_is_broken(tmp_path, small_blocks, in_array):
    items = [each for number in range(9) for each in (good(number), [{"id": 0}], {"id": "x"}, None)]
    text = json.dumps(items, indent=1) if in_array else "\n".join(json.dumps(each, indent=1) for each in items)
    put(tmp_path, "t.json", text)
    rows, rejects = sifted(tmp_path, "t", **TYPES)
    assert rows == items[::4]
    assert [json.loads(row) for _, _, row in rejects] == [each for each in items if each not in rows]
    assert all(text.splitlines()[number - 1].strip(" ,") == row.split()[0] for number, _, row in rejects)
    put(tmp_path, "t.json", text.replace('"id": 5', '"id" 5'))
    with fails(Code.BAD_FILE, "line .*not JSON"):
        sifted(tmp_path, "t", **TYPES)


def test_many_bad_rows_are_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_BYTES", 50_000)
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 50_000)
    put(tmp_path, "t.jsonl", '{"id": 1}\n' + ("x" * 500 + "\n") * 6_000)
    opened = source(tmp_path, "t")
    opened.set_rows_aside()
    tracemalloc.start()
    try:
        with opened.open() as snapshot:
            snapshot.splits(opened.plan(ScanRequest(("id",))))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(pa.Table.from_batches(snapshot.bad_rows[0].batches())), peak < 2_500_000) == (6_000, True)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('// export\n[\n {"a": 1},\n {"a": 2}\n]', "line 1: .*a comment.*no comments"),
        ('[\n {"a": 1}, // first\n {"a": 2}\n]', "line 2: .*a comment"),
        ('{\n "a": "http://x", /* why */\n "b": 2\n}', "line 2: .*a comment"),
        ('[\n {"a": 1},\n {"a": 2},\n]', "line 3: .*trailing comma.*Remove it"),
        ('{\n "a": 1,\n "b": 2,\n}', "line 3: .*trailing comma"),
        ('{"a": 1},\n{"a": 2},\n', "line 1: .*trailing comma"),
        ("[\n {\"a\": 1},\n {'a': 2}\n]", "line 3: .*single quotes.*json.dumps"),
        ("[{\"a\": 'x'}]", "line 1: .*single quotes"),
        ('[{"a": None}]', "line 1: .*a Python word"),
        ("[{a: 1}]", "line 1: .*a key without quotes"),
        ('```json\n[{"a": 1}]\n```', "line 1: .*a Markdown fence"),
    ],
    ids=range(11),
)
def test_a_common_mistake_is_named_with_its_line(tmp_path, content, problem):
    put(tmp_path, "t.json", content)
    for reader in (read, sifted):
        with fails(Code.BAD_FILE, f"t.json, {problem}"):
            reader(tmp_path, "t")


@pytest.mark.parametrize("layout", ["{}\n{}", "[{},\n{}]"])
def test_half_a_surrogate_pair_is_replaced(tmp_path, layout):
    rows = (r'{"a": "\\ud83d \ud83d\ude00"}', r'{"a": "cut \ud83d", "\uDE00": ["\ude00\ud83d\u0041"]}')
    put(tmp_path, "t.json", layout.format(*rows))
    found = read(tmp_path, "t")
    assert found.columns == {"a": ["\\ud83d 😀", "cut \ufffd"], "\ufffd": [None, ["\ufffd\ufffdA"]]}
    assert "t.json, line 2: a string has half of a surrogate pair" in found.warnings
    assert sifted(tmp_path, "t") == (found.table.to_pylist(), [])
