"""A run by `__file_modification_time` opens no old file, and still delivers each row once."""

import os
from datetime import date

import pytest

from headrace.connectors.filesystem import source, tally
from tests.folders.support import MERGE, START, TIME, Drop, encoded
from tests.support.files import S3Store

HOUR = {"watermark": {"lookback": "1 hour"}}


@pytest.fixture
def drop(tmp_path):
    return Drop(tmp_path)


def figures(result):
    [scan] = result.scans
    return scan.files_read, scan.files_skipped, scan.bytes_read


@pytest.mark.parametrize("suffix", ["csv.gz", "json", "parquet", "avro", "xlsx"])
def test_only_the_new_file_is_read_and_under_the_stored_schema(drop, suffix):
    drop.drop(f"a.{suffix}", [{"id": 1, "code": "x", "price": 2, "note": "old"}])
    drop.run()
    drop.spoil()
    new = drop.drop(f"b.{suffix}", [{"id": 2, "code": 12, "price": 2.5}], 5)
    assert figures(drop.run()) == (1, 1, new.stat().st_size)
    assert drop.rows("id, code, price, note") == [(1, "x", 2, "old"), (2, "12", 2.5, None)]


def test_one_new_file_among_many_that_share_a_time(drop):
    for number in range(20):
        drop.drop(f"{number}.jsonl", [{"id": number}])
    drop.run()
    drop.spoil()
    assert figures(drop.run()) == (0, 20, 0)
    late = drop.drop("late.jsonl", [{"id": 0}])
    assert figures(drop.run(pushdown=False)) == (1, 20, late.stat().st_size)
    assert drop.rows() == [0, *range(20)]


def test_a_tie_that_grows_or_is_renamed_gives_only_its_new_rows(drop):
    drop.drop("a.csv", "id\n1\n")
    drop.drop("b.csv", "id\n2\n")
    drop.run()
    drop.drop("b.csv", "id\n2\n1\n")
    assert figures(drop.run())[0] == 1
    (drop.folder / "a.csv").rename(drop.folder / "c.csv")
    assert figures(drop.run())[0] == 1
    assert drop.rows() == [1, 1, 2]


def test_sinks_at_different_marks_get_late_files_of_the_look_back(drop):
    drop.reads(**HOUR)
    drop.into("other")
    drop.drop("a.csv", "id\n1\n", 100)
    drop.run()
    drop.spoil()
    drop.drop("b.csv", "id\n2\n", 200)
    drop.run("copy")
    drop.drop("late.csv", "id\n3\n", 50)
    assert figures(drop.run())[0] == 2
    assert drop.rows() == drop.rows(table="other") == [1, 2, 3]


def test_a_kill_in_the_commit_loses_and_repeats_no_late_row(drop, killer):
    drop.into("other")
    drop.drop("a.csv", "id\n1\n")
    drop.run()
    drop.spoil()
    drop.drop("twin.csv", "id\n1\n")
    assert killer.run(drop.root, at_step=1) == ["killed"]
    drop.run()
    assert drop.rows() == drop.rows(table="other") == [1, 1]


def test_a_late_file_does_not_replace_a_newer_row_of_its_key(drop):
    drop.reads(**HOUR)
    drop.into("copy", **MERGE)
    drop.drop("a.csv", "id,v\n1,first\n", 0)
    drop.drop("c.csv", "id,v\n2,newer\n", 20)
    drop.run()
    drop.drop("b.csv", "id,v\n2,older\n3,late\n", 10)
    assert figures(drop.run())[0] == 2
    assert drop.rows("v") == ["first", "newer", "late"]


def test_a_file_that_gave_no_row_is_read_again_only_under_another_filter(drop):
    drop.reads(filter="id < 5", on_bad_row={"catalog": "db", "table": "rejects"})
    drop.drop("a.csv", "id,v\n1,x\n")
    drop.drop("b.csv", "id,v\n7,x\n", 10)
    drop.drop("c.csv", "id,v\n8,x,y,z\n", 20)
    drop.run()
    assert figures(drop.run()) == (0, 3, 0)
    drop.reads(on_bad_row={"catalog": "db", "table": "rejects"})
    drop.run()
    assert drop.rows() == [1, 7]


def test_a_limit_leaves_the_later_files_for_the_next_run(drop):
    drop.reads(limit=1)
    for number in range(3):
        drop.drop(f"{number}.csv", f"id\n{number}\n", number)
    assert [figures(drop.run())[0] for _ in range(4)] == [3, 2, 1, 0]
    assert drop.rows() == [0, 1, 2]


