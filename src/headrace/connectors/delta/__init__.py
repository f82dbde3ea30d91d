"""Delta Lake tables, each a folder under the catalog's path."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from deltalake import DeltaTable
from deltalake.exceptions import TableNotFoundError
from pyarrow.fs import FileType, LocalFileSystem

from headrace.connectors.datafiles.s3 import ATTEMPTS, SCHEME, S3Options, announced
from headrace.connectors.delta.head import DeltaVersion
from headrace.connectors.delta.tables import list_tables
from headrace.connectors.lakehouse.failures import check_reference, reported
from headrace.connectors.lakehouse.folder import BookkeepingNames, Folder
from headrace.connectors.lakehouse.sink import LakehouseSink
from headrace.connectors.lakehouse.source import LakehouseSource
from headrace.connectors.lakehouse.table import LakehouseTable, TableVersion
from headrace.contract import ListedTable, Sink, Source, TableRef, Write, parse_options
from headrace.errors import Code, ProjectError, RunError, suggest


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
        return LakehouseSource(self._table(replace(ref, table=None) if ref.table == "." else ref))

    def sink(self, ref: TableRef, write: Write) -> Sink:
        return LakehouseSink(self._table(ref), write)

    def tables(self) -> list[ListedTable]:
        location = self._table(TableRef()).location
        s3 = self._options if location.startswith(SCHEME) else None
        with reported(Code.READ_FAILED, location), announced(s3, location):
            storage, root = s3.filesystem() if s3 else LocalFileSystem(), location.removeprefix(SCHEME)
            if storage.get_file_info(root).type != FileType.Directory:
                hint = "Correct the path. A relative one starts at the project."
                raise RunError(Code.UNREACHABLE, f"There is no folder {location}.", hint)
            return list_tables(storage, root)

    def _table(self, ref: TableRef) -> "DeltaLocation":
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


class DeltaLocation(LakehouseTable):
    """The folder of a Delta table, which may not exist yet."""

    def __init__(self, location: str, s3: S3Options) -> None:
        self.location = location
        self._s3 = s3 if location.startswith(SCHEME) else None

    def head(self) -> TableVersion:
        with reported(Code.READ_FAILED, self.location), announced(self._s3, self.location):
            storage = self._s3.filesystem() if self._s3 else LocalFileSystem()
            folder = Folder(storage, self.location.removeprefix(SCHEME), self.location, BookkeepingNames())
            options = _storage_options(self._s3) if self._s3 else None
            try:
                table = DeltaTable(self.location, storage_options=options)
            except TableNotFoundError:
                # The library says the same of a log that it may not read; listing it tells the two apart.
                folder.entries("_delta_log")
                table = None
            return DeltaVersion(table, folder, options)

    def missing(self) -> RunError:
        place = Path(self.location)
        near = [] if self._s3 else sorted(log.parent.name for log in place.parent.glob("*/_delta_log"))
        others = [name for name in near if name != place.name]
        hint = suggest(place.name, others) if others else "A table is the folder that holds _delta_log. Check `path`."
        return RunError(Code.NO_TABLE, f"There is no Delta table at {self.location}.", hint)


def _storage_options(s3: S3Options) -> dict[str, str]:
    s3 = s3.with_keys()
    given = {
        "AWS_ENDPOINT_URL": s3.endpoint_url,
        "AWS_ALLOW_HTTP": "true" if (s3.endpoint_url or "").startswith("http://") else None,
        # Other servers seldom have regions, but a request has to be signed for one.
        "AWS_REGION": s3.region or (s3.endpoint_url and "us-east-1"),
        "AWS_ACCESS_KEY_ID": s3.access_key_id,
        "AWS_SECRET_ACCESS_KEY": s3.secret_access_key,
        "AWS_SESSION_TOKEN": s3.session_token,
        "conditional_put": "etag",
        "max_retries": str(ATTEMPTS - 1),
        # The library limits a whole request, and not a silence in it. So the first attempt may take all the time.
        **dict.fromkeys(("connect_timeout", "timeout", "retry_timeout"), f"{round(s3.network_timeout * 1000)}ms"),
    }
    return {key: value for key, value in given.items() if value}
