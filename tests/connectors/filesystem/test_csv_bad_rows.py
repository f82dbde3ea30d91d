"""Each row of a CSV file or a sheet is read or set aside, once. Without `on_bad_row`, a bad one fails the read."""

import datetime as dt
import gzip
import pickle
from random import Random

import pyarrow as pa
import pytest

from headrace.connectors.filesystem.csv import blocks, cells
from headrace.connectors.inference.misfits import misfits
from headrace.connectors.inference.values import of_family, parse, spellings
from headrace.contract import ScanRequest, is_hidden
from headrace.errors import Code
from tests.connectors.filesystem.support import fails, put, read, source
from tests.support.files import save_workbook

TYPES = {"types": {"n": "INTEGER"}}
BAD = {
    "long": b"7,a,1,more",
    "short": b"7,a",
    "one cell": b"oops",
    "other delimiter": b"7;a;1",
    "misfit": b"x,a,n/a",
    "fraction": b"7,a,1.5",
    "misfit of two lines": b'7,"a\r\nb",x',
    "long of two lines": b'7,"a\nb",1,more',
    "unclosed quote": b'7,"a,1',
    "text after a quote": b'7,"a" b,1',
    "bytes": b"7,\x81\xff,1",
    "NUL": b"\0\0\0\0",
}


def divided(root, name, columns=None, **options):
    """Return the good rows by column, and the line, the reason and the text of each bad one."""
    opened = source(root, name, **options)
    opened.set_rows_aside()
    schema = opened.schema()
    names = tuple(field.name for field in schema if not is_hidden(field)) if columns is None else columns
    opened = pickle.loads(pickle.dumps(opened))
    with opened.open() as snapshot:
        splits = pickle.loads(pickle.dumps(snapshot.splits(opened.plan(ScanRequest(names, ())))))
        batches = [batch for split in splits for batch in snapshot.read(split)]
    good = pa.Table.from_batches(batches, pa.schema([schema.field(each) for each in names]))
    [found] = snapshot.bad_rows
    assert found.good == good.num_rows
    bad = [(row["line"], row["reason"], row["row"]) for batch in found.batches() for row in batch.to_pylist()]
    return good.to_pydict(), bad


def places(bad):
    return [(line, text) for line, _, text in bad]


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_row_is_set_aside_wherever_it_is(tmp_path, kind):
    good = ["1,é,10".encode(), b'2,"b, c",20', b"3,d,30"]
    for above, at in (([], 0), ([b"Sales", b""], 0), ([b"# made by x"], 1), ([], 3)):
        put(tmp_path, "t.csv", b"\n".join([*above, b"id,name,n", *good[:at], BAD[kind], *good[at:]]))
        line = len(above) + at + 2
        rows, bad = divided(tmp_path, "t.csv", **TYPES)
        assert rows == {"id": [1, 2, 3], "name": ["é", "b, c", "d"], "n": [10, 20, 30]}
        assert places(bad) == [(line, BAD[kind].decode(errors="replace"))]
        with fails("HR-30", f"t.csv, line {line}:.*on_bad_row"):
            read(tmp_path, "t.csv", options=TYPES)


@pytest.mark.parametrize("kind", BAD)
def test_most_or_all_rows_may_be_bad(tmp_path, kind):
    count = 1 if kind == "bytes" else 3
    for above, last in ((b"", []), (b"", [1]), (b"Sales\n", [1])):
        put(tmp_path, "t.csv", above + b"id,name,n\n" + (BAD[kind] + b"\n") * count + b"1,a,1\n" * len(last))
        rows, bad = divided(tmp_path, "t.csv", **TYPES)
        assert (list(rows), rows["n"], len(bad)) == (["id", "name", "n"], last, count)


