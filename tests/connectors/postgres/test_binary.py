"""Rows that nothing changes go from PostgreSQL to PostgreSQL undecoded, with the result that decoding gives."""

import pytest

import headrace
from headrace.errors import Code
from tests.connectors.database.stores import fails
from tests.support.projects import ProjectFiles

VALUES = {
    "boolean": ["true", "false"],
    "smallint": ["-32768", "32767"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "real": ["-0", "NaN", "1e-45"],
    "float8": ["-Infinity", "1.0000000000000002"],
    "numeric(38,10)": ["0", "-0.0000000001", "9999999999999999999999999999.9999999999"],
    "date": ["0001-01-01", "9999-12-31"],
    "time": ["00:00", "23:59:59.999999"],
    "timestamp": ["0001-01-01 00:00", "9999-12-31 23:59:59.999999"],
    "timestamptz": ["0001-01-01 00:00+00", "9999-12-31 23:59:59.999999+00"],
    "bytea": ["", r"\xffff00"],
    "text": ["", '\\.\n"é", NaN'],
    "varchar(5)": ["a ", "😀"],
    "char(3)": ["", "a"],
    "uuid": ["a0000000-0000-1000-8000-00000000000f"],
    "json": ['{"a":  1, "a": 2}'],
    "jsonb": ['{"b": 1.50, "a": null}'],
    "inet": ["10.0.0.1", "::1/64"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "boolean[]": ["{t,NULL}"],
    "integer[]": ["{}", "{NULL,-1}"],
    "float8[]": ["{NaN,-0,1.0000000000000002}"],
    "varchar(5)[]": ['{"",NULL,"NULL","a\\"é"}'],
    "bytea[]": [r'{"\\x00ff",""}'],
    "uuid[]": ["{a0000000-0000-1000-8000-00000000000f}"],
    "jsonb[]": ['{1.50,"null",NULL}'],
}


@pytest.fixture
def target(postgres_server):
    return postgres_server.create_database()


def copy(source, target, table="t", **keys) -> list[str]:
    """Copy a table, and return the format of each COPY into the target."""
    return formats(target, headrace.copy(source.url, target.url, table=table, **keys))


def formats(target, project) -> list[str]:
    with target.statements() as statements:
        project.run()
    return [sql.rpartition("FORMAT ")[2].rstrip(")") for sql in statements if "FROM STDIN" in sql]


def rows(database, table="t") -> list[tuple]:
    return database.execute(f"SELECT r::text FROM {table} AS r ORDER BY 1")


@pytest.mark.parametrize("mode", ["replace", "mirror"])
def test_every_value_arrives_in_the_types_that_decoding_gives(pg, target, mode):
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(VALUES))
    pg.execute(f"CREATE TABLE t (id serial PRIMARY KEY, {columns}); CREATE VIEW decoded AS TABLE t")
    for place in range(4):
        row = [values[place] if place < len(values) else None for values in VALUES.values()]
        pg.execute(f"INSERT INTO t VALUES (DEFAULT{', %s' * len(row)})", row)
    assert copy(pg, target, mode=mode) == ["binary"]
    assert copy(pg, target, "decoded") == ["csv"]
    assert rows(target) == rows(target, "decoded") == rows(pg)
    types = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = %s::regclass ORDER BY attnum"
    assert target.execute(types, ["t"]) == target.execute(types, ["decoded"])


def test_values_that_decoding_respells_are_respelled_alike(pg, target):
    pg.execute("CREATE TYPE mood AS ENUM ('é'); CREATE DOMAIN small AS int; CREATE DOMAIN amount AS numeric")
    pg.execute("CREATE TABLE t (n numeric, a amount, wide numeric(50,2), l int[], d small[], m mood)")
    pg.execute(f"INSERT INTO t VALUES (1.5{'0' * 50}, 0.00, 100, '[0:1]={{1,2}}', '{{3}}', 'é')")
    pg.execute(f"INSERT INTO t VALUES ({'9' * 28}.{'9' * 10}, -1e-10), (1e-7, 1200); CREATE VIEW decoded AS TABLE t")
    for mode in ("replace", "append"):
        assert copy(pg, target, mode=mode) == ["binary"]
        assert copy(pg, target, "decoded", mode=mode) == ["csv"]
        assert rows(target) == rows(target, "decoded")
    assert ('(1.5,0,100,"{1,2}",{3},é)',) in rows(target)


@pytest.mark.parametrize(("value", "form"), [("1e28", "binary"), ("1e-11", "binary"), ("NaN", "csv"), ("1e40", "csv")])
def test_a_numeric_without_a_precision_is_widened_all_the_same(pg, target, value, form):
    pg.execute(f"CREATE TABLE t AS SELECT unnest('{{2.50,{value}}}'::numeric[]) AS v; CREATE VIEW decoded AS TABLE t")
    assert copy(pg, target)[-1] == form
    copy(pg, target, "decoded")
    assert rows(target) == rows(target, "decoded")


@pytest.mark.parametrize(
    ("sql", "form"),
    [
        ("SELECT w AS x, id, v FROM t", "binary"),
        ("SELECT v, id FROM t WHERE id > 3 AND v LIKE 'v1%'", "binary"),
        ("SELECT * FROM t WHERE id > 3 LIMIT 2", "binary"),
        ("SELECT * FROM (SELECT * FROM t LIMIT 5) AS few LIMIT 9", "binary"),
        ("SELECT * FROM (SELECT * FROM t LIMIT 5) AS few WHERE id > 3", "csv"),
        ("SELECT * FROM t LIMIT 3 OFFSET 2", "csv"),
        ("SELECT * FROM t WHERE id > 3 AND upper(v) = 'V11'", "csv"),
        ("SELECT id, id AS twin FROM t", "csv"),
    ],
)
def test_later_joints_keep_rows_undecoded_if_the_server_does_all_their_work(pg, target, tmp_path, sql, form):
    pg.execute("CREATE TABLE t AS SELECT n AS id, 'v' || n AS v, 'w' || n AS w FROM generate_series(1, 20) AS n")
    catalogs = {name: {"type": "postgres", **database.options} for name, database in (("a", pg), ("b", target))}
    project = ProjectFiles(tmp_path, **catalogs)
    project.source("t", "a", "t")
    project.joint("later", sql)
    project.sink("copy", "later", "b", table="t")
    assert formats(target, project.load()) == [form]
    assert rows(target) == rows(pg, f"({sql})")


def test_text_changes_its_encoding(postgres_server, target):
    source = postgres_server.create_database("WIN1252")
    source.execute("CREATE TABLE t AS SELECT '€é' AS v")
    assert copy(source, target) == ["binary"]
    assert target.execute("TABLE t") == [("€é",)]


@pytest.mark.parametrize(("chunk_rows", "steps"), [(4000, 2), (7000, 1)])
def test_a_first_load_has_steps_of_about_chunk_rows(pg, target, chunk_rows, steps):
    pg.execute("CREATE TABLE t (id int PRIMARY KEY, v text)")
    assert copy(pg, target) == ["binary"]
    assert rows(target) == []
    pg.execute("INSERT INTO t SELECT n, repeat('x', n % 200) FROM generate_series(1, 9000) AS n")
    assert copy(pg, target, mode="mirror", chunk_rows=chunk_rows, filter="id > 10") == ["binary"] * steps
    assert rows(target) == rows(pg, "(SELECT * FROM t WHERE id > 10)")


@pytest.mark.parametrize(
    ("keys", "query"),
    [
        ({"filter": "sha256(w) < '8'"}, "SELECT * FROM t WHERE encode(sha256(w::bytea), 'hex') < '8'"),
        ({"columns": ["id", "w", "v"]}, "SELECT id, w, v FROM t"),
        ({"columns": ["id", "upper(v) AS v", "w"]}, "SELECT id, upper(v), w FROM t"),
    ],
)
@pytest.mark.parametrize("mode", ["replace", "mirror"])
def test_rows_that_the_engine_changes_are_decoded(pg, target, mode, keys, query):
    pg.execute("CREATE TABLE t (id int PRIMARY KEY, v text, w text)")
    pg.execute("INSERT INTO t SELECT n, 'v' || n, 'w' || n FROM generate_series(1, 20) AS n")
    copy(pg, target, mode=mode, **keys)
    assert rows(target) == rows(pg, f"({query})")


@pytest.mark.parametrize(("declared", "form"), [("w text, v int", "binary"), ("v real, w text", "csv")])
def test_an_existing_table_takes_rows_undecoded_only_in_its_own_types(pg, target, declared, form):
    pg.execute("CREATE TABLE t AS SELECT 7 AS v, 'a' AS w")
    target.execute(f"CREATE TABLE t ({declared})")
    assert copy(pg, target, mode="append") == [form]
    assert target.execute("SELECT v, w FROM t") == [(7, "a")]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("numeric(5,2)", "NaN"),
        ("date", "infinity"),
        ("date", "0001-12-31 BC"),
        ("timestamp", "10000-01-01 00:00:00"),
        ("timestamptz", "-infinity"),
        ("time", "24:00:00"),
    ],
)
def test_a_value_that_cannot_be_decoded_is_refused_all_the_same(pg, target, kind, value):
    pg.execute(f"CREATE TABLE t AS SELECT * FROM (VALUES (1, NULL), (2, '{value}'::{kind})) AS t(id, v)")
    pg.execute(f"ALTER TABLE t ALTER v TYPE {kind}")
    with pg.statements() as statements, fails(Code.BAD_VALUE, "'v'", value):
        copy(pg, target)
    assert any("FORMAT binary" in sql for sql in statements)
    assert target.execute("SELECT to_regclass('t')") == [(None,)]
    assert copy(pg, target, filter="id = 1") == ["binary"]


def test_an_array_of_two_dimensions_is_refused_all_the_same(pg, target):
    pg.execute("CREATE TABLE t (v int[]); INSERT INTO t VALUES ('{1}'), ('{{2},{3}}'); CREATE VIEW decoded AS TABLE t")
    for table in ("t", "decoded"):
        with fails(Code.BAD_VALUE, "'v'", '[["2"],["3"]]'):
            copy(pg, target, table)
