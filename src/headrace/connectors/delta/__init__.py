"""Delta Lake tables, each a folder under the catalog's path."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from headrace.connectors.datafiles.s3 import SCHEME, S3Options
from headrace.connectors.delta.table import DeltaLocation
from headrace.connectors.lakehouse.references import check_reference
from headrace.connectors.lakehouse.sink import LakehouseSink
from headrace.connectors.lakehouse.source import LakehouseSource
from headrace.contract import Sink, Source, TableRef, Write, parse_options
from headrace.errors import Code, ProjectError

__all__ = ["DeltaConnector"]


class DeltaOptions(S3Options, frozen=True, kw_only=True):
    """The options of a `delta` catalog."""

    path: str


class DeltaConnector:
    """The connector of `delta` catalogs."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        self._options = parse_options(DeltaOptions, options, "a delta catalog")
        self._root = root
        path = self._options.path
        if "\0" in path or ("://" in path and not re.match(rf"{SCHEME}[^/]", path)):
            hint = "Use a local folder, or s3://bucket/folder."
            raise ProjectError(Code.BAD_SETTING, f"'{path}' cannot be the path of a delta catalog.", hint)

    def source(self, ref: TableRef) -> Source:
        return LakehouseSource(self._table(ref))

    def sink(self, ref: TableRef, write: Write) -> Sink:
        return LakehouseSink(self._table(ref), write)

    def _table(self, ref: TableRef) -> DeltaLocation:
        """With no table, the catalog's path is the table."""
        parts = [part for name in (ref.namespace, ref.table) if name is not None for part in name.split("/")]
        check_reference(ref, parts, "a Delta table")
        path = self._options.path
        if path.startswith(SCHEME):
            location = "/".join([path.rstrip("/"), *parts])
        else:
            location = os.path.realpath(self._root.joinpath(os.path.expanduser(path), *parts))  # noqa: PTH111
        if escape := re.search(r"%[0-9A-Fa-f]{2}", location):
            message = f"The deltalake library takes the {escape[0]} in {location} for a URL escape."
            raise ProjectError(Code.BAD_SETTING, message, "Use a path without it.")
        return DeltaLocation(location, self._options)
