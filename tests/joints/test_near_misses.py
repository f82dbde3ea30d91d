"""Headers, folders, file names and variables that are almost right."""

import pytest

from tests.incremental.shop import codes, refused

SINK = "-- rivet:catalog: out\n-- rivet:table: copy\n{}\nFROM t"
YAML_SINK = "catalog: out\ntable: copy\nupstream: t\n"


@pytest.fixture
def shop(project):
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/t.csv", "id,tenant\n1,a\n2,${TENANT}\n")
    project.source("t", "lake", "t.csv")
    return project


@pytest.mark.parametrize(
    "line",
    [
        "-- rivet write_strategy: replace",
        "-- rivet write_strategy replace",
        "-- rivet:write_strategy replace",
        "-- rivet write strategy: replace",
        "-- rivet mode: replace",
        "-- rivet key_columns: id",
        "-- rivet.write_strategy: replace",
        "--rivet-write_strategy=replace",
        "-- Headrace write-strategy: replace",
        "-- rivit:write_strategy: replace",
        "-- @rivet:write_strategy: replace",
        "--- rivet:write_strategy: replace",
        "-- write_strategy: replace",
        "/* rivet:write_strategy: replace */",
        "SELECT * -- rivet:write_strategy: replace",
    ],
)
def test_a_header_that_is_almost_right_is_an_error(shop, line):
    shop.write("sinks/copy.sql", SINK.format(line))
    assert "sinks/copy.sql:3" in refused(shop.load().run, "HR-102")
    assert not (shop.root / "out").exists()


@pytest.mark.parametrize(
    "line",
    [
        "-- Rivet ran this every night",
        "-- headrace filters these rows",
        "-- Headrace takes these: all of them",
        "-- filter: none, as all are wanted",
        "-- private table: do not share",
        "-- -- rivet:write_strategy: replace",
        "/*\n-- rivet:write_strategy: replace\n*/",
    ],
)
def test_prose_and_a_header_that_is_switched_off_are_comments(shop, line):
    shop.write("sinks/copy.sql", SINK.format(line))
    assert [shop.load().run().diagnostics for _ in range(2)] == [(), ()]
    assert len(shop.output("copy")) == 4


@pytest.mark.parametrize("text", ["# rivet upstream: t\n", "import os\n# rivet:upstream: t\n"])
def test_a_python_header_that_is_almost_right_is_an_error(shop, text):
    shop.write("joints/same.py", f"{text}def transform(rows):\n    return rows\n")
    assert "# rivet:upstream: value" in refused(shop.load().run, "HR-102")


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("sink/copy.yaml", "sinks"),
        ("Sinks/copy.yaml", "sinks"),
        ("snks/daily/copy.yml", "sinks"),
        ("joint/a.sql", "joints"),
        ("qualty/t.yaml", "quality"),
        ("sinks/copy.ymal", "copy.yml"),
        ("sinks/copy.yam", "copy.yaml"),
        ("sinks/copy.yaml.txt", "copy.yaml"),
        ("sinks/copy.json", "copy.yaml"),
        ("sinks/copy", "copy.yaml"),
        ("joints/a.slq", "a.sql"),
        ("headrace.yml", "headrace.yaml"),
        ("Rivet.yaml", "rivet.yaml"),
    ],
)
def test_a_name_that_is_almost_right_is_an_error_that_suggests_the_name(shop, path, meant):
    shop.write(path, YAML_SINK)
    assert f"Did you mean '{meant}'?" in refused(shop.load().run, "HR-101")


def test_a_misnamed_profiles_file_is_pointed_out(shop):
    (shop.root / "profiles.yaml").rename(shop.root / "profile.yml")
    assert "Did you mean 'profiles.yaml'?" in refused(shop.load, "HR-101")


def test_other_folders_and_files_are_left_alone(shop):
    for path in ("sinks_old/a.yaml", "links/a.yaml", "points/a.sql", "sources/a.yaml~", "sources/a.xml", "rivers.yaml"):
        shop.write(path, YAML_SINK)
    shop.write("sink/rows.csv", "id\n1\n")
    shop.write("sources/notes.txt", "Ask Kim about the catalog: it moved.")
    assert shop.load().compile().diagnostics == ()


def test_a_variable_in_a_joint_stays_text_and_is_warned_of(shop, monkeypatch):
    monkeypatch.setenv("TENANT", "a")
    shop.source("t", "lake", "t.csv", filter="tenant = '${TENANT}'", description="For ${ANYONE}")
    shop.write("sinks/copy.sql", SINK.format("SELECT id,\n'${DAY:-secret}' AS day"))
    shop.write("quality/t.yaml", "- type: expression\n  sql: tenant <> '${OTHER}'")
    found = shop.load().run().diagnostics
    assert [(d.code, d.file, d.line, d.message.split()[0]) for d in found] == [
        ("HR-112", "sources/t.yaml", 4, "${TENANT}"),
        ("HR-112", "sinks/copy.sql", 4, "${DAY}"),
        ("HR-112", "quality/t.yaml", 2, "${OTHER}"),
    ]
    assert shop.output("copy").to_pylist() == [{"id": 2, "day": "${DAY:-secret}"}]
    assert codes(shop.load().compile()) == ["HR-112"] * 3


@pytest.mark.parametrize("text", ["$TENANT", "{{ ds }}", '{{ var("tenant") }}', "${{ tenant }}"])
def test_a_variable_of_another_tool_is_warned_of(shop, text):
    shop.source("t", "lake", "t.csv", filter=f"tenant = '{text}'")
    assert codes(shop.load().compile()) == ["HR-112"]


def test_prices_paths_and_arrays_are_no_variables(shop):
    shop.source("t", "lake", "t.csv", filter="tenant IN ('$5', 'US$', '$.a', '{{a,b},{c,d}}', '{{1}}')")
    assert codes(shop.load().compile()) == []
