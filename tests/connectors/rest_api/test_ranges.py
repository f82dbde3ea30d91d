"""Bounds of a window as parameters, and windows in slices."""

import json
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
from headrace.connectors.rest_api.options import endpoint_options
from headrace.connectors.rest_api.ranges import range_of
from headrace.contract import Hint
from headrace.errors import ProjectError
from tests.support.api import Reply

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
START = TODAY - timedelta(days=6)
BOUNDS = {"lower": "since", "upper": "until"}
MARK = datetime(2025, 1, 5, 23, 30, 0, 250_500, UTC)


def spans(start=None, end=None, column="at", **keys):
    endpoint = endpoint_options("e", {"path": "/", "range_params": {column: BOUNDS | keys}})
    start, end = ({} if bound is None else {column: pa.scalar(bound)} for bound in (start, end))
    found = range_of(endpoint, Hint(watermarks=(column,), start=start, end=end)).spans()
    return [tuple(span.params.values()) for span in found]


@pytest.mark.parametrize(
    ("mark", "keys", "sent"),
    [
        (MARK, {}, ("2025-01-05T23:30:00+00:00", "2025-01-05T23:30:01+00:00")),
        (MARK, {"format": "date", "time_zone": "+07:00"}, ("2025-01-06", "2025-01-07")),
        (MARK, {"format": "datetime", "time_zone": "Europe/Paris"}, ("2025-01-06T00:30:00", "2025-01-06T00:30:01")),
        (MARK, {"format": "datetime_ms"}, ("2025-01-05T23:30:00.250", "2025-01-05T23:30:00.251")),
        (MARK, {"format": "timestamp_ms"}, ("1736119800250", "1736119800251")),
        (MARK.replace(tzinfo=None), {"format": "timestamp", "time_zone": "+01:00"}, ("1736116200", "1736119801")),
        (date(2025, 1, 5), {"format": "date", "lower": {"name": "a", "operator": ">"}}, ("2025-01-04", "2025-01-06")),
        (7, {"format": "integer", "lower": {"name": "a", "operator": ">"}}, (6, 8)),
        (7, {"format": "integer", "upper": {"name": "b", "operator": "<="}}, (7, 7)),
        ("v7", {}, ("v7",)),
    ],
)
def test_bounds_are_moved_outwards(mark, keys, sent):
    assert spans(mark, mark, **keys) == [sent]


def test_slices_follow_the_calendar_and_the_clock():
    months = spans(date(2024, 1, 31), date(2024, 4, 1), format="date", slices={"unit": "month", "end_offset": "1day"})
    assert months == [("2024-01-31", "2024-02-28"), ("2024-02-29", "2024-03-28"), ("2024-03-29", "2024-04-01")]
    start = datetime(2025, 10, 25, 23, tzinfo=UTC)
    end = start + timedelta(hours=3, seconds=-1)
    assert spans(start, end, time_zone="Europe/Paris", slices={"unit": "hour"}) == [
        ("2025-10-26T01:00:00+02:00", "2025-10-26T02:00:00+02:00"),
        ("2025-10-26T02:00:00+02:00", "2025-10-26T02:00:00+01:00"),
        ("2025-10-26T02:00:00+01:00", "2025-10-26T03:00:00+01:00"),
    ]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"time_zone": "Mars/Olympus"}, "unknown time zone"),
        ({"upper": None, "slices": {"unit": "day"}}, "needs both bounds"),
        ({"slices": {"unit": "day", "start": "yesterday"}}, "no ISO 8601"),
        ({"column": "__request_end", "upper": {"name": "b", "operator": "<="}}, "must be >= and <"),
    ],
)
def test_a_wrong_range_is_refused(keys, said):
    with pytest.raises(ProjectError, match=said):
        spans(**keys)


def test_each_row_is_loaded_once_whatever_the_server_takes_its_bounds_for(server, tmp_path):
    """Rows lie on the bounds of slices and just before them, and two are equal."""
    offsets = [timedelta(0), timedelta(days=2), timedelta(days=2), timedelta(days=4, milliseconds=-1)]
    moments = [START + offset for offset in offsets]

    def route(request):
        given = json.loads(request.body) if request.body else request.params
        since, until = (datetime.fromisoformat(given[name]) for name in ("since", "until"))
        if until - since > timedelta(days=2):
            return Reply(400)
        found = [at for at in moments if since <= at < until or (at == until and request.path == "/inclusive")]
        found = moments if request.path == "/deaf" else found
        return [{"day": at.day} | ({} if request.path == "/hidden" else {"at": at.isoformat()}) for at in found]

    server.routes["*"] = route
    older = {"watermark_param_mapping": {"at": "since"}, "watermark_to_param": "until"}
    ended = BOUNDS | {"watermark_value": "request_end"}
    sources = {
        "exclusive": ("at", older | {"method": "POST", "watermark_param_location": "body"}),
        "inclusive": (
            "at",
            older | {"watermark_range_to_exclusive_offset": "1s", "watermark_to_param_timezone": "+07:00"},
        ),
        "deaf": ("changed", {"range_param_mapping": {"changed": ended | {"response_column": "at"}}}),
        "hidden": ("changed", {"range_param_mapping": {"changed": ended | {"response_column": None}}}),
    }
    slices = {"interval_unit": "day", "interval_amount": 2, "start": START.isoformat(), "max_workers": 3}
    slices = {f"watermark_range_{key}": value for key, value in slices.items()}
    flows = [
        {
            "name": name,
            "source": {"connection_name": "api", "table": "label", "watermark_columns": [column]}
            | {"configure": {"endpoint": name, **keys, **slices}},
            "destination": {"connection_name": "out", "table": name},
        }
        for name, (column, keys) in sources.items()
    ]
    connections = [
        {"name": "api", "format": "api", "configure": {"base_url": server.url, "offset_max_workers": 2}},
        {"name": "out", "format": "parquet", "configure": {"base_path": "out"}},
    ]
    (tmp_path / "flows.json").write_text(json.dumps({"connections": connections, "dataflows": flows}))
    for _ in range(2):
        report = headrace.load(tmp_path / "flows.json").run()
        assert [found.severity for found in report.diagnostics] == ["notice"]
        for name in sources:
            rows = pq.read_table(tmp_path / "out" / name)
            assert sorted(rows["day"].to_pylist()) == sorted(at.day for at in moments), name
            assert rows.column_names == (["day"] if name == "hidden" else ["day", "at"])
        moments.append(START + timedelta(days=4))


def test_the_end_of_a_request_marks_one_sink(project, declare):
    declare(list, {"range_params": {"__request_end": BOUNDS}}, watermark_columns="__request_end")
    project.sink("other", "items")
    assert any("has one sink" in found.message for found in project.load().compile().diagnostics)
