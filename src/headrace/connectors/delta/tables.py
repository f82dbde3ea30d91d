"""Lists the Delta tables under a folder."""

import os
from functools import partial
from pathlib import PurePosixPath

from pyarrow.fs import FileSelector, FileSystem, FileType

from headrace.connectors.datafiles.s3 import REQUESTS_AT_ONCE, is_s3
from headrace.connectors.datafiles.threads import map_ahead
from headrace.contract import ListedTable


def list_tables(storage: FileSystem, root: str) -> list[ListedTable]:
    """List the folders that hold a log. Those above them are their schema. `root` may itself be the only table."""
    tables, folders, seen = [], [root], {root}
    while folders:
        look = partial(_subfolders, storage)
        found = list(map_ahead(look, folders, REQUESTS_AT_ONCE) if is_s3(storage) else map(look, folders))
        level, folders = folders, []
        for folder, inside in zip(level, found, strict=True):
            if inside is None:
                path = PurePosixPath(folder).relative_to(root)
                tables.append(ListedTable(PurePosixPath(folder).name, str(path), "/".join(path.parts[:-1]) or None))
            for subfolder in inside or ():
                # Links may lead in a circle.
                if (real := subfolder if is_s3(storage) else os.path.realpath(subfolder)) not in seen:
                    seen.add(real)
                    folders.append(subfolder)
    return sorted(tables, key=lambda table: table.table)


def _subfolders(storage: FileSystem, folder: str) -> list[str] | None:
    """Return the folders in which there may be tables; None if this one is a table."""
    if storage.get_file_info(f"{folder}/_delta_log").type == FileType.Directory:
        return None
    found = (info for info in storage.get_file_info(FileSelector(folder)) if info.type == FileType.Directory)
    return sorted(info.path for info in found if not info.base_name.startswith((".", "_headrace")))
