"""Filters, limits and watermarks reach the API, with a declared schema and with none."""

import pickle
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.connectors.rest_api import RestApiConnector
from headrace.contract import Hint, ScanRequest, TableRef, Window
from headrace.errors import RunError
from headrace.filters import Compare, any_of
from tests.connectors.rest_api.routes import OFFSET, ROWS, SCHEMA, paged, rows_of
from tests.support.api import Reply

MANY = [{"id": number, "status": "open" if number % 5 == 0 else "closed"} for number in range(2000)]
OPEN = [row for row in ROWS if row["status"] == "open"]


@pytest.fixture(params=[OFFSET, OFFSET | {"schema": SCHEMA}], ids=["inferred", "declared"])
def endpoint(request):
    return request.param


def test_a_limit_makes_one_request(declare, project, server, endpoint):
    [scan] = declare(paged(MANY), endpoint, limit=10).run().scans
    assert project.output("stored").to_pylist() == MANY[:10]
    assert scan.requests == len(server.requests) == 1


def test_a_limit_after_a_local_filter_stops_the_paging(declare, project, server, endpoint):
    declare(paged(MANY), endpoint, filter="id % 5 = 0", limit=5).run()
    assert project.output("stored").to_pylist() == OPEN
    # While rows stream, the engine asks for a few pages ahead. There are 200.
    assert len(server.requests) <= (100 if "schema" in endpoint else 3)


def test_a_preview_stops_the_paging(declare, server, endpoint):
    assert declare(paged(MANY), endpoint).preview("items", 15).table.to_pylist() == MANY[:15]
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("keys", "pushdown", "state", "rows_read"),
    [
        ({"filter_params": {"status": "state"}}, True, "open", 5),
        ({"filter_params": {"status": "state"}}, False, None, 25),
        ({}, True, None, 25),
    ],
)
def test_filter_params(declare, project, server, endpoint, keys, pushdown, state, rows_read):
    [scan] = declare(paged(), endpoint | keys, filter="STATUS = 'open'").run(pushdown=pushdown).scans
    assert project.output("stored").to_pylist() == OPEN
    assert {request.params.get("state") for request in server.requests} == {state}
    assert scan.rows_read == rows_read


def test_a_filter_does_not_replace_a_fixed_parameter(declare, endpoint):
    keys = {"params": {"state": "closed"}, "filter_params": {"status": "state"}}
    assert rows_of(declare(paged(), endpoint | keys, filter="status = 'open'")) == []


def test_a_downstream_filter_is_explained_with_no_request(declare, project, server):
    declare(paged(), OFFSET | {"schema": SCHEMA, "filter_params": {"status": "state"}})
    project.sink("stored", sql="SELECT id FROM items WHERE status = 'a&b' AND id > 3")
    [scan] = project.load().explain().scans
    assert [found.pushdown for found in scan.filters] == ["superset", "residual"]
    assert scan.request == f"GET {server.url}/items?state=a%26b&limit=10&offset=0"
    assert not server.requests


def test_compiling_makes_no_guess_and_no_request(declare, server):
    compiled = declare(paged(), OFFSET, columns=["id"]).compile()
    assert [(column.name, column.type) for column in compiled.joints["items"].schema] == [("id", None)]
    assert [(found.code, found.severity) for found in compiled.diagnostics] == [("HR-209", "warning")]
    assert not server.requests


def test_a_source_that_no_sink_reads_is_not_fetched(declare, project, server):
    declare(lambda _: ROWS)
    project.source("spare", "api", "items")
    project.load().run()
    assert len(server.requests) == 1


def test_types_come_from_every_page(declare):
    last = b'{"data": [{"id": 2.75, "late": 12345678901234567890, "sum": 1234567890123456.78}]}'
    rows = rows_of(declare(lambda r: Reply(body=[last]) if r.params["offset"] == "25" else paged()(r), OFFSET))
    assert len(rows) == 26
    assert rows[-1] == {"id": 2.75, "status": None, "late": 12345678901234567890, "sum": Decimal("1234567890123456.78")}


@pytest.mark.parametrize("keys", [{"limit": 3}, {"filter": "status = 'open'", "limit": 3}, {"filter": "status = 'x'"}])
def test_reading_less_does_not_lose_a_column(declare, keys):
    rows = [*ROWS, {"id": 25, "status": "closed", "late": "x"}]
    loaded = declare(paged(rows), OFFSET | {"filter_params": {"status": "state"}}, columns=["id", "late"], **keys)
    found = loaded.read("items").read_all()
    assert (found.column_names, len(found)) == (["id", "late"], keys.get("limit", 0))


def test_no_rows_still_serve_the_sql_downstream(declare, project):
    declare(paged(), OFFSET | {"filter_params": {"status": "state"}}, filter="status = 'none'")
    project.sink("stored", sql="SELECT id + 1 AS next FROM items")
    assert project.load().run().sinks[0].rows_written == 0


def test_what_differs_from_a_declared_schema_is_told(declare):
    [extra, absent] = declare(lambda _: ROWS, {"schema": {"id": "int64", "statu": "utf8"}}).run().diagnostics
    assert "also gave 'status'" in extra.message and absent.hint == "Did you mean 'status'?"
    with pytest.raises(RunError, match=r"'id'.*2\.75"):
        declare(lambda _: [{"id": 2.75}], {"schema": SCHEMA}).run()


def source_of(server, tmp_path, route, **endpoint):
    server.routes["/items"] = route
    options = {"base_url": server.url, "endpoints": {"items": {"path": "items", **endpoint}}}
    return RestApiConnector(options, tmp_path).source(TableRef("items"))


