"""`* EXCLUDE` and `* REPLACE` keep columns out, as the manual says."""

import pyarrow as pa
import pytest

import headrace
from headrace.errors import RunError

STAR = "* EXCLUDE (name) REPLACE (upper(email) AS email, NULL::VARCHAR AS phone)"
PEOPLE = pa.table({"id": [1], "name": ["Ann"], "email": ["a@b"], "phone": ["555"]})


@pytest.mark.parametrize("keys", [{"columns": [STAR]}, {"sql": f"SELECT {STAR} FROM __self"}])
def test_a_database_is_asked_only_for_what_is_kept_or_masked(project, keys):
    headrace.copy(PEOPLE, "crm.db", to_table="people", root=project.root).run()
    project.catalog(crm={"type": "sqlite", "path": "crm.db"})
    project.source("people", "crm", **keys)
    project.sink("people", "people")
    assert project.load().explain().scans[0].request == 'SELECT "id", "email" FROM "people"'
    project.load().run()
    assert project.output("people").to_pylist() == [{"id": 1, "email": "A@B", "phone": None}]


def test_a_misspelled_name_fails_a_copy(tmp_path):
    with pytest.raises(RunError, match="Did you mean 'name'"):
        headrace.copy(PEOPLE, "a.parquet", columns="* EXCLUDE (nmae)", root=tmp_path).run()
    assert not (tmp_path / "a.parquet").exists()
