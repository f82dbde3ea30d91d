"""Settles the types of a table of JSON files from all their values, and reads them."""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import Contents, DataFile, Piece, Reading
from headrace.connectors.datafiles.threads import read_ahead
from headrace.connectors.datafiles.types import conform
from headrace.connectors.filesystem.csv.blocks import TextFile, text_of_file
from headrace.connectors.filesystem.json.chunks import JsonChunk, RowRules
from headrace.connectors.filesystem.json.examination import JsonExamination
from headrace.connectors.filesystem.json.parsing import read_objects
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.earlier import Earlier, proved_in
from headrace.connectors.inference.json.cells import Objects
from headrace.connectors.inference.json.types import (
    JsonInference,
    is_standard,
    misfit_reason,
    mixed_warning,
    typed_cells,
)
from headrace.connectors.inference.shapes import Holds, Shape
from headrace.connectors.inference.values import MISFITS, first_misfit
from headrace.contract import BadRow, rows_only
from headrace.contract.bad_rows import SET_ASIDE
from headrace.errors import Code, Diagnostic, RunError, warning
from headrace.sql.quoting import fold


def inspect_json(
    files: Sequence[DataFile], options: ReaderOptions, written: pa.Schema | None, sample: bool, earlier: Earlier
) -> list[Contents]:
    given = {fold(each.name): each.type for each in written or () if options.infer_types} | options.declared_types()
    is_sampled = sample and not all(TextFile(file, None).is_small for file in files)
    # A sink writes every key in every row.
    if not is_sampled and (not written or options.sets_rows_aside):
        return _contents(JsonExamination(files, options, given, earlier).completed())
    firsts = JsonExamination(files, options, given, earlier).completed(sample=True)
    return _contents(firsts, sample=True, whole=None if written else JsonExamination(files, options, given, earlier))


def settle_json(sampled: Sequence[Contents]) -> Sequence[Contents]:
    """As `Format.settle`."""
    whole = next((each.examination for each in sampled if isinstance(each, JsonContents)), None)
    return _contents(whole.completed()) if whole else sampled


def _contents(
    examined: JsonExamination, *, sample: bool = False, whole: JsonExamination | None = None
) -> list[Contents]:
    options, inference = examined.options, examined.inference
    types = {name: shape.type() for name, shape in inference.columns.items()} | dict(examined.given)
    found_keys = examined.keys()
    has_keys = any(found_keys)
    contents: list[Contents] = []
    for number, (file, found) in enumerate(zip(examined.files, examined.findings, strict=True)):
        rows = None if sample and found.rows else found.rows
        keys = {examined.renamed.get(key, key): key for key in (found_keys[number] if has_keys else options.types)}
        # Where all rows were seen to be good, a read need not look for bad ones.
        rules = replace(examined.rules, sets_aside=options.sets_rows_aside and (found.has_bad_rows or rows is None))
        own = JsonContents(file, number, rows, keys, options, rules, inference, inference.columns, types, whole)
        own.warnings = [*(found.warnings if has_keys else ()), *own.why_text()]
        contents.append(own)
    return contents