def batches(source, request):
    with source.open() as snapshot:
        for split in snapshot.splits(source.plan(request)):
            yield from snapshot.read(pickle.loads(pickle.dumps(split)))


MOMENT = datetime(2025, 1, 31, 10, 0, 0, 500, tzinfo=UTC)


@pytest.mark.parametrize(
    ("operator", "value", "takes", "time_format", "sent"),
    [
        (">=", MOMENT, ">=", "iso", "2025-01-31T10:00:00.000500+00:00"),
        (">=", MOMENT, ">", "iso", "2025-01-31T10:00:00.000499+00:00"),
        (">", MOMENT, ">=", "date", "2025-01-31"),
        (">", MOMENT, ">", "date", "2025-01-30"),
        ("<", MOMENT, "<", "datetime", "2025-01-31 10:00:01"),
        ("<=", MOMENT, "<=", "timestamp_ms", "1738317600001"),
        ("=", MOMENT, "=", "timestamp", None),
        ("<=", date(2025, 1, 31), "<", "iso", "2025-02-01"),
        (">=", "2025-01-31", ">=", "timestamp", "1738281600"),
        (">=", 7, ">", "iso", "6"),
        ("<=", 2**63 - 1, "<", "iso", None),
        (">=", 7.5, ">", "iso", None),
        ("=", True, "=", "iso", "true"),
        ("<>", 7, "=", "iso", None),
    ],
)
def test_a_parameter_keeps_every_row_that_its_filter_does(server, tmp_path, operator, value, takes, time_format, sent):
    keys = {"schema": {"v": "VARCHAR"}, "filter_params": {"v": {takes: "p"}}, "time_format": time_format}
    source = source_of(server, tmp_path, lambda _: [], **keys)
    list(batches(source, ScanRequest(("v",), (Compare("v", operator, pa.scalar(value)),))))
    assert server.requests[0].params.get("p") == sent


def window(**start):
    marks = {name: pa.scalar(value) for name, value in start.items()}
    return Window(any_of(Compare(name, ">=", mark) for name, mark in marks.items()), marks)


def test_a_window_is_sent_only_for_one_watermark_column(server, tmp_path):
    keys = {"schema": SCHEMA, "filter_params": {"id": {">=": "since"}}, "watermark_params": {"status": "from"}}
    source = source_of(server, tmp_path, lambda _: [], **keys)
    for bounds in (window(id=7), window(status="a"), window(id=7, status="a")):
        list(batches(source, ScanRequest(("id",), window=bounds)))
    assert [request.params for request in server.requests] == [{"since": "7"}, {"from": "a"}, {}]


@pytest.mark.parametrize("earlier", [None, pa.schema([("id", pa.int64()), ("status", pa.string())])])
def test_an_incremental_read_of_no_rows_has_its_columns(server, tmp_path, earlier):
    source = source_of(
        server, tmp_path, lambda r: ROWS[int(r.params.get("since", 0)) :], watermark_params={"id": "since"}
    )
    source.expect(Hint(watermarks=("id",), start=window(id=99).start, earlier=earlier))
    assert source.schema() == pa.schema([("id", pa.int64()), ("status", pa.string())])
    assert not list(batches(source, ScanRequest(("id",), window=window(id=99))))
    assert len(server.requests) == (1 if earlier else 2)
    [wider] = batches(source, ScanRequest(("id",), window=window(id=23)))
    assert wider.to_pylist() == [{"id": 23}, {"id": 24}]


@pytest.mark.parametrize("schema", [None, {"id": "BIGINT", "text": "VARCHAR"}])
def test_memory_stays_flat(server, tmp_path, schema):
    def route(request):
        start = int(request.params["offset"])
        return [{"id": number, "text": "x" * 10_000} for number in range(start, min(start + 25, 2500))]

    source = source_of(server, tmp_path, route, schema=schema, pagination={"strategy": "offset"})
    tracemalloc.start()
    source.schema()
    held = [(len(batch), pa.total_allocated_bytes()) for batch in batches(source, ScanRequest(("id", "text")))]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    counts, arrow_bytes = zip(*held, strict=True)
    assert sum(counts) == 2500
    assert peak + max(arrow_bytes) - min(arrow_bytes) < 2500 * 10_000 / 3


def test_incremental_runs_send_the_mark_and_survive_an_empty_answer(declare, project, server):
    rows = [{"id": day, "at": f"2025-01-0{day}T10:00:00Z"} for day in (1, 2)]
    endpoint = {"filter_params": {"at": {">=": "since"}}}
    declare(
        lambda r: [row for row in rows if row["at"] >= r.params.get("since", "")], endpoint, watermark_columns=["at"]
    )
    project.sink("stored", sql='SELECT id + 0 AS id, "at" FROM items')
    project.load().run()
    rows.append({"id": 3, "at": "2025-01-03T10:00:00Z"})
    assert project.load().run().scans[0].rows_read == 2
    rows.clear()
    assert project.load().run().sinks[0].rows_written == 0
    sent = [request.params.get("since") for request in server.requests]
    assert sent == [None, "2025-01-02T10:00:00+00:00", "2025-01-03T10:00:00+00:00"]
    assert sorted(project.output("stored")["id"].to_pylist()) == [1, 2, 3]


def test_an_exclusive_end_survives_a_server_that_cuts_fractions(declare, server):
    endpoint = {"schema": {"t": "TIMESTAMP"}, "filter_params": {"t": {"<": "before"}}}
    declare(lambda _: [], endpoint, filter="t <= '2025-01-03 10:00:00'").run()
    assert server.requests[0].params == {"before": "2025-01-03T10:00:01"}
