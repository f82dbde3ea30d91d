"""Settles the types of a table of JSON files from all their values, and reads them."""

from bisect import bisect_left
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from itertools import islice

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.datafiles.contents import Contents, DataFile, Piece, Reading
from headrace.connectors.datafiles.threads import read_ahead
from headrace.connectors.datafiles.types import conform, distinct_names, is_number
from headrace.connectors.filesystem.csv.blocks import Text
from headrace.connectors.filesystem.csv.facts import Seen
from headrace.connectors.filesystem.csv.numbers import NUMBERS
from headrace.connectors.filesystem.csv.values import of_family, parse, spellings
from headrace.connectors.filesystem.json.cells import Objects, lists_of, objects_of, unquoted
from headrace.connectors.filesystem.json.chunks import read_objects
from headrace.connectors.filesystem.json.shapes import Shape, merged, shape_of, without_null_words
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.contract import rows_only
from headrace.errors import Code, Diagnostic, RunError, warning
from headrace.sql.quoting import fold

_MOST_COLUMNS = 10_000
_UNFIT = (pa.ArrowInvalid, msgspec.DecodeError)


@dataclass(frozen=True)
class _Findings:
    file: DataFile
    shapes: Mapping[str, Shape]
    """By key. One whose type is not inferred has an empty shape."""
    rows: int | None
    warnings: Sequence[Diagnostic]

    @property
    def keys(self) -> dict[str, str]:
        """By column name."""
        return dict(zip(distinct_names(self.shapes), self.shapes, strict=True))


def survey_json(
    files: Sequence[DataFile], options: ReaderOptions, written: pa.Schema | None, sample: bool
) -> list[Contents]:
    given = {fold(each.name): each.type for each in written or () if options.infer_types} | options.declared_types()
    # A sink writes every key in every row.
    findings = [_examine(file, options, given, sample=sample or bool(written)) for file in files]
    shapes: dict[str, Shape] = {}
    for found in findings:
        shapes = merged(shapes, {fold(name): found.shapes[key] for name, key in found.keys.items()})
    if not shapes:
        findings = [_Findings(found.file, dict.fromkeys(options.types, Shape()), found.rows, ()) for found in findings]
    inferred = {name: shape for name, shape in shapes.items() if name not in given and options.infer_types}
    types = {name: shape.type() for name, shape in inferred.items()} | given
    return [JsonContents(found, options, types, inferred) for found in findings]


def _examine(file: DataFile, options: ReaderOptions, given: Mapping[str, pa.DataType], *, sample: bool) -> _Findings:
    text, rows = Text(file, options.encoding), 0
    shapes: dict[str, Shape] = {}
    with closing(read_objects(text)) as chunks:
        for objects in islice(chunks, 1 if sample else None):
            keys = objects.keys()
            if len({*shapes, *keys}) > _MOST_COLUMNS:
                message = f"The objects of {file.label} have more than {_MOST_COLUMNS:,} different keys."
                raise RunError(Code.OVER_LIMIT, message, "Each key is a column. Save the rows as an array of objects.")
            inferred = (key for key in keys if options.infer_types and fold(key) not in given)
            found = {key: shape_of(objects.member(key), options) for key in inferred}
            shapes = merged(shapes, dict.fromkeys(keys, Shape()) | found)
            rows += len(objects.values)
    return _Findings(file, shapes, None if sample and rows else rows, text.warnings())


