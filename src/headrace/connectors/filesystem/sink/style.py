"""How a sink's files are written: their format, its settings and the types that it stores."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.types import conform, plain_type, settled_type
from headrace.connectors.filesystem.bookkeeping import FolderState
from headrace.connectors.filesystem.formats import AVRO, CSV, FORMATS, PARQUET, Format, ignored_in_writing
from headrace.connectors.filesystem.options import SinkOptions
from headrace.connectors.filesystem.writers import Encoding
from headrace.errors import Code, ProjectError, RunError
from headrace.sql.quoting import fold
from headrace.sql.type_names import type_name

_SUFFIXES = {"gzip": ".gz", "zstd": ".zst"}
"""The compressions of a whole text file."""
_NO_LEVEL = range(0)
_LEVELS = {
    PARQUET: {
        "snappy": _NO_LEVEL,
        "gzip": range(1, 10),
        "zstd": range(1, 23),
        "brotli": range(12),
        "lz4": range(1, 13),
    },
    AVRO: {"snappy": _NO_LEVEL, "gzip": range(1, 10), "zstd": range(1, 23), "bzip2": _NO_LEVEL, "xz": _NO_LEVEL},
}
"""The codecs of the formats that have their own, and the levels of each."""


@dataclass(frozen=True)
class FileStyle:
    """How files are written. `name` is a value of the option `format`, and the extension of part files."""

    name: str
    encoding: Encoding = dataclasses.field(default_factory=Encoding)
    compression: str | None = None
    """That of a text file as a whole."""
    unheeded: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)
    """The options that it cannot follow, each with the reason."""

    @property
    def format(self) -> Format:
        return FORMATS[self.name]

    @property
    def delimiter(self) -> str:
        return self.encoding.delimiter

    @property
    def header(self) -> bool:
        return self.encoding.header

    @property
    def suffix(self) -> str:
        """How the name of a part file ends."""
        return f".{self.name}{_SUFFIXES.get(self.compression or '', '')}"

    def as_recorded(self, state: FolderState) -> "FileStyle":
        """Return the style with the format and the layout that a folder's files have."""
        return replace(
            self, name=state.format, encoding=replace(self.encoding, delimiter=state.delimiter, header=state.header)
        )

    def ignored_options(self, *, on_s3: bool) -> dict[str, str]:
        ignored = ignored_in_writing(self.format, on_s3=on_s3) | dict(self.unheeded)
        if not self.header:
            del ignored["header"]
        return ignored

    def stored_schema(self, incoming: pa.Schema) -> pa.Schema:
        """The types in which these columns are written, with no metadata."""
        fields: dict[str, pa.Field] = {}
        for field in incoming:
            kind = self.format.stored_type(settled_type(plain_type(field.type)))
            if kind is None:
                raise self._unwritable(field)
            if fold(field.name) in fields:
                raise RunError(Code.DUPLICATE_COLUMN, f"Two columns are named '{field.name}'.", "Rename one.")
            fields[fold(field.name)] = pa.field(field.name, kind)
        return pa.schema(fields.values())

    def stored(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The batches, which have one schema, in the types in which they are written."""
        stored = None
        for batch in batches:
            stored = stored or self.stored_schema(batch.schema)
            columns = [self._stored(values, field) for values, field in zip(batch.columns, stored, strict=True)]
            yield pa.RecordBatch.from_arrays(columns, schema=stored)

    def _stored(self, values: pa.Array, field: pa.Field) -> pa.Array:
        try:
            return conform(values, field, "the rows")
        except RunError as error:
            raise self._unwritable(field.with_type(values.type)) from error

    def _unwritable(self, field: pa.Field) -> RunError:
        message = f"Column '{field.name}' is {type_name(field.type)}, which cannot be written to {self.name} as it is."
        return RunError(Code.LOSSY_WRITE, message, "Cast it in the pipeline, for instance to VARCHAR.")


def style_of(name: str, options: SinkOptions, file_compression: str | None = None, *, is_folder: bool) -> FileStyle:
    """Return the style that the options ask for. A single text file is compressed as its name says."""
    known, codec, level, ignored = FORMATS[name], options.codec, options.compression_level, {}
    levels = _LEVELS.get(known) or dict.fromkeys(_SUFFIXES, _NO_LEVEL)
    if known.is_text and not is_folder:
        if codec not in (None, file_compression or "none"):
            ignored["compression"] = "a single text file is compressed if its name ends in .gz or .zst"
        codec = file_compression
    elif codec not in (None, "none", *levels):
        codec, ignored["compression"] = None, f"{name} files take only {', '.join(levels)}"
    if not (allowed := levels.get(codec or "")):
        level, ignored["compression_level"] = None, f"{codec or 'the default'} has no level in {name} files"
    elif level is not None and level not in allowed:
        message = f"{level} is no `compression_level` of {codec}."
        raise ProjectError(Code.BAD_SETTING, message, f"Give one from {allowed[0]} to {allowed[-1]}.")
    delimiter = "\t" if name == "tsv" else options.given_delimiter or ","
    header = options.header or known is not CSV
    encoding = Encoding(delimiter, header, bool(options.quote_all), options.line_terminator or "\n")
    if known.is_text:
        return FileStyle(name, encoding, None if codec == "none" else codec, ignored)
    return FileStyle(name, replace(encoding, codec=codec, level=level), None, ignored)
