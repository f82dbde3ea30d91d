"""Items of a response that cannot be read are set aside, or named."""

import pytest

from headrace.errors import HeadraceError
from tests.connectors.rest_api.routes import SCHEMA, paged
from tests.support.api import Reply

GOOD = [{"id": number, "status": "open"} for number in range(4)]
ITEMS = [42, GOOD[0], GOOD[1], None, [1], "x", GOOD[2], {"id": 2.5, "status": "a"}, {"id": "x"}, GOOD[3]]
PAGES = {"response_path": "data", "pagination": {"strategy": "offset", "page_size": 3, "total_path": "meta.n"}}
ASIDE = {"catalog": "out", "table": "rejects"}


def test_bad_items_count_for_paging_whichever_columns_are_read(declare, project):
    endpoint = PAGES | {"schema": SCHEMA, "params": {"token": "very-secret"}}
    declare(paged(ITEMS), endpoint, columns=["status"], on_bad_row=ASIDE | {"max": "60%"}).run()
    assert project.output("stored").to_pylist() == [{"status": "open"}] * 4
    rejects = project.output("rejects").to_pylist()
    assert sorted(each["row"] for each in rejects) == sorted(
        ["42", "null", "[1]", '"x"', '{"id": 2.5, "status": "a"}', '{"id": "x"}']
    )
    assert {(each["file"], each["line"]) for each in rejects} == {("/items", None)}
    with pytest.raises(HeadraceError, match="max"):
        declare(paged(ITEMS), endpoint, on_bad_row=ASIDE | {"max": "59%"}).run()


def test_without_a_schema_only_items_that_are_no_objects_are_bad(declare, project):
    declare(paged(ITEMS), PAGES, on_bad_row=ASIDE).run()
    assert sorted(project.output("stored")["id"].to_pylist()) == ["0", "1", "2", "2.5", "3", "x"]
    assert sorted(project.output("rejects")["row"].to_pylist()) == ['"x"', "42", "[1]", "null"]


@pytest.mark.parametrize(
    ("items", "named"), [(ITEMS, "/items .*not an object: 42"), (ITEMS[6:], "endpoint 'items' .*{\"id\":2.5,")]
)
def test_a_bad_item_is_named_unless_it_is_set_aside(declare, items, named):
    with pytest.raises(HeadraceError, match=f"(?s){named}.*on_bad_row"):
        declare(paged(items), PAGES | {"schema": SCHEMA}).run()


def test_a_broken_response_stays_an_error(declare):
    with pytest.raises(HeadraceError, match="cut or broken"):
        declare(lambda _: Reply(body=[b'[{"id": 1}, {"id"']), on_bad_row=ASIDE).run()


@pytest.mark.parametrize("endpoint", [{}, {"schema": {"a": "VARCHAR", "\ufffd": "VARCHAR[]"}}])
def test_half_a_surrogate_pair_is_replaced(declare, project, endpoint):
    report = declare(lambda _: [{"a": "cut \ud83d", "\ude00": ["\ude00 😀"]}], endpoint).run()
    assert project.output("stored").to_pylist() == [{"a": "cut \ufffd", "\ufffd": ["\ufffd 😀"]}]
    assert "surrogate pair" in str(report.diagnostics)


def test_a_function_sets_aside_what_its_schema_cannot_hold(project):
    (project.root / "feed.py").write_text("def rows():\n    return [{'id': 1}, {'id': b'x'}, {'id': 2.5}, {'id': 3}]\n")
    project.catalog(code={"type": "function"})
    project.source("items", "code", function="feed:rows", options={"schema": {"id": "BIGINT"}}, on_bad_row=ASIDE)
    project.sink("stored", "items")
    project.load().run()
    assert project.output("stored")["id"].to_pylist() == [1, 3]
    assert sorted(project.output("rejects")["row"].to_pylist()) == ['{"id":2.5}', "{'id': b'x'}"]
