"""The file formats, the options that each takes, and how a file's name tells its format."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import PurePosixPath
from pkgutil import resolve_name
from typing import Any

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import Contents, DataFile
from headrace.connectors.datafiles.parquet import ParquetContents
from headrace.connectors.datafiles.s3 import REQUESTS_AT_ONCE, is_s3
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.datafiles.types import plain_type
from headrace.connectors.filesystem import writers
from headrace.connectors.filesystem.csv.blocks import COMPRESSIONS
from headrace.connectors.filesystem.options import OF_WRITING, ReaderOptions, WriterOptions
from headrace.connectors.inference.earlier import Earlier

_Writer = Callable[[pa.NativeFile, pa.Schema, writers.Encoding], AbstractContextManager[writers.WriteRows]]


@dataclass(frozen=True)
class Format:
    """A file format: its extensions, and how it is read and written."""

    name: str
    suffixes: tuple[str, ...]
    inspect: Callable[[Sequence[DataFile], ReaderOptions, pa.Schema | None, bool, Earlier], Sequence[Contents]]
    """Looks into the files of one table. It gets their schema if a sink wrote them all, whether to sample, and
    what the table's unopened files have shown.
    """
    writer: _Writer | None = None
    """Takes a stream and a schema of stored types. None for a format that is only read."""
    stored_type: Callable[[pa.DataType], pa.DataType | None] = plain_type
    """The type in which a plain type is written; None if it cannot be."""
    is_text: bool = False
    """Such files may be compressed as a whole, and do not record types."""
    settle: Callable[[Sequence[Contents]], Sequence[Contents]] | None = None
    """Turns what `inspect` made of a sample into what it makes of all values, by examining those that no read has seen.

    A read of a sample's contents may raise any RunError at a value that does not fit, and is then done again.
    """


def inspect_parquet(
    files: Sequence[DataFile], options: object, written: object, sample: bool, _: object
) -> list[Contents]:
    look = partial(ParquetContents, sample=sample)
    return list(map_ahead(look, files, REQUESTS_AT_ONCE) if files and is_s3(files[0].storage) else map(look, files))


def inspect_mixed(
    files: Sequence[DataFile], options: ReaderOptions, _: object, sample: bool, earlier: Earlier
) -> list[Contents]:
    """Look into each file as its extension says. Those of one kind settle their types together."""
    found: dict[str, Contents] = {}
    for inspect in dict.fromkeys(known.inspect for known in _BY_SUFFIX.values()):
        if own := [file for file in files if _BY_SUFFIX[suffix_of(file.path)].inspect is inspect]:
            found |= {each.file.path: each for each in inspect(own, options, None, sample, earlier)}
    return [found[file.path] for file in files]


@dataclass(frozen=True)
class _Lazy:
    """A function of a reader or a writer, which is imported when it is called. Most runs need only one format."""

    name: str

    def __call__(self, *arguments: object) -> Any:
        return resolve_name(f"{__package__}.{self.name}")(*arguments)


_CSV, _SETTLE_CSV = _Lazy("csv.infer_schema:inspect_csv"), _Lazy("csv.infer_schema:settle_csv")
_JSON, _SETTLE_JSON = _Lazy("json.reader:inspect_json"), _Lazy("json.reader:settle_json")

PARQUET = Format("parquet", (".parquet", ".parq", ".pq"), inspect_parquet, writers.parquet_writer, writers.parquet_type)
CSV = Format("csv", (".csv", ".tsv"), _CSV, writers.csv_writer, writers.csv_type, is_text=True, settle=_SETTLE_CSV)
JSON = Format("json", (".json",), _JSON, writers.json_writer, writers.json_type, is_text=True, settle=_SETTLE_JSON)
JSON_LINES = Format(
    "jsonl",
    (".jsonl", ".ndjson"),
    _JSON,
    writers.json_lines_writer,
    writers.json_type,
    is_text=True,
    settle=_SETTLE_JSON,
)
AVRO = Format(
    "avro", (".avro",), _Lazy("avro:inspect_avro"), _Lazy("avro_writer:avro_writer"), _Lazy("avro_writer:avro_type")
)
EXCEL = Format("excel", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _Lazy("excel:inspect_excel"))
MIXED = Format("mixed", (), inspect_mixed)

FORMATS = {
    "parquet": PARQUET,
    "csv": CSV,
    "tsv": CSV,
    "json": JSON,
    "jsonl": JSON_LINES,
    "avro": AVRO,
    "excel": EXCEL,
    "mixed": MIXED,
}
"""By the value of the option `format`."""

_BY_SUFFIX = {suffix: known for known in FORMATS.values() for suffix in known.suffixes}

_INFERRING = (CSV, EXCEL, JSON, JSON_LINES)
_TAKEN_BY = {
    **dict.fromkeys(("delimiter", "separator", "quote", "escape", "quote_all", "line_terminator"), (CSV,)),
    **dict.fromkeys(("header", "column_prefix", "skip", "keep_empty_rows"), (CSV, EXCEL)),
    **dict.fromkeys(("infer_types", "decimal", "date_format", "null_values"), _INFERRING),
    "encoding": (CSV, JSON, JSON_LINES),
    "sheet": (EXCEL,),
    "flatten": (JSON, JSON_LINES),
}
_OF_S3 = ("endpoint_url", "region", "access_key_id", "secret_access_key", "session_token", "profile", "role_arn")


def suffix_of(name: str) -> str:
    """The extension in lower case, without that of a compression."""
    path = PurePosixPath(name.lower())
    return path.with_suffix("").suffix if path.suffix in COMPRESSIONS else path.suffix


def format_of(name: str) -> Format | None:
    return _BY_SUFFIX.get(suffix_of(name))


def stem_of(name: str) -> str | None:
    """`orders` for `orders.csv.gz`; None for a name that is not a data file's."""
    return name[: name.lower().rindex(suffix_of(name))] if format_of(name) else None


def ignored_in_reading(found: Format, stated: str | None, *, on_s3: bool, is_written: bool) -> dict[str, str]:
    """Return the options that a source ignores. `stated` is its `format`; `is_written` says that a sink wrote it."""
    ignored = _ignored(found, on_s3) | dict.fromkeys(OF_WRITING, "it applies only to writing")
    if is_written:
        ignored |= dict.fromkeys(_TAKEN_BY.keys() - {"infer_types"}, "a sink wrote the table, and recorded its layout")
    if stated and FORMATS[stated] is not MIXED and FORMATS[stated].inspect != found.inspect:
        ignored["format"] = f"the table's files are {found.name}"
    return ignored


def ignored_in_writing(written: Format, *, on_s3: bool) -> dict[str, str]:
    of_reading = set(ReaderOptions.__struct_fields__) - set(WriterOptions.__struct_fields__)
    return _ignored(written, on_s3) | dict.fromkeys(of_reading, "it applies only to reading")


def _ignored(known: Format, on_s3: bool) -> dict[str, str]:
    untaken = (key for key, formats in _TAKEN_BY.items() if known not in (*formats, MIXED))
    ignored = dict.fromkeys(untaken, f"{known.name} files do not take it")
    return ignored | dict.fromkeys(() if on_s3 else _OF_S3, "the path is not on S3")
