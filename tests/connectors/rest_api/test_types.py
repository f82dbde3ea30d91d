"""An endpoint with no declared schema gives the types and values that a file with the same JSON does."""

from random import Random

import pyarrow as pa
import pytest

from headrace.connectors.rest_api import RestApiConnector
from headrace.connectors.rest_api.rows import JsonRows, refetched
from headrace.contract import ScanRequest, TableRef
from headrace.errors import Code
from tests.connectors.filesystem.support import fails, put, read
from tests.support.api import Reply
from tests.support.awkward_json import USUAL, awkward_rows


def fetched(server, tmp_path, body, **endpoint):
    server.routes["/t"] = lambda _: Reply(body=[body])
    options = {"base_url": server.url, "endpoints": {"t": {"path": "/t", **endpoint}}}
    source = RestApiConnector(options, tmp_path).source(TableRef("t"))
    schema = source.schema()
    with source.open() as snapshot:
        splits = snapshot.splits(source.plan(ScanRequest(tuple(schema.names))))
        return pa.Table.from_batches(batch for split in splits for batch in snapshot.read(split))


def kept(*cells):
    rows = JsonRows()
    rows.add(pa.array([f'{{"v": {cell}}}' for cell in cells]))
    return rows.reader().read_all()


def test_an_endpoint_and_a_file_agree(server, tmp_path):
    kinds = [kind for kind in USUAL if kind != "day or month"]
    for random in map(Random, range(15)):
        text = f"[{','.join(awkward_rows(random, random.choices(kinds, k=2), may_break=False))}]"
        put(tmp_path, "t.json", text)
        expected, found = read(tmp_path, "t.json").table, fetched(server, tmp_path, text.encode())
        # A file's column of NULLs is given a type later.
        assert str(found.to_pydict()) == str(expected.to_pydict())
        assert str(found.schema.types).replace("null", "int32") == str(expected.schema.types)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rows_are_found_at_any_path(server, tmp_path, encoding):
    body = r' {"cut": "\ud83d", "n": NaN, "a": [null, {"b.c": 0, "b.c": [{"v": 1.50}, {"v": "é"}]}]} '
    found = fetched(server, tmp_path, body.encode(encoding), response_path="a.-1.b.c")
    assert found.to_pydict() == {"v": ["1.50", "é"]}


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        ('"25/01/2024"', pa.string()),
        ('"2024/01/25"', pa.string()),
        ('"2024-01-25 10:00"', pa.string()),
        ('"2024-01-01T00:00:00.1230000Z"', pa.timestamp("us", "UTC")),
        ("{" + ",".join(f'"k{n}":1' for n in range(201)) + "}", pa.struct((f"k{n}", pa.int64()) for n in range(201))),
    ],
    ids=range(5),
)
def test_the_types_that_released_projects_rely_on(cell, kind):
    assert kept(cell)["v"].type == kind


def test_a_page_that_is_fetched_later_must_fit():
    schema = kept('{"a": 0.5}').schema
    assert refetched(pa.array(['{"v": {"a": 1}, "w": 2}']), schema).to_pylist() == [{"v": {"a": 1.0}}]
    with fails(Code.BAD_VALUE, "a later request"):
        refetched(pa.array(['{"v": {"b": 1}}']), schema)
