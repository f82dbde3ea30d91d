"""Look-backs, dated folders and `replace_by_watermark`. The expected rows are those that DataCoolie 0.2.0 gave."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from headrace.date_folders import DateFolders
from headrace.errors import ProjectError
from headrace.state import transitions
from headrace.state.backward import Backward
from headrace.state.checkpoint import Filters, StreamState
from headrace.state.marks import DAY, Mark
from headrace.state.transitions import Overlap
from tests.dataflows.test_dataflows import CONNECTIONS, Flows, from_csv
from tests.incremental.shop import codes, refused
from tests.support.stores import open_store

PATTERN = {"date_folder_partitions": "{year}/{month}/{day}"}
FILE_TIME = ["__file_modification_time"]
APPEND = {"load_type": "append"}
MORE = [
    *CONNECTIONS,
    {"name": "dated", "format": "csv", "configure": {"base_path": "in", **PATTERN}},
    {"name": "days", "format": "parquet", "configure": {"base_path": "out", **PATTERN}},
    {"name": "late", "format": "csv", "configure": {"base_path": "in", "backward": {"years": 1}}},
    {"name": "lite", "format": "sql", "configure": {"url": "sqlite:///lite.db"}},
]


@pytest.fixture
def flows(tmp_path) -> Flows:
    return Flows(tmp_path)


def ids(flows: Flows, *tables: str) -> dict[str, list[int]]:
    return {table: flows.ids(table) for table in tables}


def test_where_a_look_back_starts():
    hours, march = 3600 * 10**9, datetime(2025, 3, 10, 23, tzinfo=UTC)
    for backward, kind, mark, start in [
        (Backward(DAY, 1), "time", "2025-03-31T10:00:00", "2025-02-28T10:00:00"),
        (Backward(0, 12), "time", "2024-02-29", "2023-02-28"),
        (Backward(36 * hours), "time", "2025-03-31", "2025-03-29T12:00:00"),
        (Backward(DAY), "text", "2025-03-01 10:00:00", "2025-02-28 10:00:00"),
        (Backward(DAY), "text", "abc", "abc"),
        (Backward(DAY), "number", "9", "9"),
        (Backward(closing_day=10), "time", "2025-03-09T10:00:00Z", "2025-02-01T00:00:00Z"),
        (Backward(closing_day=9), "text", "2025-03-09", "2025-03-01"),
        (Backward(0, 14, 10), "time", "2025-03-09", "2023-12-01"),
        # DataCoolie starts at 1 March here, and loses what lies between.
        (Backward(closing_day=9), "time", "2025-01-20", "2025-01-20"),
    ]:
        assert backward.start(Mark(kind, mark), march).text == start


def test_a_month_closes_between_two_runs():
    overlap, state = (
        Overlap(backward=Backward(closing_day=10)),
        StreamState(id="", sink="", source="", table="", columns={"at": "time"}, filters=(Filters(),)),
    )
    before, after = (datetime(2025, 3, day, tzinfo=UTC) for day in (10, 11))
    state = transitions.advanced(state, {"at": Mark("time", "2025-03-09")}, overlap, {}, before)
    starts = [transitions.resumed(state, overlap, None, now).floors["at"].mark.text for now in (before, after)]
    assert starts == ["2025-02-01", "2025-03-01"]


def test_late_rows_in_a_look_back_arrive_once(flows):
    def flow(name: str, column: str = "at", **configure) -> dict:
        return from_csv(
            {}, {"connection_name": "late", "watermark_columns": [column], "configure": configure}, APPEND, name
        )

    project = flows(
        flow("inherited"),
        flow("own", backward_days="9", backward={"days": 1, "months": 1}),
        flow("none", backward_days=0),
        flow("closing", backward_closing_day=10, backward_hours=1, backward_years=200),
        flow("number", "id"),
        connections=MORE,
    )
    flows.csv("id,at\n5,2025-03-31 10:00:00\n")
    assert codes(project.run()) == ["HR-113", "HR-113"]
    flows.csv("id,at\n1,2024-03-31 09:00:00\n2,2025-02-27 11:00:00\n3,2025-02-28 11:00:00\n", "b")
    for _ in range(2):
        project.run()
        expected = {"inherited": [2, 3, 5], "own": [3, 5], "none": [5], "closing": [1, 2, 3, 5], "number": [5]}
        assert ids(flows, *expected) == expected


def test_patterns_of_folders():
    folders, noon = DateFolders("dt={year}-{month}/{day}.{hour}"), datetime(2025, 3, 1, 12, tzinfo=UTC)
    assert folders.date_of(f"{folders.folder_of(noon)}deeper/a.csv") == noon
    assert [folders.date_of(path) for path in ("dt=2025-03/a.csv", "dt=2025-02/30.00/a", "dt=2025-03/01x12/a")] == [
        None
    ] * 3
    paths = ("dt=2025-02", "dt=2025-03", "dt=2025-03/01.11", "dt=2025-03/01.12", "dt=2026-01/01.00", "other")
    assert [folders.may_hold(path, noon) for path in paths] == [False, True, False, True, True, False]
    for pattern in ("{month}", "{year}/{day}", "{year}/{week}", "../{year}", "{year}/{year}", "x"):
        with pytest.raises(ProjectError):
            DateFolders(pattern)


def test_old_folders_are_not_listed_and_late_files_arrive_once(flows):
    def deliver(**days: int) -> None:
        for day, number in days.items():
            (folder := flows.root / "in/t/2025" / day[1:].replace("_", "/")).mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.csv").write_text(f"id\n{number}\n")

    sources = {
        "plain": {},
        "back": {"configure": {"backward_hours": 12}},
        "by_time": {"watermark_columns": FILE_TIME},
        "by_time_back": {"watermark_columns": FILE_TIME, "configure": {"backward_days": 1}},
        "by_id": {"watermark_columns": ["id"]},
    }
    project = flows(
        *(from_csv({}, {"connection_name": "dated", **keys}, APPEND, name) for name, keys in sources.items()),
        connections=MORE,
    )
    deliver(d02_27=1, d02_28=2, d03_01=3, dmisc=9)
    project.run()
    deliver(d02_27=4, d02_28=5, d03_01=6, d03_02=7)
    # Listing a folder with this link is an error.
    (loop := flows.root / "in/t/2025/02/27/loop").symlink_to(flows.root)
    project.run()
    deliver(d03_02=8)
    project.run()
    expected = {name: [1, 2, 3, *([5] if "back" in name else []), 6, 7, 8] for name in sources}
    assert ids(flows, *sources) == expected
    assert flows.output("plain").column_names == ["id"]
    loop.unlink()
    project.run("by_id", full_refresh=True)
    assert flows.ids("by_id") == [1, 2, 3, 4, 5, 6, 7, 8]


def test_a_dated_destination_keeps_its_mark_and_the_other_days(flows):
    def flow(name: str, source=(), **destination) -> dict:
        return from_csv({}, source, {"connection_name": "days", **destination}, name)

    project = flows(
        flow("added", {"watermark_columns": ["id"]}, **APPEND),
        flow("replaced"),
        flow("parted", partition_columns=["id"]),
        connections=MORE,
    )
    flows.csv("id,v\n1,1\n")
    assert codes(project.run()) == []
    for table in ("added", "replaced"):
        [today] = (flows.root / "out" / table).glob("2*/??/??")
        (past := flows.root / "out" / table / "2001/01").mkdir(parents=True)
        today.rename(past / "01")
    flows.csv("id,v\n2,1.5\n", "b")
    for _ in range(2):
        project.run()
    assert ids(flows, "added", "added/2001", "replaced/2001", "replaced") == {
        "added": [1, 2],
        "added/2001": [1],
        "replaced/2001": [1],
        "replaced": [1, 1, 2],
    }
    assert sorted(path.name for path in (flows.root / "out/parted").iterdir()) == ["_headrace", "id=1", "id=2"]
    project.run(full_refresh=True)
    assert ids(flows, "added", "replaced") == {"added": [1, 2], "replaced": [1, 1, 2]}
    refused(flows(flow("mirrored", load_type="mirror"), connections=MORE).run, "HR-111")


DAYS = {1: "02-27", 2: "02-28", 3: "03-24", 4: "03-29", 5: "03-29", 6: "03-30", 7: "03-31"}


def days(version: int, *numbers: int) -> str:
    return "id,day,v\n" + "".join(f"{number},2025-{DAYS[number]},{version}\n" for number in numbers)


@pytest.mark.parametrize("kind", ["postgres", "delta", "iceberg"])
def test_a_window_is_replaced(kind, project, tmp_path, request):
    store = open_store(kind, tmp_path, request.getfixturevalue)
    project.catalog(files={"type": "filesystem", "path": "."}, target=store.catalog)
    project.source("t", "files", "t.csv", watermark_columns=["day"], watermark={"lookback": "7 days"})
    strategy = {"mode": "delete_insert", "partition_by": ["id"], "replace_by_watermark": True}
    project.sink("copy", catalog="target", sql="SELECT id, day AS renamed, v FROM t", write_strategy=strategy)
    for text in (days(1, *DAYS), days(2, 2, 5, 6), days(3, 1)):
        project.write("t.csv", text)
        project.load().run()
    # 1 lies before the window, 3 at its start, and 7 past its end. The last window was empty.
    assert sorted(f"{row['id']}:{row['v']}" for row in store.get("copy").to_pylist()) == [
        "1:1",
        "2:1",
        "3:1",
        "5:2",
        "6:2",
        "7:1",
    ]


def test_a_dataflow_replaces_its_window(flows):
    def flow(name: str, column: str, transform=(), **keys) -> dict:
        destination = {
            "connection_name": "lite",
            "load_type": "merge_overwrite",
            "configure": {"replace_by_watermark": True},
        }
        source = {"watermark_columns": [column], "configure": {"backward": {"days": 7}}}
        return from_csv(dict(transform), source, destination | keys, name)

    hints = {"schema_hints": [{"column_name": "day", "data_type": "date", "format": "yyyy-MM-dd"}]}
    project = flows(flow("by_day", "day", hints), flow("by_time", *FILE_TIME, merge_keys=["id"]), connections=MORE)
    for text in (days(1, *DAYS), days(2, 2, 5, 6)):
        flows.csv(text)
        project.run()
    with closing(sqlite3.connect(flows.root / "lite.db")) as lite:
        assert lite.execute("SELECT id, v FROM by_day ORDER BY 1").fetchall() == [
            (1, 1),
            (2, 1),
            (3, 1),
            (5, 2),
            (6, 2),
            (7, 1),
        ]
        assert lite.execute("SELECT id, v FROM by_time ORDER BY 1").fetchall() == [(2, 2), (5, 2), (6, 2)]
    moved = {"additional_columns": [{"column": "day", "expression": "day + 1"}]}
    for wrong, code in [
        (flow("x", "day", moved), "HR-502"),
        (flow("x", "day", {"select_columns": ["id"]}, merge_keys=["id"]), "HR-502"),
        (flow("x", "day", load_type="append"), "HR-104"),
    ]:
        refused(flows(wrong, connections=MORE).run, code)
    sharing = from_csv({}, {}, {"connection_name": "lite", "table": "by_day", **APPEND})
    assert "writes its table too" in refused(flows(flow("by_day", "day"), sharing, connections=MORE).run, "HR-111")
