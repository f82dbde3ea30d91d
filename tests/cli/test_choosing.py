"""`--tag` picks joints, and HEADRACE_PROFILE a profile."""

import json

import pytest

import headrace
from tests.cli.test_history import FLOWS, as_json
from tests.support.commands import in_process


@pytest.fixture
def shop(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/orders.csv", "id\n1\n2\n")
    for name, tags in {"a": ["daily", 2025], "b": {"free": "text"}, "c": None}.items():
        project.source(name, "lake", "orders.csv", tags=tags, watermark_columns="id")
    project.joint("b_sql", "-- rivet:tags: hourly, Big Data\nFROM b")
    project.sink("a_out", "a")
    project.sink("b_out", "b_sql")
    project.sink("c_out", "c", tags="weekly,daily")
    return project


def sinks(report) -> list[str]:
    return [sink.sink for sink in report.sinks]


def test_tags_pick_sources_joints_and_sinks_beside_names(shop):
    project = shop.load()
    assert sinks(project.run(tags="daily")) == ["a_out", "c_out"]
    assert sinks(project.run(tags=["2025", "big data"])) == ["a_out", "b_out"]
    assert sinks(project.run("a", tags=["weekly"])) == ["a_out", "c_out"]


def test_each_command_that_takes_names_takes_tags(shop):
    for command, field, key, expected in (
        ("run", "sinks", "sink", "b_out"),
        ("explain", "scans", "source", "b"),
        ("verify", "comparisons", "joint", "b_out"),
        ("diff", "comparisons", "sink", "b_out"),
        ("replay --start 1 --end 2 --allow-duplicates", "sinks", "sink", "b_out"),
        ("state show", "states", "sink", "b_out"),
        ("state set 7", "states", "sink", "b_out"),
        ("state reset", "states", "sink", "b_out"),
    ):
        assert [entry[key] for entry in as_json(*command.split(), "--tag", "hourly")[field]] == [expected]
        [found] = as_json(*command.split(), "--tag", "hourly", "--tag", "dialy", status=2)["diagnostics"]
        assert (found["code"], found["hint"]) == ("HR-106", "Did you mean 'daily'?")
    assert as_json("run", "--tag", "", status=2)["sinks"] == []
    assert [path.name for path in (shop.root / "out").iterdir()] == ["b_out"]


def test_tags_pick_dataflows_and_no_stage_of_the_same_name(shop):
    [flow] = FLOWS["dataflows"]
    flows = [
        flow | {"name": "first", "tags": "daily, small"},
        flow | {"name": "second", "tags": ["weekly"], "stage": "first"},
        flow | {"name": "third", "tags": ["off"], "is_active": False},
    ]
    shop.write("flows.json", json.dumps(FLOWS | {"dataflows": flows}))
    project = headrace.load("flows.json")
    assert (sinks(project.run(tags="small")), sinks(project.run(tags="weekly"))) == (["first"], ["second"])
    with pytest.raises(headrace.ProjectError, match="has the tag 'off'"):
        project.run(tags="off")


def test_tags_pick_the_tables_of_a_replication_and_never_pass_over_one_that_is_down(shop):
    shop.write("data/people.csv", "id\n1\n")
    shop.write("replications/all.yaml", "{from: lake, to: out, tags: copied, each: {people: {tags: [copied, pii]}}}")
    assert sinks(shop.load().run(tags="pii")) == ["all.people"]
    assert sinks(shop.load().run(tags="copied")) == ["all.orders", "all.people"]
    shop.catalog(gone={"type": "sqlite", "path": "gone.db"})
    shop.write("replications/down.yaml", "{from: gone, to: out, each: {t: {tags: daily}}}")
    assert sinks(shop.load().run(tags="weekly")) == ["c_out"]
    with pytest.raises(headrace.RunError, match="HR-301"):
        shop.load().run(tags="daily")


def test_the_environment_picks_a_profile_unless_the_call_does(shop, monkeypatch):
    profiles = {
        name: {"catalogs": shop.catalogs | {"out": {"type": "filesystem", "path": name}}}
        for name in ("default", "prod")
    }
    shop.write("profiles.yaml", json.dumps(profiles))
    monkeypatch.setenv("HEADRACE_PROFILE", "prod")
    headrace.load().run("a")
    assert in_process("run", "b", "--profile", "default")[0] == 0
    assert [[path.name for path in (shop.root / name).iterdir()] for name in profiles] == [["b_out"], ["a_out"]]
    assert headrace.load().pipeline.invocation == " --profile prod"

    shop.write("flows.json", json.dumps(FLOWS))
    assert headrace.load("flows.json").pipeline.invocation == " -p flows.json"
    for command in ("run -p flows.json", "copy data/orders.csv copied.csv", "init new", "run -p new"):
        assert in_process(*command.split())[0] == 0
    monkeypatch.setenv("HEADRACE_PROFILE", "prdo")
    assert "HEADRACE_PROFILE" in as_json("run", status=2)["diagnostics"][0]["hint"]
    monkeypatch.setenv("HEADRACE_PROFILE", "")
    assert sinks(headrace.load().run("c")) == ["c_out"] and (shop.root / "default/c_out").exists()
