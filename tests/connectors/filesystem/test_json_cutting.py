"""Arrow's kernels cut JSON into the cells that a parser finds."""

from collections import Counter
from random import Random

import msgspec
import pyarrow as pa
import pytest
from msgspec import Raw

from headrace.connectors.inference.json.cells import entries_of, lists_of, objects_of, parsable
from headrace.connectors.inference.json.cutting import Punctuation
from headrace.connectors.inference.json.uniform import uniform_members
from tests.support.awkward_json import USUAL, awkward_rows


def parsed(text, kind):
    """One level of a cell, by msgspec. NaN is compared in the form in which that takes it."""
    found = msgspec.json.decode(parsable(text.encode()), type=kind)
    cells = [None if raw == Raw(b"null") else bytes(raw) for raw in (found if kind == list[Raw] else found.values())]
    return cells if kind == list[Raw] else dict(zip(found, cells, strict=True))


def spelled(cells):
    return [cell and parsable(cell.encode()) for cell in cells]


def check_objects(texts):
    expected, objects = [parsed(text, dict[str, Raw]) for text in texts], objects_of(pa.array(texts, pa.string()))
    assert list(objects.counts().items()) == list(Counter(key for row in expected for key in row).items())
    maps = pa.MapArray.from_arrays(*entries_of(pa.array(texts, pa.string()))).to_pylist(maps_as_pydicts="strict")
    assert [dict(zip(row, spelled(row.values()), strict=True)) for row in maps] == expected
    for key in [*objects.counts(), "absent"]:
        cells = objects.member(key).to_pylist()
        assert spelled(cells) == [row.get(key) for row in expected]
        check_inside(cells)


def check_inside(cells):
    if objects := [cell for cell in cells if cell and cell[0] == "{"]:
        check_objects(objects)
    if lists := [cell for cell in cells if cell and cell[0] == "["]:
        found = lists_of(pa.array(lists))
        assert list(map(spelled, found.to_pylist())) == [parsed(text, list[Raw]) for text in lists]
        check_inside(found.values.to_pylist())


def test_cells_are_those_of_a_parser():
    for random in map(Random, range(40)):
        rows = awkward_rows(random, random.choices(list(USUAL), k=2))
        try:
            [parsed(row, dict[str, Raw]) for row in rows]
        except msgspec.DecodeError:
            with pytest.raises(msgspec.DecodeError):
                objects_of(pa.array(rows))
        else:
            check_objects(rows)


def test_strings_and_escapes_at_every_place_in_a_word_of_the_mask():
    check_objects([f'{{"{"," * length}\\\\":"{":" * length}\\"{{"}}' for length in range(140)])


@pytest.mark.parametrize(
    ("odd", "is_uniform"),
    [
        ('{"a":null,"b": "10:30"}', True),
        ('{"a":[1,{},"]"] ,"b":{} }', True),
        (r'{"a":"\\","b":"\"b\"}\n{"}', True),
        (r'{"a":"x,\"b\":","b":1}', True),
        ('{"a":":","b":" :"}', True),
        ('{"a":1,"z" :2,"b":3}', False),
        ('{"a":1,"z"\n:2,"b":3}', False),
        ('{"b":1,"a":2}', False),
        ('{"a":1,"a":2}', False),
        ('{"a":1,"ab":2}', False),
        ('{"a":1, "b":2}', False),
        ('{"a":{"b":2}}', False),
        ('{"a":1}', False),
        ("{}", False),
    ],
)
def test_one_odd_line_among_uniform_ones(odd, is_uniform):
    for place in (1, 70, 100):
        rows = [f'{{"a":{number},"b":"é{number}"}}' for number in range(100)]
        rows.insert(place, odd)
        check_objects(rows)
        for end in ("\n", "\r\n"):
            assert bool(uniform_members((end + end.join(rows) + end).encode(), len(rows))) == is_uniform


def test_an_empty_object_is_not_made_up_for_by_a_longer_one():
    check_objects(['{"a":1}'] * 70 + ["{}", '{"a":{"a":1}}', '{"a":1}'])


def test_objects_with_no_keys():
    check_objects(["{}", "{ }"])
    check_objects([])


def test_the_last_complete_object_is_found_wherever_a_block_ends():
    row = rb'{"a":"}\\","b":{"c":"\"}"}}'
    data = b"[" + b",".join([row] * 3)
    for length in range(len(data) + 1):
        assert Punctuation(data[:length]).last_end(1) == length - length % (len(row) + 1)
