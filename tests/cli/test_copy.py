"""`headrace copy`: any source to any sink, with no project."""

import json
from itertools import pairwise

import duckdb
import pytest
from deltalake import DeltaTable

import headrace
from headrace.testing.oracle import answer
from tests.incremental.shop import refused
from tests.support.api import ApiServer
from tests.support.commands import in_process
from tests.support.projects import cli


def test_postgres_to_delta_with_a_filter_columns_and_a_watermark(pg, tmp_path):
    pg.execute("CREATE TABLE orders AS SELECT n AS id, n * 10 AS cents, 'x' AS note FROM generate_series(1, 4) n")
    arguments = ["--table", "public.orders", "--column", "id", "--column", "euros: cents / 100", "--filter", "id <> 2"]
    for added, read in ((5, 4), (6, 2)):
        pg.execute("INSERT INTO orders VALUES (%s, 0)", [added])
        done = cli("copy", pg.url, "delta://lake/orders", *arguments, "--watermark", "id", "--json", cwd=tmp_path)
        assert json.loads(done.stdout)["scans"][0]["rows_read"] == read
    rows = DeltaTable(tmp_path / "lake/orders").to_pyarrow_dataset().sort_by("id").to_table()
    assert rows.to_pydict() == {"id": [1, 3, 4, 5, 6], "euros": [0.1, 0.3, 0.4, 0, 0]}


def test_a_read_is_shown_against_the_servers_estimate_of_the_table(pg, tmp_path):
    pg.execute("CREATE TABLE orders AS SELECT generate_series(1, 1000) AS id; ANALYZE orders")
    _, output, _ = in_process("copy", pg.url, tmp_path / "few.csv", "--table", "orders", "--filter", "id <= 3")
    assert "3 of about 1,000 rows" in output


def test_a_table_goes_through_every_kind_of_path(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("id,name\n1,x\n2,y\n")
    stops = [
        ("in/*.csv", None),
        ("one.jsonl", None),
        ("shop.db", "t"),
        ("duckdb:///shop.duckdb", "t"),
        ("t.delta", None),
    ]
    stops += [("iceberg://ice", "t"), ("folder", None), (f"file://{tmp_path}/last.parquet", None)]
    for (source, table), (target, to_table) in pairwise(stops):
        headrace.copy(source, target, table=table, to_table=to_table, root=tmp_path).run()
    assert answer(f"FROM '{tmp_path}/last.parquet' ORDER BY id").to_pydict() == {"id": [1, 2], "name": ["x", "y"]}


def test_an_api_is_merged_by_key_into_a_table_named_after_it(pg, tmp_path):
    with ApiServer() as api:
        for name in "ab":
            api.routes["/v1/people"] = lambda _, name=name: {"data": [{"id": 1, "name": name}, {"id": 2, "name": "z"}]}
            headrace.copy(f"{api.url}/v1/people?team=7", pg.url, table="data", keys=["id"], limit=1).run()
    assert (pg.execute("TABLE people"), api.requests[0].params) == ([(1, "b")], {"team": "7"})


@pytest.mark.parametrize(
    ("source", "options", "code"),
    [
        ("shop.sqlite", {}, "HR-100"),
        ("ftp://host/a.csv", {}, "HR-100"),
        ("a.csv", {"mode": "merge"}, "HR-100"),
        ("a.csv", {"mode": "upsert"}, "HR-104"),
        ("a.csv", {"filter": "a = 1 LIMIT 2"}, "RVT-764"),
        ("a.csv", {}, "HR-302"),
    ],
)
def test_a_bad_call_writes_nothing(tmp_path, source, options, code):
    refused(lambda: headrace.copy(source, "out.parquet", root=tmp_path, **options).run(), code)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def two_tables(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("id\n1\n2\n3\n4\n")
    (tmp_path / "in/b.csv").write_text("id\n2\n5\n")
    return tmp_path


def test_each_table_is_copied_and_filters_are_joined_by_and(two_tables):
    flags = ["--table", "a", "--table", "b", "--filter", "id = 1 OR id = 2 OR id > 3 -- few", "--filter", "id > 1"]
    assert in_process("copy", "in", "shop.duckdb", *flags, "-p", two_tables)[0] == 0
    filters = ["id < 5", "id <> 4"]
    headrace.copy("shop.duckdb", "out", table=["a", "b"], filter=filters, columns="id", root=two_tables).run()
    with duckdb.connect(two_tables / "shop.duckdb") as shop:
        assert [shop.sql(f"FROM {name} ORDER BY id").fetchall() for name in "ab"] == [[(2,), (4,)], [(2,), (5,)]]
    assert [answer(f"FROM '{two_tables}/out/{name}/*.parquet'").to_pylist() for name in "ab"] == [[{"id": 2}]] * 2


@pytest.mark.parametrize(
    ("target", "options", "code"),
    [
        ("one.csv", {"table": ["a", "b"]}, "HR-100"),
        ("out", {"table": ["a", "b"], "to_table": "c"}, "HR-100"),
        ("out", {"table": ["a", "a.csv"]}, "HR-107"),
        ("out", {"table": "a", "filter": ["id = 1) OR (id = 2", "id = 3"]}, "RVT-764"),
    ],
)
def test_several_tables_or_filters_that_do_not_go_together_are_refused(two_tables, target, options, code):
    refused(lambda: headrace.copy("in", target, root=two_tables, **options), code)


@pytest.mark.parametrize(
    "arguments",
    [
        "copy in/a.csv out --limit 1 --limit=2",
        "copy in/a.csv out --mode append --mode replace",
        "run --profile a --profile b",
        "preview a -n 1 --rows 2",
        "state show --project other",
    ],
)
def test_a_second_value_for_a_flag_that_takes_one_is_an_error(two_tables, arguments):
    status, _, errors = in_process(*arguments.split(), "-p", two_tables)
    assert status == 2 and "takes one value" in errors


def test_a_parameter_that_a_url_repeats_is_sent_each_time(tmp_path):
    with ApiServer() as api:
        api.routes["/people"] = lambda _: [{"id": 1}]
        headrace.copy(f"{api.url}/people?team=7&team=8", tmp_path / "people.csv").run()
    assert api.requests[0].pairs == [("team", "7"), ("team", "8")]
