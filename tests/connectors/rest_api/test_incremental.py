"""Runs that follow each other, on an endpoint with no declared schema."""

import pytest

from headrace.errors import HeadraceError


@pytest.fixture
def run(project, server):
    """Serves the rows from the mark on, and appends them."""

    def once(rows, column="id", **endpoint):
        server.routes["/items"] = lambda request: rows[-2:] if "since" in request.params else rows
        endpoint = {"path": "/items", "watermark_params": {column: "since"}, **endpoint}
        project.catalog(api={"type": "rest_api", "base_url": server.url, "endpoints": {"items": endpoint}})
        project.source("items", "api", watermark_columns=[column])
        project.sink("stored", "items")
        return project.load().run()

    return once


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("n/a", "2025-01-01T10:00:00Z"),
        ("a", 1.0),
        ("a", {"x": 1}),
        ({"a": 1, "b": 2}, {"a": 1}),
        ({"a": 1, "b": 2}, {"b": 3, "a": 1}),
        ([1.5], [2]),
        ([10**20, 0.25], [3]),
        ({"at": "2025-01-01T10:00:00"}, {"at": "2025-01-02"}),
    ],
)
def test_a_row_is_the_same_among_other_rows(run, project, first, later):
    rows = [{"id": 1, "v": first}, {"id": 2, "v": later}, {"id": 3, "v": later}]
    run(rows[:2])
    run(rows)
    stored = project.output("stored").sort_by("id")
    assert stored["id"].to_pylist() == [1, 2, 3]
    assert stored["v"][1] == stored["v"][2]


@pytest.mark.parametrize(
    ("time_format", "sent"),
    [
        ("iso", "2025-01-03T05:00:00.000500+00:00"),
        ("datetime", "2025-01-03 05:00:00"),
        ("datetime_ms", "2025-01-03 05:00:00.000"),
        ("timestamp", "1735880400"),
        ("timestamp_ms", "1735880400000"),
    ],
)
def test_the_mark_is_sent_in_its_format(run, server, time_format, sent):
    for _ in range(2):
        run([{"at": "2025-01-03T10:00:00.0005+05:00"}], "at", time_format=time_format, watermark_to_param="until")
    first, second = (request.params for request in server.requests)
    assert (first.keys(), second.keys(), second["since"]) == ({"until"}, {"since", "until"}, sent)


def test_a_parameter_for_another_column_warns(run):
    [found] = run([{"id": 1}], watermark_params={"idd": "since"}).diagnostics
    assert "'idd', which is not a watermark column" in found.message


def test_an_empty_first_run_asks_for_a_schema(run):
    with pytest.raises(HeadraceError, match="gave no rows, so its columns are unknown"):
        run([])
    assert run([], schema={"id": "BIGINT"}).ok


@pytest.mark.parametrize("on_sink", [False, True])
@pytest.mark.parametrize(
    "schemas", [({"id": "BIGINT", "v": "VARCHAR"}, None), (None, {"id": "BIGINT", "v": "VARCHAR"})]
)
def test_json_text_in_another_spelling_is_not_loaded_again(project, server, schemas, on_sink):
    """A declared schema spells JSON without spaces, and leaves a checkpoint like that of an earlier release."""
    rows = [{"id": 1, "v": "a"}, {"id": 2, "v": {"x": 1}}, {"id": 3, "v": "b"}]
    for count, schema in enumerate(schemas, 2):
        server.routes["/items"] = lambda _, count=count: rows[:count]
        endpoint = {"path": "/items", "schema": schema}
        project.catalog(api={"type": "rest_api", "base_url": server.url, "endpoints": {"items": endpoint}})
        project.source("items", "api", **({} if on_sink else {"watermark_columns": ["id"]}))
        project.sink(
            "stored",
            "items",
            write_strategy={"mode": "incremental_append", "watermark_column": "id"} if on_sink else "append",
        )
        project.load().run()
    assert sorted(project.output("stored")["id"].to_pylist()) == [1, 2, 3]


def test_keys_that_differ_only_in_case_are_refused(run):
    """Numbered in the order of their arrival, they could change places in the next run."""
    with pytest.raises(HeadraceError, match="cannot tell the columns 'a' and 'A'"):
        run([{"id": 1, "a": "lower", "A": "upper"}])
