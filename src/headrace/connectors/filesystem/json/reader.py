"""Settles the types of a table of JSON files from all their values, and reads them."""

from collections import Counter
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import Contents, DataFile, Piece, Reading
from headrace.connectors.datafiles.threads import read_ahead
from headrace.connectors.datafiles.types import conform, distinct_names, is_number
from headrace.connectors.filesystem.csv.blocks import TextFile
from headrace.connectors.filesystem.json import parsing
from headrace.connectors.filesystem.json.parsing import Objects, lists_of, objects_of, unquoted, without_words
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.facts import Facts, Seen
from headrace.connectors.inference.numbers import NUMBERS, integer_facts
from headrace.connectors.inference.shapes import MOST_COLUMNS, Holds, Members, Shape, ShapeInference
from headrace.connectors.inference.values import MISFITS, first_misfit, observe, of_family, parse, spellings
from headrace.contract import rows_only
from headrace.errors import Code, Diagnostic, RunError, warning
from headrace.sql.quoting import fold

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
            numbers = cells if digits == found else cells.filter(pc.is_in(starts, pa.array(digits)))
            if pc.ascii_is_decimal(numbers).false_count:
                shape.add_numbers(numbers.unique())
            else:
                shape.kind |= Holds.NUMBER
                shape.numbers |= integer_facts(numbers)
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
        if not pc.is_in(cells, pa.array(parsing.NOT_FINITE)).false_count:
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


def inspect_json(
    files: Sequence[DataFile], options: ReaderOptions, written: pa.Schema | None, sample: bool
) -> list[Contents]:
    given = {fold(each.name): each.type for each in written or () if options.infer_types} | options.declared_types()
    inference = JsonInference(options)
    # A sink writes every key in every row.
    found = [_examine(file, options, given, inference, sample=sample or bool(written)) for file in files]
    if not any(each.keys for each in found):
        found = [replace(each, keys=_by_name(options.types), warnings=()) for each in found]
    types = {name: shape.type() for name, shape in inference.columns.items()} | given
    return [replace(each, types=types, warnings=[*each.warnings, *each.why_text()]) for each in found]


def _by_name(keys: Collection[str]) -> dict[str, str]:
    return dict(zip(distinct_names(keys), keys, strict=True))


def _examine(
    file: DataFile, options: ReaderOptions, given: Collection[str], inference: JsonInference, *, sample: bool
) -> "JsonContents":
    text, rows = TextFile(file, options.encoding), 0
    keys: dict[str, None] = {}
    with closing(parsing.read_objects(text)) as chunks:
        for objects in islice(chunks, 1 if sample else None):
            keys |= (present := dict.fromkeys(objects.keys()))
            if len(keys) > MOST_COLUMNS:
                message = f"The objects of {file.label} have more than {MOST_COLUMNS:,} different keys."
                raise RunError(Code.OVER_LIMIT, message, "Each key is a column. Save the rows as an array of objects.")
            if options.infer_types:
                named = ((fold(name), key) for name, key in _by_name(keys).items() if key in present)
                columns = ((name, objects.member(key)) for name, key in named if name not in given)
                inference.add_columns(len(objects.values), columns)
            rows += len(objects.values)
    counted = None if sample and rows else rows
    return JsonContents(file, counted, _by_name(keys), options, inference, inference.columns, {}, text.warnings())


