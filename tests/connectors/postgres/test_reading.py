import socket
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

from headrace.connectors.postgres import PostgresConnector
from headrace.contract import Pushdown, ScanRequest, SortKey, TableRef, Window
from headrace.errors import Code
from headrace.filters import Compare, In, IsNull, Like
from tests.connectors.database.stores import PostgresStore, column, fails, scan
from tests.support.postgres import PASSWORD

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def text(name, operator, value):
    return Compare(name, operator, pa.scalar(value))


def test_the_log_shows_one_plain_select(store):
    store.sql("CREATE TABLE orders (id int, status text, note text, at timestamptz)")
    store.sql(
        "INSERT INTO orders VALUES (1, 'active', '', '2025-01-01 00:00Z'), (2, 'active', '', '2024-12-31 23:59Z')"
    )
    since = Window(Compare("at", ">=", pa.scalar(datetime(2025, 1, 1, tzinfo=UTC))))
    with store.database.statements() as log:
        assert column(store.source("orders"), "id", text("status", "=", "active"), window=since) == [1]
    log = [statement for message in log for statement in message.split("; ") if "FROM pg_class" not in statement]
    assert [statement for statement in log if "orders" in statement and "SELECT" in statement] == [
        'COPY (SELECT "id" FROM "public"."orders" WHERE ("at" >= \'2025-01-01 00:00:00.000000Z\') '
        "AND (\"status\" = 'active')) TO STDOUT (FORMAT csv)"
    ]


def test_other_types_are_compared_as_the_text_read(store):
    store.sql(
        "CREATE EXTENSION citext; CREATE TYPE level AS ENUM ('low', 'high'); CREATE TYPE pair AS (a int, b int)",
        "CREATE TABLE t (id int, level level, uuid uuid, code char(3), name citext, ip inet, doc json, pair pair)",
        f"""INSERT INTO t VALUES (1, 'low', '{UUID}', 'ab', 'Ann', '10.0.0.1', '{{"a": 1}}', '(,)'),
            (2, 'high', NULL, 'abc', 'ann', '9.0.0.0/8', '[]', NULL)""",
    )
    cases = [
        (text("level", "=", "none"), []),
        (text("level", "<>", "none"), [1, 2]),
        (text("level", "<", "low"), [2]),
        (In("level", pa.array(["low", "none"])), [1]),
        (In("level", pa.array(["low"] * 200), negated=True), [2]),
        (text("uuid", "=", UUID), [1]),
        (text("uuid", "=", UUID.upper()), []),
        (text("uuid", "<>", "nonsense"), [1]),
        (Like("uuid", "a0%"), [1]),
        (text("code", "=", "ab"), []),
        (text("code", "=", "ab "), [1]),
        (text("code", ">", "ab"), [1, 2]),
        (text("name", "=", "ann"), [2]),
        (text("name", "<", "a"), [1]),
        (text("ip", "=", "10.0.0.1"), [1]),
        (text("ip", "<", "9"), [1]),
        (text("doc", "=", "[]"), [2]),
        (text("doc", "=", "{"), []),
        (IsNull("pair"), [2]),
        (IsNull("pair", negated=True), [1]),
    ]
    source = store.source()
    with source.open() as snapshot:
        for tree, expected in cases:
            plan = source.plan(ScanRequest(("id",), (tree,)))
            found = [i for batch in snapshot.read(*snapshot.splits(plan)) for i in batch["id"].to_pylist()]
            assert (found, plan.verdicts[0].pushdown) == (expected, Pushdown.EXACT), plan.text
    assert column(source, "level", order=(SortKey("level"),), limit=1) == ["high"]
    assert column(source, "code") == ["ab ", "abc"]
    assert scan(source, distinct=True)[0].num_rows == 2


def test_equality_can_use_an_index(store):
    store.sql(
        "CREATE EXTENSION citext; CREATE TABLE t (a text UNIQUE, b varchar(9) UNIQUE, c uuid UNIQUE, d citext UNIQUE)"
    )
    for source in (store.source(), store.source(query="SELECT * FROM t")):
        for name in "abcd":
            sql = source.plan(ScanRequest(("a",), (text(name, "=", UUID),))).text
            assert "Index Cond" in str(store.sql("SET enable_seqscan = off", f"EXPLAIN {sql}")), sql