@pytest.mark.parametrize(
    ("name", "end", "encoding"), [("t.csv", "\n", "utf-8"), ("t.csv.gz", "\r\n", "utf-16"), ("t.csv", "\r", "utf-8")]
)
def test_lines_are_true_across_blocks(tmp_path, monkeypatch, name, end, encoding):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_BYTES", 701)
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 1_001)
    random, text, ids, expected = Random(1), f"Sales{end}{end}id,name,n{end}", [], []
    kinds = [row.decode() for kind, row in BAD.items() if kind != "bytes"]
    for number in range(600):
        if random.random() < 0.2:
            row = random.choice(kinds)
            expected.append((len(text.splitlines()) + 1, row))
        else:
            row = random.choice(["{},é,1", '{},"x\ny, ""z""",', "{},a,2,", "{},a,3" + end, '{},"q",4']).format(number)
            ids.append(number)
        text += row + end
    put(tmp_path, name, (gzip.compress if name.endswith("gz") else bytes)(text.encode(encoding)))
    rows, bad = divided(tmp_path, name, ("id",), **TYPES)
    assert (rows["id"], places(bad)) == (ids, expected)


def test_reasons(tmp_path):
    put(tmp_path, "t.csv", b'id,n\n1\n1,2,3\n1,x\n"1"2,3\n1,\x81\n1,2\n')
    assert [reason for _, reason, _ in divided(tmp_path, "t.csv", **TYPES)[1]] == [
        "the row has 1 values, and the table has 2 columns",
        "the row has 3 values, and the table has 2 columns",
        "'x' in column 'n' is not INTEGER",
        "a quoted value is not closed, or text follows its closing quote",
        "the row has bytes that are not of the file's encoding",
    ]


@pytest.mark.parametrize(
    ("content", "options", "good", "bad"),
    [
        ("1,a\n2,b,5\n3,c,6\n", {}, {"column0": [2, 3], "column1": ["b", "c"], "column2": [5, 6]}, [1]),
        ("a,b\nx,y,z\nv,w\n", {"infer_types": False}, {"a": ["v"], "b": ["w"]}, [2]),
        ("a,b\n1,é\n2,é".encode()[:-1], {}, {"a": [1], "b": ["é"]}, [3]),
        ("a,b\n1,é\n2,é".encode("utf-16")[:-1], {}, {"a": [1], "b": ["é"]}, [3]),
        ("a,b\n1,é\n".encode() + b"2,\xe9\n" + "3,ü\n".encode(), {}, {"a": [1, 3], "b": ["é", "ü"]}, [3]),
        (b"a,b\n1,\xe9\n2,\xc3\xa9\n3,\xfc\n", {}, {"a": [1, 3], "b": ["é", "ü"]}, [3]),
        ("a,b\n1,x\0y\n", {}, {"a": [1], "b": ["x\0y"]}, []),
        ("a,b,\n1,2\n3,4,x\n5,6\n", {}, {"a": [1, 5], "b": [2, 6]}, [3]),
        ("a,b\n1,2,\n3,4,x\n5,6,\n", {}, {"a": [1, 5], "b": [2, 6]}, [3]),
        ("n\n1\n\nx\n2,3\n4\n", TYPES, {"n": [1, None, 4]}, [4, 5]),
        ('a, n\nx, 1\ny\n"z, z", q\n', TYPES, {"a": ["x"], "n": [1]}, [3, 4]),
        ("a;n\nx;1,5\n7;1.5\ny;?\nz;2,5\n", {"types": {"n": "DOUBLE"}}, {"a": ["x", "z"], "n": [1.5, 2.5]}, [3, 4]),
        ("a,n\n1,1\nx,1.234\n", TYPES, {"a": [1], "n": [1]}, [3]),
        (
            "d\n25/01/2024\n01/25/2024\n26/01/2024\n30/02/2024\n01/02/2024\n",
            {"types": {"d": "DATE"}},
            {"d": [dt.date(2024, 1, 25), dt.date(2024, 1, 26), dt.date(2024, 2, 1)]},
            [3, 5],
        ),
    ],
)
def test_other_files(tmp_path, content, options, good, bad):
    put(tmp_path, "t.csv", content)
    rows, found = divided(tmp_path, "t.csv", **options)
    assert (rows, [line for line, *_ in found]) == (good, bad)


