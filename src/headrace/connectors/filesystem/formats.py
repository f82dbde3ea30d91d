"""The file formats, and how a file's name tells its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Protocol

import pyarrow as pa

from headrace.connectors.datafiles.contents import Contents, DataFile
from headrace.connectors.datafiles.types import plain_type
from headrace.connectors.filesystem.avro import inspect_avro
from headrace.connectors.filesystem.csv.blocks import COMPRESSIONS
from headrace.connectors.filesystem.csv.infer_schema import inspect_csv
from headrace.connectors.filesystem.csv.writer import CsvWriter, csv_type
from headrace.connectors.filesystem.excel import inspect_excel
from headrace.connectors.filesystem.json.reader import inspect_json
from headrace.connectors.filesystem.json.writer import JsonLinesWriter, json_type
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.filesystem.parquet import ParquetWriter, inspect_parquet, parquet_type


class FormatWriter(Protocol):
    """Writes rows to one open file."""

    def write(self, rows: pa.Table) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Format:
    """A file format: its extensions, and how it is read and written."""

    name: str
    suffixes: tuple[str, ...]
    inspect: Callable[[Sequence[DataFile], ReaderOptions, pa.Schema | None, bool], Sequence[Contents]]
    """Looks into the files of one table. It gets their schema if a sink wrote them all, and whether to sample."""
    is_text: bool = False
    """Such files may be compressed as a whole, and do not record types."""
    writer: Callable[[pa.NativeFile, pa.Schema, str], FormatWriter] | None = None
    """Takes a stream, a schema of stored types and a delimiter. None for a format that is only read."""
    stored_type: Callable[[pa.DataType], pa.DataType | None] = plain_type
    """The type in which a plain type is written; None if it cannot be."""


PARQUET = Format(
    "parquet", (".parquet", ".parq", ".pq"), inspect_parquet, writer=ParquetWriter, stored_type=parquet_type
)
CSV = Format("csv", (".csv", ".tsv"), inspect_csv, is_text=True, writer=CsvWriter, stored_type=csv_type)
JSON = Format("json", (".json",), inspect_json, is_text=True)
JSON_LINES = Format(
    "jsonl", (".jsonl", ".ndjson"), inspect_json, is_text=True, writer=JsonLinesWriter, stored_type=json_type
)
AVRO = Format("avro", (".avro",), inspect_avro)
EXCEL = Format("excel", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), inspect_excel)

FORMATS = {"parquet": PARQUET, "csv": CSV, "tsv": CSV, "json": JSON, "jsonl": JSON_LINES, "avro": AVRO, "excel": EXCEL}
"""By the value of the option `format`."""


def suffix_of(name: str) -> str:
    """The extension in lower case, without that of a compression."""
    path = PurePosixPath(name.lower())
    return path.with_suffix("").suffix if path.suffix in COMPRESSIONS else path.suffix


def format_of(name: str) -> Format | None:
    suffix = suffix_of(name)
    return next((known for known in FORMATS.values() if suffix in known.suffixes), None)


def stem_of(name: str) -> str | None:
    """`orders` for `orders.csv.gz`; None for a name that is not a data file's."""
    return name[: name.lower().rindex(suffix_of(name))] if format_of(name) else None