def test_a_database_that_is_not_in_utf8(postgres_server):
    store = PostgresStore(postgres_server.create_database("WIN1252"))
    store.sql("CREATE TABLE t (v text)", "INSERT INTO t VALUES ('€'), ('é'), ('a')")
    source = store.source()
    assert column(source, "v", text("v", ">", "é")) == ["€"]
    assert column(source, "v", text("v", "=", "😀")) == []
    assert column(source, "v", In("v", pa.array(["😀", "é"] * 100))) == ["é"]
    assert scan(source, Like("v", "😀%"))[1].verdicts[0].pushdown == Pushdown.RESIDUAL
    assert scan(source, order=(SortKey("v"),), limit=1)[1].limit is None
    with fails(Code.LOSSY_WRITE):
        store.write({"v": ["😀"]})


def test_types_keep_their_values(store):
    values = {
        "'-0.05'::numeric(12,2)": (pa.decimal128(12, 2), Decimal("-0.05")),
        "1 / 4.0": (pa.decimal128(38, 10), Decimal("0.25")),
        "1.5::price": (pa.decimal128(6, 3), Decimal("1.5")),
        "ARRAY[1.5, NULL]::price[]": (pa.list_(pa.decimal128(6, 3)), [Decimal("1.5"), None]),
        "1234.5::money": (pa.decimal128(21, 4), Decimal("1234.5")),
        "0.1::float8 + 0.2": (pa.float64(), 0.1 + 0.2),
        "'1800-01-01 00:00Z'::timestamptz": (pa.timestamp("us", "UTC"), datetime(1800, 1, 1, tzinfo=UTC)),
        "'\\x00ff'::bytea": (pa.binary(), b"\0\xff"),
        "'-1 year 2 days -00:00:00.5'::interval": (pa.month_day_nano_interval(), (-12, 2, -500_000_000)),
        "'0'::interval": (pa.month_day_nano_interval(), (0, 0, 0)),
        "ARRAY['a']::char(2)[]": (pa.list_(pa.string()), ["a "]),
        "ARRAY['{\"a\": 1}']::jsonb[]": (pa.list_(pa.string()), ['{"a": 1}']),
        "'[1,3)'::int4range": (pa.string(), "[1,3)"),
    }
    if store.database.version >= 15:
        values["12300::numeric(3,-2)"] = (pa.decimal128(5, 0), Decimal(12300))
    query = "SELECT " + ", ".join(f"{value} AS c{n}" for n, value in enumerate(values))
    store.sql("CREATE DOMAIN price AS numeric(6,3)", "SET IntervalStyle = postgres", f"CREATE TABLE t AS {query}")
    for source in (store.source(), store.source(query="TABLE t")):
        assert [(found.type, found[0].as_py()) for found in scan(source)[0].columns] == list(values.values())


def test_a_value_that_does_not_fit_names_its_column_and_the_way_out(store):
    values = ["1 / 3.0", "1e29", "'NaN'::numeric(9,2)", "'infinity'::date", "'0044-03-15 BC'::timestamp"]
    for value in [*values, "'24:00'::time", "ARRAY[[1], [2]]", "'3000000 hours'::interval"]:
        query = f"SELECT 1 AS fine, {value} AS odd"
        with fails(Code.BAD_VALUE, "'odd'", "types: {odd:", "VARCHAR"):
            scan(store.source(query=query))
        assert len(column(store.source(query=query, types={"odd": "VARCHAR"}), "odd")) == 1
    assert column(store.source(query="SELECT 1 / 3.0 AS odd", types={"odd": "DOUBLE"}), "odd") == [1 / 3]


def test_rows_that_trip_a_csv_reader(store):
    values = ["\ufeffmark", None, "", "\\.", "a\r\nb", '"', "x" * 9_000_000, None, "\ufeffagain"]
    store.database.load("t", pa.table({"v": values}))
    assert column(store.source(), "v") == values
    assert column(store.source(query="SELECT NULL::int AS v"), "v") == [None]


