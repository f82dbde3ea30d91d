"""What the commands say of a mirror."""

import json

import pytest

from headrace.run.results import RunReport, SinkReport, added_up
from tests.support.commands import in_process


@pytest.mark.postgres
def test_explain_a_run_and_their_pages(mirrored):
    mirror = mirrored()
    mirror.create(rows=[(1, 1, "a"), (2, 2, "b"), (3, 3, "c")])
    mirror.project.sink("total", sql="SELECT sum(n)::INT AS n FROM t", write_strategy="mirror")
    page = mirror.project.root / "page.html"

    def printed(*arguments: str) -> str:
        status, output, errors = in_process(*arguments, "-p", mirror.project.root)
        assert status == 0, errors
        return " ".join(output.split())

    explained = json.loads(printed("explain", "--json"))["mirrors"]
    assert [(each["sink"], each["changes"], each["key"]) for each in explained] == [
        ("copy", "compare", ["id"]),
        ("total", "whole", []),
    ]
    text = printed("explain", "--html", page)
    assert "copy (mirror) key id changes compare" in text and "has an aggregate" in text
    assert all(words in page.read_text() for words in ("mirror by id", explained[0]["reason"], "has an aggregate"))
    printed("run")
    mirror.execute("DELETE FROM t WHERE id < 3", "UPDATE t SET n = 0")
    assert "0 inserted, 1 updated, 2 deleted" in printed("run", "--html", page)
    assert all(words in page.read_text() for words in ("0 inserted, 1 updated, 2 deleted", "has an aggregate"))
    assert "copy: a mirror of 1 row" in printed("state", "show")


def test_the_counts_of_several_steps_add_up():
    change = {"column": "n", "from": None, "to": "INTEGER"}
    steps = SinkReport("a", 3, {}, 2, 1, None, (change,)), SinkReport("a", 4, {}, 4, 0, 5)
    assert added_up(RunReport(sinks=steps)).sinks == (SinkReport("a", 7, {}, 6, 1, None, (change,)),)
