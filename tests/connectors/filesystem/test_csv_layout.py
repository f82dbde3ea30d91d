import datetime as dt
import gzip

import pyarrow as pa
import pytest

from headrace.errors import Code
from tests.connectors.filesystem.support import fails, put, read

CLEAN = 'id,city,amount,day\n1,"Köln, Süd",1234.5,2024-01-25\n2,Cork,-0.75,2024-02-03\n'
GERMAN = "id;city;amount;day\n1;Köln, Süd;1.234,5;25.01.2024\n2;Cork;-0,75;03.02.2024\n"
ROWS = {
    "id": [1, 2],
    "city": ["Köln, Süd", "Cork"],
    "amount": [1234.5, -0.75],
    "day": [dt.date(2024, 1, 25), dt.date(2024, 2, 3)],
}
DRESSES = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": GERMAN,
    "tabs": GERMAN.replace(";", "\t"),
    "pipes": GERMAN.replace(";", "|"),
    "excel's hint": "sep=;\r\n" + GERMAN,
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": GERMAN.encode("cp1252"),
    "title": "Sales\n" + CLEAN,
    "title with commas": "Sales, by city\nMade on 1 May, 2024\n\n" + GERMAN,
    "title padded by a spreadsheet": "Sales;;;\n;;;\n" + GERMAN,
    "labels above the names": "Who,,What,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n2", "\n\n,,,\n  \n2") + ",,,\n\n",
    "delimiter at each line's end": GERMAN.replace("\n", ";\n"),
    "comma at the end of rows only": CLEAN.replace("\n", ",\n").replace("day,", "day"),
    "commas at the end of rows only, below a title": "Sales\n" + CLEAN.replace("\n", ",,\n").replace("day,,", "day"),
    "comma at the end of one row": CLEAN.replace("03\n", "03,\n"),
    "comma at the end of the header only": CLEAN.replace("day", "day,"),
    "commas at the end of the header and one row": CLEAN.replace("day", "day,,").replace("25\n", "25,\n"),
    "ctrl-z": CLEAN + "\x1a",
    "ctrl-z after the last value": CLEAN.rstrip() + "\x1a",
    "ctrl-z on a line of its own": (CLEAN + "\x1a\r\n").encode("utf-16"),
    "comments": '# Sales\n#\n# by city,"and day\n\n# 1, 2\n' + CLEAN,
    "more comments than rows": "# a, b\n" * 150 + GERMAN,
    "a comment with as many commas": "# by id, city, amount, day\n" + CLEAN,
    "spaces after delimiters": 'id, city, amount, day\n1, "Köln, Süd", 1234.5, 2024-01-25\n2, Cork, -0.75, 2024-02-03',
    "all quoted": '"id","city","amount","day"\n"1","Köln, Süd","1,234.5","1/25/2024"\n"2","Cork","-.75","2/3/2024"\n',
}


def rows_of(root, content, name="t.csv", **options):
    put(root, name, content)
    return read(root, name, options=options).columns


@pytest.mark.parametrize("dress", DRESSES)
def test_another_dress_gives_the_same_rows(tmp_path, dress):
    assert rows_of(tmp_path, DRESSES[dress]) == ROWS


def test_each_file_of_a_table_has_its_own_dress(tmp_path):
    for number, content in enumerate(DRESSES.values()):
        put(tmp_path, f"t/{number}.csv", content)
    result = read(tmp_path, "t")
    assert result.columns == {name: values * len(DRESSES) for name, values in ROWS.items()}
    for hint in ("`skip`", "`encoding`", "`keep_empty_rows"):
        assert result.warnings.count(hint) == 1


def test_a_clean_file_gives_no_warning(tmp_path):
    put(tmp_path, "t.csv", CLEAN)
    assert not read(tmp_path, "t").warnings


