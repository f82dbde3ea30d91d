"""Values that loaders are known to damage on their way from one storage to another."""

from decimal import Decimal

import pyarrow as pa
import pytest

import headrace
from tests.support.projects import multiset, oracle


@pytest.fixture
def warehouse(pg, project):
    project.catalog(warehouse={"type": "postgres", **pg.options})
    return project


def test_one_select_with_just_the_used_columns_reaches_the_server(pg, warehouse, tpch):
    pg.load("lineitem", tpch["lineitem"])
    sql = """SELECT l_orderkey, l_shipdate, l_extendedprice, l_discount, l_extendedprice * (1 - l_discount) AS revenue
        FROM __self WHERE l_shipdate >= '1995-03-01' AND l_shipdate < '1995-04-01'"""
    warehouse.source("march", "warehouse", "lineitem", sql=sql)
    warehouse.sink("copy", "march")
    with pg.statements() as statements:
        [scan] = warehouse.load().run().scans
    expected = oracle().sql(sql.replace("__self", f"'{tpch['lineitem']}'")).to_arrow_table()
    assert multiset(warehouse.output("copy")) == multiset(expected)
    assert scan.rows_read == len(expected) > 500
    [read] = [statement for statement in statements if 'FROM "public"."lineitem"' in statement]
    assert (
        'SELECT "l_orderkey", "l_extendedprice", "l_discount", "l_shipdate" FROM "public"."lineitem" '
        """WHERE ("l_shipdate" >= '1995-03-01') AND ("l_shipdate" < '1995-04-01'))"""
    ) in read


@pytest.mark.parametrize("through_a_joint", [False, True])
def test_postgres_types_survive_postgres_to_postgres(pg, warehouse, through_a_joint):
    pg.execute(r"""
        CREATE TYPE level AS ENUM ('low', 'high');
        CREATE TABLE t (id int, u uuid, j jsonb, numbers int[], words text[], ids uuid[], l level, b bytea,
                        span interval, address inet, free numeric, odd numeric(9,5));
        INSERT INTO t VALUES
            (1, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": [1.10, null, "é"]}', '{1,NULL}',
             ARRAY['', NULL, 'NULL', 'a,"b\'], '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}', 'high', '\x00ff',
             '1 mon -2 days 00:00:00.000001', '10.0.0.1/8', 12345678901234567890.0123, -0.00001),
            (2, NULL, 'null', '{}', '{}', NULL, 'low', '', '-1 year', '::1', -1, 1234.5);
        INSERT INTO t (id) VALUES (3)""")
    warehouse.source("t", "warehouse")
    warehouse.joint("kept", "WITH x AS (SELECT * FROM t WHERE id > 0) SELECT * FROM x")
    warehouse.sink("copy", "kept" if through_a_joint else "t", "warehouse")
    warehouse.load().run()
    warehouse.load().run()
    assert pg.execute("SELECT * FROM copy ORDER BY id") == pg.execute("TABLE t UNION ALL TABLE t ORDER BY id")
    types = """SELECT format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"""
    assert pg.execute(types, ["copy"]) == pg.execute(types, ["t"])


def test_postgres_types_compare_as_the_text_that_is_read(pg, warehouse):
    pg.execute("""
        CREATE EXTENSION citext;
        CREATE TYPE level AS ENUM ('low', 'high');
        CREATE TABLE t (id int, l level, u uuid, j json, address inet, c citext, padded char(5));
        INSERT INTO t VALUES (1, 'low', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": 1}', '10.0.0.1', 'US', 'ab'),
                             (2, 'high', NULL, '[]', '9.0.0.1', 'us', 'abcde')""")
    expected = {
        "l = 'none'": [],
        "l < 'low'": [2],
        "u = 'not a uuid'": [],
        "u = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'": [],
        "u LIKE 'a0ee%'": [1],
        "j = '[]'": [2],
        "address = 'nowhere'": [],
        "address > '2'": [2],
        "c = 'US'": [1],
        "c <> 'US'": [2],
        "padded = 'ab'": [],
        "padded = 'ab   '": [1],
    }
    for number, sql in enumerate(expected):
        warehouse.source(f"s{number}", "warehouse", "t", columns=["id"], filter=sql)
    warehouse.joint("found", "SELECT " + ", ".join(f"ARRAY(FROM s{n}) AS c{n}" for n in range(len(expected))))
    [found] = warehouse.load().read("found").read_all().to_pylist()
    assert dict(zip(expected, found.values(), strict=True)) == expected


def test_a_value_that_does_not_fit_names_its_column_and_the_way_out(pg, warehouse):
    pg.execute("CREATE TABLE t AS SELECT 1 AS id, CAST('infinity' AS date) AS valid_to")
    warehouse.source("t", "warehouse")
    warehouse.sink("copy", "t")
    with pytest.raises(headrace.RunError, match=r"(?s)HR-304 sources/t\.yaml.*valid_to.*types"):
        warehouse.load().run()
    warehouse.source("t", "warehouse", options={"types": {"valid_to": "VARCHAR"}})
    warehouse.load().run()
    assert warehouse.output("copy").to_pylist() == [{"id": 1, "valid_to": "infinity"}]


def test_a_view_on_a_replaced_table_still_works(pg, warehouse):
    pg.execute("CREATE TABLE t AS SELECT 1 AS id; CREATE VIEW v AS SELECT id FROM t")
    warehouse.sink("t", catalog="warehouse", sql="SELECT 2 AS id, 'new' AS name", write_strategy="replace")
    warehouse.load().run()
    assert pg.execute("TABLE v") == [(2,)]


def test_a_sum_of_bigints_keeps_every_digit(store, project):
    store.put("t", pa.table({"n": [2**63 - 1, 2**63 - 1, 3]}))
    project.catalog(shop=store.catalog)
    project.source("t", "shop")
    project.sink("total", catalog="shop", sql="SELECT sum(n) AS total FROM t")
    project.load().run()
    assert Decimal(store.get("total")["total"][0].as_py()) == 2**64 + 1
