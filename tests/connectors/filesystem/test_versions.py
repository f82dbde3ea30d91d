"""A version changes whenever the rows may have, and a listing is whole or an error."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from headrace.contract import TableRef
from headrace.errors import Code
from tests.connectors.filesystem.support import fails, put, source
from tests.connectors.filesystem.test_s3 import Lake

# Root may list anything, so the child gives that up once it has loaded all that a read needs.
WITHOUT_PRIVILEGE = """
import os, sys
from pathlib import Path
from headrace.errors import RunError
from tests.connectors.filesystem.support import read

root = Path(sys.argv[1])
assert read(root, "t").table.num_rows == 2
if os.geteuid() == 0:
    for path in (root, *root.rglob("*")):
        os.chown(path, 65534, 65534)
    os.seteuid(65534)
for closed in ("t/a=1", "t", "."):
    for mode in (0o000, 0o400, 0o100):
        (root / closed).chmod(mode)
        for table in ("t", "t/*/*.csv", "**/*.csv", "linked"):
            try:
                print(read(root, table).table.num_rows == {"**/*.csv": 4}.get(table, 2))
            except RunError as error:
                print(error.diagnostics[0].code)
        (root / closed).chmod(0o700)
"""


def version(opened):
    opened.schema()
    return opened.version()


def test_the_version_follows_files_and_options(tmp_path):
    path = put(tmp_path, "t/a.csv", "id\n1\n")
    opened, times = source(tmp_path, "t"), path.stat()
    seen = [version(opened)]
    put(tmp_path, "t/_SUCCESS", "x")
    assert version(source(tmp_path, "t")) == seen[0]
    seen.append(version(source(tmp_path, "t", null_values="1")))
    path.write_text("id\n2\n")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    seen.append(opened.version())
    other = put(tmp_path, "t/b.csv", "id\n3\n")
    seen.append(opened.version())
    other.rename(tmp_path / "t/c.csv")
    seen.append(opened.version())
    path.unlink()
    seen.append(opened.version())
    assert len(set(seen) - {None}) == len(seen)


def test_an_object_that_is_written_again_at_once_has_another_version(s3_server):
    lake = Lake(s3_server)
    opened, seen = lake.connector().source(TableRef("t")), set()
    for number in range(4):
        lake.upload("t/a.csv", b"id\n%d\n" % number)
        seen |= {version(opened), opened.version()}
    assert len(seen - {None}) == len(seen) == 4


def test_a_folder_that_may_not_be_listed_is_an_error():
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for folder in ("a=1", "a=2"):
            put(root, f"t/{folder}/x.csv", "id\n1\n")
        put(root, "linked/x.csv", "id\n1\n")
        (root / "linked/a=1").symlink_to(root / "t/a=1")
        command = [sys.executable, "-c", WITHOUT_PRIVILEGE, name]
        answers = subprocess.run(command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, text=True, check=True)
    assert set(answers.stdout.split()) == {"True", Code.READ_FAILED}


@pytest.mark.parametrize(("table", "refused"), [("t", "lake%2Ft%2F"), ("t/*/*.csv", "a%3D1")])
def test_a_prefix_that_may_not_be_listed_is_an_error(s3_server, table, refused):
    lake = Lake(s3_server)
    for folder in ("a=1", "a=2"):
        lake.upload(f"t/{folder}/x.csv", b"id\n1\n")
    with s3_server.gateway(lambda asked: 403 if "list-type" in asked.path and refused in asked.path else None) as way:
        opened = lake.connector(endpoint_url=way.endpoint).source(TableRef(table))
        for ask in (opened.schema, opened.version):
            with fails(Code.READ_FAILED):
                ask()
