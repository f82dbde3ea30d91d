import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from headrace.connectors import connector_class
from headrace.contract import Pushdown, ScanRequest, SortKey, TableRef
from headrace.errors import Code
from headrace.filters import Compare, In, Like
from tests.connectors.database.stores import FileStore, column, fails, scan

ENDLESS = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT count(*) > 0 FROM r"


def test_awkward_names_work_in_tables_and_queries(store):
    table = '"Order ""50%"" {}"'
    store.sql(
        f'CREATE TABLE {table} ("order" BIGINT, "Order Date" TEXT, "a""b" TEXT, "50%" TEXT, "{{}}" TEXT)',
        f"INSERT INTO {table} VALUES (1, '%s', ':x', '$1', '?'), (2, '', '', '', '')",
    )
    for source in (store.source(table), store.source(query=f"SELECT * FROM {table} WHERE \"50%\" <> '%s :x $1 ?'")):
        rows, _ = scan(source, Compare("50%", "=", pa.scalar("$1")), Compare("{}", ">", pa.scalar("")))
        assert rows.to_pylist() == [{"order": 1, "Order Date": "%s", 'a"b': ":x", "50%": "$1", "{}": "?"}]


def test_a_name_is_found_in_another_case_and_a_missing_one_gets_the_nearest(store):
    store.sql('CREATE TABLE "Orders" (id BIGINT)')
    assert scan(store.source("ORDERS"))[0].schema == pa.schema([("id", pa.int64())])
    assert store.source("ORDERS").location == store.sink(table="orders").location != store.source("t").location
    with fails(Code.NO_TABLE, "'ordrs'", "Did you mean 'Orders'?"):
        store.source("ordrs").schema()


def test_text_that_ignores_case_is_compared_as_the_text_read(store):
    store.sql(f"CREATE TABLE t (code {store.case_blind_text()})", "INSERT INTO t VALUES ('us'), ('US'), ('Us'), ('a')")
    for source in (store.source(), store.source(query="SELECT code FROM t")):
        assert column(source, "code", Compare("code", "=", pa.scalar("US"))) == ["US"]
        assert sorted(column(source, "code", Compare("code", "<>", pa.scalar("US")))) == ["Us", "a", "us"]
        assert column(source, "code", In("code", pa.array(["US", *map(str, range(200))]))) == ["US"]
        assert column(source, "code", Like("code", "u%")) == ["us"]
        assert len(column(source, "code", distinct=True)) == 4
        assert column(source, "code", order=(SortKey("code"),), limit=3) == ["US", "Us", "a"]


def test_types_converts_exactly_or_says_what_does_not_fit(store):
    store.sql("CREATE TABLE t (v TEXT, n BIGINT)", "INSERT INTO t VALUES ('1.50', 7), ('2.755', 8), (NULL, NULL)")
    assert column(store.source(types={"V": "DECIMAL(9,3)"}), "v") == [Decimal("1.5"), Decimal("2.755"), None]
    assert column(store.source(types={"v": "DOUBLE"}), "v") == [1.5, 2.755, None]
    assert column(store.source(types={"n": "VARCHAR"}), "n") == ["7", "8", None]
    with fails(Code.BAD_VALUE, "'v'", "2.755", "types"):
        scan(store.source(types={"v": "DECIMAL(9,2)"}))
    with fails(Code.UNKNOWN_COLUMN, "'w'"):
        store.source(types={"w": "DOUBLE"}).schema()
    for name in ("FLOAT", "nonsense", "INT); SELECT (1"):
        with fails(Code.BAD_SETTING, "'types'"):
            store.source(types={"v": name})
    source = store.source(types={"v": "DOUBLE"})
    assert scan(source, Compare("v", ">", pa.scalar(10.0)))[1].verdicts[0].pushdown == Pushdown.RESIDUAL


def test_a_type_that_changed_after_planning_is_loud(store):
    store.sql("CREATE TABLE t (v BIGINT)")
    source = store.source()
    source.schema()
    store.sql("DROP TABLE t", "CREATE TABLE t (v TEXT)")
    with fails(Code.READ_FAILED, "'v'", "changed"):
        source.open()


