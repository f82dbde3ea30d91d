"""What a source may not say is refused at compile time, all at once, each with its file and line."""

import pytest

import headrace

IN_SQL = {
    "SELECT * FROM __self JOIN other USING (a)": "RVT-760",
    "SELECT * FROM __self, other": "RVT-760",
    "SELECT a FROM __self UNION ALL SELECT a FROM __self": "RVT-760",
    "SELECT a FROM __self EXCEPT SELECT 1": "RVT-760",
    "SELECT * FROM other": "RVT-760",
    "WITH x AS (SELECT 1) SELECT * FROM __self": "RVT-761",
    "SELECT * FROM __self WHERE a IN (SELECT 1)": "RVT-762",
    "SELECT * FROM __self WHERE EXISTS (SELECT 1)": "RVT-762",
    "SELECT (SELECT 1) AS b FROM __self": "RVT-762",
    "SELECT * FROM (SELECT * FROM __self)": "RVT-762",
    "SELECT * FROM __self ORDER BY (SELECT 1)": "RVT-762",
    "SELECT * FROM __self LIMIT (SELECT 1)": "RVT-762",
    "SELECT * REPLACE ((SELECT 1) AS a) FROM __self": "RVT-762",
    "SELECT sum(a) AS s FROM __self": "HR-202",
    "SELECT a FROM __self GROUP BY a": "HR-202",
    "SELECT row_number() OVER () AS n FROM __self": "HR-203",
    "SELECT a FROM __self LIMIT 0": "HR-204",
    "SELECT a FROM __self LIMIT -1": "HR-204",
    "SELECT a FROM __self LIMIT 10%": "HR-204",
    "SELECT a, b AS A FROM __self": "HR-205",
    "SELECT a FROM __self LIMIT 1 OFFSET 1": "HR-206",
    "SELECT a FROM __self USING SAMPLE 1": "HR-206",
    "SELECT a FROM __self; DROP TABLE t": "HR-201",
    "DELETE FROM __self": "HR-201",
}
IN_YAML = {
    "filter: a IN (SELECT 1)": "RVT-762",
    "filter: a = ANY (SELECT 1)": "RVT-762",
    "columns: [{b: (SELECT 1)}]": "RVT-762",
    "columns: [a]\nsql: SELECT a FROM __self": "RVT-763",
    "filter: a = 1\nsql: SELECT a FROM __self": "RVT-763",
    "limit: 1\nsql: SELECT a FROM __self": "RVT-763",
    "filter: a = 1 LIMIT 5": "RVT-764",
    "filter: a = 1; DROP TABLE t": "RVT-764",
    "filter: a = 1) OR (1 = 1": "RVT-764",
    "filter: a = 1, b = 2": "RVT-764",
    "filter: WHERE a = 1": "RVT-764",
    "filter: a = 'open": "RVT-764",
    "filter: a =": "RVT-764",
    "filter: ''": "RVT-764",
    "filter: [a = 1]": "RVT-764",
    "filter: no_such_function(a)": "RVT-764",
    "filter: a = ?": "RVT-764",
    "columns: [{c: a +}]": "RVT-765",
    "columns: [{c: 'a, b'}]": "RVT-765",
    "columns: [{c: a FROM other}]": "RVT-765",
    "columns: [{c: a; DROP TABLE t}]": "RVT-765",
    "columns: [{c: a AS d}]": "RVT-765",
    "columns: [{c: CAST(a AS NO_SUCH_TYPE)}]": "RVT-765",
    "columns: [{c: }]": "RVT-765",
    "columns: []": "RVT-765",
    "columns: [{c: max(a)}]": "HR-202",
    "filter: count(*) > 1": "HR-202",
    "columns: [{c: lag(a) OVER ()}]": "HR-203",
    "limit: 0": "HR-204",
    "limit: -1": "HR-204",
    "limit: 1.5": "HR-204",
    "limit: true": "HR-204",
    "limit: ten": "HR-204",
    "columns: [a, {a: b}]": "HR-205",
    "colums: [a]": "HR-103",
    "native_filter: a = 1": "HR-111",
}


@pytest.fixture
def refused(project):
    """A project with a file for each mistake, on its third line, and the code that each file should get."""
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/t.csv", "a,b\n1,2\n")
    head = "catalog: lake\ntable: t.csv\n"
    texts = [(".yaml", head + keys, code) for keys, code in IN_YAML.items()]
    for sql, code in IN_SQL.items():
        texts += [(".sql", f"-- rivet:catalog: lake\n-- rivet:table: t.csv\n{sql}", code)]
        texts += [(".yaml", f"{head}sql: {sql}", code)]
    for number, (suffix, text, _) in enumerate(texts):
        project.write(f"sources/s{number}{suffix}", text)
    project.source("fine", "lake", "t.csv")
    project.sink("copy", "fine")
    return {f"sources/s{number}{suffix}": (text, code) for number, (suffix, text, code) in enumerate(texts)}


def test_each_mistake_has_its_code_file_line_and_hint(project, refused):
    diagnostics = project.load().compile().diagnostics
    found = {text: [(d.code, d.line) for d in diagnostics if d.file == file] for file, (text, _) in refused.items()}
    assert found == {text: [(code, 3)] for text, code in refused.values()}
    assert all(d.hint and d.severity == "error" for d in diagnostics)
    assert all("SQL joint" in d.hint for d in diagnostics if d.code in ("RVT-760", "RVT-761", "HR-202", "HR-203"))


def test_an_invalid_project_writes_nothing(project, refused):
    with pytest.raises(headrace.ProjectError) as caught:
        project.load().run()
    assert len(caught.value.diagnostics) == len(refused)
    assert not (project.root / "out").exists()


def test_mistakes_in_one_file_are_reported_together(project):
    project.write(
        "sources/s.yaml",
        """\
        catalog: out
        tabel: t
        columns:
          - a
          - b: a +
          - c: sum(a)
        filter: |
          a = 1
          AND b IN (SELECT 1)
        limit: 0
        """,
    )
    found = sorted((d.line, d.code) for d in project.load().compile().diagnostics)
    assert found == [(2, "HR-103"), (5, "RVT-765"), (6, "HR-202"), (9, "RVT-762"), (10, "HR-204")]
