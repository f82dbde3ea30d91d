"""Tables that are files, or folders of files."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from headrace.connectors.datafiles.s3 import SCHEME
from headrace.connectors.filesystem.csv.blocks import compression_of
from headrace.connectors.filesystem.formats import FORMATS, MIXED, format_of, stem_of, suffix_of
from headrace.connectors.filesystem.listing import FileTarget
from headrace.connectors.filesystem.options import CatalogOptions, SinkOptions, reader_options
from headrace.connectors.filesystem.sink.folder import FolderSink
from headrace.connectors.filesystem.sink.single import SingleFileSink
from headrace.connectors.filesystem.sink.style import style_of
from headrace.connectors.filesystem.source import FileSource
from headrace.connectors.filesystem.tables import list_tables
from headrace.contract import ListedTable, Mode, Sink, Source, TableRef, Write, parse_options
from headrace.errors import Code, ProjectError

_OTHER_SUFFIXES = (".txt", ".orc", ".arrow", ".feather", ".zip")
"""A name that ends in one of these is surely meant as a file, unlike `sales.orders`."""


class FilesystemConnector:
    """A catalog of files in a local folder or on S3."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        self._options = parse_options(CatalogOptions, options, "a filesystem catalog")
        path, s3 = self._options.path, self._options.s3
        self._s3 = s3 if path.startswith(SCHEME) else None
        if self._s3:
            self._path = _bucket_path(path)
        elif "://" in path:
            raise ProjectError(Code.UNSUPPORTED, f"'{path}' is not a local path.", "Use a local folder, or s3://.")
        else:
            self._path = PurePosixPath(os.path.realpath(root / os.path.expanduser(path)))  # noqa: PTH111

    def source(self, ref: TableRef) -> Source:
        options, typed = reader_options(self._options, ref.options)
        return FileSource(self._target(ref), options, typed)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        own = parse_options(SinkOptions, ref.options, "a file sink")
        for name in (ref.namespace, ref.table):
            if name is not None:
                _check_sink_name(name)
        target, options = self._target(ref), own.over(self._options)
        name = PurePosixPath(target.name).name
        if not name:
            hint = "Name a file or a folder in the catalog."
            raise ProjectError(Code.BAD_SETTING, "A file sink needs a `table`.", hint)
        if write.mode not in (Mode.APPEND, Mode.REPLACE):
            hint = "Use append, replace or incremental_append, or write to a database."
            raise ProjectError(Code.UNSUPPORTED, f"Files cannot be written in the mode {write.mode}.", hint)
        known, compression = format_of(name), compression_of(name)
        hint = f"Write one of these formats: {', '.join(key for key, each in FORMATS.items() if each.writer)}."
        is_unwritable = not known.writer if known else suffix_of(name) in _OTHER_SUFFIXES
        if is_unwritable or (compression and not (known and known.is_text)):
            raise ProjectError(Code.UNSUPPORTED, f"A file such as '{name}' cannot be written.", hint)
        stated = None if options.format == MIXED.name else options.format
        form = known.name if known else stated or "parquet"
        form = "tsv" if suffix_of(name) == ".tsv" else form
        style = style_of(form, options, compression, is_folder=known is None)
        if known is None:
            if not style.format.writer:
                raise ProjectError(Code.UNSUPPORTED, f"The format {options.format} cannot be written.", hint)
            return FolderSink(target, style, write, self._options.lock_timeout, options.date_folders())
        if write.incremental or write.partition_by or options.date_folders():
            kind = "An incremental" if write.incremental else "A partitioned"
            hint = "Leave the extension out of its name. Its files are Parquet, or what `format` says."
            raise ProjectError(Code.UNSUPPORTED, f"{kind} file sink is a folder, and '{name}' is one file.", hint)
        if write.mode is Mode.APPEND and not style.header:
            message = f"No rows can be added to '{name}' with `header: false`, as nothing would tell its columns."
            raise ProjectError(Code.UNSUPPORTED, message, "Replace the file, or write to a folder.")
        return SingleFileSink(target, style, write, self._options.lock_timeout)

    def tables(self) -> list[ListedTable]:
        catalog = FileTarget(self._path, ".", literal=True, s3=self._s3)
        return list_tables(catalog, has_format=self._options.format not in (None, MIXED.name))

    def _target(self, ref: TableRef) -> FileTarget:
        if ref.query is not None or ref.function is not None:
            hint = "Name a file or folder in `table`, and put the query in a SQL joint."
            raise ProjectError(Code.UNSUPPORTED, "A filesystem catalog takes no `query` or `function`.", hint)
        if any("\0" in name for name in (ref.namespace or "", ref.table or "")):
            raise ProjectError(Code.BAD_SETTING, "A table's name holds a NUL character.", "Remove it.")
        stem = stem_of(self._path.name)
        is_bucket = self._s3 and len(self._path.parts) == 1
        if stem is not None and not is_bucket and ref.namespace is None and ref.table in (None, self._path.name, stem):
            return FileTarget(self._path.parent, self._path.name, literal=True, s3=self._s3)
        name = PurePosixPath(ref.namespace or "", ref.table or "")
        if self._s3 and (name.is_absolute() or ".." in name.parts):
            raise ProjectError(Code.BAD_SETTING, f"'{name}' is outside {self._options.path}.", "Name a path inside it.")
        return FileTarget(self._path, str(name), ref.namespace is not None, self._s3)


def _bucket_path(url: str) -> PurePosixPath:
    """Return the bucket and the key of a URL. Nothing in it is decoded."""
    bucket, *folders = url.removeprefix(SCHEME).rstrip("/").split("/")
    if not re.fullmatch(r"\w[\w.-]*", bucket) or {"", ".", ".."} & set(folders):
        raise ProjectError(Code.BAD_SETTING, f"'{url}' is not a path on S3.", "Write it as s3://bucket/folder.")
    return PurePosixPath(bucket, *folders)


def _check_sink_name(name: str) -> None:
    hint = "Use a path inside the catalog, such as sales/orders, with no wildcard and no part that starts with a dot."
    for part in name.split("/"):
        if not part or part.startswith(".") or part == "_headrace" or {"*", "?"} & set(part):
            raise ProjectError(Code.BAD_SETTING, f"'{name}' cannot name a file sink.", hint)
