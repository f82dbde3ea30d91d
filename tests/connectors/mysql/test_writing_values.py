"""Every value arrives in MySQL as it is, or the write is refused."""

from datetime import UTC, datetime, time
from decimal import Decimal
from itertools import pairwise

import pyarrow as pa
import pytest

import headrace
from headrace.errors import Code
from headrace.testing.oracle import cast_like, multiset
from headrace.testing.values import TYPES, table_of_all
from tests.connectors.database.stores import column, fails, scan
from tests.connectors.database.test_changes import OWN, change, has_columns_for, primary_key
from tests.connectors.mysql.sinks import MySQLSinks

ODD_TYPES = {
    "id": ("smallint unsigned PRIMARY KEY", "0"),
    "flag": ("tinyint(1)", "2"),
    "medium": ("mediumint unsigned", "16777215"),
    "huge": ("bigint unsigned", "18446744073709551615"),
    "price": ("decimal(65,2)", "1.25"),
    "born": ("year", "0"),
    "bits": ("bit(9)", "b'100000001'"),
    "rating": (r"enum('G','it''s','a\\b','2','1')", "'1'"),
    "extras": ("set('b','a')", "'a,b'"),
    "code": ("char(3) CHARACTER SET latin1", "'é'"),
    "title": ("varchar(20)", r"'a\tb\\N '"),
    "fixed": ("binary(2)", "x'00'"),
    "picture": ("blob", "x'00ff0a5c'"),
    "place": ("geometry", "point(1.5, 2)"),
    "doc": ("json", """'{"a": [1, 2.5]}'"""),
    "changed": ("timestamp NULL", "'2025-01-01 10:00:00'"),
    "rounded": ("float(5,2)", "1.1"),
}


def test_awkward_values_arrive_whatever_the_sql_mode(either_way):
    rows = table_of_all(TYPES, ("nan", "inf", "-inf"))
    with either_way.configured("sql_mode", "'NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH'"):
        either_way.write(rows)
        either_way.write({"text": ["", "\0", "\\", "\r", "\x1a"]}, table="texts")
        assert either_way.write(rows, "merge", keys=tuple(rows.column_names)) == 0
    assert multiset(cast_like(scan(either_way.source())[0], rows)) == multiset(rows)
    assert column(either_way.source("texts"), "text") == ["", "\0", "\\", "\r", "\x1a"]


def test_no_column_changes_a_value(either_way):
    cases = [
        ("decimal(5,2) unsigned", Decimal("-1.00")),
        ("decimal(65,30)", Decimal("1e-31")),
        ("float(5,2)", 1.125),
        ("double", float("nan")),
        ("datetime", datetime(2025, 1, 1, 0, 0, 0, 400_000)),
        ("time(2)", time(0, 0, 0, 1000)),
        ("timestamp(6) NULL", datetime(1960, 1, 1, tzinfo=UTC)),
        ("year", 25),
        ("bit(2)", 4),
        ("char(3)", "a "),
        ("char(3)", "abc "),
        ("binary(3)", b"a"),
        ("enum('A','b')", "a"),
        ("enum('A','b')", "2"),
        ("enum('A','b')", "c"),
        ("set('a','b')", "b,a"),
        ("text CHARACTER SET latin1", "中"),
        ("int AUTO_INCREMENT UNIQUE", None),
        ("uuid", "A" * 32) if either_way.is_mariadb else ("json", "[0.12345678901234567890123]"),
    ]
    with either_way.configured("sql_mode", "''"):
        for number, (declared, value) in enumerate(cases):
            either_way.sql(f"CREATE TABLE t{number} (v {declared})")
            with fails(Code.LOSSY_WRITE, "v"):
                either_way.write({"v": [value]}, table=f"t{number}")
            assert either_way.rows(f"t{number}") == []


def test_no_constraint_is_passed_over(either_way):
    either_way.sql(
        "CREATE TABLE parent (id int PRIMARY KEY)",
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL CHECK (n < 9), p int, "
        "FOREIGN KEY (p) REFERENCES parent (id))",
    )
    for more in ({"n": [1, 1], "id": [1, 1]}, {"n": [1, None]}, {"n": [1, 9]}, {"n": [1, 1], "p": [None, 7]}, {}):
        with fails(Code.WRITE_FAILED):
            either_way.write({"id": [1, 2]} | more)
    assert either_way.rows() == []


def test_rows_go_in_statements_that_the_server_takes(store):
    with store.configured("local_infile", "OFF"), store.configured("max_allowed_packet", "65536"):
        assert store.write({"v": ["'" * 20_000] * 9}) == 9
        with fails(Code.LOSSY_WRITE, "'v'", "max_allowed_packet"):
            store.write({"id": [1], "v": ["x" * 70_000]})
    assert store.sql("SELECT count(*), sum(length(v)) FROM t") == [(9, 180_000)]


def test_the_types_of_a_new_table(store):
    rows = {
        "flag": pa.array([True]),
        "zoned": pa.array([datetime(2100, 1, 1, tzinfo=UTC)]),
        "fine": pa.array([Decimal("1e-35")], pa.decimal128(38, 35)),
        "span": pa.array([(1, 2, 3000)], pa.month_day_nano_interval()),
        "reals": pa.array([[float("inf")]]),
    }
    store.write(rows)
    assert [*store.types().values()] == ["tinyint(1)", "datetime(6)", "longtext", "longtext", "longtext"]
    fine = "0." + "1".zfill(35)
    assert store.rows() == [(1, datetime(2100, 1, 1), fine, "1 month 2 days 00:00:00.000003", "[Infinity]")]


