"""Layout, profiles, headers, SQL joints and sinks."""

import pytest

import headrace
from headrace.errors import Code

ROWS = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]


@pytest.fixture
def shop(project):
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/t.csv", "id,name\n1,a\n2,b\n")
    project.source("t", "lake", "t.csv")
    return project


def rows(project, name: str = "t", profile: str | None = None) -> list[dict]:
    return headrace.load(project.root, profile).read(name).read_all().to_pylist()


def problems(project) -> list[tuple]:
    return [(found.code, found.file, found.line) for found in project.load().compile().diagnostics]


def test_names_and_types_default_to_stem_and_folder(shop):
    shop.write("joints/deep/er/first.sql", "SELECT * FROM t")
    shop.write("joints/file.yml", "name: second\nsql: FROM first\ndescription: any text\ntags: [a]\neager: true")
    shop.write("joints/third.sql", "-- headrace:type: source\n-- rivet:catalog: lake\n-- rivet:table: t.csv\n")
    shop.write("sinks/last.sql", "-- rivet:catalog: out\n-- rivet:table: last\n-- rivet:upstream: [second]\n")
    for ignored in ("joints/.draft.sql", "joints/notes.md", "joints/.old/x.sql", "joints/a.sql.bak", "tests/x.yaml"):
        shop.write(ignored, "not: [a joint")
    joints = shop.load().compile().joints
    assert {name: (joint.type, joint.upstream) for name, joint in joints.items()} == {
        "t": ("source", ()),
        "third": ("source", ()),
        "first": ("sql", ("t",)),
        "second": ("sql", ("first",)),
        "last": ("sink", ("second",)),
    }


@pytest.mark.parametrize("manifest", ["headrace.yaml", "rivet.yaml"])
def test_a_manifest_moves_the_folders(shop, manifest):
    shop.write(manifest, "profiles: conf/p.yaml\nsources: in\njoints: ./joints\nsinks: sinks\ntests: t\nquality: q")
    (shop.root / "conf").mkdir()
    (shop.root / "profiles.yaml").rename(shop.root / "conf/p.yaml")
    (shop.root / "sources").rename(shop.root / "in")
    assert rows(shop) == ROWS


def test_profiles_lists_of_catalogs_and_the_environment(shop, monkeypatch):
    shop.write("other/t.csv", "id,name\n9,z\n")
    shop.write(
        "profiles.yaml",
        """\
        default:
          catalogs:
            lake: {type: filesystem, path: "${LAKE:-data}"}
          engines: [{name: local, type: duckdb, catalogs: [lake]}]
          default_engine: local
        prod:
          catalogs:
            - {name: lake, type: filesystem, options: {path: "${LAKE}"}}
        """,
    )
    monkeypatch.delenv("LAKE", raising=False)
    assert rows(shop) == ROWS
    with pytest.raises(headrace.ProjectError, match=r"HR-105 profiles\.yaml:8.*LAKE"):
        rows(shop, profile="prod")
    with pytest.raises(headrace.ProjectError, match="Did you mean 'prod'"):
        rows(shop, profile="prd")
    monkeypatch.setenv("LAKE", "other")
    assert rows(shop) == rows(shop, profile="prod") == [{"id": 9, "name": "z"}]


