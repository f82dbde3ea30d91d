"""`headrace schema`: the project files of the examples and the manual are valid, and mistakes are not."""

import json
import re
from functools import cache
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from headrace.errors import NOWHERE
from headrace.spec.documents import parse_yaml
from tests.support.commands import in_process

ROOT = Path(__file__).parents[2]


@cache
def validator(kind: str) -> Draft7Validator:
    schema = json.loads(in_process("schema", kind)[1])
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def example_files():
    for path in (*ROOT.glob("examples/**/*.yaml"), *ROOT.glob("tests/differential/seeds/**/*.yaml")):
        yield str(path), path.read_text("utf-8")
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for name, text in re.findall(r'(?ms)^```(?:yaml|json) title="(.+?)"\n(.*?)^```', page.read_text("utf-8")):
            yield f"{page}/{name}", text


def test_the_examples_are_valid():
    seen = set()
    for name, text in example_files():
        kinds = {
            "project": name.endswith("/headrace.yaml"),
            "profiles": name.endswith("/profiles.yaml"),
            "joint": re.search(r"/(sources|joints|sinks)/\w+\.yaml$", name) and not name.endswith("/headrace.yaml"),
            "replication": "/replications/" in name,
            "dataflows": re.search(r'(?m)^\s*"?dataflows"?:', text),
        }
        if kind := next((kind for kind, fits in kinds.items() if fits), None):
            assert [error.message for error in validator(kind).iter_errors(parse_yaml(text, NOWHERE))] == [], name
            seen.add(kind)
    assert len(seen) == 5


FLOW = "{connections: [], dataflows: [{name: a, source: {connection_name: c}, destination: {connection_name: c, %s}}]}"


@pytest.mark.parametrize(
    ("kind", "template", "right", "wrong"),
    [
        ("joint", "{catalog: c, table: 2025, %s: a = 1}", "filter", "filtr"),
        ("joint", "{catalog: c, table: t, write_strategy: {mode: merge, %s: [id]}}", "key_columns", "keys"),
        ("joint", "{catalog: c, table: t, write_strategy: %s}", "replace", "upsert"),
        ("joint", "{sql: FROM t, quality: {assertions: [{type: unique, %s: [id]}]}}", "columns", "colums"),
        ("profiles", "dev: {catalogs: {db: {type: postgres, port: '${PORT}', %s: x}}}", "password", "pasword"),
        ("profiles", "dev: {catalogs: [{name: a, type: filesystem, options: {%s: x}}]}", "path", "host"),
        ("profiles", "dev: {engines: [{name: a, type: spark, %s: local}]}", "master", "mastre"),
        ("joint", "{catalog: c, table: t, write_strategy: {mode: mirror, max_deleted: %s}}", "0.5%", "half"),
        ("joint", "{catalog: c, table: t, changes: %s}", "compare", "guess"),
        ("replication", "{from: a, to: b, each: {t: {%s: id > 1}}}", "filter", "table"),
        ("project", "vars: {a: [1], b: {value: '${B}', %s: true}}", "secret", "secert"),
        ("profiles", "dev: {vars: {%s: 2025-01-01}}", "since", "1st"),
        ("joint", "{catalog: c, table: t, limit: %s}", "$n", "n"),
        ("dataflows", FLOW, "table: t", "table: t, mode: append"),
        ("dataflows", FLOW, "table: t, load_type: mirror, on_delete: mark", "table: t, on_schema_change: ignore"),
    ],
)
def test_an_unknown_key_or_value_is_not_valid(kind, template, right, wrong):
    assert [validator(kind).is_valid(parse_yaml(template % word, NOWHERE)) for word in (right, wrong)] == [True, False]
