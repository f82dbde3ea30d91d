"""The options of a filesystem catalog, and of its sources and sinks."""

import codecs
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

import pyarrow as pa
from msgspec import Meta, structs

from headrace.connectors.datafiles.s3 import S3Options
from headrace.connectors.datafiles.types import is_number, plain_type
from headrace.connectors.inference.datetimes import format_pattern
from headrace.connectors.waiting import DEFAULT_TIMEOUT, LockTimeout, NetworkTimeout
from headrace.contract import Options, parse_options
from headrace.date_folders import DATE_FOLDERS, DateFolders
from headrace.engines.duckdb.types import arrow_type
from headrace.errors import Code, ProjectError
from headrace.sql.quoting import fold

LOSSY_UTF_8 = "utf8-lossy"
"""The `encoding` that reads UTF-8, and gives U+FFFD for other bytes."""
OF_WRITING = ("compression", "compression_level", "quote_all", "line_terminator")
_CODECS = ("none", "snappy", "gzip", "zstd", "brotli", "lz4", "bzip2", "xz")
_CODEC_NAMES = {"uncompressed": "none", "null": "none", "deflate": "gzip", "zstandard": "zstd", "lz4_raw": "lz4"}


class WriterOptions(Options, frozen=True, kw_only=True):
    """The options that catalogs, sources and sinks share."""

    format: Literal["parquet", "csv", "tsv", "json", "jsonl", "avro", "excel", "mixed"] | None = None
    delimiter: str | None = None
    separator: str | None = None
    compression: str | None = None
    compression_level: int | None = None
    quote_all: bool | None = None
    line_terminator: Literal["\n", "\r\n"] | None = None
    date_folder_partitions: str | None = None
    """Of one table, and never of a catalog."""

    def __post_init__(self) -> None:
        self.date_folders()
        if self.codec not in (None, *_CODECS):
            message = f"There is no compression '{self.compression}'."
            raise ProjectError(Code.BAD_SETTING, message, f"Use one of: {', '.join(_CODECS)}.")
        if None not in (self.delimiter, self.separator) and self.delimiter != self.separator:
            raise ProjectError(Code.BAD_SETTING, "`delimiter` and `separator` are one option, and differ.", "Keep one.")
        given = self.given_delimiter
        if given is not None and (len(given) != 1 or not given.isascii() or given in '"\r\n\0'):
            hint = "Give one ASCII character, such as ';', or the word tab."
            raise ProjectError(Code.BAD_SETTING, f"{given!r} cannot be a delimiter.", hint)

    @property
    def given_delimiter(self) -> str | None:
        given = self.separator if self.delimiter is None else self.delimiter
        return "\t" if given in ("\\t", "tab") else given

    @property
    def codec(self) -> str | None:
        """The `compression`, under the one name that it has here."""
        return None if self.compression is None else _CODEC_NAMES.get(name := self.compression.lower(), name)

    def date_folders(self) -> DateFolders | None:
        return None if self.date_folder_partitions is None else DateFolders(self.date_folder_partitions)

    def over(self, catalog: "WriterOptions") -> Self:
        unset = (name for name in ("format", *OF_WRITING) if getattr(self, name) is None)
        inherited = {name: getattr(catalog, name) for name in unset}
        if self.codec not in (None, catalog.codec):
            inherited.pop("compression_level", None)
        delimiter = self.given_delimiter or catalog.given_delimiter
        return structs.replace(self, **inherited, delimiter=delimiter, separator=None)


class SinkOptions(WriterOptions, frozen=True, kw_only=True):
    """The options of a file sink. A catalog's `header` speaks only of the files that are read."""

    header: bool = True


class ReaderOptions(WriterOptions, frozen=True, kw_only=True):
    """The options of a file source."""

    sets_rows_aside: ClassVar[bool] = False

    hive_partitioning: bool = True
    infer_types: bool = True
    encoding: str | None = None
    header: bool | None = None
    column_prefix: str = "column"
    skip: Annotated[int, Meta(ge=0)] | None = None
    quote: Literal['"', "'", ""] = '"'
    escape: Literal["\\"] | None = None
    keep_empty_rows: bool = False
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    null_values: tuple[str, ...] | str = ()
    sheet: str | int | None = None
    flatten: Annotated[int, Meta(ge=0)] = 0
    types: dict[str, str] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.date_format is not None:
            format_pattern(self.date_format)
        try:
            if self.encoding != LOSSY_UTF_8:
                b"\0\0\0\0".decode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, ValueError) as error:
            hint = "Use a name such as utf-8, utf-16, windows-1252 or shift_jis."
            raise ProjectError(Code.BAD_SETTING, f"There is no text encoding '{self.encoding}'.", hint) from error

    @property
    def null_words(self) -> tuple[str, ...]:
        return (self.null_values,) if isinstance(self.null_values, str) else self.null_values

    def declared_types(self) -> dict[str, pa.DataType]:
        """Return the option `types` as Arrow types, by folded column name."""
        return {fold(column): _arrow_type(column, name) for column, name in self.types.items()}


class LenientOptions(ReaderOptions, frozen=True, kw_only=True):
    """The options of a file source that sets bad rows aside. No key of `options` says so, but `on_bad_row`."""

    sets_rows_aside: ClassVar[bool] = True


class CatalogOptions(ReaderOptions, frozen=True, kw_only=True):
    """The options of a filesystem catalog."""

    path: str
    endpoint_url: str | None = None
    region: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None
    profile: str | None = None
    role_arn: str | None = None
    role_session_name: str | None = None
    web_identity_token_file: str | None = None
    network_timeout: NetworkTimeout = DEFAULT_TIMEOUT
    lock_timeout: LockTimeout = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.date_folder_partitions is not None:
            hint = "Put it in the `options` of a source or a sink."
            raise ProjectError(Code.UNKNOWN_KEY, f"'{DATE_FOLDERS}' is not a key of a filesystem catalog.", hint)

    @property
    def s3(self) -> S3Options:
        return S3Options(**{name: getattr(self, name) for name in S3Options.__struct_fields__})


def reader_options(catalog: CatalogOptions, given: Mapping[str, object]) -> tuple[ReaderOptions, tuple[str, ...]]:
    """A source's options over its catalog's, and the columns to which the source itself gives a type."""
    own = parse_options(ReaderOptions, given, "a file source").over(catalog)
    inherited = set(ReaderOptions.__struct_fields__) - set(WriterOptions.__struct_fields__) - set(given)
    changes = {name: getattr(catalog, name) for name in inherited} | {"types": catalog.types | own.types}
    options = structs.replace(own, **changes)
    options.declared_types()
    return options, tuple(own.types)


def is_scalar(kind: pa.DataType) -> bool:
    """Whether values of this type are read back from their text."""
    timely = pa.types.is_date(kind) or pa.types.is_time(kind) or pa.types.is_timestamp(kind)
    return timely or is_number(kind) or kind in (pa.string(), pa.bool_())


def _arrow_type(column: str, name: str) -> pa.DataType:
    if (kind := arrow_type(name)) is None or not is_scalar(plain_type(kind)):
        hint = "Use DuckDB's name for a text, number, boolean, date or time type, such as VARCHAR or DECIMAL(12,2)."
        raise ProjectError(Code.BAD_SETTING, f"`types` cannot give column '{column}' the type '{name}'.", hint)
    return plain_type(kind)
