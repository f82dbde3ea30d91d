"""Shows JSON text to the inference of types."""

from collections import Counter
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.filesystem.json.cells import NOT_FINITE, lists_of, objects_of, unquoted, without_words
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.facts import Facts, Seen
from headrace.connectors.inference.numbers import integer_facts
from headrace.connectors.inference.shapes import Holds, Members, Shape, ShapeInference
from headrace.connectors.inference.values import observe, of_family, spellings

_OPENINGS = {b"{": Holds.OBJECT, b"[": Holds.LIST, b"t": Holds.TRUTH, b"f": Holds.TRUTH}


class JsonInference(ShapeInference):
    """Infers types from cells. A string may be a date in any spelling that CSV takes."""

    most_keys = 200

    def __init__(self, options: ReaderOptions) -> None:
        super().__init__()
        self._options = options

    def inspect(self, values: pa.Array, shape: Shape) -> Members | None:
        cells = without_words(values, self._options.null_words).drop_null()
        starts = pc.binary_slice(cells.view(pa.binary()), 0, 1)
        found = set(starts.unique().to_pylist())
        for start in found & _OPENINGS.keys():
            shape.kind |= _OPENINGS[start]
        if b'"' in found:
            self._add_strings(cells if len(found) == 1 else cells.filter(pc.equal(starts, b'"')), shape)
        if digits := found - {b'"', *_OPENINGS}:
            _add_numbers(cells if digits == found else cells.filter(pc.is_in(starts, pa.array(digits))), shape)
        if shape.kind == Holds.LIST:
            items = lists_of(cells).values
            return {"": len(items)}, lambda _: items
        if shape.kind == Holds.OBJECT:
            objects = objects_of(cells)
            shape.objects += len(cells)
            return Counter(chain.from_iterable(objects.values)), objects.member
        return None

    def _add_strings(self, cells: pa.Array, shape: Shape) -> None:
        if Holds.TEXT in shape.kind:
            return
        if not pc.is_in(cells, pa.array(NOT_FINITE)).false_count:
            shape.kind |= Holds.NOT_FINITE
            shape.numbers |= Facts(Seen.NOT_FINITE | Seen.FRACTION)
            return
        candidates = of_family(spellings(None, self._options.date_format).values(), pa.date32())
        # The first value rules out most columns. Blank strings would be taken for NULL.
        for texts in map(unquoted, (cells[:1], cells)):
            dates = observe(texts, candidates, 0)
            if not dates.facts or pc.equal(pc.utf8_trim_whitespace(texts), "").true_count:
                shape.kind |= Holds.TEXT
                return
        shape.add_dates(dates)


def _add_numbers(cells: pa.Array, shape: Shape) -> None:
    if pc.ascii_is_decimal(cells).false_count:
        shape.add_numbers(cells.unique())
    else:
        shape.kind |= Holds.NUMBER
        shape.numbers |= integer_facts(cells)