@pytest.mark.parametrize(
    ("path", "text", "code", "line"),
    [
        ("joints/j.sql", "SELECT *\nFROM tt", Code.UNKNOWN_NAME, 2),
        ("joints/j.sql", "-- rivet:upstream: [nobody]\nFROM t", Code.UNKNOWN_NAME, 1),
        ("joints/j.sql", "-- rivet:tags: [a]\n-- rivet:upstream: [nobody]\nFROM t", Code.UNKNOWN_NAME, 2),
        ("joints/j.sql", "FROM j", Code.CYCLE, 1),
        ("joints/j.sql", "-- rivet:tags: [a]\n\nSELECT id,\n FROM t WHERE WHERE", Code.BAD_SQL, 4),
        ("joints/j.sql", "FROM t; FROM t", Code.BAD_SQL, 1),
        ("joints/j.sql", "DROP TABLE t", Code.BAD_SQL, 1),
        ("joints/j.sql", "FROM read_csv('data/t.csv')", Code.BAD_SQL, 1),
        ("joints/j.sql", "", Code.BAD_SQL, 1),
        ("joints/j.sql", "-- rivet:tags: [a]\n-- rivet:colour: red\nFROM t", Code.UNKNOWN_KEY, 2),
        ("joints/j.sql", "-- rivet:engine: other\nFROM t", Code.BAD_SETTING, 1),
        ("joints/j.yaml", "sql: FROM t\ntype: view", Code.BAD_SETTING, 2),
        ("joints/j.yaml", "sql: FROM t\nsql: FROM t", Code.DUPLICATE_NAME, 2),
        ("joints/j.yaml", "sql: FROM t\n\ttags: a", Code.BAD_SYNTAX, 2),
        ("joints/j.yaml", "- a list", Code.BAD_SETTING, 1),
        ("sinks/T.yaml", "catalog: out\ntable: x\nsql: SELECT 1", Code.DUPLICATE_NAME, 1),
        ("sinks/k.yaml", "upstream: t\ncatalog: otu\ntable: x", Code.UNKNOWN_NAME, 2),
        ("sinks/k.yaml", "upstream: t\ncatalog: out\ntable: x\nwrite_strategy: apend", Code.BAD_SETTING, 4),
        ("sinks/k.yaml", "catalog: out\ntable: x", Code.BAD_SETTING, 1),
        ("headrace.yaml", "sources: sources\nmodels: m", Code.UNKNOWN_KEY, 2),
        ("profiles.yaml", "default:\n catalogs:\n  lake:\n   type: filesystem\n   path: data\n   pth: x", "HR-103", 6),
        ("profiles.yaml", "default:\n catalogs:\n  lake: {type: filesytem, path: data}", Code.UNKNOWN_NAME, 3),
    ],
)
def test_a_mistake_is_one_error_at_its_line(shop, path, text, code, line):
    shop.write(path, text)
    assert problems(shop) == [(code, path, line)]


def test_a_cycle_is_spelled_out(shop):
    for name, other in ("ab", "bc", "ca"):
        shop.joint(name, f"FROM {other}")
    [found] = shop.load().compile().diagnostics
    assert found.code == Code.CYCLE
    assert all(step in found.message for step in ("a -> b", "b -> c", "c -> a"))


def test_a_sql_joint_is_any_query(shop):
    shop.joint(
        "ranked",
        """\
        WITH t AS (FROM t WHERE id > 0), pairs AS (SELECT a.id, b.name FROM t a JOIN t b ON a.id <= b.id)
        SELECT id, name, row_number() OVER (ORDER BY id, name) AS n FROM pairs QUALIFY n > 1 ORDER BY n; -- done
        """,
    )
    assert rows(shop, "ranked") == [{"id": 1, "name": "b", "n": 2}, {"id": 2, "name": "b", "n": 3}]


def test_a_line_that_looks_like_a_header_inside_a_string_is_text(shop):
    shop.joint("j", "SELECT 'one\n-- rivet:name: two\nthree' AS text")
    assert rows(shop, "j") == [{"text": "one\n-- rivet:name: two\nthree"}]


def test_append_is_the_default_and_a_name_runs_only_its_sinks(shop):
    shop.sink("added", "t")
    shop.sink("fresh", "t", write_strategy={"mode": "replace"})
    shop.sink("own", sql="SELECT max(id) AS id FROM t")
    shop.load().run()
    assert [sink.sink for sink in shop.load().run("added", "fresh").sinks] == ["added", "fresh"]
    assert [len(shop.output(name)) for name in ("added", "fresh", "own")] == [4, 2, 1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(shop, encoding):
    shop.write("sources/s.sql", "-- rivet:catalog: lake\n-- rivet:table: t.csv\nSELECT 'é' AS e FROM __self LIMIT 1\n")
    for path in (shop.root / "profiles.yaml", *(shop.root / "sources").iterdir()):
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert (rows(shop), rows(shop, "s")) == (ROWS, [{"e": "é"}])


def test_yaml_keeps_words_and_numbers_as_they_were_written(shop):
    shop.write("data/2025/x.csv", "NO,on,007\na,b,c\n")
    shop.write(
        "sources/s.yaml", "catalog: lake\ntable: 2025\noptions: {header: true}\ncolumns: [NO, on, 007, {f: 1.10}]"
    )
    assert {name: str(value) for name, value in rows(shop, "s")[0].items()} == {
        "NO": "a",
        "on": "b",
        "007": "c",
        "f": "1.10",
    }
