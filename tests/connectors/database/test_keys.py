"""The primary key of a source, its index, and what keeps a source from having checksums."""

import random
from uuid import UUID

import pyarrow as pa
import pytest

from headrace.contract import ScanRequest
from headrace.filters import Compare, all_of, any_of
from headrace.filters.evaluate import mask_of
from tests.connectors.database.servers import open_server
from tests.connectors.database.stores import FileStore, PostgresStore
from tests.support.mariadb import numbers


@pytest.fixture
def mysql(request):
    return open_server("mysql", request.getfixturevalue)


def described(store, table="t", **options):
    source = store.source(table, **options)
    source.schema()
    return source


@pytest.mark.parametrize("kind", ["postgres", "mysql", "sqlite", "duckdb"])
def test_only_a_table_has_a_key_and_only_as_it_is_stored(request, tmp_path, kind):
    store = FileStore(kind, tmp_path) if kind in ("sqlite", "duckdb") else open_server(kind, request.getfixturevalue)
    store.sql(
        "CREATE TABLE t (a int NOT NULL, v int, b varchar(9) NOT NULL, PRIMARY KEY (b, a))",
        "CREATE TABLE u (a int NOT NULL UNIQUE)",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    assert described(store, "T", types={"v": "DOUBLE"}).primary_key() == ("b", "a")
    assert described(store, types={"A": "DOUBLE"}).primary_key() == ()
    assert described(store, query="SELECT * FROM t").primary_key() == ()
    assert described(store, "u").primary_key() == described(store, "v").primary_key() == ()


@pytest.mark.parametrize(
    ("definition", "key"),
    [
        ("(k INTEGER PRIMARY KEY)", ("k",)),
        ("(k TEXT PRIMARY KEY) WITHOUT ROWID", ("k",)),
        ("(k INT PRIMARY KEY)", ()),
        ("(k INTEGER PRIMARY KEY DESC)", ()),
        ("(k INTEGER NOT NULL, j INTEGER, PRIMARY KEY (k, j))", ()),
        ("(k DATE NOT NULL PRIMARY KEY)", ()),
    ],
)
def test_a_key_of_sqlite_may_hold_null_or_two_spellings(tmp_path, definition, key):
    store = FileStore("sqlite", tmp_path)
    store.sql(f"CREATE TABLE t {definition}")
    assert described(store).primary_key() == key


def test_a_key_covers_partitions_but_no_children_and_foreign_rows_have_no_snapshot(pg):
    store = PostgresStore(pg)
    store.sql(
        "CREATE TABLE t (k int PRIMARY KEY) PARTITION BY LIST (k); CREATE TABLE part PARTITION OF t DEFAULT",
        "CREATE TABLE parent (k int PRIMARY KEY); CREATE TABLE child () INHERITS (parent)",
        "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw",
        "CREATE FOREIGN TABLE f () INHERITS (child) SERVER files OPTIONS (filename 'PG_VERSION')",
    )
    assert [described(store, name).primary_key() for name in ("t", "part", "parent")] == [("k",), ("k",), ()]
    assert described(store).checksum_obstacle is None
    assert "foreign table" in described(store, "parent").checksum_obstacle


def test_tables_without_snapshots_are_found_under_views_and_queries(mysql):
    mysql.sql(
        "CREATE TABLE t (k int)",
        "CREATE TABLE `my isam` (k int PRIMARY KEY) ENGINE MyISAM",
        "CREATE TABLE merged (k int PRIMARY KEY) ENGINE MERGE UNION (`my isam`)",
        "CREATE VIEW safe AS SELECT * FROM t",
        "CREATE VIEW near AS SELECT * FROM `my isam`",
        "CREATE VIEW far AS SELECT * FROM near",
    )
    sources = [described(mysql, name) for name in ("my isam", "near", "far")]
    sources.append(described(mysql, query="SELECT '😀' AS k FROM far"))
    sources.append(described(mysql.as_role(f"GRANT SELECT ON {mysql.database.name}.* TO {{role}}"), "far"))
    assert all("myisam" in source.checksum_obstacle.lower() for source in sources)
    assert [described(mysql, name).checksum_obstacle for name in ("t", "safe")] == [None, None]
    assert [described(mysql, name).primary_key() for name in ("my isam", "merged")] == [("k",), ()]


def test_a_part_of_a_key_is_no_key(mysql):
    mysql.sql("CREATE TABLE t (a int, b int, PRIMARY KEY (a, b))")
    assert described(mysql.as_role("GRANT SELECT (a) ON t TO {role}")).primary_key() == ()


def two_ranges(source, *bounds: str) -> str:
    ends = [Compare("k", operator, pa.scalar(bound)) for operator, bound in zip([">=", "<"] * 2, bounds, strict=True)]
    return source.plan(ScanRequest(("k", "v"), (any_of([all_of(ends[:2]), all_of(ends[2:])]),))).text


def test_ranges_of_uuids_use_the_index(pg):
    store = PostgresStore(pg)
    rows = "SELECT md5(v::text)::uuid, v FROM generate_series(1, 5000) v"
    store.sql("CREATE TABLE t (k uuid PRIMARY KEY, v int)", f"INSERT INTO t {rows}", "ANALYZE t")
    sql = two_ranges(described(store), *(str(UUID(int=start << 116)) for start in (1, 2, 3000, 3001)))
    assert "Index Scan on t_pkey" in str(store.sql(f"EXPLAIN {sql}"))


def test_ranges_of_text_use_an_index_with_a_binary_collation(mysql):
    rows = f"SELECT left(sha2(seq, 256), 32), seq FROM {numbers(1000)}"
    mysql.sql("CREATE TABLE t (k char(32) COLLATE utf8mb4_bin PRIMARY KEY, v int)", f"INSERT INTO t {rows}")
    (step,) = mysql.sql(f"EXPLAIN FORMAT=TRADITIONAL {two_ranges(described(mysql), '11a', '12', 'c0é', 'c1')}")
    assert "range" in step


@pytest.mark.parametrize(
    "declared", ["varchar(3) COLLATE utf8mb4_bin", "char(3) COLLATE latin1_bin", "char(3) COLLATE {}"]
)
def test_an_index_with_a_binary_collation_loses_no_row(mysql, declared):
    draw = random.Random(0)
    texts = ["".join(draw.choices("\t !aAb]~é€", k=draw.randrange(5))) for _ in range(400)]
    unpadded = "utf8mb4_0900_bin" if mysql.database.server.name else "utf8mb4_nopad_bin"
    rows = ", ".join(f"('{text[:3]}')" for text in texts)
    mysql.sql(f"CREATE TABLE t (k {declared.format(unpadded)}, KEY (k))", f"INSERT INTO t VALUES {rows}")
    with described(mysql).open() as snapshot:
        (whole,) = snapshot.read(ScanRequest(("k",)))
        for test in (Compare("k", how, pa.scalar(text)) for text in texts[:50] for how in ("<", "<=", ">", ">=")):
            assert sum(map(len, snapshot.read(ScanRequest(("k",), (test,))))) == mask_of(test)(whole).true_count, test
