"""A file sink changes its table's rows, and leaves other files and permissions as they are."""

import os

import pytest

from headrace.contract import Mode
from tests.connectors.filesystem.support import load, put, read, sink


def access(path):
    found = path.stat()
    return found.st_mode, found.st_uid, found.st_gid


@pytest.mark.parametrize("mode", [Mode.APPEND, Mode.REPLACE])
@pytest.mark.parametrize("table", ["t.parquet", "t"])
def test_new_files_get_the_permissions_of_the_old(tmp_path, table, mode):
    load(tmp_path, table, {"id": [1]})
    [old] = tmp_path.rglob("*.parquet")
    old.chmod(0o640)
    # Only root can give a file away.
    os.chown(old, *((4711, 4712) if os.geteuid() == 0 else (-1, max([os.getegid(), *os.getgroups()]))))
    before = access(old)
    load(tmp_path, table, {"id": [2], "new": [3]}, mode)
    assert set(map(access, tmp_path.rglob("*.parquet"))) == {before}


def test_replace_leaves_the_folders_and_the_files_that_hold_no_rows_of_the_table(tmp_path):
    load(tmp_path, "t", {"k": ["a", "b"], "id": [1, 2]}, partition_by=("k",))
    names = ("README.md", "_SUCCESS", ".keep", "notes.csv", "k=b/why.txt", "_old/copy.parquet")
    others = [put(tmp_path / "t", name, name) for name in names]
    folders = [tmp_path / "t", tmp_path / "t/k=a"]
    for folder in folders:
        folder.chmod(0o2750)
    before = list(map(access, folders))
    load(tmp_path, "t", {"k": ["a"], "id": [3], "new": [4]}, Mode.REPLACE, partition_by=("k",))
    assert read(tmp_path, "t").table.to_pylist() == [{"k": "a", "id": 3, "new": 4}]
    assert (tuple(path.read_text() for path in others), list(map(access, folders))) == (names, before)


def test_recovery_leaves_a_folder_that_was_prepared_for_the_table(tmp_path):
    (tmp_path / "t/_headrace/staging-0").mkdir(parents=True)
    sink(tmp_path, "t").recover()
    assert list(tmp_path.rglob("*")) == [tmp_path / "t"]