def test_sources_and_splits_can_be_pickled(store):
    store.sql("CREATE TABLE t (v BIGINT)", "INSERT INTO t VALUES (1), (2)")
    source = store.source()
    plan = source.plan(ScanRequest(("v",), (In("v", pa.array([2])),)))
    with pickle.loads(pickle.dumps(source)).open() as snapshot:
        (split,) = pickle.loads(pickle.dumps(snapshot.splits(plan)))
        assert [batch.to_pylist() for batch in snapshot.read(split)] == [[{"v": 2}]]
        assert snapshot.clock.utcoffset().total_seconds() == 0


def test_bad_native_sql_is_explained(store):
    store.sql("CREATE TABLE t (v BIGINT)")
    with fails(Code.QUERY_FAILED, "nope"):
        store.source(query="SELECT nope FROM t").schema()
    with fails(Code.QUERY_FAILED, "nope"):
        scan(store.source(), native_filter="nope = 1")
    with fails(Code.SOURCE_BAD_FILTER):
        scan(store.source(), native_filter="v = 1) OR (1 = 1")


def test_a_read_can_be_cancelled_from_another_thread(store):
    store.sql("CREATE TABLE t (v BIGINT)", "INSERT INTO t VALUES (1)")
    source = store.source()
    plan = source.plan(ScanRequest(("v",), native_filter=f"({ENDLESS})"))
    with source.open() as snapshot, ThreadPoolExecutor(1) as pool:
        reading = pool.submit(list, snapshot.read(*snapshot.splits(plan)))
        with pytest.raises(TimeoutError):
            reading.result(timeout=0.2)
        snapshot.cancel()
        with fails(Code.INTERRUPTED):
            reading.result(timeout=60)


def test_an_unfinished_read_leaves_the_snapshot_usable_and_no_lock(store):
    store.write({"v": range(300_000)})
    source = store.source()
    with source.open() as snapshot:
        (split,) = snapshot.splits(source.plan(ScanRequest(("v",))))
        first = snapshot.read(split)
        assert next(first).num_rows < 300_000
        first.close()
        assert sum(batch.num_rows for batch in snapshot.read(split)) == 300_000
        abandoned = snapshot.read(split)
        next(abandoned)
    assert store.write({"v": [1]}, "replace") == 1


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_a_missing_or_foreign_file_is_reported_and_not_created(kind, tmp_path):
    store = FileStore(kind, tmp_path)
    with fails(Code.UNREACHABLE, str(store.path)):
        store.source().schema()
    assert not store.sink().checkpoint().exists
    assert list(tmp_path.iterdir()) == []
    store.path.write_text("not a database " * 1000)
    with fails(Code.READ_FAILED, str(store.path)):
        store.source().schema()


@pytest.mark.parametrize(
    ("kind", "options"), [("sqlite", {"path": "a"}), ("duckdb", {"path": "a"}), ("postgres", {"database": "a"})]
)
def test_bad_settings_are_refused_without_touching_the_storage(kind, options):
    connector = connector_class(kind)
    with fails(Code.BAD_SETTING):
        connector({}, Path())
    with fails(Code.UNKNOWN_KEY, "schema"):
        connector({**options, "shema": "x"}, Path())
    for ref in (TableRef(), TableRef("a.b.c"), TableRef("t", query="SELECT 1")):
        with fails(Code.BAD_SETTING):
            connector(options, Path()).source(ref)


def test_the_greatest_of_the_first_rows_is_not_misled_by_the_names_of_columns(store):
    store.write({"v1": [1, 2, 3], "v0": [30, 20, 10]})
    source = store.source()
    plan = source.plan(ScanRequest(("v1", "v0"), order=(SortKey("v1", descending=False, nulls_first=False),), limit=1))
    with source.open() as snapshot:
        assert snapshot.greatest(plan).to_pylist() == [{"v1": 1, "v0": 30}]
