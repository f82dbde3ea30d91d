"""Masks, value rules and hashes on source joints and in replications."""

from hashlib import sha256

import pytest

from tests.support.projects import ProjectFiles

PEOPLE = """
    CREATE TABLE people (id int PRIMARY KEY, email text, age int);
    INSERT INTO people SELECT n, ' p' || n || '@x.org', 20 + n FROM generate_series(1, 9) AS n;
    CREATE TABLE plain (id int PRIMARY KEY); INSERT INTO plain VALUES (1)
"""


@pytest.fixture
def project(tmp_path, pg) -> ProjectFiles:
    pg.execute(PEOPLE)
    return ProjectFiles(tmp_path, shop={"type": "postgres", "url": pg.url})


def test_later_joints_see_only_the_mask_and_filters_on_other_columns_are_pushed(project):
    project.write(
        "sources/people.sql",
        """-- rivet:catalog: shop
-- rivet:table: people
-- rivet:masking_rules: [{method: partial, columns: [mail], keep_start: 1}, {method: numeric_bucket, columns: [age, next], bucket_size: 5}]
-- rivet:hash_columns: [{target_column: h, columns: [mail]}]
-- rivet:value_rules: {operation: trim, columns: mail}
SELECT id, email AS mail, age, age + 1 AS next FROM __self WHERE next <> 24""",  # noqa: E501
    )
    project.joint("young", "SELECT * FROM people WHERE id < 6 AND age = 20 AND mail = 'p*'")
    project.sink("copy", "young", write_strategy="replace")
    assert project.load().run().scans[0].rows_read == 5
    assert project.output("copy").sort_by("id").to_pylist() == [
        {"id": n, "mail": "p*", "age": 20, "next": next, "h": sha256(f"DCH1;S8:p{n}@x.org;".encode()).hexdigest()}
        for n, next in ((1, 20), (2, 20), (4, 25))
    ]
    assert set(project.load().preview("people").table["mail"].to_pylist()) == {"p*"}


def test_the_masks_of_a_replication_add_up_and_a_changed_one_makes_its_mirror_true(project):
    def run(value: str):
        project.write(
            "replications/all.yaml",
            f"""{{from: shop, to: out, missing_column_policy: ignore,
            masking_rules: [{{method: redact, columns: [email], value: {value}}}],
            each: {{people: {{masking_rules: [{{method: nullify, columns: [age]}}]}}}}}}""",
        )
        return project.load().run()

    run("a")
    assert sum(scan.rows_read for scan in run("a").scans) == 0
    run("b")
    assert {(row["email"], row["age"]) for row in project.output("people").to_pylist()} == {("b", None)}
    assert project.output("plain").to_pylist() == [{"id": 1}]
