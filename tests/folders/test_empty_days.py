"""An empty folder is a run with no rows for a sink that adds to what it has, and an error for any other."""

import pytest

from tests.folders.support import MERGE, Drop
from tests.support.files import S3Store

SCD2 = {"write_strategy": {"mode": "scd2", "key_columns": ["id"]}}
MONDAY = "id,at\n1,2025-01-06\n"
NO_FILE = "There is no data file"


@pytest.fixture
def drop(tmp_path):
    drop = Drop(tmp_path, watermark_columns=["at"])
    drop.drop("monday.csv", MONDAY)
    return drop


def test_days_with_no_row_change_nothing(drop):
    drop.reads(["at"], table="orders/*.csv", filter="id + 1 > 0")
    drop.into("merged", **MERGE)
    drop.into("versions", **SCD2)
    drop.run()
    for content in ("", "id,at\n"):
        drop.clear()
        drop.drop("tuesday.csv", content, 1)
        assert [sink.rows_written for sink in drop.run().sinks] == [0, 0, 0]
    drop.drop("wednesday.csv", "id,at\n2,2025-01-08\n", 2)
    drop.run()
    assert drop.rows() == drop.rows(table="merged") == drop.rows(table="versions") == [1, 2]


def test_other_sinks_fail_and_keep_their_rows(drop):
    drop.into("replaced", write_strategy={"mode": "replace"})
    drop.into("mirrored", write_strategy={"mode": "mirror", "key_columns": ["id"]})
    drop.run()
    drop.into("new")
    drop.clear()
    with pytest.raises(Exception, match=NO_FILE) as raised:
        drop.run()
    assert [sink.sink for sink in raised.value.result.sinks] == ["copy"]
    assert NO_FILE in drop.failure("copy", full_refresh=True)
    assert drop.rows() == drop.rows(table="replaced") == drop.rows(table="mirrored") == [1]


def test_a_first_run_and_a_folder_that_is_gone_are_errors(drop):
    drop.clear()
    assert NO_FILE in drop.failure()
    drop.drop("monday.csv", MONDAY)
    drop.run()
    drop.clear()
    drop.folder.rmdir()
    assert NO_FILE in drop.failure()


def test_checks_run_and_other_commands_know_the_columns(drop):
    drop.run()
    drop.clear()
    project = drop.load()
    assert not project.compile().diagnostics
    assert project.explain().scans[0].columns == ("id", "at")
    project.set_state("copy", "2025-02-01")
    drop.reads(["at"], quality={"assertions": [{"type": "row_count", "min": 1}]})
    assert "row_count" in drop.failure()


def test_a_stray_file_does_not_stand_in_for_the_stated_format(drop):
    drop.reads(options={"format": "csv"})
    drop.run()
    for name in ("manifest.json", "tuesday.csv.part"):
        drop.clear()
        drop.drop(name, '{"files": 0}\n{"files": 0}\n', 1)
        [found] = drop.run().diagnostics
        assert "Not read" in found.message and name in found.message
    assert drop.rows() == [1]


def test_an_empty_prefix_on_s3_but_not_a_missing_bucket(drop, s3_server):
    lake = S3Store(s3_server)
    drop.catalog(inbox=lake.catalog)
    lake.upload("orders/monday.csv", MONDAY.encode())
    drop.run()
    s3_server.client.delete_object(Bucket=lake.bucket, Key="lake/orders/monday.csv")
    assert drop.run().sinks[0].rows_written == 0
    s3_server.client.delete_bucket(Bucket=lake.bucket)
    drop.failure()
