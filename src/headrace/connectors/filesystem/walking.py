"""Lists the visible files below a folder, on a disk or on S3."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath

from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType

from headrace.connectors.datafiles.s3 import is_s3
from headrace.connectors.filesystem.bookkeeping import BOOKKEEPING, FolderRecords, read_records
from headrace.errors import Code, RunError

_Entries = Callable[[str], list[FileInfo]]
_Wanted = Callable[[FileInfo], bool] | None


def walk(
    storage: FileSystem, folder: str, wanted: _Wanted, *, lenient: bool = False
) -> tuple[list[FileInfo], FolderRecords]:
    """Return the files below a folder that are visible and not empty, and the records of its sink.

    It is listed again if a commit to its table began or ended meanwhile. It may be a partition of that table.
    """
    table = PurePosixPath(folder)
    while "=" in table.name and storage.get_file_info(f"{table}/{BOOKKEEPING}").type == FileType.NotFound:
        table = table.parent
    while True:
        records = read_records(storage, str(table), lenient=lenient)
        entries = all_entries(storage, folder) if is_s3(storage) and wanted is None else partial(entries_of, storage)
        found = _descend(storage, folder, entries(folder), entries, wanted)
        if records == read_records(storage, str(table), lenient=lenient):
            strays = {f"{table}/{path}" for path in records.strays()}
            own = records if str(table) == folder else FolderRecords()
            return sorted((info for info in found if info.path not in strays), key=lambda info: info.path), own


def _descend(
    storage: FileSystem, folder: str, listed: list[FileInfo], entries: _Entries, wanted: _Wanted
) -> list[FileInfo]:
    found = []
    for info in listed:
        if is_hidden(info) or (wanted and not wanted(info)):
            continue
        if info.is_file and info.size:
            found.append(info)
        elif info.type == FileType.Directory:
            if not is_s3(storage) and Path(folder).resolve().is_relative_to(Path(info.path).resolve()):
                raise RunError(Code.READ_FAILED, f"{info.path} links to a folder above it.", "Remove the link.")
            inside = entries(info.path)
            if any(entry.base_name == BOOKKEEPING for entry in inside):
                found += walk(storage, info.path, wanted)[0]
            else:
                found += _descend(storage, info.path, inside, entries, wanted)
    return found


def all_entries(storage: FileSystem, folder: str) -> _Entries:
    """List a tree with one request for each thousand objects, and not one for each partition."""
    by_folder = defaultdict(list)
    for info in entries_of(storage, folder, recursive=True):
        by_folder[info.path.rpartition("/")[0]].append(info)
    return by_folder.__getitem__


def entries_of(storage: FileSystem, folder: str, *, recursive: bool = False) -> list[FileInfo]:
    if folder == ".":  # What is above a bucket.
        return []
    try:
        return list(storage.get_file_info(FileSelector(folder, allow_not_found=True, recursive=recursive)))
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_hidden(info: FileInfo) -> bool:
    is_partition = not info.is_file and "=" in info.base_name
    return bool(info.base_name.startswith((".", "~$") if is_partition else (".", "~$", "_")))