@dataclass(eq=False)
class JsonContents(Contents):
    """One JSON file, in the types of its table."""

    file: DataFile
    rows: int | None
    keys: Mapping[str, str]
    """By column name."""
    options: ReaderOptions
    inference: JsonInference
    shapes: Mapping[str, Shape]
    types: Mapping[str, pa.DataType]
    warnings: Sequence[Diagnostic] = ()

    def __post_init__(self) -> None:
        self.schema = pa.schema((name, self.types.get(fold(name), pa.string())) for name in self.keys)

    def inferred(self) -> Mapping[str, bool]:
        """As `Source.inferred`. JSON tells numbers and truth values, so only a date can be in an unusual form."""
        found = {}
        for field in self.schema:
            shape = self.shapes.get(fold(field.name), Shape())
            if shape.dates and shape.spelling and pa.types.is_temporal(field.type):
                found[field.name] = Seen.REWRITTEN not in shape.dates.facts[shape.spelling].seen
            elif shape.kind and (field.type == pa.bool_() or (is_number(field.type) and field.type != pa.int64())):
                found[field.name] = True
        return found

    def with_text(self, names: Collection[str]) -> "JsonContents":
        shapes = {name: shape for name, shape in self.shapes.items() if name not in names}
        return replace(self, shapes=shapes, types={**self.types, **dict.fromkeys(names, pa.string())})

    def pieces(self, wanted: pa.Schema) -> list[Piece]:
        rows = 1 + self.file.size // (20 * len(self.schema) + 3) if self.rows is None else self.rows
        return [Piece(0, rows, {})] if rows else []

    def read(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        return read_ahead(self._batches(reading)) if reading.ahead else self._batches(reading)

    def _batches(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        before, inference = 0, deepcopy(self.inference) if self.rows is None else None
        with closing(parsing.read_objects(TextFile(self.file, self.options.encoding, reading.count_bytes))) as chunks:
            for objects in chunks:
                if inference:
                    self._check_sample(objects, reading.schema.names, inference)
                columns = [self._column(objects, field, before) for field in reading.schema]
                before += len(objects.values)
                yield pa.record_batch(columns, schema=reading.schema) if columns else rows_only(len(objects.values))

    def _column(self, objects: Objects, field: pa.Field, before: int) -> pa.Array:
        cells, kind = objects.member(self.keys[field.name]), self.schema.field(field.name).type
        convert = partial(typed_cells, kind=kind, shape=self.shapes.get(fold(field.name)), options=self.options)
        with suppress(*MISFITS):
            return conform(convert(cells), field, self.file.label)
        index = first_misfit(cells, convert)
        place, value = f"{self.file.label}, row {before + index + 1}", cells[index].as_py()[:80]
        hint = "Correct the value, list it in `null_values`, or set `types` or `date_format`."
        raise RunError(Code.BAD_VALUE, f"{place}: {value} in column '{field.name}' is not {kind}.", hint)

    def why_text(self) -> Iterator[Diagnostic]:
        for name in self.keys:
            shape = self.shapes.get(fold(name), Shape())
            start = f"{self.file.label}: column '{name}' is text, as"
            if Holds.NUMBER in shape.kind and shape.kind & ~(Holds.NUMBER | Holds.NOT_FINITE):
                hint = "If some stand for no value, list them in `null_values`; else set `types`."
                yield warning(Code.FILE_DETECTED, f"{start} it has numbers and other values.", hint)
            elif shape.doubt:
                message = f"{start} nothing tells whether '{shape.doubt}' starts with the day or with the month."
                yield warning(Code.FILE_DETECTED, message, "To read dates, set `date_format`, such as %d/%m/%Y.")

    def _check_sample(self, objects: Objects, names: Sequence[str], inference: JsonInference) -> None:
        """Raise if these rows have a key that the sample lacked, or would give a column another type."""
        names = [name for name in names if fold(name) in self.shapes]
        inference.add_columns(len(objects.values), ((fold(name), objects.member(self.keys[name])) for name in names))
        changed = [name for name in names if inference.columns[fold(name)].type() != self.schema.field(name).type]
        if unlike := sorted(set(objects.keys()) - set(self.keys.values())) or changed:
            message = f"{self.file.label}: column '{unlike[0]}' is not as the first rows showed it."
            raise RunError(Code.BAD_VALUE, message, "Give its type in `types`.")


def typed_cells(cells: pa.Array, kind: pa.DataType, shape: Shape | None, options: ReaderOptions) -> pa.Array:
    """Convert cells to `kind`. `shape` is the one that it was inferred from."""
    inside = shape.inside if shape else {}
    cells = without_words(cells, options.null_words)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    if kind == pa.string():
        return unquoted(cells)
    if pa.types.is_struct(kind):
        objects = objects_of(cells)
        members = [typed_cells(objects.member(each.name), each.type, inside.get(each.name), options) for each in kind]
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=cells.is_null())
    if pa.types.is_list(kind):
        lists = lists_of(cells)
        items = typed_cells(lists.values, kind.value_type, inside.get(""), options)
        return pa.ListArray.from_arrays(lists.offsets, items, type=kind, mask=cells.is_null())
    known = spellings(options.decimal, options.date_format)
    spelling = known[shape.spelling] if shape and shape.spelling else of_family(known.values(), kind)[0]
    if not is_number(kind):
        return parse(unquoted(cells), spelling, kind)
    # `decimal` speaks of strings only: the point of a number is always a decimal point.
    is_string = pc.starts_with(cells, '"')
    if not is_string.true_count:
        return NUMBERS.parse(cells, kind)
    spelled = parse(unquoted(pc.if_else(is_string, cells, None)), spelling, kind)
    return pc.coalesce(NUMBERS.parse(pc.if_else(is_string, None, cells), kind), spelled)
