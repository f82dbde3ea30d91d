"""Objects whose keys are data stay JSON, however they arrive. Ordinary ones are structs."""

import json
import random

import pyarrow as pa
import pytest

from headrace.connectors.records.pieces import UntypedRows
from headrace.connectors.rest_api.rows import JsonRows
from tests.connectors.filesystem.support import put, read


def tree(chance, keys, levels):
    return {f"k{n}": tree(chance, keys, levels - 1) for n in chance.sample(range(150), keys)} if levels else 1


@pytest.fixture(params=["file", "pages", "dicts"])
def typed(request, tmp_path):
    def of_file(rows):
        put(tmp_path, "t.jsonl", "\n".join(map(json.dumps, rows)))
        return read(tmp_path, "t.jsonl").table

    def of_pages(rows):
        kept = JsonRows() if request.param == "pages" else UntypedRows()
        for start in range(0, len(rows), 500):
            page = rows[start : start + 500]
            kept.add(pa.array(map(json.dumps, page)) if request.param == "pages" else page)
        return kept.reader().read_all()

    return of_file if request.param == "file" else of_pages


@pytest.mark.parametrize(("count", "keys"), [(3000, 1), (20, 8)])
def test_sparse_objects_stay_json_beside_ordinary_ones(typed, count, keys):
    chance = random.Random(1)
    trees = [tree(chance, keys, 3) for _ in range(count)]
    table = typed([{"own": each, "inner": {"id": 1, "all": [each]}, "plain": {"a": {"b": 1}}} for each in trees])
    assert list(map(json.loads, table["own"].to_pylist())) == trees
    assert table["inner"].type == pa.struct([("id", pa.int64()), ("all", pa.list_(pa.string()))])
    assert table["plain"][0].as_py() == {"a": {"b": 1}}


def test_the_first_level_may_be_the_row_itself(typed):
    chance = random.Random(1)
    rows = [tree(chance, 1, 3) for _ in range(3000)]
    found = typed(rows).to_pylist()
    assert [{key: json.loads(text) for key, text in row.items() if text} for row in found] == rows


def test_many_fixed_fields_and_some_optional_ones_are_structs(typed):
    wide = {f"a{n}": {f"b{m}": True for m in range(35)} for n in range(35)}
    table = typed([{"wide": wide, "optional": {f"k{n}": n}} for n in range(5)])
    assert table["wide"].to_pylist() == [wide] * 5
    assert table["optional"].type == pa.struct([(f"k{n}", pa.int64()) for n in range(5)])
