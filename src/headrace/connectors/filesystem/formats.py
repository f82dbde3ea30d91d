"""The file formats, and how a file's name tells its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Protocol

import pyarrow as pa

from headrace.connectors.datafiles.contents import Contents, DataFile
from headrace.connectors.filesystem.avro import survey_avro
from headrace.connectors.filesystem.csv.blocks import COMPRESSIONS
from headrace.connectors.filesystem.csv.infer_schema import survey_csv
from headrace.connectors.filesystem.csv.writer import CsvWriter, csv_type
from headrace.connectors.filesystem.excel import survey_excel
from headrace.connectors.filesystem.json.reader import survey_json
from headrace.connectors.filesystem.json.writer import JsonLinesWriter, json_type
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.filesystem.parquet import ParquetWriter, parquet_type, survey_parquet


class Writer(Protocol):
    def write(self, rows: pa.Table) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Writing:
    stored_type: Callable[[pa.DataType], pa.DataType | None]
    """The type in which a plain type is written; None if it cannot be."""
    writer: Callable[[pa.NativeFile, pa.Schema, str], Writer]
    """Takes a stream, a schema of stored types and a delimiter."""


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    survey: Callable[[Sequence[DataFile], ReaderOptions, pa.Schema | None, bool], Sequence[Contents]]
    """Looks into the files of one table. It gets their schema if a sink wrote them all, and whether to sample."""
    is_text: bool = False
    """Such files may be compressed as a whole, and do not record types."""


PARQUET = Format("parquet", (".parquet", ".parq", ".pq"), survey_parquet)
CSV = Format("csv", (".csv", ".tsv"), survey_csv, is_text=True)
JSON = Format("json", (".json",), survey_json, is_text=True)
JSON_LINES = Format("jsonl", (".jsonl", ".ndjson"), survey_json, is_text=True)
AVRO = Format("avro", (".avro",), survey_avro)
EXCEL = Format("excel", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), survey_excel)

WRITINGS = {
    PARQUET: Writing(parquet_type, ParquetWriter),
    CSV: Writing(csv_type, CsvWriter),
    JSON_LINES: Writing(json_type, JsonLinesWriter),
}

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