def test_replay_state_set_and_full_refresh_read_old_files(drop):
    drop.reads(filter="id <> 2")
    drop.drop("a.csv", "id\n1\n2\n")
    drop.drop("b.csv", "id\n3\n", 10)
    drop.run()
    drop.reads()
    drop.load().replay("copy", missing=True)
    drop.run()
    assert drop.rows() == [1, 2, 3]
    drop.into("keyed", **MERGE)
    drop.run()
    drop.load().set_state("keyed", "2020-01-01")
    assert figures(drop.run("keyed"))[0] == 2
    assert figures(drop.run(full_refresh=True))[0] == 2
    assert drop.rows() == drop.rows(table="keyed") == [1, 2, 3]


CSV_CELLS = {
    "day_first": ("25/01/2024", "01/02/2024", date(2024, 2, 1)),
    "month_first": ("01/25/2024", "01/02/2024", date(2024, 1, 2)),
    "comma": ("1,5", "1.234", 1234.0),
    "point": ("1.5", "1.234", 1.234),
    "code": ("007", "25 Jan 2024", "25 Jan 2024"),
    "truth": ("true", "no", False),
    "was_blank": ("", "5", 5),
    "is_blank": ("5", "", None),
}
JSON_CELLS = {
    "day_first": ('"25/01/2024"', '"01/02/2024"', date(2024, 2, 1)),
    "inside": ('{"d": "25/01/2024"}', '{"d": "01/02/2024"}', {"d": date(2024, 2, 1)}),
    "was_empty": ("[]", '[{"a": 1}]', [{"a": 1}]),
    "code": ('"a"', "1.50", "1.50"),
}
"""By column: its old value, its new one, and what that is read as."""


@pytest.mark.parametrize(("suffix", "cells"), [("csv", CSV_CELLS), ("jsonl", JSON_CELLS)])
def test_old_files_still_settle_types_and_doubts(drop, suffix, cells):
    def text(row: dict[str, str]) -> str:
        if suffix == "csv":
            return f"{';'.join(row)}\n{';'.join(row.values())}\n"
        return "{" + ", ".join(f'"{name}": {value}' for name, value in row.items()) + "}"

    old, new, expected = ({name: values[at] for name, values in cells.items()} for at in range(3))
    drop.sink("copy", "orders")
    # What is settled must outlast a run that does not see the column.
    for number, row in enumerate([old, {}, new]):
        drop.spoil()
        drop.drop(f"{number}.{suffix}", text({"id": str(number), **row}), number)
        drop.run()
    assert repr(drop.output("copy").sort_by("id").to_pylist()[-1]) == repr({"id": 2, **expected})


def test_a_watermark_on_the_sink_skips_files_too(drop):
    drop.reads((), columns=["id", TIME])
    drop.into("copy", write_strategy={"mode": "incremental_append", "watermark_column": TIME})
    drop.drop("a.csv", "id\n1\n")
    drop.run()
    drop.spoil()
    drop.drop("b.csv", "id\n2\n")
    drop.run()
    assert drop.rows() == [1, 2]


@pytest.mark.parametrize(("suffix", "most_kept"), [("csv", 1 << 20), ("csv", 0), ("parquet", 0)])
def test_the_reported_bytes_are_those_that_s3_sent(drop, s3_server, monkeypatch, suffix, most_kept):
    monkeypatch.setattr(tally, "_MOST_KEPT_BYTES", most_kept)
    monkeypatch.setattr(source, "await_next_tick", lambda _: None)
    lake = S3Store(s3_server)
    with s3_server.gateway() as gateway:
        drop.catalog(inbox=lake.catalog | {"endpoint_url": gateway.endpoint})
        lake.upload(f"orders/a.{suffix}", encoded(f".{suffix}", [{"id": 1}]))
        drop.run()
        lake.upload(f"orders/b.{suffix}", content := encoded(f".{suffix}", [{"id": 2}]))
        gateway.requests.clear()
        files, _, reported = figures(drop.run())
    assert not [request for request in gateway.requests if f"/a.{suffix}" in request.target]
    sent = sum(each.bytes_sent for each in gateway.requests if each.method == "GET" and f"/b.{suffix}" in each.target)
    assert (files, reported) == (1, sent)
    assert drop.rows() == [1, 2]
    assert sent == len(content) or not most_kept


def test_a_file_that_is_still_being_written_waits_for_a_filter_on_its_time(drop):
    drop.reads(filter=f"{TIME} < now() - INTERVAL 1 HOUR")
    drop.drop("a.csv", "id\n1\n")
    os.utime(young := drop.drop("b.csv", 'id\n"cut'))
    drop.run()
    young.write_text("id\n2\n")
    os.utime(young, (START + 1,) * 2)
    drop.run()
    assert drop.rows() == [1, 2]