def test_compression(tmp_path):
    assert rows_of(tmp_path, gzip.compress(CLEAN.encode()), "t.csv.gz") == ROWS
    assert rows_of(tmp_path, pa.compress(CLEAN.encode(), "zstd", asbytes=True), "t.csv.zst") == ROWS
    with fails(Code.BAD_FILE, "cut.csv.gz is cut short"):
        rows_of(tmp_path, gzip.compress(CLEAN.encode())[:-12], "cut.csv.gz")


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("a:b\n1:2\n", {"delimiter": ":"}, {"a": [1], "b": [2]}),
        ("a b\nx y\n", {"delimiter": " "}, {"a": ["x"], "b": ["y"]}),
        ("a,1\tb\nx\ty\n", {"separator": "\\t"}, {"a,1": ["x"], "b": ["y"]}),
        ('x,"y\nz,z\na,b\n1,2\n', {"skip": 2}, {"a": [1], "b": [2]}),
        ("a,b\nx,y\n", {"header": False}, {"column0": ["a", "x"], "column1": ["b", "y"]}),
        ("1,x\n2,y\n", {}, {"column0": [1, 2], "column1": ["x", "y"]}),
        ("k,2023\nx,5\n", {"header": "true"}, {"k": ["x"], "2023": [5]}),
        ("имя\nИван\n".encode("cp1251"), {"encoding": "windows-1251"}, {"имя": ["Иван"]}),
        ('a\tb\n"Weird" Al\t"\n', {"quote": ""}, {"a": ['"Weird" Al'], "b": ['"']}),
        ('a,b\n"x\\"y",z\n', {"escape": "\\"}, {"a": ['x"y'], "b": ["z"]}),
        ("a,b\n,\n1,2\n", {"keep_empty_rows": True}, {"a": [None, 1], "b": [None, 2]}),
        ("a\n1\n\n2\n", {}, {"a": [1, None, 2]}),
        ("a\nx;y\nz\n", {}, {"a": ["x;y", "z"]}),
        (",a,A, b \n0,1,2,3\n", {}, {"column0": [0], "a": [1], "A_1": [2], "b": [3]}),
        ('a,b\n5" pipe,"x\n""y"""\n', {}, {"a": ['5" pipe'], "b": ['x\n"y"']}),
        ("a,b\n x, y\n", {}, {"a": [" x"], "b": [" y"]}),
        ("#,name\n1,x\n", {}, {"#": [1], "name": ["x"]}),
        ("#,name\na,x\n", {}, {"#": ["a"], "name": ["x"]}),
        ("# made today\n#id,name\n1,x\n2,y\n", {}, {"#id": [1, 2], "name": ["x", "y"]}),
        ("#id,name\n#a,x\nb,y\n", {}, {"#id": ["#a", "b"], "name": ["x", "y"]}),
        ("#id,n\n#a,1\n#b,2\n", {}, {"#id": ["#a", "#b"], "n": [1, 2]}),
        ("# of items,name\n1,x\n", {}, {"# of items": [1], "name": ["x"]}),
        ("# name,city\na,x\nb,y\n", {}, {"# name": ["a", "b"], "city": ["x", "y"]}),
        ("#id,n\na,n/a\nb,2\n", {}, {"#id": ["a", "b"], "n": ["n/a", "2"]}),
        ("# one, two\n#three\na,b\nx,y\n", {}, {"a": ["x"], "b": ["y"]}),
        ("# one, two\na\nx\n", {}, {"a": ["x"]}),
        ("a,b\n#x,y\x1az\n", {}, {"a": ["#x"], "b": ["y\x1az"]}),
        ("a,b\nx,y,\nv,w,\n", {}, {"a": ["x", "v"], "b": ["y", "w"]}),
        ("Sales, by city\na,b,\n1,x,\n2,y,\n", {}, {"a": [1, 2], "b": ["x", "y"]}),
        ("Sales, by city\na,b,c\n1,x,3,\n2,y,4,\n", {}, {"a": [1, 2], "b": ["x", "y"], "c": [3, 4]}),
        ("Sales\nby city\nin May\na,b\n1,x\n", {}, {"a": [1], "b": ["x"]}),
        ("a;b\n", {}, {"a": [], "b": []}),
    ],
)
def test_layouts(tmp_path, content, options, rows):
    assert rows_of(tmp_path, content, **options) == rows


