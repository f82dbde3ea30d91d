"""Bad input gives a clear error, and leaves the sink as it was."""

import shutil

import pytest

from tests.mirrors.mirrored import counts
from tests.support.postgres import PASSWORD

pytestmark = pytest.mark.postgres

FEW = [(number, number % 2, "a") for number in range(10)]


@pytest.fixture
def mirror(mirrored):
    mirror = mirrored()
    mirror.create(rows=FEW)
    mirror.run()
    return mirror


def test_a_key_that_is_not_there(mirror):
    mirror.execute("DELETE FROM t WHERE id = 1")
    mirror.sink(key_columns="idd")
    assert "Did you mean 'id'?" in mirror.refuse("HR-207")


@pytest.mark.parametrize(("too_low", "enough"), [(3, 4), (0, "100%"), ("39.9%", "40%")])
def test_more_deletes_than_max_deleted(mirror, too_low, enough):
    mirror.execute("DELETE FROM t WHERE id < 4", "UPDATE t SET s = 'b'")
    mirror.insert([(number, 0, "does not count") for number in range(20, 40)])
    mirror.sink(max_deleted=too_low)
    assert "4 of the 10 rows" in mirror.refuse("HR-408")
    mirror.sink(max_deleted=enough)
    assert counts(mirror.run()) == (20, 6, 4)


def test_marking_needs_a_unique_key(mirror):
    mirror.sink(key_columns="n", on_delete="mark")
    assert "unique" in mirror.refuse("HR-405")
    mirror.sink("SELECT n, s FROM t", on_delete="mark")
    assert "key_columns" in mirror.refuse("HR-104")


def test_a_source_that_cannot_be_read(mirrored, dialect):
    mirror = mirrored(dialect)
    mirror.create(rows=FEW)
    mirror.run()
    options, user = {"type": dialect, **mirror.database.options}, f"stranger_{mirror.database.name}"
    if dialect == "postgres":
        mirror.execute(f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'")
    else:
        mirror.execute(f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'", f"GRANT INSERT ON t TO {user}")
    mirror.project.catalog(shop=options | {"user": user, "password": PASSWORD})
    assert "denied" in mirror.refuse("HR-303")
    mirror.project.catalog(shop=options)
    mirror.execute("DROP TABLE t")
    mirror.refuse("HR-302")


def test_a_role_from_which_every_row_is_hidden(mirror):
    user = f"stranger_{mirror.database.name}"
    mirror.execute(f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'", f"GRANT SELECT ON t TO {user}")
    mirror.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    mirror.project.catalog(shop={"type": "postgres", **mirror.database.options, "user": user})
    mirror.refuse("HR-309")


def test_a_folder_whose_listing_comes_back_empty(mirror):
    mirror.project.write("inbox/t/1.csv", "id,n,s\n1,1,a\n")
    mirror.project.catalog(shop={"type": "filesystem", "path": "inbox"})
    mirror.run("SELECT * FROM t WHERE id = 1")
    (mirror.project.root / "inbox/t/1.csv").unlink()
    mirror.refuse("HR-302")
    shutil.rmtree(mirror.project.root / "inbox")
    mirror.refuse("HR-302")
