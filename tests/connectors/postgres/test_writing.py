import subprocess
from datetime import datetime
from decimal import Decimal

import pyarrow as pa

from headrace.errors import Code
from tests.connectors.database.stores import PostgresStore, checkpoint, fails, in_duckdb, scan

TYPES = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{}'::regclass AND attnum > 0"


def test_types_survive_a_copy_between_databases(store, postgres_server):
    store.sql(
        "CREATE TYPE level AS ENUM ('low')",
        """CREATE TABLE t AS SELECT gen_random_uuid() AS id, '{"b":  1}'::json AS doc, '[1]'::jsonb AS docb,
        '10.0.0.1'::inet AS ip, ARRAY[gen_random_uuid()] AS ids, '\\x00'::bytea AS raw,
        '1 mon -2 hours'::interval AS span, 1.5::numeric(38,10) AS price, 'low'::level AS level""",
    )
    rows, _ = scan(store.source())
    store.write(rows, table="copy")
    assert store.sql(TYPES.format("copy")) == store.sql(TYPES.format("t"))
    assert store.sql("SELECT copy::text FROM copy") == store.sql("SELECT t::text FROM t")
    assert store.write(rows, "merge", table="copy", keys=("id", "doc")) == 0
    other = PostgresStore(postgres_server.create_database())
    other.write(rows)
    assert other.sql(TYPES.format("t")) == [*store.sql(TYPES.format("t"))[:-1], ("text",)]


def test_structs_maps_and_lists_of_lists_become_json(store):
    rows = in_duckdb("SELECT {'n': 12345678901234567890.5} AS s, MAP {'k': 1} AS m, [[1], []] AS l, NULL::INT[][] AS n")
    store.write(rows)
    store.write(rows)
    assert store.sql("SELECT DISTINCT s ->> 'n', m, l, n IS NULL FROM t") == [
        ("12345678901234567890.5", {"k": 1}, [[1], []], True)
    ]


def test_nothing_is_rounded_or_cut(store):
    store.sql("CREATE DOMAIN short AS varchar(3); CREATE DOMAIN positive AS integer CHECK (VALUE > 0)")
    cases = [
        ("short", "abc", "abc  "),
        ("short", "abc", "abcd"),
        ("positive", 1, 0.5),
        ("char(3)", "ab", "abcd"),
        ("name", "a", "a" * 64),
        ("timestamp(0)", datetime(2025, 1, 1), datetime(2025, 1, 1, 0, 0, 0, 1)),
        ("numeric(50,20)", Decimal("1e-20"), Decimal("1e-21")),
        ("money", Decimal("1.25"), Decimal("1.255")),
        ("short[]", ["abc"], ["abcd"]),
        ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "nonsense"),
        ("text", "a", "a\0b"),
    ]
    if store.database.version >= 15:
        cases.append(("numeric(3,-2)", 100, 150))
    for number, (declared, fits, misfit) in enumerate(cases):
        store.sql(f"CREATE TABLE t{number} (odd {declared})")
        assert store.write({"odd": [fits, None]}, table=f"t{number}") == 2
        with fails(Code.LOSSY_WRITE, "odd"):
            store.write({"odd": [misfit]}, table=f"t{number}")
    with fails(Code.LOSSY_WRITE, "63 bytes"):
        store.write({"é" * 32: [1]})
    with fails(Code.LOSSY_WRITE, "63 bytes"):
        store.write({"id": [1]}, table="t" * 64)


def test_a_new_table_is_written_once(store):
    with store.database.statements() as log:
        store.write({"id": [1]})
    assert not [statement for statement in log if statement.startswith("INSERT") or " AS TABLE " in statement]


def test_replace_widens_a_column_and_keeps_grants_on_the_table_and_its_views(store):
    store.sql(
        "CREATE TABLE t (name varchar(2)); CREATE VIEW v WITH (security_barrier) AS SELECT name FROM t",
        "GRANT SELECT ON t, v TO PUBLIC",
    )
    store.write({"name": ["longer"]}, "replace")
    assert store.rows("v") == [("longer",)]
    assert store.sql(
        "SELECT has_table_privilege('public', oid, 'SELECT'), reloptions FROM pg_class "
        "WHERE relname IN ('t', 'v') ORDER BY relname"
    ) == [(True, None), (True, ["security_barrier=true"])]
    with fails(Code.WRITE_FAILED, "name"):
        store.write({"other": [1]}, "replace")
    assert store.rows("v") == [("longer",)]


def test_a_lost_connection_leaves_the_table_as_it_was(store):
    def disconnect():
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        while store.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}"):
            pass

    def batches():
        disconnect()
        yield from pa.table({"id": range(500_000)}).to_batches()

    store.write({"id": [1]})
    with store.sink("replace") as sink, fails(Code.WRITE_FAILED):
        sink.stage(pa.RecordBatchReader.from_batches(pa.schema([("id", pa.int64())]), batches()))
    with store.sink("replace") as sink, fails(Code.WRITE_FAILED):
        token = sink.stage(pa.table({"id": [2]}).to_reader())
        disconnect()
        sink.commit([token], None)
    assert (store.rows(), store.tables()) == ([(1,)], ["t"])


def test_a_checkpoint_survives_dump_and_restore(store, postgres_server):
    store.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    restored = PostgresStore(postgres_server.create_database())
    dump = subprocess.check_output([postgres_server.binaries / "pg_dump", store.database.admin_url])
    psql = [postgres_server.binaries / "psql", "--no-psqlrc", restored.database.admin_url]
    subprocess.check_output(psql, input=dump)
    assert restored.sink().checkpoint().version == "v1"
