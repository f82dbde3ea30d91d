"""A run by `__file_modification_time` opens no old file, and still delivers each row once."""

import os

import pytest

from headrace.connectors.filesystem import source, tally
from tests.folders.support import MERGE, START, SUFFIXES, TIME, Drop, encoded
from tests.support.files import S3Store

HOUR = {"watermark": {"lookback": "1 hour"}}


@pytest.fixture
def drop(tmp_path):
    return Drop(tmp_path)


def figures(result):
    [scan] = result.scans
    return scan.files_read, scan.files_skipped, scan.bytes_read


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_the_new_file_is_read_and_under_the_stored_schema(drop, suffix):
    drop.drop(f"a.{suffix}", [{"id": 1, "code": "x", "price": 2, "note": "old"}])
    drop.run()
    drop.spoil()
    new = drop.drop(f"b.{suffix}", [{"id": 2, "code": 12, "price": 2.5}], 5)
    assert figures(drop.run()) == (1, 1, new.stat().st_size)
    assert drop.rows("id, code, price, note") == [(1, "x", 2, "old"), (2, "12", 2.5, None)]


def test_one_new_file_among_many_that_share_a_time(drop):
    for number in range(200):
        drop.drop(f"{number}.jsonl", [{"id": number}])
    drop.run()
    drop.spoil()
    assert figures(drop.run()) == (0, 200, 0)
    late = drop.drop("late.jsonl", [{"id": 0}])
    assert figures(drop.run(pushdown=False)) == (1, 200, late.stat().st_size)
    assert drop.rows() == [0, *range(200)]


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


@pytest.mark.parametrize(
    ("suffix", "old", "new", "expected"),
    [
        ("csv", "id;v\n1;25/01/2024\n", "id;v\n2;01/02/2024\n", "2024-02-01"),
        ("csv", "id;v\n1;01/25/2024\n", "id;v\n2;01/02/2024\n", "2024-01-02"),
        ("csv", "id;v\n1;1,5\n", "id;v\n2;1.234\n", 1234.0),
        ("csv", "id;v\n1;1.5\n", "id;v\n2;1.234\n", 1.234),
        ("csv", "id,v\n1,007\n", "id,v\n2,1.50\n", "1.50"),
        ("csv", "id,v\n1,no\n1,yes\n", "id,v\n2,no\n", False),
        ("csv", "id,v\n1,\n", "id,v\n2,5\n", 5),
        ("csv", "id,v\n1,5\n", "id,v\n2,\n", None),
        ("jsonl", '{"id":1,"v":"25/01/2024"}', '{"id":2,"v":"01/02/2024"}', "2024-02-01"),
        ("jsonl", '{"id":1,"v":{"d":"25/01/2024"}}', '{"id":2,"v":{"d":"01/02/2024"}}', {"d": "2024-02-01"}),
        ("jsonl", '{"id":1,"v":[]}', '{"id":2,"v":[{"a":1}]}', [{"a": 1}]),
        ("jsonl", '{"id":1,"v":"a"}', '{"id":2,"v":1.50}', "1.50"),
    ],
)
def test_old_files_still_settle_types_and_doubts(drop, suffix, old, new, expected):
    (drop.root / "sinks" / "copy.yaml").unlink()
    drop.sink("copy", "orders")
    drop.drop(f"a.{suffix}", old)
    drop.run()
    drop.spoil()
    drop.drop(f"b.{suffix}", "id\n0\n" if suffix == "csv" else '{"id":0}', 1)
    drop.run()
    drop.drop(f"c.{suffix}", new, 2)
    drop.run()
    [found] = [row["v"] for row in drop.output("copy").to_pylist() if row["id"] == 2]
    assert repr(_plain(found)) == repr(expected)


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return value.isoformat() if hasattr(value, "isoformat") else value


def test_a_watermark_on_the_sink_skips_files_too(drop):
    drop.reads((), columns=["id", TIME])
    drop.into("copy", write_strategy={"mode": "incremental_append", "watermark_column": TIME})
    drop.drop("a.csv", "id\n1\n")
    drop.run()
    drop.spoil()
    drop.drop("b.csv", "id\n2\n")
    drop.run()
    assert drop.rows() == [1, 2]


@pytest.mark.parametrize("most_kept", [0, 1 << 20])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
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