MANY = "1,x\n" * 100_000


@pytest.mark.parametrize(
    ("content", "code", "message"),
    [
        ("a,b\n1,2\n3\n4,5\n", Code.BAD_FILE, "t.csv, line 3: the row has 1 values"),
        ("a;b\n1\n2\n", Code.BAD_FILE, "line 2"),
        ("a,b\n1,2,3\n4,5,6\n", Code.BAD_FILE, "line 2: the row has 3 values"),
        (f'Title\n\na,b\n1,"x\r\ny"\n{MANY}1,2,3\n', Code.BAD_FILE, "line 100006: the row has 3"),
        ('a,b\n1,2\n3,"cut\n4,5\n', Code.BAD_FILE, "line 3: a quoted value is not closed"),
        (f'a,b\n{MANY}1,"x"y\n{MANY}', Code.BAD_FILE, "line 100002: a quoted value"),
        ("a,b\n1,é\n".encode() + b"2,\xe9\n", Code.BAD_FILE, "line 3: the text is not utf-8"),
        ("a\nИван\n".encode("cp1251"), Code.BAD_FILE, "line 2.*`encoding`"),
        ("a,b\n1,é".encode()[:-1], Code.BAD_FILE, "line 2"),
        ("k,2023,2024\nx,1,2\n", Code.AMBIGUOUS, "line 1.*`header`"),
        (b"PK\x03\x04\x14", Code.BAD_FILE, "not a text file"),
        ("", Code.BAD_FILE, "is empty"),
        ("\n\n", Code.NO_TABLE, "no column"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_name_the_line(tmp_path, content, code, message):
    with fails(code, message):
        rows_of(tmp_path, content)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf_16_may_start_with_any_letter(project, encoding):
    project.write("out/t.csv", "")
    (project.root / "out/t.csv").write_bytes("имя,city\nЯ,Köln\n".encode(encoding))
    project.source("t", "out", "t.csv")
    assert project.load().preview("t").table.to_pylist() == [{"имя": "Я", "city": "Köln"}]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("word", ["™", "½ ½ ½", "ÿ £", "“q”", "é"])
def test_a_few_symbols_tell_the_encoding(tmp_path, word, encoding):
    put(tmp_path, "t.csv", f"a|b\n{word}|1.5\n".encode(encoding))
    result = read(tmp_path, "t")
    assert (result.columns["a"], "Windows-1252" in result.warnings) == ([word], encoding == "cp1252")


def test_a_letter_may_be_cut_by_the_end_of_the_first_block(tmp_path):
    for lead in ("x", "xx", "xxx"):
        assert rows_of(tmp_path, f"a\n{lead}{'東' * 100_000}\n") == {"a": [lead + "東" * 100_000]}


def test_a_late_byte_settles_the_encoding(tmp_path):
    assert rows_of(tmp_path, f"a,b\n{MANY}2,é\n".encode("cp1252"))["b"][-2:] == ["x", "é"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_line_breaks_and_letters_across_blocks(tmp_path, encoding):
    values = [f'é\r\n{number},"😀"\n' + "\n" * (number % 7) for number in range(30_000)]
    lines = ['{},5" x,"{}"\r\n'.format(number, value.replace('"', '""')) for number, value in enumerate(values)]
    rows = rows_of(tmp_path, ("n,size,text\r\n" + "".join(lines)).encode(encoding))
    assert rows == {"n": list(range(30_000)), "size": ['5" x'] * 30_000, "text": values}


def test_a_limit_stops_the_read(tmp_path):
    put(tmp_path, "t.csv", "a,b\n" + MANY * 3)
    result = read(tmp_path, "t", limit=2)
    assert result.columns == {"a": [1, 1], "b": ["x", "x"]}
    assert result.meter.bytes_read < result.meter.bytes_total / 4
    assert result.meter.rows_total == 300_000
