"""A secret variable is in no output and in no stored file but the rows, and a change of it is still seen."""

import json
import re
from hashlib import md5

import pyarrow as pa
import pytest

import headrace
from tests.support.api import ApiServer, Reply
from tests.support.commands import in_process
from tests.support.stores import open_store
from tests.variables.conftest import problems

DECLARED = "vars: {salt: {value: '${SALT}', secret: true}, pin: {value: 73914, secret: true}, n: 0}"
LONG = "zq'xj\\\"é\nzq/xj " * 16
SHORT = "zqxj"


def discreet(project, *arguments: str) -> dict:
    """Run a command for JSON and for text, and look at all that it printed and stored. Returns the JSON."""
    page = ["--html", project.root / "page.html"] * (arguments[0] in ("explain", "run"))
    answers = [in_process(*arguments, *page, "-p", project.root, "--debug", *form) for form in (["--json"], [])]
    files = (path for path in project.root.rglob("*") if path.is_file() and path.name != "headrace.yaml")
    texts = [*(out + errors for _, out, errors in answers), *(p.read_bytes().decode("latin-1") for p in files)]
    for text in texts:
        assert not re.search(r"zq(x|\W{1,6}x|%27)|7a7178|7a7127|\b7391[345]\b|HR-901", text), text
    return json.loads(answers[0][1])


def codes(report: dict) -> list[str]:
    return [found["code"] for found in report["diagnostics"]]


@pytest.mark.parametrize(("kind", "salt"), [("mysql", LONG), ("postgres", SHORT)], ids=lambda x: x[:8])
def test_in_a_load_by_watermark_and_a_mirror(project, kind, salt, request, monkeypatch):
    monkeypatch.setenv("SALT", salt)
    store = open_store(kind, project.root, request.getfixturevalue)
    store.put("t", pa.table({"id": [1, 2], "name": ["a", "b"]}))
    project.catalog(db=store.catalog, lake={"type": "delta", "path": "lake"})
    project.write("headrace.yaml", DECLARED)
    keys = {"filter": "name < $salt AND id < $pin AND id > $n", "native_filter": "name <> $salt"}
    checks = ["expression(md5($salt) = $salt, severity=warning)"]
    project.source("t", "db", columns=["id", "md5(name || $salt)"], watermark_columns="id", quality=checks, **keys)
    project.sink("copy", "t", "lake")
    project.source("whole", "db", "t", columns=["id", {"hash": "md5(name || $salt)"}], **keys)
    project.sink("true", "whole", write_strategy={"mode": "mirror", "key_columns": "id"})
    for command in ("compile", "explain", "run --var n=1", "state show", "convert t --to sql"):
        assert discreet(project, *command.split())["ok"]
    assert discreet(project, "replay", "copy", "--missing")["sinks"][0]["rows_written"] == 1
    assert "HR-507" in codes(discreet(project, "run", "--var", f"salt={salt}2"))
    assert sorted(project.output("true")["hash"].to_pylist()) == sorted(
        md5(f"{name}{salt}2".encode()).hexdigest() for name in "ab"
    )
    assert "HR-511" in codes(discreet(project, "replay", "copy", "--missing", "--var", f"salt={salt}2"))
    for query in ("SELECT id FROM t WHERE 1 $salt", "SELECT id, concat(name, $salt) FROM t WHERE id = $salt"):
        project.source("whole", "db", query=query)
        discreet(project, "run", "true")


@pytest.mark.parametrize("salt", [LONG, SHORT], ids=["long", "short"])
def test_in_errors_and_urls(shop, salt, monkeypatch):
    monkeypatch.setenv("SALT", salt)
    shop.write("headrace.yaml", DECLARED)
    for condition in (
        "id = $salt",
        "id + tenant = 1 OR tenant = $salt",
        "sum(id) > len($salt)",
        "(id || $salt)::int > 0",
    ):
        shop.source("orders", "lake", filter=condition)
        assert not discreet(shop, "preview", "orders")["ok"]
    shop.source("orders", "lake", "a${salt}b")
    assert not discreet(shop, "preview", "orders")["ok"]
    assert not discreet(shop, "compile", "--var", f"pin={salt}", "--var", f"slat={salt}")["ok"]
    with ApiServer() as api:
        api.routes[f"/v{salt}"] = lambda request: [{"id": 1, "key": "a"}]
        shop.catalog(api={"type": "rest_api", "base_url": api.url})
        options = {"path": "/v${salt}", "params": {"s": "${salt}"}, "filter_params": {"key": "k"}}
        shop.source("orders", "api", options=options, filter="key = $salt OR id = 1", watermark_columns="id")
        shop.sink("copy", "orders")
        assert discreet(shop, "explain")["ok"] and discreet(shop, "run")["ok"]
        api.routes[f"/v{salt}"] = lambda request: Reply(400, document=request.params)
        assert not discreet(shop, "run")["ok"]


def test_it_names_no_joint_and_python_results_lack_it(shop):
    shop.write("headrace.yaml", DECLARED)
    shop.source("orders", "lake", filter="tenant = $salt")
    project = headrace.load(shop.root, vars={"salt": SHORT})
    assert SHORT not in repr([project.compile(), project.explain()])
    shop.write("joints/j.yaml", "{name: 'j_${pin}', sql: FROM orders}")
    assert problems(headrace.load(shop.root, vars={"salt": SHORT})) == [("HR-104", "joints/j.yaml", 1)]
