"""Writes a table as one file, or as a folder of part files."""

from pathlib import PurePosixPath

from headrace.connectors.filesystem.csv.blocks import compression_of
from headrace.connectors.filesystem.formats import FORMATS, format_of, suffix_of
from headrace.connectors.filesystem.listing import FileTarget
from headrace.connectors.filesystem.options import WriterOptions
from headrace.connectors.filesystem.sink.folder import FolderSink
from headrace.connectors.filesystem.sink.single import SingleFileSink
from headrace.connectors.filesystem.sink.writing import FileStyle
from headrace.contract import Mode, Sink, Write
from headrace.errors import Code, ProjectError

_OTHER_SUFFIXES = (".txt", ".orc", ".arrow", ".feather", ".zip")
"""A name that ends in one of these is surely meant as a file, unlike `sales.orders`."""


def sink_for(target: FileTarget, options: WriterOptions, write: Write, lock_timeout: float) -> Sink:
    name = PurePosixPath(target.name).name
    if not name:
        raise ProjectError(Code.BAD_SETTING, "A file sink needs a `table`.", "Name a file or a folder in the catalog.")
    if write.mode not in (Mode.APPEND, Mode.REPLACE):
        hint = "Use append, replace or incremental_append, or write to a database."
        raise ProjectError(Code.UNSUPPORTED, f"Files cannot be written in the mode {write.mode}.", hint)
    known, compression = format_of(name), compression_of(name)
    hint = f"Write one of these formats: {', '.join(key for key, each in FORMATS.items() if each.writer)}."
    is_unwritable = not known.writer if known else suffix_of(name) in _OTHER_SUFFIXES
    if is_unwritable or (compression and not (known and known.is_text)):
        raise ProjectError(Code.UNSUPPORTED, f"A file such as '{name}' cannot be written.", hint)
    if known is None:
        if not FORMATS[options.format or "parquet"].writer:
            raise ProjectError(Code.UNSUPPORTED, f"The format {options.format} cannot be written.", hint)
        return FolderSink(target, FileStyle.of(options.format or "parquet", options), write, lock_timeout)
    if write.incremental or write.partition_by:
        kind = "An incremental" if write.incremental else "A partitioned"
        hint = "Leave the extension out of its name. Its files are Parquet, or what `format` says."
        raise ProjectError(Code.UNSUPPORTED, f"{kind} file sink is a folder, and '{name}' is one file.", hint)
    style = FileStyle.of("tsv" if suffix_of(name) == ".tsv" else known.name, options, compression)
    return SingleFileSink(target, style, write.mode, lock_timeout)
