"""Settles the types of a table of JSON files from all their values, and reads them."""

from bisect import bisect_left
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from itertools import islice

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.datafiles.contents import Contents, DataFile, Piece, Reading
from headrace.connectors.datafiles.threads import read_ahead
from headrace.connectors.datafiles.types import conform, distinct_names, is_number
from headrace.connectors.filesystem.csv.blocks import TextFile
from headrace.connectors.filesystem.json.cells import Objects, lists_of, objects_of, unquoted, without_words
from headrace.connectors.filesystem.json.chunks import read_objects
from headrace.connectors.filesystem.json.infer_schema import JsonInference
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.facts import Seen
from headrace.connectors.inference.numbers import NUMBERS
from headrace.connectors.inference.shapes import MOST_COLUMNS, Holds, Shape
from headrace.connectors.inference.values import of_family, parse, spellings
from headrace.contract import rows_only
from headrace.errors import Code, Diagnostic, RunError, warning
from headrace.sql.quoting import fold

_UNFIT = (pa.ArrowInvalid, msgspec.DecodeError)


def inspect_json(
    files: Sequence[DataFile], options: ReaderOptions, written: pa.Schema | None, sample: bool
) -> list[Contents]:
    given = {fold(each.name): each.type for each in written or () if options.infer_types} | options.declared_types()
    inference = JsonInference(options)
    # A sink writes every key in every row.
    findings = [_examine(file, options, given, inference, sample=sample or bool(written)) for file in files]
    if not any(found.keys for found in findings):
        findings = [replace(found, keys=_by_name(options.types), warnings=()) for found in findings]
    types = {name: shape.type() for name, shape in inference.columns.items()} | given
    return [JsonContents(found, options, types, inference) for found in findings]


@dataclass(frozen=True)
class _Findings:
    file: DataFile
    keys: Mapping[str, str]
    """By column name."""
    rows: int | None
    warnings: Sequence[Diagnostic]


def _by_name(keys: Collection[str]) -> dict[str, str]:
    return dict(zip(distinct_names(keys), keys, strict=True))


def _examine(
    file: DataFile, options: ReaderOptions, given: Collection[str], inference: JsonInference, *, sample: bool
) -> _Findings:
    text, rows = TextFile(file, options.encoding), 0
    keys: dict[str, None] = {}
    with closing(read_objects(text)) as chunks:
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
    return _Findings(file, _by_name(keys), None if sample and rows else rows, text.warnings())


class JsonContents(Contents):
    """One JSON file, in the types of its table."""

    def __init__(
        self, found: _Findings, options: ReaderOptions, types: Mapping[str, pa.DataType], inference: JsonInference
    ) -> None:
        self.file, self.rows = found.file, found.rows
        self._options, self._keys, self._inference, self._inferred = options, found.keys, inference, inference.columns
        self.warnings = [*found.warnings, *self._why_text()]
        self.schema = pa.schema((name, types.get(fold(name), pa.string())) for name in self._keys)

    def inferred(self) -> Mapping[str, bool]:
        """As `Source.inferred`. JSON tells numbers and truth values, so only a date can be in an unusual form."""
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
        before, inference = 0, deepcopy(self._inference) if self.rows is None else None
        with closing(read_objects(TextFile(self.file, self._options.encoding, reading.count_bytes))) as chunks:
            for objects in chunks:
                if inference:
                    self._check_sample(objects, reading.schema.names, inference)
                columns = [self._column(objects, field, before) for field in reading.schema]
                before += len(objects.values)
                yield pa.record_batch(columns, schema=reading.schema) if columns else rows_only(len(objects.values))

    def _column(self, objects: Objects, field: pa.Field, before: int) -> pa.Array:
        cells, kind = objects.member(self._keys[field.name]), self.schema.field(field.name).type
        shape = self._inferred.get(fold(field.name))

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
            if Holds.NUMBER in shape.kind and shape.kind & ~(Holds.NUMBER | Holds.NOT_FINITE):
                hint = "If some stand for no value, list them in `null_values`; else set `types`."
                yield warning(Code.FILE_DETECTED, f"{start} it has numbers and other values.", hint)
            elif shape.doubt:
                message = f"{start} nothing tells whether '{shape.doubt}' starts with the day or with the month."
                yield warning(Code.FILE_DETECTED, message, "To read dates, set `date_format`, such as %d/%m/%Y.")

    def _check_sample(self, objects: Objects, names: Sequence[str], inference: JsonInference) -> None:
        """Raise if these rows have a key that the sample lacked, or would give a column another type."""
        names = [name for name in names if fold(name) in self._inferred]
        inference.add_columns(len(objects.values), ((fold(name), objects.member(self._keys[name])) for name in names))
        changed = [name for name in names if inference.columns[fold(name)].type() != self.schema.field(name).type]
        if unlike := sorted(set(objects.keys()) - set(self._keys.values())) or changed:
            message = f"{self.file.label}: column '{unlike[0]}' is not as the first rows showed it."
            raise RunError(Code.BAD_VALUE, message, "Give its type in `types`.")


def _typed(cells: pa.Array, kind: pa.DataType, shape: Shape | None, options: ReaderOptions) -> pa.Array:
    """Convert cells to `kind`. `shape` is the one that it was inferred from."""
    inside = shape.inside if shape else {}
    cells = without_words(cells, options.null_words)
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
        items = _typed(lists.values, kind.value_type, inside.get(""), options)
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
