"""Tables that are files, or folders of files."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from headrace.connectors.filesystem.formats import stem_of
from headrace.connectors.filesystem.listing import Target
from headrace.connectors.filesystem.options import CatalogOptions, WriterOptions, reader_options
from headrace.connectors.filesystem.sink import sink_for
from headrace.connectors.filesystem.source import FileSource
from headrace.contract import Sink, Source, TableRef, Write, parse_options
from headrace.errors import Code, ProjectError

__all__ = ["FilesystemConnector"]


class FilesystemConnector:
    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        self._options = parse_options(CatalogOptions, options, "a filesystem catalog")
        if "://" in self._options.path:
            raise ProjectError(Code.UNSUPPORTED, f"'{self._options.path}' is not a local path.", "Use a local folder.")
        self._path = Path(os.path.realpath(root / os.path.expanduser(self._options.path)))  # noqa: PTH111

    def source(self, ref: TableRef) -> Source:
        options, typed = reader_options(self._options, ref.options)
        return FileSource(self._target(ref), options, typed)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        own = parse_options(WriterOptions, ref.options, "a file sink")
        for name in (ref.namespace, ref.table):
            if name is not None:
                _check_sink_name(name)
        return sink_for(self._target(ref), own.over(self._options), write)

    def _target(self, ref: TableRef) -> Target:
        if ref.query is not None or ref.function is not None:
            hint = "Name a file or folder in `table`, and put the query in a SQL joint."
            raise ProjectError(Code.UNSUPPORTED, "A filesystem catalog takes no `query` or `function`.", hint)
        if any("\0" in name for name in (ref.namespace or "", ref.table or "")):
            raise ProjectError(Code.BAD_SETTING, "A table's name holds a NUL character.", "Remove it.")
        stem = stem_of(self._path.name)
        if stem is not None and ref.namespace is None and ref.table in (None, self._path.name, stem):
            return Target(self._path.parent, self._path.name, literal=True)
        return Target(self._path, str(PurePosixPath(ref.namespace or "", ref.table or "")), ref.namespace is not None)


def _check_sink_name(name: str) -> None:
    if any(
        not part or part.startswith(".") or part == "_headrace" or {"*", "?"} & set(part) for part in name.split("/")
    ):
        raise ProjectError(
            Code.BAD_SETTING,
            f"'{name}' cannot name a file sink.",
            "Use a path inside the catalog, such as sales/orders, with no wildcard and no part that starts with a dot.",
        )
