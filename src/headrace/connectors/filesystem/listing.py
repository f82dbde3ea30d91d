"""Finds the files that a table's name stands for."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType, LocalFileSystem

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.s3 import SCHEME, S3Options, announced, failure_of, is_s3
from headrace.connectors.filesystem.bookkeeping import BOOKKEEPING, FolderRecords, FolderState, read_records
from headrace.connectors.filesystem.formats import FORMATS, Format, format_of, stem_of
from headrace.errors import Code, RunError, suggest

_WILDCARD = re.compile(r"[*?\[]")
_MOST_SHOWN = 10

_Entries = Callable[[str], list[FileInfo]]
_Wanted = Callable[[FileInfo], bool] | None


@dataclass(frozen=True)
class FileTarget:
    """A name within a catalog. It may turn out to be a file, a folder, a stem or, unless `literal`, a glob."""

    catalog: PurePosixPath
    name: str
    literal: bool
    s3: S3Options | None = None

    @cached_property
    def storage(self) -> FileSystem:
        return self.s3.filesystem() if self.s3 else LocalFileSystem()

    @property
    def path(self) -> str:
        return os.path.normpath(self.catalog / self.name)

    @property
    def url(self) -> str:
        return SCHEME + self.path if self.s3 else self.path

    @property
    def location(self) -> str:
        return self.url if self.s3 else os.path.realpath(self.path)

    def resolved(self) -> "FileTarget":
        """The same place, by a path with no link in it."""
        path = PurePosixPath(self.location.removeprefix(SCHEME))
        return FileTarget(path.parent, path.name, literal=True, s3=self.s3)

    def file(self, found: FileInfo) -> DataFile:
        label = found.path.removeprefix(f"{self.catalog}/")
        return DataFile(self.storage, found.path, label, found.size, found.mtime_ns)


@dataclass(frozen=True)
class Listing:
    """The files of one table, in one format."""

    format: Format
    files: tuple[DataFile, ...]
    state: FolderState | None = None
    """Of the folder sink that the files belong to."""
    passed_over: tuple[str, ...] = ()
    """Files that are neither hidden nor in the table's format."""


def list_table(target: FileTarget, preferred: str | None) -> Listing:
    """List a table's files. `preferred` chooses among formats, and is that of files whose names do not tell."""
    with listing_errors(target):
        with announced(target.s3, target.url):
            listing = _resolve(target, preferred)
        if listing is None:
            raise RunError(Code.NO_TABLE, f"There is no data file at {target.url}.", _hint(target)).outlined()
    return listing


@contextmanager
def listing_errors(target: FileTarget) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        other = RunError(Code.READ_FAILED, f"{target.url} cannot be listed: {error}", "Check its permissions.")
        raise failure_of(error, target.url) or other from error
    except UnicodeError as error:
        raise RunError(Code.READ_FAILED, f"A file's name in {target.url} is not UTF-8.", "Rename it.") from error


def list_folder(target: FileTarget, *, lenient: bool = False) -> tuple[list[DataFile], FolderState | None]:
    """The visible files at any depth, without what a commit has half published, and the state that describes them."""
    found, records = _walk(target.storage, target.path, None, lenient=lenient)
    files = [target.file(info) for info in found]
    state = records.state
    return files, state if state and state.describes([file.path for file in files if format_of(file.path)]) else None


def abbreviated(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MOST_SHOWN:,} more" if len(listed) > _MOST_SHOWN else ""
    return ", ".join(listed[:_MOST_SHOWN]) + more


def _resolve(target: FileTarget, preferred: str | None) -> Listing | None:
    found = target.storage.get_file_info(target.path)
    if found.type == FileType.File:
        if not found.size:
            raise RunError(Code.BAD_FILE, f"{target.url} is empty.", "A file needs at least its column names.")
        return _in_one_format([target.file(found)], preferred, None, named=True)
    if found.type == FileType.Directory:
        files, state = list_folder(target)
        state = state or (None if files else read_records(target.storage, target.path).state)
        if listing := _in_one_format(files, preferred, state if state and state.columns else None, named=False):
            return listing
    elif not target.literal and _WILDCARD.search(target.name):
        return _in_one_format(_glob(target), preferred, None, named=True)
    path = PurePosixPath(target.path)
    namesakes = [info for info in entries_of(target.storage, str(path.parent)) if stem_of(info.base_name) == path.name]
    listing = _in_one_format([target.file(info) for info in namesakes if info.is_file], preferred, None, named=False)
    if listing and len(listing.files) > 1:
        message = f"'{target.name}' could be any of {abbreviated(file.label for file in listing.files)}."
        raise RunError(Code.AMBIGUOUS, message, "Name the file with its extension.")
    return listing and Listing(listing.format, listing.files)


def _in_one_format(
    files: list[DataFile], preferred: str | None, state: FolderState | None, *, named: bool
) -> Listing | None:
    """Choose the files of one format. An unknown one is an error for files that were `named` or matched."""
    present = {known for file in files if (known := format_of(file.path))}
    wanted = FORMATS[state.format] if state else FORMATS.get(preferred or "")
    if state is None and len(present) == 1:
        wanted = next(iter(present))
    elif named and wanted is None and files and all(file.path.lower().endswith(".txt") for file in files):
        wanted = FORMATS["csv"]
    if wanted is None and (present or (named and files)):
        names = abbreviated(file.label for file in files)
        problem = "are in several formats" if present else "has no extension that tells a known format"
        raise RunError(Code.AMBIGUOUS, f"{names} {problem}.", f"Set `format` to one of {', '.join(FORMATS)}.")
    chosen = [file for file in files if format_of(file.path) == (wanted if present or state else None)]
    if wanted is None or not (chosen or state):
        return None
    paths = {file.path for file in chosen}
    return Listing(wanted, tuple(chosen), state, tuple(file.label for file in files if file.path not in paths))


def _glob(target: FileTarget) -> list[DataFile]:
    parts = PurePosixPath(target.name).parts
    fixed = next(index for index, part in enumerate(parts) if _WILDCARD.search(part))
    start, pattern = os.path.normpath(target.catalog.joinpath(*parts[:fixed])), parts[fixed:]

    def wanted(info: FileInfo) -> bool:
        return _matches(PurePosixPath(info.path).relative_to(start).parts, pattern, whole=info.is_file)

    return [target.file(info) for info in _walk(target.storage, start, wanted)[0]]


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...], *, whole: bool) -> bool:
    """Whether a path matches; or, unless `whole`, whether something below it could."""
    if not parts or not pattern:
        return not parts and (not pattern if whole else bool(pattern))
    if pattern[0] == "**":
        return (
            len(pattern) == 1 or _matches(parts, pattern[1:], whole=whole) or _matches(parts[1:], pattern, whole=whole)
        )
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:], whole=whole)


def _walk(
    storage: FileSystem, folder: str, wanted: _Wanted, *, lenient: bool = False
) -> tuple[list[FileInfo], FolderRecords]:
    """Lists a folder again if a commit to its table began or ended meanwhile. It may be a partition of that table."""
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
                found += _walk(storage, info.path, wanted)[0]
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


def _hint(target: FileTarget) -> str:
    path = PurePosixPath(target.path)
    names = [info.base_name for info in entries_of(target.storage, str(path.parent)) if not is_hidden(info)]
    if path.name in names:
        return "Put data files in the folder. If their extensions do not tell their format, set `format`."
    return suggest(path.name, sorted(names)) if names else "Check the catalog's `path` and the `table`."
