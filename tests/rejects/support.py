"""What the tests of rejects share."""

import json

import pytest

import headrace

COLUMNS = ["source", "file", "line", "reason", "row", "run_id"]
TO_REJECTS = {"catalog": "out", "table": "rejects"}


def quarantine(**check) -> dict:
    """The `quality` of a joint with one check that sets rows aside. By default it wants a positive `amount`."""
    keys = check if "type" in check else {"type": "expression", "sql": "amount > 0", **check}
    return {"assertions": [{"severity": "quarantine", **TO_REJECTS, **keys}]}


def rejected(project, column: str = "id") -> list:
    """One column of the quarantined rows."""
    return sorted(json.loads(row)[column] for row in project.output("rejects")["row"].to_pylist())


def ids(project, table: str = "copy") -> list:
    return sorted(project.output(table)["id"].to_pylist())


def codes(result) -> list[str]:
    return [found.code for found in result.diagnostics]


def failure(project, *names, **options) -> headrace.HeadraceError:
    with pytest.raises(headrace.HeadraceError) as raised:
        project.load().run(*names, **options)
    return raised.value