@dataclass(eq=False)
class JsonContents(Contents):
    """One JSON file, in the types of its table."""

    file: DataFile
    number: int
    """Its place among the files of the table."""
    rows: int | None
    keys: Mapping[str, str]
    """By column name."""
    options: ReaderOptions
    rules: RowRules
    inference: JsonInference
    shapes: Mapping[str, Shape]
    types: Mapping[str, pa.DataType]
    examination: JsonExamination | None
    """Of the whole table, while the types come from a sample. Each read takes it further."""
    warnings: Sequence[Diagnostic] = ()

    def __post_init__(self) -> None:
        self.schema = pa.schema((name, self.types.get(fold(name), pa.string())) for name in self.keys)

    def inferred(self) -> Mapping[str, bool]:
        found = ((each.name, is_standard(self.shapes.get(fold(each.name), Shape()), each.type)) for each in self.schema)
        return {name: standard for name, standard in found if standard is not None}

    def bad_rows(self) -> Iterator[BadRow]:
        if not self.rules.sets_aside:
            return
        with closing(read_objects(text_of_file(self.file, self.options), self.rules, ahead=())) as chunks:
            for chunk in chunks:
                yield from chunk.bad_rows(self.file.label)

    def found(self) -> pa.Schema:
        shapes = ((each, self.shapes.get(fold(each.name))) for each in self.schema)
        return pa.schema(each.with_type(shape.found()) if shape else each for each, shape in shapes)

    def spellings(self) -> Mapping[str, Collection[str]]:
        shapes = ((name, self.shapes[name]) for name in map(fold, self.keys) if name in self.shapes)
        return {path: names for name, shape in shapes for path, names in proved_in(name, shape).items()}

    def with_text(self, names: Collection[str]) -> "JsonContents":
        shapes = {name: shape for name, shape in self.shapes.items() if name not in names}
        return replace(self, shapes=shapes, types={**self.types, **dict.fromkeys(names, pa.string())})

    def reads_like(self, settled: Contents) -> bool:
        if not (isinstance(settled, JsonContents) and self.keys == settled.keys and super().reads_like(settled)):
            return False
        return self._agrees(settled.shapes, self.keys)

    def pieces(self, wanted: pa.Schema) -> list[Piece]:
        rows = 1 + self.file.size // (20 * len(self.schema) + 3) if self.rows is None else self.rows
        return [Piece(0, rows, {})] if rows else []

    def read(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        return read_ahead(self._batches(reading)) if reading.ahead else self._batches(reading)

    def _batches(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        text, whole = text_of_file(self.file, self.options, reading.count_bytes), self.examination
        names, inference = reading.schema.names, deepcopy(self.inference) if self.rows is None else None
        ahead = [self.keys[name] for name in names] if reading.ahead else None
        end = 0
        with closing(read_objects(text, self.rules, ahead=ahead)) as chunks:
            for chunk in chunks:
                if inference:
                    self._check_keys(chunk)
                    is_examined = whole and whole.add(self.number, end, chunk)
                    if not (whole and is_examined and self._agrees(whole.inference.columns, names)):
                        self._check_types(chunk, names, inference)
                columns = [self._column(chunk, field, text) for field in reading.schema]
                end = chunk.end
                yield pa.record_batch(columns, schema=reading.schema) if columns else rows_only(len(chunk))
        if whole:
            whole.finish(self.number, end, text)

    def _column(self, objects: JsonChunk, field: pa.Field, text: TextFile) -> pa.Array:
        cells, kind = objects.member(self.keys[field.name]), self.schema.field(field.name).type
        convert = partial(
            typed_cells, kind=kind, shape=self.shapes.get(fold(field.name)), notation=self.inference.notation
        )
        with suppress(*MISFITS):
            return conform(convert(cells), field, self.file.label)
        index = first_misfit(cells, convert)
        reason = misfit_reason(cells[index : index + 1], field.name, kind)[0].as_py()
        hint = f"Correct the value, list it in `null_values`, or set `types` or `date_format`. {SET_ASIDE}"
        raise RunError(Code.BAD_VALUE, f"{self.file.label}, line {objects.line_of(index, text)}: {reason}.", hint)

    def why_text(self) -> Iterator[Diagnostic]:
        for name in self.keys:
            shape = self.shapes.get(fold(name), Shape())
            start = f"{self.file.label}: column '{name}' is text, as"
            if Holds.NUMBER in shape.kind and shape.kind & ~(Holds.NUMBER | Holds.NOT_FINITE):
                hint = "If some stand for no value, list them in `null_values`; else set `types`."
                yield warning(Code.FILE_DETECTED, f"{start} it has numbers and other values.", hint)
            elif member := shape.mixed_member():
                yield mixed_warning(self.file.label, name, member)
            elif shape.doubt:
                message = f"{start} nothing tells whether '{shape.doubt}' starts with the day or with the month."
                yield warning(Code.FILE_DETECTED, message, "To read dates, set `date_format`, such as %d/%m/%Y.")

    def _agrees(self, shapes: Mapping[str, Shape], names: Iterable[str]) -> bool:
        """Whether other shapes give these columns the types and spellings that they have here."""
        pairs = ((self.shapes[name], shapes.get(name, Shape())) for name in map(fold, names) if name in self.shapes)
        return all(own.type() == other.type() and own.spellings() == other.spellings() for own, other in pairs)

    def _check_keys(self, objects: Objects) -> None:
        """Raise if these rows have a key that the sample lacked."""
        if new := objects.counts().keys() - self.keys.values():
            raise self._unlike_sample(min(new))

    def _check_types(self, objects: Objects, names: Sequence[str], inference: JsonInference) -> None:
        """Raise if these rows would give a column another type than the sample did."""
        names = [name for name in names if fold(name) in self.shapes]
        inference.add_columns(len(objects), ((fold(name), objects.member(self.keys[name])) for name in names))
        for name in names:
            if inference.columns[fold(name)].type() != self.schema.field(name).type:
                raise self._unlike_sample(name)

    def _unlike_sample(self, name: str) -> RunError:
        message = f"{self.file.label}: column '{name}' is not as the first rows showed it."
        return RunError(Code.BAD_VALUE, message, "Give its type in `types`.")