@pytest.mark.parametrize(
    ("name", "content", "code", "message"),
    [
        ("t.csv", 'a,b,c\n1,"x,1\n2,y,2\n3,z,3"\n', Code.BAD_FILE, "line 2: the row is bad, and nothing tells"),
        ("t.csv", 'a,b,c\n1,"x\ny" z,1\n', Code.BAD_FILE, "line 2: the row is bad, and nothing tells"),
        ("t.csv", "a,d\n1,25/01/2024\n1,01/25/2024\n", Code.AMBIGUOUS, "two spellings.*`date_format`"),
        ("t.csv", "a,d\n1,Иван\n2,Пётр\n3,Анна\n".encode("cp1251"), Code.BAD_FILE, "line 2.*`encoding`"),
        ("t.csv.gz", gzip.compress(b"a,d\n1,\n" * 9)[:-12], Code.BAD_FILE, "cut short"),
    ],
    ids=range(5),
)
def test_what_is_no_single_row_stays_an_error(tmp_path, name, content, code, message):
    put(tmp_path, name, content)
    with fails(code, message):
        divided(tmp_path, name, types={"d": "DATE"} if "d" in str(content) else {})


def test_a_quote_that_nothing_closes_holds_up_no_more_than_the_longest_row(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_BYTES", 500)
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(cells, "LONGEST_ROW", 1_000)
    put(tmp_path, "t.csv", 'a,b\n0,"x\n' + "".join(f"{number},y\n" for number in range(1, 900)) + "z\n")
    rows, bad = divided(tmp_path, "t.csv")
    assert (rows["a"], places(bad)) == (list(range(1, 900)), [(2, '0,"x'), (902, "z")])


@pytest.mark.parametrize(
    "kind", ["INTEGER", "UTINYINT", "DECIMAL(4,2)", "FLOAT", "BOOLEAN", "DATE", "TIMESTAMP", "TIME"]
)
def test_misfits_are_the_values_that_cannot_be_parsed(tmp_path, kind):
    texts = "1|-1|+.5|5.|007|300|1.50|1.505|1,5|1e2|1e9999|-INF|nan| | y|"
    texts += "2024-02-29|2023-02-29|2024-01-25 10:00|2024-01-25T10:00Z|1/2/2024|infinity|9:30"
    values = pa.array([*texts.split("|"), None])
    arrow_type = source(tmp_path, "t", types={"v": kind})._options.declared_types()["v"]
    for spelling in of_family(spellings().values(), arrow_type)[:2]:
        is_misfit = misfits(values, spelling, arrow_type)
        parse(values.filter(pa.compute.invert(is_misfit)), spelling, arrow_type)
        for value in values.filter(is_misfit):
            with pytest.raises(pa.ArrowInvalid):
                parse(pa.array([value]), spelling, arrow_type)


@pytest.mark.parametrize(
    ("row", "text"),
    [([7, 'x, "y"', 1.5, None, "note"], '7,"x, ""y""",1.5,,note'), (["x", None, "#N/A"], "x,,#N/A")],
)
def test_a_sheet_has_its_own_row_numbers(tmp_path, row, text):
    good = [[1, "two\nlines", 10], [2, "1,5", None]]
    for at in range(3):
        save_workbook(
            tmp_path / "t.xlsx", Sheet=[[], ["Sales\n2024"], [], ["id", "name", "n"], *good[:at], row, *good[at:]]
        )
        rows, bad = divided(tmp_path, "t.xlsx", **TYPES)
        assert rows == {"id": [1, 2], "name": ["two\nlines", "1,5"], "n": [10, None]}
        assert places(bad) == [(5 + at, text)]
        with fails("HR-30", f"t.xlsx, line {5 + at}:.*on_bad_row"):
            read(tmp_path, "t.xlsx", options=TYPES)


def test_a_cell_beside_a_single_column_makes_no_titles_of_the_rows_above(tmp_path):
    save_workbook(tmp_path / "t.xlsx", Sheet=[["name"], ["Ann"], ["Bob", "note"], ["Cy"], ["Di"], ["Ed"]])
    rows, bad = divided(tmp_path, "t.xlsx")
    assert (rows, places(bad)) == ({"name": ["Ann", "Cy", "Di", "Ed"]}, [(3, "Bob,note")])


def test_a_note_beside_a_sheets_table_is_a_column_unless_rows_are_set_aside(tmp_path):
    save_workbook(tmp_path / "t.xlsx", Sheet=[["id", "name"], [1, "Ann"], [2, "Bo", "note"], [3, "Cy"]])
    assert read(tmp_path, "t.xlsx").columns["column2"] == [None, "note", None]
    assert places(divided(tmp_path, "t.xlsx")[1]) == [(3, "2,Bo,note")]