@pytest.mark.parametrize("through", ["mysql", "postgres"])
def test_a_database_is_mirrored_with_no_settings(either_way, through, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    origin = MySQLSinks(either_way.database.server.create_database())
    origin.sql(
        f"CREATE TABLE t ({', '.join(f'{name} {kind}' for name, (kind, _) in ODD_TYPES.items())})",
        f"INSERT INTO t VALUES ({', '.join(value for _, value in ODD_TYPES.values())})",
        "INSERT INTO t (id) VALUES (1)",
    )
    ends = [origin.database.url, either_way.database.sink_url]
    if through == "postgres":
        ends.insert(1, request.getfixturevalue("pg").url)

    def written() -> list[int]:
        return [headrace.mirror(*pair).run().sinks[0].rows_written for pair in pairwise(ends)]

    assert (set(written()), set(written())) == ({2}, {0})
    origin.sql("UPDATE t SET flag = 0 WHERE id = 0")
    assert set(written()) == {1}
    expected = scan(origin.source())[0]
    assert multiset(cast_like(scan(either_way.source())[0], expected)) == multiset(expected)
    assert through == "postgres" or either_way.types() == origin.types()


def test_a_column_follows_the_type_that_its_source_takes(store):
    store.sql("CREATE TABLE s (e enum('a'), v varchar(1), d datetime)", "INSERT INTO s VALUES ('a', 'a', '2025-01-01')")
    store.write(scan(store.source("s"))[0])
    store.sql(
        "ALTER TABLE s MODIFY e enum('a','b'), MODIFY v varchar(2), MODIFY d datetime(3)",
        "INSERT INTO s VALUES ('b', 'ab', '2025-01-01 00:00:00.5')",
    )
    store.write(scan(store.source("s"))[0][1:])
    assert (store.types(), store.rows()) == (store.types("s"), store.rows("s"))


@pytest.mark.parametrize(
    ("old", "stored", "new", "given"),
    [
        ("binary(1)", "'a'", "binary(2)", "'ab'"),
        ("float(5,2)", "1.25", "float(8,1)", "12345.5"),
        ("set('a','b')", "'a,b'", "set('b','a','c')", "'c'"),
    ],
)
def test_a_column_does_not_follow_its_source_if_a_stored_value_would_change(store, old, stored, new, given):
    store.sql(f"CREATE TABLE t (v {old})", f"INSERT INTO t VALUES ({stored})")
    store.sql(f"CREATE TABLE s (v {new})", f"INSERT INTO s VALUES ({given})")
    before = store.rows()
    with fails(Code.LOSSY_WRITE, "'v'"):
        store.write(scan(store.source("s"))[0])
    assert store.rows() == before


def test_a_string_grows_when_a_value_needs_it(store):
    store.sql("CREATE TABLE t (k varchar(1) PRIMARY KEY, v varchar(1) NOT NULL COMMENT 'mine', b tinyblob)")
    rows = {"k": ["ab"], "v": ["a "], "b": [b"x" * 256]}
    with fails(Code.SCHEMA_CHANGED, "'k'", "'v'", "'b'"):
        store.write(rows, evolves=False)
    store.write(rows)
    assert ([*store.types().values()], store.rows()) == (
        ["varchar(768)", "longtext", "longblob"],
        [("ab", "a ", b"x" * 256)],
    )
    assert "NOT NULL COMMENT 'mine'" in store.sql("SHOW CREATE TABLE t")[0][1]


@pytest.mark.parametrize("letter", ["a", b"a"])
def test_a_key_that_is_too_long_for_an_index_is_no_primary_key(store, letter):
    short, long = letter + letter.upper(), letter * 4000
    store.write({"k": [letter, letter.upper(), letter.ljust(2)], "v": [1, 2, 3]}, "replace", primary_key=("k",))
    assert primary_key(store) == ["k"]
    change(store, {"k": [long + letter, long + short, letter], "v": [4, 5, 6]}, None)
    assert (primary_key(store), sorted(v for _, v in store.rows())) == ([], [2, 3, 4, 5, 6])
    assert has_columns_for(store, {"k": [letter], "v": [1]}, **OWN)
    assert store.write({"k": [long], "v": [1]}, "replace", table="u", primary_key=("k",)) == 1


def test_a_case_blind_primary_key_is_not_overwritten_by_another_spelling(store):
    store.sql("CREATE TABLE t (k varchar(5) COLLATE utf8mb4_general_ci PRIMARY KEY, v int)")
    store.write({"k": ["a"], "v": [1]})
    for other in ("A", "a "):
        with fails(Code.WRITE_FAILED, "collation"):
            store.write({"k": [other], "v": [2]}, "merge", keys=("k",))
    change(store, {"k": ["A"], "v": [2]}, {"k": ["a"]})
    assert store.rows() == [("A", 2)]


def test_a_wide_table_loads_or_says_why_not(store):
    assert store.write({f"c{n}": ["x" * 500] for n in range(150)}, "merge", keys=("c0",)) == 1
    with fails(Code.WRITE_FAILED, "Row size too large", "shorter types"):
        store.write({f"c{n}": ["x" * 30] for n in range(420)}, "replace")
    assert (len(store.types()), store.tables()) == (150, ["t"])


def test_names_are_kept_or_refused(store):
    name = "Ü`\\'\"" + "x" * 59
    for rows in ({name: [1]}, {name: ["a"]}):
        store.write(rows, "replace", table="T" * 64, primary_key=(name,), former_key=(name,))
    assert (store.tables(), list(store.types("T" * 64))) == (["T" * 64], [name])
    with fails(Code.WRITE_FAILED, "x" * 59):
        store.write({name + "x": [1]})
    with fails(Code.WRITE_FAILED, "T" * 64):
        store.write({"v": [1]}, table="T" * 65)