def test_reads_share_a_snapshot_and_closing_one_early_stops_the_server(store):
    store.sql("CREATE TABLE t AS SELECT 1 AS n")
    source = store.source(query="SELECT generate_series(1, 1e12::bigint) AS i, (SELECT count(*) FROM t) AS n")
    with source.open() as snapshot:
        endless = snapshot.read(*snapshot.splits(source.plan(ScanRequest(("i",)))))
        next(endless)
        endless.close()
        assert snapshot.meter.bytes_read > 0
        store.sql("INSERT INTO t VALUES (2)")
        (batch,) = snapshot.read(*snapshot.splits(source.plan(ScanRequest(("n",), limit=1))))
        assert batch["n"].to_pylist() == [1]


def test_a_source_cannot_write(store):
    store.sql("CREATE SEQUENCE s")
    with fails(Code.QUERY_FAILED, "read-only"):
        scan(store.source(query="SELECT nextval('s')"))


def test_a_lost_connection_is_never_a_short_read(store):
    query = "SELECT i, CASE WHEN i = 50000 THEN pg_terminate_backend(pg_backend_pid()) END AS b"
    with fails(Code.READ_FAILED):
        scan(store.source(query=f"{query} FROM generate_series(1, 100000) i"))


def test_the_horizon_reaches_back_to_the_oldest_open_transaction(store):
    store.sql("CREATE TABLE t (at timestamptz)")
    with store.database.connect() as late:
        ((began,),) = late.execute("INSERT INTO t VALUES (now()) RETURNING at")
        with store.source().open(track_commits=True) as snapshot:
            assert (snapshot.horizon, snapshot.warnings) == (began, [])
    with store.source().open(track_commits=True) as snapshot:
        assert began < snapshot.horizon <= snapshot.clock


def test_a_role_that_cannot_see_other_transactions_is_told_the_grant(store):
    role = f"reader_{store.database.name}"
    store.sql("CREATE TABLE t (id int)", f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    with fails(Code.READ_FAILED, "permission denied"):
        scan(store.source(user=role))
    store.sql(f"GRANT SELECT (id) ON t TO {role}")
    with store.source(user=role).open(track_commits=True) as snapshot:
        (found,) = snapshot.warnings
    assert (found.code, found.severity) == (Code.BLIND_TO_TRANSACTIONS, "warning")
    store.sql(found.hint.removeprefix("Ask for: ").partition(".")[0])
    with store.source(user=role).open(track_commits=True) as snapshot:
        assert snapshot.warnings == []


def test_names_prefer_the_exact_case_and_take_the_catalogs_schema(store):
    store.sql('CREATE SCHEMA sales; CREATE TABLE sales."Ab" (x int); CREATE TABLE sales.ab (y int)')
    assert store.source("SALES.Ab").schema().names == ["x"]
    assert store.source("ab", schema="sales").schema().names == ["y"]
    with fails(Code.AMBIGUOUS, "'Ab' or 'ab'"):
        store.source("sales.AB").schema()
    with fails(Code.NO_TABLE, "Did you mean 'sales."):
        store.source("ab").schema()
    with fails(Code.DUPLICATE_COLUMN, "'a'"):
        store.source(query="SELECT 1 AS a, 2 AS a").schema()


def test_urls_work_and_no_message_shows_a_password(store):
    def source(url):
        return PostgresConnector({"url": url}, Path()).source(TableRef(query="SELECT 1 AS one"))

    url = store.database.url
    assert column(source(url.replace("postgresql:", "postgresql+psycopg2:")), "one") == [1]
    assert PASSWORD not in source(url).location + repr(vars(source(url)))
    with fails(Code.UNREACHABLE, "password authentication failed"):
        source(url.replace(PASSWORD, "wrong-one")).schema()
    with socket.socket() as deaf, fails(Code.UNREACHABLE, "127.0.0.1"):
        deaf.bind(("127.0.0.1", 0))
        store.source(port=deaf.getsockname()[1]).schema()
    for bad in (url.replace(PASSWORD, "p@ss"), url.replace(PASSWORD, "p%zz"), "mysql://u@127.0.0.1/db"):
        with fails(Code.BAD_SETTING, "'url'"):
            source(bad)