class JsonContents(Contents):
    def __init__(
        self, found: _Findings, options: ReaderOptions, types: Mapping[str, pa.DataType], inferred: Mapping[str, Shape]
    ) -> None:
        self.file, self.rows = found.file, found.rows
        self._options, self._keys, self._inferred = options, found.keys, inferred
        self.warnings = [*found.warnings, *self._why_text()]
        self.schema = pa.schema((name, types.get(fold(name), pa.string())) for name in self._keys)

    def inferred(self) -> Mapping[str, bool]:
        """JSON itself tells numbers and truth values, so only a date can be in a form that is not standard."""
        found = {}
        for field in self.schema:
            shape = self._inferred.get(fold(field.name), Shape())
            if shape.dates and shape.spelling and pa.types.is_temporal(field.type):
                found[field.name] = Seen.REWRITTEN not in shape.dates.facts[shape.spelling].seen
            elif shape.kind and (field.type == pa.bool_() or (is_number(field.type) and field.type != pa.int64())):
                found[field.name] = True
        return found

    def with_text(self, names: Collection[str]) -> "JsonContents":
        changed = copy(self)
        changed._inferred = {name: shape for name, shape in self._inferred.items() if name not in names}
        changed.schema = pa.schema(f.with_type(pa.string()) if fold(f.name) in names else f for f in self.schema)
        return changed

    def pieces(self, wanted: pa.Schema) -> list[Piece]:
        rows = 1 + self.file.size // (20 * len(self.schema) + 3) if self.rows is None else self.rows
        return [Piece(0, rows, {})] if rows else []

    def read(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        return read_ahead(self._batches(reading)) if reading.ahead else self._batches(reading)

    def _batches(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        before = 0
        with closing(read_objects(Text(self.file, self._options.encoding, reading.count_bytes))) as chunks:
            for objects in chunks:
                if self.rows is None and (new := set(objects.keys()) - set(self._keys.values())):
                    raise self._unlike_sample(min(new))
                columns = [self._column(objects, field, before) for field in reading.schema]
                before += len(objects.values)
                yield pa.record_batch(columns, schema=reading.schema) if columns else rows_only(len(objects.values))

    def _column(self, objects: Objects, field: pa.Field, before: int) -> pa.Array:
        cells, kind = objects.member(self._keys[field.name]), self.schema.field(field.name).type
        shape = self._inferred.get(fold(field.name))
        if self.rows is None and shape and (shape | shape_of(cells, self._options)).type() != kind:
            raise self._unlike_sample(field.name)

        def attempt(count: int) -> pa.Array | None:
            try:
                return _typed(cells[:count], kind, shape, self._options)
            except _UNFIT:
                return None

        if (values := attempt(len(cells))) is not None:
            return conform(values, field, self.file.label)
        index = bisect_left(range(len(cells)), True, key=lambda last: attempt(last + 1) is None)
        raise RunError(
            Code.BAD_VALUE,
            f"{self.file.label}, row {before + index + 1}: {cells[index].as_py()[:80]} in column '{field.name}' "
            f"is not {kind}.",
            "Correct the value, list it in `null_values`, or set `types` or `date_format`.",
        )

    def _why_text(self) -> Iterator[Diagnostic]:
        for name in self._keys:
            shape = self._inferred.get(fold(name), Shape())
            start = f"{self.file.label}: column '{name}' is text, as"
            if shape.is_mixed:
                hint = "If some stand for no value, list them in `null_values`; else set `types`."
                yield warning(Code.FILE_DETECTED, f"{start} it has numbers and other values.", hint)
            elif shape.doubt:
                message = f"{start} nothing tells whether '{shape.doubt}' starts with the day or with the month."
                yield warning(Code.FILE_DETECTED, message, "To read dates, set `date_format`, such as %d/%m/%Y.")

    def _unlike_sample(self, name: str) -> RunError:
        message = f"{self.file.label}: column '{name}' is not as the first rows showed it."
        return RunError(Code.BAD_VALUE, message, "Give its type in `types`.")


def _typed(cells: pa.Array, kind: pa.DataType, shape: Shape | None, options: ReaderOptions) -> pa.Array:
    """`shape` is the one that `kind` was inferred from."""
    inside = shape.inside if shape else {}
    cells = without_null_words(cells, options)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    if kind == pa.string():
        return unquoted(cells)
    if pa.types.is_struct(kind):
        objects = objects_of(cells)
        members = [_typed(objects.member(field.name), field.type, inside.get(field.name), options) for field in kind]
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=cells.is_null())
    if pa.types.is_list(kind):
        lists = lists_of(cells)
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum_checked(lists.lengths())])
        items = _typed(lists.items(), kind.value_type, inside.get(""), options)
        return pa.ListArray.from_arrays(offsets, items, type=kind, mask=cells.is_null())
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
